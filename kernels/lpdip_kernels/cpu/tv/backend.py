"""`TVKernels` on the CPU: how each kernel's work is shared between threads."""

import numpy as np
from numpy.typing import DTypeLike

from lpdip_kernels.contract import Array, Launch
from lpdip_kernels.cpu.runtime import threads
from lpdip_kernels.cpu.runtime.scratch import aligned_array
from lpdip_kernels.cpu.runtime.tasks import pointer
from lpdip_kernels.cpu.tv import passes
from lpdip_kernels.cpu.tv.chunks import Batch, Mesh
from lpdip_kernels.cpu.tv.sweep import Sweep, sweep
from lpdip_kernels.tv.contract import GAP_TERMS, TVBatch, describe_balls
from lpdip_kernels.tv.lines import Lines, lines_of, segment_count

SHORTEST_CHUNK = 256
DEPTH = 8  # iterations in one pass over memory
BUFFER = 4 * (DEPTH + 1)  # chunks of ū, of which a pass uses DEPTH + 1 at a time
PIXELS_WORTH_A_THREAD = 8192


class CpuTV:
    segments: tuple[int, ...] = (1 << 16, 1 << 20)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return aligned_array(shape, dtype, zeroed=True)

    def round_length(self, pixels: int) -> int:
        return DEPTH if pixels >= PIXELS_WORTH_A_THREAD else 4 * DEPTH

    def iterate(self, batch: TVBatch, iterations: int) -> Launch:
        (arrays, mesh), count = _pointers(batch), len(batch.u)
        # A band must be tall enough for the triangles at both of its seams.
        bands = min(mesh.chunks // (2 * DEPTH + 2), _threads_for(mesh.n))
        banded = bands > max(1, count // 2)
        parts = bands if banded else min(_threads_for(batch.u.size), count)
        buffer = BUFFER if BUFFER * (bands if banded else 1) <= mesh.chunks else mesh.chunks
        held = count * min(bands * buffer, mesh.chunks) if banded else parts * buffer
        buffers = self.zeros(((held + 1) * mesh.chunk,), batch.u.dtype)  # a last load may overhang
        launches, rest = [], (pointer(buffers), arrays, mesh)
        for done in range(0, iterations, DEPTH):
            left = iterations - done
            this = Sweep(banded, False, done, left, min(DEPTH, left), buffer)
            launches.append(threads.spread(sweep, parts, this, *rest))
            if banded:
                launches.append(threads.spread(sweep, parts - 1, this._replace(seams=True), *rest))
        return threads.graph(launches)

    def dual_step(self, divergence: Array, batch: TVBatch, relax: bool) -> Launch:
        (arrays, mesh), out = _pointers(batch), pointer(divergence)
        parts = min(_threads_for(batch.u.size), mesh.chunks)
        most = threads.spread(passes.dual_step, parts, out, relax, arrays, mesh)
        rest = threads.spread(passes.first_divergences, parts, out, arrays, mesh)
        return threads.graph([most, rest])

    def gap(self, out: Array, batch: TVBatch) -> Launch:
        arrays, mesh = _pointers(batch)
        by_chunk = np.zeros((len(batch.u), GAP_TERMS, mesh.chunks))
        measure = threads.spread(passes.measure, _threads_for(batch.u.size), by_chunk, arrays, mesh)

        def launch() -> None:
            measure()
            out[...] = by_chunk.sum(axis=2)

        return launch

    def solve_lines(self, batch: TVBatch, segment: int) -> Launch:
        count = segment_count(batch, segment)
        parts = min(count, _threads_for(batch.u.size))
        lines = lines_of(np, batch, segment, parts)
        bare = Lines._make(item if isinstance(item, int) else pointer(item) for item in lines)
        return threads.spread(passes.solve_segments, parts, count, bare)


def _threads_for(pixels: int) -> int:
    return threads.parts_for(pixels, PIXELS_WORTH_A_THREAD)


def _pointers(batch: TVBatch) -> tuple[Batch, Mesh]:
    n, strides, dtype = batch.u[0].size, batch.strides, batch.u.dtype
    chunk = -(-SHORTEST_CHUNK // strides[0]) * strides[0]
    interior = np.append(batch.interior(chunk), np.zeros(SHORTEST_CHUNK, dtype))
    tables = batch.source, batch.weights, describe_balls(batch.p, dtype), batch.schedules
    arrays = map(pointer, (batch.targets, *tables, batch.u, batch.dual))
    return Batch(len(batch.u), *arrays), Mesh(n, chunk, -(-n // chunk), strides, pointer(interior))
