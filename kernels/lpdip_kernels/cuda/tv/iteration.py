"""A whole iteration as one kernel.

It reads u, the target and φ from memory once, and writes u and φ to their twins: each thread
computes ū afresh at its neighbours, from the cache, rather than wait for it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from lpdip_kernels.cuda.tv.pixels import ProblemArrays, interior_at, locate, read_pixel
from lpdip_kernels.formulas import ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import put, repeated, select
from lpdip_kernels.tv.balls import project, project_closed_form
from lpdip_kernels.tv.formulas import (
    ITERATION_TOLERANCE,
    Steps,
    ball_of,
    is_running,
    primal_step,
    relaxed,
    row_of,
    step_sizes,
)

ROWS = (0,) * 4  # of a thread; a tuple, so that its length is part of its type


class Pixel(NamedTuple):
    """A pixel after its primal step."""

    i: int
    u: Any
    u_bar: Any
    dual: Any  # still the old φ


class Column(NamedTuple):
    """What a thread's pixels share."""

    problem: ProblemArrays
    steps: Steps
    ascent: Any  # σ c, and zero at a far edge
    strides: Any


@formula
def _stepped(i: int, column: Column, last: Any) -> Pixel:
    u, v, dual = read_pixel(i, column.problem, column.strides, last)
    u, u_bar = primal_step(u, v, column.steps)
    return Pixel(i, u, u_bar, dual)


@formula
def _descend(pixel: Pixel, column: Column, last: Any) -> Any:
    """A pixel's new u, its old φ and `φ + σ c ∇ū`; and the pixel below, which is used again."""
    ascent, strides, dual = column.ascent, column.strides, pixel.dual
    below = _stepped(pixel.i + strides[0], column, last)
    slope = below.u_bar - pixel.u_bar
    if last is not None:
        slope = select(below.i <= last, slope, ZERO)
    y = put(dual, 0, dual[0] + ascent[0] * slope)
    for k in range(1, len(strides)):
        slope = _stepped(pixel.i + strides[k], column, last).u_bar - pixel.u_bar
        y = put(y, k, dual[k] + ascent[k] * slope)
    return (pixel.u, dual, y), below


@formula
def _inner_rows(top: int, column: Column) -> Any:
    # Unrolled by hand, so that all of a thread's loads are in flight together.
    first, pixel = _descend(_stepped(top, column, None), column, None)
    second, pixel = _descend(pixel, column, None)
    third, pixel = _descend(pixel, column, None)
    return first, second, third, _descend(pixel, column, None)[0]


@formula
def _outer_rows(top: int, column: Column, last: int) -> Any:
    pixel = _stepped(top, column, last)
    results = repeated((pixel.u, pixel.dual, pixel.dual), ROWS)
    for row in range(len(ROWS)):
        result, pixel = _descend(pixel, column, last)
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
        schedules: Any,
        flags: Any,
        *given_strides: int,
    ) -> None:
        strides = put(given_strides, len(given_strides) - 1, 1)  # a constant saves registers
        b, _, place, top = locate(index, threads, len(ROWS), strides[0])
        c, ascent = row_of(weights, b, strides), interior_at(flags, place, strides)
        problem = ProblemArrays(targets, source[b] * n, u, b * n, dual, n, c)
        steps, ball = step_sizes(schedules, b, done, is_last > 0), ball_of(balls, b)
        if not is_running(schedules, b):
            return
        for k in range(len(strides)):
            ascent = put(ascent, k, ascent[k] * c[k] * steps.sigma)
        column = Column(problem, steps, ascent, strides)
        if top >= strides[0] and top + len(ROWS) * strides[0] < n:
            results = _inner_rows(top, column)
        else:
            results = _outer_rows(top, column, n - 1)

        # Every load is done. Project and store, a row at a time.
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
iterate_closed_form = _iteration("tv_iterate_closed_form", _closed_form)
iterate_any_p = _iteration("tv_iterate_any_p", project)
