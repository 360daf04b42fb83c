"""The TV_p kernels on a GPU, in Numba CUDA.

An image is a flat array. A thread takes a few pixels, one below another along the first axis, and
a warp takes neighbouring columns of them. An iteration is one kernel, which reads u, the target
and φ from memory once, and writes u and φ to their twins: each thread computes ū afresh at its
neighbours, from the cache, rather than wait for it.

The threads at a column's ends move indices outside the image to its last pixel, where every
component of φ is zero. `strides` comes last, and its length is the number of dimensions.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import float32, int64, uint64
from numpy.typing import DTypeLike

from lpdip_kernels import tv_lines
from lpdip_kernels.contract import Array, Chain, Kernels, Launch
from lpdip_kernels.formulas import ZERO, is_closed_form, project, project_closed_form
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import like, put, repeated, select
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

ROWS = (0,) * 4  # of a thread in an iteration; a tuple, so that its length is part of its type
GAP_ROWS = 8


@formula
def _divide(a: int, b: int) -> Any:
    quotient = int64(uint64(a) // uint64(b))  # unsigned, to skip Python's rules for signs
    return quotient, a - quotient * b


@formula
def _locate(index: int, threads: int, rows: int, stride: int) -> Any:
    """A thread's problem, its place among that problem's `threads`, its column and first pixel."""
    problem, place = _divide(index, threads)
    band, column = _divide(place, stride)
    return problem, place, column, band * rows * stride + column


@formula
def _interior(flags: Any, column: int, strides: Any) -> Any:
    values = repeated(like(flags[0], 1), strides)
    for k in range(1, len(strides)):
        values = put(values, k, flags[k * strides[0] + column])
    return values


@formula
def _read_pixel(i: int, problem: Any, strides: Any, last: Any) -> Any:
    """u, the dual image v, and φ. Unless `last` is None, it replaces indices outside the image."""
    targets, target, u, image, dual, n, c = problem
    if last is not None:
        i = min(i, last)
    vector, flow = c, like(c[0], ZERO)
    for k in range(len(strides)):
        component, before = image * len(strides) + k * n, i - strides[k]
        if last is not None:
            before = before if before >= 0 else last
        vector = put(vector, k, dual[component + i])
        flow += c[k] * (vector[k] - dual[component + before])
    return u[image + i], targets[target + i] + flow, vector


@formula
def _stepped(i: int, problem: Any, steps: Any, strides: Any, last: Any) -> Any:
    """A pixel's index, its new u, its ū and its old φ."""
    u, v, dual = _read_pixel(i, problem, strides, last)
    u, ahead = primal_step(u, v, steps)
    return i, u, ahead, dual


@formula
def _descend(pixel: Any, problem: Any, steps: Any, ascent: Any, strides: Any, last: Any) -> Any:
    """A pixel's new u, its old φ and what its new φ is projected from; and the pixel below."""
    i, u, ahead, dual = pixel
    below = _stepped(i + strides[0], problem, steps, strides, last)
    slope = below[2] - ahead
    if last is not None:
        slope = select(below[0] <= last, slope, ZERO)
    y = put(dual, 0, dual[0] + ascent[0] * slope)
    for k in range(1, len(strides)):
        slope = _stepped(i + strides[k], problem, steps, strides, last)[2] - ahead
        y = put(y, k, dual[k] + ascent[k] * slope)
    return (u, dual, y), below


@formula
def _inner_rows(top: int, problem: Any, steps: Any, ascent: Any, strides: Any) -> Any:
    # Unrolled by hand, so that all of a thread's loads are in flight together.
    pixel = _stepped(top, problem, steps, strides, None)
    first, pixel = _descend(pixel, problem, steps, ascent, strides, None)
    second, pixel = _descend(pixel, problem, steps, ascent, strides, None)
    third, pixel = _descend(pixel, problem, steps, ascent, strides, None)
    return first, second, third, _descend(pixel, problem, steps, ascent, strides, None)[0]


@formula
def _outer_rows(top: int, problem: Any, steps: Any, ascent: Any, strides: Any, last: int) -> Any:
    pixel = _stepped(top, problem, steps, strides, last)
    results = repeated((pixel[1], ascent, ascent), ROWS)
    for row in range(len(ROWS)):
        result, pixel = _descend(pixel, problem, steps, ascent, strides, last)
        results = put(results, row, result)
    return results


def _iteration(name: str, nearest: Callable[..., Any]) -> Callable[..., None]:
    def iteration(
        index: int,
        threads: int,
        n: int,
        done: Any,
        is_last: int,
        new_u: Any,
        new_dual: Any,
        u: Any,
        dual: Any,
        targets: Any,
        source: Any,
        weights: Any,
        balls: Any,
        rates: Any,
        flags: Any,
        *given_strides: int,
    ) -> None:
        strides = put(given_strides, len(given_strides) - 1, 1)  # a constant saves registers
        b, _, column, top = _locate(index, threads, len(ROWS), strides[0])
        c, ascent = row_of(weights, b, strides), _interior(flags, column, strides)
        problem = targets, source[b] * n, u, b * n, dual, n, c
        steps, ball = step_sizes(rates, b, done, is_last > 0), ball_of(balls, b)
        if not is_running(rates, b):
            return
        for k in range(len(strides)):
            ascent = put(ascent, k, ascent[k] * c[k] * steps[2])
        if top >= strides[0] and top + len(ROWS) * strides[0] < n:
            results = _inner_rows(top, problem, steps, ascent, strides)
        else:
            results = _outer_rows(top, problem, steps, ascent, strides, n - 1)

        for row in range(len(ROWS)):
            i = top + row * strides[0]
            value, old, y = results[0]
            for later in range(1, len(ROWS)):  # a queue stays in registers, unrolled or not
                results = put(results, later - 1, results[later])
            new = nearest(y, old, ball, ITERATION_TOLERANCE)
            if i < n:
                new_u[b * n + i] = value
                for k in range(len(strides)):
                    new_dual[(b * len(strides) + k) * n + i] = relaxed(old[k], new[k], steps)

    iteration.__name__ = iteration.__qualname__ = name
    return formula(iteration)


