"""The TV_p kernels on the CPU.

An image is a flat array, cut into *chunks* of whole slices along its first axis. A chunk's primal
step needs only the chunk before it, and its dual step only the chunk after. So several iterations
follow one another down the image, a chunk apart and in place, while their data are in the cache.

Threads take a band of chunks each, and give up one chunk an iteration at each seam. A second
launch fills in those triangles. No work is repeated, and the result is that of one thread.

ū is needed only near the moving front and at the seams, so a band keeps it in a little *room*.
"""

from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import DTypeLike

from lpdip_kernels import tv_lines
from lpdip_kernels.contract import Array, Kernels, Launch
from lpdip_kernels.cpu.runtime import threads
from lpdip_kernels.cpu.runtime.compiler import native
from lpdip_kernels.cpu.runtime.scratch import aligned_array
from lpdip_kernels.cpu.runtime.tasks import pointer
from lpdip_kernels.cpu.tv_lanes import inside, load, store, total, width
from lpdip_kernels.cpu.tv_string import limit_by_string
from lpdip_kernels.formulas import ZERO, project
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import like, put, repeated
from lpdip_kernels.tv_contract import GAP_TERMS, Refit, TVBatch, describe_balls
from lpdip_kernels.tv_formulas import (
    ITERATION_TOLERANCE,
    add_gap_terms,
    ball_of,
    is_running,
    primal_step,
    project_exactly,
    relaxed,
    row_of,
    step_sizes,
)

SHORTEST_CHUNK = 256
DEPTH = 8  # iterations in one pass over memory
ROOM = 4  # in lengths of the front
PIXELS_WORTH_A_THREAD = 8192

# Loads are checked against an `end` only near an image's ends and in a chunk's last vector.


@formula
def _dual_at(dual: Any, i: int, n: int, strides: Any, end: Any) -> Any:
    vector = repeated(load(dual, i, end), strides)
    for k in range(1, len(strides)):
        vector = put(vector, k, load(dual + k * n, i, end))
    return vector


@formula
def _dual_image(target: Any, dual: Any, c: Any, i: int, n: int, strides: Any, end: Any) -> Any:
    # Before a line's first pixel lies the far edge of another, where this component is zero.
    flow = like(load(target, i, end), ZERO)
    for k in range(len(strides)):
        component = dual + k * n
        flow += c[k] * (load(component, i, end) - load(component, i - strides[k], end))
    return load(target, i, end) + flow


@formula
def _slopes(image: Any, c: Any, interior: Any, chunk: int, i: int, strides: Any, end: Any) -> Any:
    here, below = load(image, i, end), i + strides[0]
    slopes = repeated(inside(c[0] * (load(image, below, end) - here), below, end), strides)
    for k in range(1, len(strides)):
        weight = c[k] * load(interior + k * chunk, i, end)
        slopes = put(slopes, k, weight * (load(image, i + strides[k], end) - here))
    return slopes


@formula
def _primal_chunk(start: int, problem: Any, steps: Any, geometry: Any) -> None:
    (target, u, ahead, dual, c, _), (n, chunk, _, strides) = problem, geometry
    stop = min(start + chunk, n)
    unchecked = start + (stop - start) // width(u) * width(u) if start else 0
    for i in range(start, unchecked, width(u)):
        v = _dual_image(target, dual, c, i, n, strides, None)
        new, further = primal_step(load(u, i, None), v, steps)
        store(u, i, None, new)
        store(ahead, i, None, further)
    for i in range(unchecked, stop, width(u)):
        v = _dual_image(target, dual, c, i, n, strides, stop)
        new, further = primal_step(load(u, i, stop), v, steps)
        store(u, i, stop, new)
        store(ahead, i, stop, further)


@formula
def _dual_chunk(start: int, problem: Any, steps: Any, geometry: Any) -> None:
    (_, _, ahead, dual, c, ball), (n, chunk, interior, strides) = problem, geometry
    stop, interior = min(start + chunk, n), interior + -start
    last_unchecked = min(stop, n - strides[0]) - width(dual)
    for k in range(len(strides)):
        c = put(c, k, c[k] * steps[2])
    for i in range(start, stop, width(dual)):
        if i <= last_unchecked:
            old = _dual_at(dual, i, n, strides, None)
            y = _slopes(ahead, c, interior, chunk, i, strides, None)
        else:
            old = _dual_at(dual, i, n, strides, stop)
            y = _slopes(ahead, c, interior, chunk, i, strides, n)
            for k in range(len(strides)):
                y = put(y, k, inside(y[k], i, stop))
        for k in range(len(strides)):
            y = put(y, k, y[k] + old[k])
        new = project(y, old, ball, ITERATION_TOLERANCE)
        for k in range(len(strides)):
            if i <= last_unchecked:
                store(dual + k * n, i, None, relaxed(old[k], new[k], steps))
            else:
                store(dual + k * n, i, stop, relaxed(old[k], new[k], steps))


