"""The primal and the dual step of one chunk, in SIMD lanes.

An image is a flat array, cut into *chunks* of whole slices along its first axis. A chunk's primal
step needs only the chunk before it, and its dual step only the chunk after.

A load is checked against an `end` only near an image's ends and in a chunk's last vector.
Elsewhere `end` is None, and the check is compiled away.
"""

from typing import Any, NamedTuple

from lpdip_kernels.cpu.tv.lanes import inside, load, store, width
from lpdip_kernels.formulas import HALF, ONE, ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import like, put, repeated
from lpdip_kernels.tv.balls import project, project_closed_form
from lpdip_kernels.tv.contract import Ball
from lpdip_kernels.tv.formulas import (
    ITERATION_TOLERANCE,
    Steps,
    ball_of,
    primal_step,
    relaxed,
    row_of,
)


class Grid(NamedTuple):
    n: int  # pixels in an image
    chunk: int  # and in a chunk
    chunks: int
    strides: Any  # a tuple, whose length makes the number of dimensions a constant
    interior: Any  # `TVBatch.interior` of one chunk


class Batch(NamedTuple):
    """A `TVBatch`, as pointers."""

    problems: int
    targets: Any
    source: Any
    weights: Any
    balls: Any
    schedules: Any
    u: Any
    dual: Any


class Problem(NamedTuple):
    target: Any
    u: Any
    dual: Any
    c: Any
    ball: Any


@formula
def problem_of(batch: Batch, b: int, grid: Grid) -> Problem:
    return Problem(
        batch.targets + batch.source[b] * grid.n,
        batch.u + b * grid.n,
        batch.dual + b * grid.n * len(grid.strides),
        row_of(batch.weights, b, grid.strides),
        ball_of(batch.balls, b),
    )


@formula
def bounds(row: int, grid: Grid) -> Any:
    """The first pixel of a chunk, and the one after its last."""
    return row * grid.chunk, min((row + 1) * grid.chunk, grid.n)


@formula
def dual_at(dual: Any, i: int, grid: Grid, end: Any) -> Any:
    vector = repeated(load(dual, i, end), grid.strides)
    for k in range(1, len(grid.strides)):
        vector = put(vector, k, load(dual + k * grid.n, i, end))
    return vector


@formula
def divergence_at(problem: Problem, i: int, grid: Grid, end: Any) -> Any:
    # Before a line's first pixel lies the far edge of another, where this component is zero.
    total = like(load(problem.dual, i, end), ZERO)
    for k in range(len(grid.strides)):
        component, before = problem.dual + k * grid.n, i - grid.strides[k]
        total += problem.c[k] * (load(component, i, end) - load(component, before, end))
    return total


@formula
def slopes_at(image: Any, c: Any, start: int, i: int, grid: Grid, end: Any) -> Any:
    """`c ∇image`, in the chunk that begins at `start`."""
    here, below, strides = load(image, i, end), i + grid.strides[0], grid.strides
    slopes = repeated(inside(c[0] * (load(image, below, end) - here), below, end), strides)
    for k in range(1, len(strides)):
        weight = c[k] * load(grid.interior + (k * grid.chunk - start), i, end)
        slopes = put(slopes, k, weight * (load(image, i + strides[k], end) - here))
    return slopes


@formula
def _unchecked_until(start: int, stop: int, image: Any) -> int:
    """The end of a chunk's whole vectors. The first chunk looks back past the image's start."""
    return start + (stop - start) // width(image) * width(image) if start else 0


@formula
def _primal_at(i: int, problem: Problem, u_bar: Any, steps: Steps, grid: Grid, end: Any) -> None:
    v = load(problem.target, i, end) + divergence_at(problem, i, grid, end)
    new, extrapolated = primal_step(load(problem.u, i, end), v, steps)
    store(problem.u, i, end, new)
    store(u_bar, i, end, extrapolated)


@formula
def primal_chunk(row: int, problem: Problem, u_bar: Any, steps: Steps, grid: Grid) -> None:
    start, stop = bounds(row, grid)
    unchecked = _unchecked_until(start, stop, u_bar)
    for i in range(start, unchecked, width(u_bar)):
        _primal_at(i, problem, u_bar, steps, grid, None)
    for i in range(unchecked, stop, width(u_bar)):
        _primal_at(i, problem, u_bar, steps, grid, stop)


@formula
def divergence_chunk(row: int, problem: Problem, out: Any, grid: Grid) -> None:
    start, stop = bounds(row, grid)
    unchecked = _unchecked_until(start, stop, out)
    for i in range(start, unchecked, width(out)):
        store(out, i, None, divergence_at(problem, i, grid, None))
    for i in range(unchecked, stop, width(out)):
        store(out, i, stop, divergence_at(problem, i, grid, stop))


@formula
def _short_steps(
    start: int, end: int, inverse_p: Any, problem: Problem, u_bar: Any, steps: Steps, grid: Grid
) -> None:
    """Dual steps that need no check, on a ball with a closed form."""
    dual, c, (p, q, _, inverse_q) = problem.dual, problem.c, problem.ball
    for k in range(len(c)):
        c = put(c, k, c[k] * steps.sigma)
    for i in range(start, end, width(dual)):
        old, y = dual_at(dual, i, grid, None), slopes_at(u_bar, c, start, i, grid, None)
        for k in range(len(c)):
            y = put(y, k, y[k] + old[k])
        new = project_closed_form(y, Ball(p, q, inverse_p, inverse_q))
        for k in range(len(c)):
            store(dual + k * grid.n, i, None, relaxed(old[k], new[k], steps))


@formula
def dual_chunk(row: int, problem: Problem, u_bar: Any, steps: Steps, grid: Grid) -> None:
    (start, stop), dual, c, ndim = bounds(row, grid), problem.dual, problem.c, len(grid.strides)
    last_unchecked = min(stop, grid.n - grid.strides[0]) - width(dual)
    first = start
    if problem.ball.inverse_p in (HALF, ONE) and start <= last_unchecked:
        # At p = 2 and 1, a loop without branches keeps the values in registers.
        first += ((last_unchecked - start) // width(dual) + 1) * width(dual)
        if problem.ball.inverse_p == HALF:
            _short_steps(start, first, HALF, problem, u_bar, steps, grid)
        else:
            _short_steps(start, first, ONE, problem, u_bar, steps, grid)
    for k in range(ndim):
        c = put(c, k, c[k] * steps.sigma)
    # One loop holds both kinds of load, so that the long projection is compiled once.
    for i in range(first, stop, width(dual)):
        if i <= last_unchecked:
            old = dual_at(dual, i, grid, None)
            y = slopes_at(u_bar, c, start, i, grid, None)
        else:
            old = dual_at(dual, i, grid, stop)
            y = slopes_at(u_bar, c, start, i, grid, grid.n)
            for k in range(ndim):
                y = put(y, k, inside(y[k], i, stop))
        for k in range(ndim):
            y = put(y, k, y[k] + old[k])
        new = project(y, old, problem.ball, ITERATION_TOLERANCE)
        for k in range(ndim):
            if i <= last_unchecked:
                store(dual + k * grid.n, i, None, relaxed(old[k], new[k], steps))
            else:
                store(dual + k * grid.n, i, stop, relaxed(old[k], new[k], steps))
