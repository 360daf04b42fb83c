"""The primal and the dual step of one chunk, in SIMD lanes.

An image is a flat array, cut into *chunks* of whole slices along its first axis. A chunk's primal
step needs only the chunk before it, and its dual step only the chunk after.

A load is checked against an `end` only near an image's ends and in a chunk's last vector.
Elsewhere `end` is None, and the check is compiled away.
"""

from typing import Any, NamedTuple

from lpdip_kernels.cpu.tv.lanes import WIDENING, Wide, inside, load, store, width
from lpdip_kernels.formulas import HALF, ONE, ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import like, put, repeated
from lpdip_kernels.tv.balls import is_closed_form, project_by_newton, project_closed_form
from lpdip_kernels.tv.contract import Ball
from lpdip_kernels.tv.formulas import (
    ITERATION_TOLERANCE,
    Steps,
    ball_of,
    primal_step,
    relaxed,
    row_of,
)


class Mesh(NamedTuple):
    """An image's shape, and how it is cut into chunks."""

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


class Fields(NamedTuple):
    """The arrays and constants of one problem."""

    target: Any
    u: Any
    dual: Any
    c: Any
    ball: Any


@formula
def problem_of(batch: Batch, b: int, mesh: Mesh) -> Fields:
    return Fields(
        batch.targets + batch.source[b] * mesh.n,
        batch.u + b * mesh.n,
        batch.dual + b * mesh.n * len(mesh.strides),
        row_of(batch.weights, b, mesh.strides),
        ball_of(batch.balls, b),
    )


@formula
def bounds(row: int, mesh: Mesh) -> Any:
    """The first pixel of a chunk, and the one after its last."""
    return row * mesh.chunk, min((row + 1) * mesh.chunk, mesh.n)


@formula
def dual_at(dual: Any, i: int, mesh: Mesh, end: Any) -> Any:
    vector = repeated(load(dual, i, end), mesh.strides)
    for k in range(1, len(mesh.strides)):
        vector = put(vector, k, load(dual + k * mesh.n, i, end))
    return vector


@formula
def divergence_at(problem: Fields, i: int, mesh: Mesh, end: Any) -> Any:
    # Before a line's first pixel lies the far edge of another, where this component is zero.
    total = like(load(problem.dual, i, end), ZERO)
    for k in range(len(mesh.strides)):
        component, before = problem.dual + k * mesh.n, i - mesh.strides[k]
        total += problem.c[k] * (load(component, i, end) - load(component, before, end))
    return total


@formula
def slopes_at(image: Any, c: Any, start: int, i: int, mesh: Mesh, end: Any) -> Any:
    """`c ∇image`, in the chunk that begins at `start`."""
    here, below, strides = load(image, i, end), i + mesh.strides[0], mesh.strides
    slopes = repeated(inside(c[0] * (load(image, below, end) - here), below, end), strides)
    for k in range(1, len(strides)):
        weight = c[k] * load(mesh.interior + (k * mesh.chunk - start), i, end)
        slopes = put(slopes, k, weight * (load(image, i + strides[k], end) - here))
    return slopes


@formula
def _unchecked_until(start: int, stop: int, image: Any) -> int:
    """The end of a chunk's whole vectors. The first chunk looks back past the image's start."""
    return start + (stop - start) // width(image) * width(image) if start else 0


@formula
def _primal_at(i: int, problem: Fields, u_bar: Any, steps: Steps, mesh: Mesh, end: Any) -> None:
    v = load(problem.target, i, end) + divergence_at(problem, i, mesh, end)
    new, extrapolated = primal_step(load(problem.u, i, end), v, steps)
    store(problem.u, i, end, new)
    store(u_bar, i, end, extrapolated)