@formula
def _closed_form(y: Any, guess: Any, ball: Any, tolerance: Any) -> Any:
    return project_closed_form(y, ball)


# Newton's method would take registers from the problems that do not need it.
_iterate_closed_form = _iteration("tv_iterate_closed_form", _closed_form)
_iterate_any_p = _iteration("tv_iterate_any_p", project)


@formula
def _measure(
    index: int,
    threads: int,
    n: int,
    partial: Any,
    u: Any,
    dual: Any,
    targets: Any,
    source: Any,
    weights: Any,
    balls: Any,
    rates: Any,
    flags: Any,
    *strides: int,
) -> None:
    b, place, column, top = _locate(index, threads, GAP_ROWS, strides[0])
    c, interior = row_of(weights, b, strides), _interior(flags, column, strides)
    problem, ball = (targets, source[b] * n, u, b * n, dual, n, c), ball_of(balls, b)
    zero = like(c[0], ZERO)
    sums = zero, zero, zero, zero
    i, end = top, min(top + GAP_ROWS * strides[0], n) if is_running(rates, b) else 0
    while i < end:
        value, v, vector = _read_pixel(i, problem, strides, n - 1)
        slopes = c
        for k in range(len(strides)):
            neighbour = i + strides[k] if i + strides[k] < n else i
            slopes = put(slopes, k, c[k] * interior[k] * (u[b * n + neighbour] - value))
        sums = add_gap_terms(sums, value, v, slopes, vector, ball)
        i += strides[0]
    for term in range(GAP_TERMS):
        partial[(b * GAP_TERMS + term) * threads + place] = sums[term]


@formula
def _project(index: int, n: int, dual: Any, balls: Any, flags: Any, *strides: int) -> None:
    b, i, column, _ = _locate(index, n, 1, strides[0])
    y = _interior(flags, column, strides)
    y = put(y, 0, select(i + strides[0] < n, y[0], ZERO))
    for k in range(len(strides)):
        y = put(y, k, y[k] * dual[(b * len(strides) + k) * n + i])
    y = project_exactly(y, ball_of(balls, b))
    for k in range(len(strides)):
        dual[(b * len(strides) + k) * n + i] = y[k]


@formula
def _solve_segment(index: int, *arguments: Any) -> None:
    if tv_lines.is_wanted(index, arguments):
        line = tv_lines.line_of(index, index, arguments)
        tv_lines.limit_by_knots(line)
        tv_lines.apply_limits(index, line, arguments)


class CudaTV:
    segments: tuple[int, ...] = (1 << 11, 1 << 15)

    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return self.kernels.xp.zeros(shape, dtype)

    def round_length(self, pixels: int) -> int:
        return 8 if pixels >= 1 << 22 else 16  # small images wait more for the host than for memory

    def iterate(self, batch: TVBatch, iterations: int, refit: Refit | None = None) -> Launch:
        kernels, (threads, n) = self.kernels, _extent(batch, len(ROWS))
        balls = describe_balls(batch.p, batch.u.dtype)
        body = _iterate_closed_form if np.all(is_closed_form(balls.T)) else _iterate_any_p
        states = [batch.u, batch.dual], [kernels.xp.empty_like(a) for a in (batch.u, batch.dual)]
        tables, launches = self._tables(batch), []
        for done in range(iterations):
            old, new = states[done % 2], states[1 - done % 2]
            timing = float32(done), int(done == iterations - 1)
            launches += [refit(*old)] if refit else []
            launches.append(
                kernels.each(body, len(batch.u) * threads, threads, n, *timing, *new, *old, *tables)
            )
        return kernels.graph(launches)

    def gap(self, out: Array, batch: TVBatch) -> Launch:
        kernels, (threads, n) = self.kernels, _extent(batch, GAP_ROWS)
        partial = kernels.xp.empty((len(batch.u), GAP_TERMS, threads), batch.u.dtype)
        arguments = threads, n, partial, batch.u, batch.dual, *self._tables(batch)
        measure = kernels.each(_measure, len(batch.u) * threads, *arguments)
        return Chain([measure, kernels.reduce(out, partial)])

    def project(self, batch: TVBatch) -> Launch:
        _, _, _, balls, _, *geometry = self._tables(batch)
        n = _extent(batch, 1)[1]
        return self.kernels.each(_project, batch.u.size, n, batch.dual, balls, *geometry)

    def solve_lines(self, batch: TVBatch, segment: int) -> Launch:
        count = tv_lines.segment_count(batch, segment)
        arguments = tv_lines.segment_arguments(self.kernels, batch, segment, count)
        return self.kernels.each(_solve_segment, count, *arguments)

    def _tables(self, batch: TVBatch) -> tuple[Any, ...]:
        balls = self.kernels.asarray(describe_balls(batch.p, batch.u.dtype))
        flags = self.kernels.asarray(batch.interior(batch.strides[0]))
        return batch.targets, batch.source, batch.weights, balls, batch.rates, flags, *batch.strides


def _extent(batch: TVBatch, rows: int) -> tuple[int, int]:
    """The threads and the pixels of one problem."""
    return -(-batch.shape[0] // rows) * batch.strides[0], batch.shape[0] * batch.strides[0]
