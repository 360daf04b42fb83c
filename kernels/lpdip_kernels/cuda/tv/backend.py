"""`TVKernels` on a GPU: the threads and the arguments of each kernel."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from lpdip_kernels.contract import Array, Chain, Kernels, Launch
from lpdip_kernels.cuda.tv import passes
from lpdip_kernels.cuda.tv.iteration import ROWS, iterate_any_p, iterate_closed_form
from lpdip_kernels.tv.balls import is_closed_form
from lpdip_kernels.tv.contract import GAP_TERMS, Ball, TVBatch, describe_balls
from lpdip_kernels.tv.lines import lines_of, segment_count


class _Tables(NamedTuple):
    weights: Array
    balls: Array
    schedules: Array
    flags: Array  # `TVBatch.interior` of one slice


class CudaTV:
    segments: tuple[int, ...] = (1 << 11, 1 << 15)

    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return self.kernels.xp.zeros(shape, dtype)

    def round_length(self, pixels: int) -> int:
        return 8 if pixels >= 1 << 22 else 16  # small images wait more for the host than for memory

    def iterate(self, batch: TVBatch, iterations: int) -> Launch:
        kernels, (threads, n) = self.kernels, _extent(batch, len(ROWS))
        balls = Ball(*describe_balls(batch.p, batch.u.dtype).T)
        body = iterate_closed_form if np.all(is_closed_form(balls)) else iterate_any_p
        states = [batch.u, batch.dual], [kernels.xp.empty_like(a) for a in (batch.u, batch.dual)]
        rest, launches = (batch.targets, batch.source, *self._tables(batch), *batch.strides), []
        for done in range(iterations):
            old, new = states[done % 2], states[1 - done % 2]
            timing = np.float32(done), int(done == iterations - 1)
            launches.append(
                kernels.each(body, len(batch.u) * threads, threads, n, *timing, *new, *old, *rest)
            )
        return kernels.graph(launches)

    def dual_step(self, divergence: Array, batch: TVBatch, relax: bool) -> Launch:
        count, n, strides = batch.u.size, _extent(batch, 1)[1], batch.strides
        arguments = n, int(not relax), batch.u, batch.dual, *self._tables(batch), *strides
        step = self.kernels.each(passes.dual_step, count, *arguments)
        arguments = n, divergence, batch.dual, batch.weights, *strides
        return Chain([step, self.kernels.each(passes.divergence, count, *arguments)])

    def gap(self, out: Array, batch: TVBatch) -> Launch:
        kernels, (threads, n) = self.kernels, _extent(batch, passes.GAP_ROWS)
        partial = kernels.xp.empty((len(batch.u), GAP_TERMS, threads), batch.u.dtype)
        arrays = partial, batch.u, batch.dual, batch.targets, batch.source, *self._tables(batch)
        count = len(batch.u) * threads
        measure = kernels.each(passes.measure, count, threads, n, *arrays, *batch.strides)
        return Chain([measure, kernels.reduce(out, partial)])

    def solve_lines(self, batch: TVBatch, segment: int) -> Launch:
        count = segment_count(batch, segment)
        lines = lines_of(self.kernels.xp, batch, segment, count)
        return self.kernels.each(passes.solve_segments, count, *lines)

    def _tables(self, batch: TVBatch) -> _Tables:
        balls = self.kernels.asarray(describe_balls(batch.p, batch.u.dtype))
        flags = self.kernels.asarray(batch.interior(batch.strides[0]))
        return _Tables(batch.weights, balls, batch.schedules, flags)


def _extent(batch: TVBatch, rows: int) -> tuple[int, int]:
    """The threads and the pixels of one problem."""
    return -(-batch.shape[0] // rows) * batch.strides[0], batch.shape[0] * batch.strides[0]