@formula
def primal_chunk(row: int, problem: Fields, u_bar: Any, steps: Steps, mesh: Mesh) -> None:
    start, stop = bounds(row, mesh)
    unchecked = _unchecked_until(start, stop, u_bar)
    for i in range(start, unchecked, width(u_bar)):
        _primal_at(i, problem, u_bar, steps, mesh, None)
    for i in range(unchecked, stop, width(u_bar)):
        _primal_at(i, problem, u_bar, steps, mesh, stop)


@formula
def divergence_chunk(row: int, problem: Fields, out: Any, mesh: Mesh) -> None:
    start, stop = bounds(row, mesh)
    unchecked = _unchecked_until(start, stop, out)
    for i in range(start, unchecked, width(out)):
        store(out, i, None, divergence_at(problem, i, mesh, None))
    for i in range(unchecked, stop, width(out)):
        store(out, i, stop, divergence_at(problem, i, mesh, stop))


@formula
def _ascended(
    i: int, start: int, problem: Fields, u_bar: Any, mesh: Mesh, stop: Any, end: Any
) -> Any:
    """φ and `φ + c ∇ū`. The chunk runs from `start` to `stop`, and the image to `end`."""
    old, y = dual_at(problem.dual, i, mesh, stop), slopes_at(u_bar, problem.c, start, i, mesh, end)
    for k in range(len(y)):
        y = put(y, k, inside(y[k], i, stop) + old[k])
    return old, y


@formula
def _store_dual(i: int, dual: Any, old: Any, new: Any, steps: Steps, mesh: Mesh, stop: Any) -> None:
    for k in range(len(new)):
        store(dual + k * mesh.n, i, stop, relaxed(old[k], new[k], steps))


@formula
def _closed_form_steps(
    start: int, end: int, inverse_p: Any, problem: Fields, u_bar: Any, steps: Steps, mesh: Mesh
) -> None:
    """Unchecked, and with `inverse_p` a constant: a loop without branches stays in registers."""
    p, q, _, inverse_q = problem.ball
    for i in range(start, end, width(u_bar)):
        old, y = _ascended(i, start, problem, u_bar, mesh, None, None)
        new = project_closed_form(y, Ball(p, q, inverse_p, inverse_q))
        _store_dual(i, problem.dual, old, new, steps, mesh, None)


@formula
def dual_chunk(row: int, problem: Fields, u_bar: Any, steps: Steps, mesh: Mesh) -> None:
    (start, stop), (target, u, dual, c, ball) = bounds(row, mesh), problem
    for k in range(len(c)):
        c = put(c, k, c[k] * steps.sigma)
    problem = Fields(target, u, dual, c, ball)
    unchecked = max(min(stop, mesh.n - mesh.strides[0]), start)  # The last slice has none below it.
    if is_closed_form(ball):
        unchecked -= (unchecked - start) % width(dual)
        if ball.inverse_p == HALF:
            _closed_form_steps(start, unchecked, HALF, problem, u_bar, steps, mesh)
        elif ball.inverse_p == ONE:
            _closed_form_steps(start, unchecked, ONE, problem, u_bar, steps, mesh)
        else:
            _closed_form_steps(start, unchecked, ZERO, problem, u_bar, steps, mesh)
        for i in range(unchecked, stop, width(dual)):
            old, y = _ascended(i, start, problem, u_bar, mesh, stop, mesh.n)
            _store_dual(i, dual, old, project_closed_form(y, ball), steps, mesh, stop)
        return
    # One loop holds both kinds of load, so that the long projection is compiled once.
    for i in range(start, stop, WIDENING * width(dual)):
        is_inside = i + WIDENING * width(dual) <= unchecked
        if is_inside:
            before, moved = _ascended(i, start, problem, u_bar, mesh, Wide(None), Wide(None))
        else:
            before, moved = _ascended(i, start, problem, u_bar, mesh, Wide(stop), Wide(mesh.n))
        new = project_by_newton(moved, before, ball, ITERATION_TOLERANCE)
        if is_inside:
            _store_dual(i, dual, before, new, steps, mesh, None)
        else:
            _store_dual(i, dual, before, new, steps, mesh, stop)
