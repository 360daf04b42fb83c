"""The TV_p kernels besides the whole iteration. All but `measure` have a thread a pixel."""

from typing import Any

from lpdip_kernels.cuda.tv.pixels import (
    ProblemArrays,
    interior_at,
    locate,
    read_dual,
    read_pixel,
    slopes_at,
)
from lpdip_kernels.formulas import ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import like, put
from lpdip_kernels.tv.balls import project
from lpdip_kernels.tv.contract import GAP_TERMS, GapTerms
from lpdip_kernels.tv.formulas import (
    ITERATION_TOLERANCE,
    add_gap_terms,
    ball_of,
    is_running,
    relaxed,
    row_of,
    step_sizes,
)
from lpdip_kernels.tv.lines import Lines, solve_segment

GAP_ROWS = 8


@formula
def dual_step(
    index: int,
    n: int,
    is_last: int,
    u: Any,
    dual: Any,
    weights: Any,
    balls: Any,
    schedules: Any,
    flags: Any,
    *strides: int,
) -> None:
    b, i, column, _ = locate(index, n, 1, strides[0])
    problem = ProblemArrays(u, 0, u, b * n, dual, n, row_of(weights, b, strides))
    steps = step_sizes(schedules, b, ZERO, is_last > 0)
    old = y = slopes_at(i, problem, interior_at(flags, column, strides), strides)
    for k in range(len(strides)):
        old = put(old, k, dual[(b * len(strides) + k) * n + i])
        y = put(y, k, old[k] + steps.sigma * y[k])
    new = project(y, old, ball_of(balls, b), ITERATION_TOLERANCE)
    for k in range(len(strides)):
        dual[(b * len(strides) + k) * n + i] = relaxed(old[k], new[k], steps)


@formula
def divergence(index: int, n: int, out: Any, dual: Any, weights: Any, *strides: int) -> None:
    b, i, _, _ = locate(index, n, 1, strides[0])
    problem = ProblemArrays(out, 0, out, b * n, dual, n, row_of(weights, b, strides))
    out[index] = read_dual(i, problem, strides, n - 1)[1]


@formula
def measure(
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
    schedules: Any,
    flags: Any,
    *strides: int,
) -> None:
    """The `GapTerms` of a thread's pixels."""
    b, place, column, top = locate(index, threads, GAP_ROWS, strides[0])
    c, interior = row_of(weights, b, strides), interior_at(flags, column, strides)
    problem, ball = ProblemArrays(targets, source[b] * n, u, b * n, dual, n, c), ball_of(balls, b)
    zero = like(c[0], ZERO)
    sums = GapTerms(zero, zero, zero, zero)
    i, end = top, min(top + GAP_ROWS * strides[0], n) if is_running(schedules, b) else 0
    while i < end:
        value, v, vector = read_pixel(i, problem, strides, n - 1)
        sums = add_gap_terms(sums, value, v, slopes_at(i, problem, interior, strides), vector, ball)
        i += strides[0]
    for term in range(GAP_TERMS):
        partial[(b * GAP_TERMS + term) * threads + place] = sums[term]


@formula
def solve_segments(index: int, *lines: Any) -> None:
    solve_segment(index, index, Lines(*lines))