@native
def _sweep(
    part: int,
    parts: int,
    banded: bool,
    seams: bool,
    done: int,
    left: int,
    depth: int,
    room: int,
    ahead: Any,
    arrays: Any,
    layout: Any,
) -> None:
    targets, source, weights, balls, rates, u, dual, interior = arrays
    count, n, chunk, strides = layout
    geometry, chunks = (n, chunk, interior, strides), -(-n // chunk)

    # Iteration t has its primal step on chunks [top + t * lean, bottom - t * cut).
    top, bottom, lean, cut = 0, chunks, 0, 0
    if seams:
        top = bottom = chunks * (part + 1) // (parts + 1)
        lean = cut = -1
    elif banded:
        top, bottom = chunks * part // parts, chunks * (part + 1) // parts
        lean, cut = min(part, 1), min(parts - 1 - part, 1)

    running = -1
    for b in range(count):
        if not is_running(rates, b):
            continue
        running += 1
        if not banded and running % parts != part:
            continue
        fixed = targets + source[b] * n, u + b * n, dual + b * n * len(strides)
        c, ball = row_of(weights, b, strides), ball_of(balls, b)
        # A band's room holds its first chunks and, in the end, its last. They adjoin at the seams.
        bands = parts + seams if banded else 0
        place, base, skipped = (b * bands + part + seams) * room, top, 0
        if banded and room * bands >= chunks:
            place, base = b * chunks, 0
        else:
            skipped = max(bottom - top - room, 0)
        for front in range(top, bottom + 2 * depth):
            if skipped and front - base == room:
                shift = min(skipped, room - 2 * (depth + 1))
                live = ahead + (place + room - depth - 1) * chunk
                for i in range((depth + 1) * chunk):
                    live[i - shift * chunk] = live[i]
                base, skipped = base + shift, skipped - shift
            problem = fixed[0], fixed[1], ahead + (place - base) * chunk, fixed[2], c, ball
            for t in range(depth):
                row, first, end = front - t, top + t * lean, bottom - t * cut
                steps = step_sizes(rates, b, float32(done + t), t == left - 1)
                if first <= row < end:
                    _primal_chunk(row * chunk, problem, steps, geometry)
                if first + min(lean, 0) <= row - 1 < end - max(cut, 0):
                    _dual_chunk((row - 1) * chunk, problem, steps, geometry)


@native
def _measure(part: int, parts: int, out: Any, arrays: Any, layout: Any) -> None:
    targets, source, weights, balls, rates, all_u, all_duals, interior = arrays
    count, n, chunk, strides = layout
    chunks = -(-n // chunk)
    for b in range(count):
        if not is_running(rates, b):
            continue
        target, u = targets + source[b] * n, all_u + b * n
        dual = all_duals + b * n * len(strides)
        c, ball = row_of(weights, b, strides), ball_of(balls, b)
        for row in range(chunks * part // parts, chunks * (part + 1) // parts):
            start, stop = row * chunk, min((row + 1) * chunk, n)
            flags, zero = interior + -start, load(u, 0, 0)
            sums = (zero, zero, zero, zero)
            for i in range(start, stop, width(u)):
                if start and i + width(u) <= min(stop, n - strides[0]):
                    here, vector = load(u, i, None), _dual_at(dual, i, n, strides, None)
                    v = _dual_image(target, dual, c, i, n, strides, None)
                    slopes = _slopes(u, c, flags, chunk, i, strides, None)
                else:
                    here, vector = load(u, i, stop), _dual_at(dual, i, n, strides, stop)
                    v = inside(_dual_image(target, dual, c, i, n, strides, stop), i, stop)
                    slopes = _slopes(u, c, flags, chunk, i, strides, n)
                    for k in range(len(strides)):
                        slopes = put(slopes, k, inside(slopes[k], i, stop))
                sums = add_gap_terms(sums, here, v, slopes, vector, ball)
            for term in range(GAP_TERMS):
                out[b, term, row] = total(sums[term])


@native
def _project(part: int, parts: int, arrays: Any, layout: Any) -> None:
    _, _, _, balls, _, _, all_duals, interior = arrays
    count, n, chunk, strides = layout
    chunks = -(-n // chunk)
    for b in range(count):
        dual = all_duals + b * n * len(strides)
        for row in range(chunks * part // parts, chunks * (part + 1) // parts):
            start, stop = row * chunk, min((row + 1) * chunk, n)
            for i in range(start, stop, width(dual)):
                y = _dual_at(dual, i, n, strides, stop)
                y = put(y, 0, inside(y[0], i + strides[0], n))
                for k in range(1, len(strides)):
                    y = put(y, k, y[k] * load(interior, k * chunk + i - start, None))
                y = project_exactly(y, ball_of(balls, b))
                for k in range(len(strides)):
                    store(dual + k * n, i, stop, y[k])


@native
def _solve_segments(part: int, parts: int, count: int, arguments: Any) -> None:
    for index in range(part, count, parts):
        if tv_lines.is_wanted(index, arguments):
            line = tv_lines.line_of(index, part, arguments)
            if not limit_by_string(line):
                tv_lines.limit_by_knots(line)
            tv_lines.apply_limits(index, line, arguments)


class CpuTV:
    segments: tuple[int, ...] = (1 << 16, 1 << 20)

    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return aligned_array(shape, dtype, zeroed=True)

    def round_length(self, pixels: int) -> int:
        return DEPTH if pixels >= PIXELS_WORTH_A_THREAD else 4 * DEPTH

    def iterate(self, batch: TVBatch, iterations: int, refit: Refit | None = None) -> Launch:
        plan, depth = _Plan(batch), 1 if refit else DEPTH
        bands = min(plan.chunks // (2 * depth + 2), plan.worth(1))
        banded = bands > max(1, plan.count // 2)
        parts = bands if banded else min(plan.worth(plan.count), plan.count)
        room = ROOM * (depth + 1)
        if room * (bands if banded else 1) > plan.chunks:
            room = plan.chunks
        held = plan.count * min(bands * room, plan.chunks) if banded else parts * room
        ahead = self.zeros(((held + 1) * plan.chunk,), batch.u.dtype)  # a last load may overhang
        launches, refitting = [], [refit(batch.u, batch.dual)] if refit else []
        for done in range(0, iterations, depth):
            rest = (
                done,
                iterations - done,
                min(depth, iterations - done),
                room,
                pointer(ahead),
                plan.arrays,
                plan.layout,
            )
            launches += refitting
            launches.append(threads.spread(_sweep, parts, banded, False, *rest))
            if banded:
                launches.append(threads.spread(_sweep, parts - 1, True, True, *rest))
        return threads.graph(launches)

    def gap(self, out: Array, batch: TVBatch) -> Launch:
        plan = _Plan(batch)
        by_chunk = np.zeros((plan.count, GAP_TERMS, plan.chunks))
        parts = plan.worth(plan.count)
        measure = threads.spread(_measure, parts, by_chunk, plan.arrays, plan.layout)

        def launch() -> None:
            measure()
            out[...] = by_chunk.sum(axis=2)

        return launch

    def project(self, batch: TVBatch) -> Launch:
        plan = _Plan(batch)
        return threads.spread(_project, plan.worth(plan.count), plan.arrays, plan.layout)

    def solve_lines(self, batch: TVBatch, segment: int) -> Launch:
        count = tv_lines.segment_count(batch, segment)
        parts = min(count, threads.parts_for(batch.u.size, PIXELS_WORTH_A_THREAD))
        given = tv_lines.segment_arguments(self.kernels, batch, segment, parts)
        bare = tuple(item if isinstance(item, int) else pointer(item) for item in given)
        return threads.spread(_solve_segments, parts, count, bare)


class _Plan:
    """A batch as the kernels take it."""

    def __init__(self, batch: TVBatch) -> None:
        self.count, self.pixels, strides = len(batch.u), batch.u[0].size, batch.strides
        self.chunk = chunk = -(-SHORTEST_CHUNK // strides[0]) * strides[0]
        self.chunks = -(-self.pixels // chunk)
        self.layout = self.count, self.pixels, chunk, strides
        interior = np.append(batch.interior(chunk), np.zeros(SHORTEST_CHUNK, batch.u.dtype))
        balls = describe_balls(batch.p, batch.u.dtype)
        arrays = batch.targets, batch.source, batch.weights, balls, batch.rates, batch.u, batch.dual
        self.arrays = tuple(map(pointer, (*arrays, interior)))

    def worth(self, images: int) -> int:
        """How many threads this many images keep busy."""
        return threads.parts_for(images * self.pixels, PIXELS_WORTH_A_THREAD)
