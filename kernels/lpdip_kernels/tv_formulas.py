"""The parts of the TV_p kernels that do not depend on how a device walks over an image."""

from typing import Any

import numpy as np
from numpy import float32, float64

from lpdip_kernels.contract import Kernels, Launch
from lpdip_kernels.formulas import ONE, ZERO, lp_norm, magnitudes, peak_first, project
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import by_precision, larger, put, repeated, smaller
from lpdip_kernels.tv_contract import TVBatch

# Newton's method starts from the last iteration's φ and always takes a step, so its error dies
# out as φ settles. More steps are needed only while φ moves fast.
ITERATION_TOLERANCE = float32(1e-2)
FOUR = (0, 0, 0, 0)
SAFELY_SQUARED = float32(1e18)

_rounding = by_precision(4 * 2.0**-23, 4 * 2.0**-52)


@formula
def row_of(table: Any, row: int, model: Any) -> Any:
    """One row, as a tuple, of a table whose rows are as long as `model`."""
    values = repeated(table[row * len(model)], model)
    for k in range(1, len(model)):
        values = put(values, k, table[row * len(model) + k])
    return values


@formula
def ball_of(balls: Any, problem: int) -> Any:
    return row_of(balls, problem, FOUR)


@formula
def step_sizes(rates: Any, problem: int, iterations_done: Any, is_last: bool) -> Any:
    """The factors of `v − u` in the new u and in ū; the dual step; and the relaxation."""
    pace, growth, reach, relaxation = row_of(rates, problem, FOUR)
    pace += growth * iterations_done
    pull, relaxation = ONE / (ONE + pace), ONE if is_last else relaxation
    lead = pull * (ONE + pace / (pace + growth))
    return pull * relaxation, lead, reach * (pace + growth), relaxation


@formula
def is_running(rates: Any, problem: int) -> bool:
    return rates[4 * problem] > ZERO


@formula
def primal_step(u: Any, v: Any, steps: Any) -> Any:
    """The new u, and ū."""
    return u + steps[0] * (v - u), u + steps[1] * (v - u)


@formula
def relaxed(old: Any, new: Any, steps: Any) -> Any:
    return steps[3] * new + (ONE - steps[3]) * old


@formula
def add_gap_terms(sums: Any, u: Any, v: Any, slopes: Any, dual: Any, ball: Any) -> Any:
    """Add a pixel's share to the sums of `TVKernels.gap`."""
    variation = lp_norm(slopes, ball)
    slack = variation
    for k in range(len(dual)):
        slack -= slopes[k] * dual[k]
    return sums[0] + (u - v) * (u - v), sums[1] + slack, sums[2] + variation, sums[3] + v * v


@formula
def project_exactly(y: Any, ball: Any) -> Any:
    peak = peak_first(magnitudes(y), y)[0][0]
    if ball[0] == ball[1]:  # on a round ball only the direction counts, so avoid an overflow
        shrink = smaller(SAFELY_SQUARED / peak, ONE)
        for k in range(len(y)):
            y = put(y, k, y[k] * shrink)
    return project(y, y, ball, _rounding(peak))


@formula
def _solve_line(
    problem: int,
    n: int,
    targets: Any,
    source: Any,
    weights: Any,
    u: Any,
    dual: Any,
    knots: Any,
    limits: Any,
) -> None:
    # Johnson's dynamic programme (2013). The least cost of the samples so far, as a function of
    # the last one's value, has a piecewise linear derivative. Its knots form a deque of (position,
    # change of slope, change of offset); clipping it to ±c takes amortised constant time.
    c, target, line = float64(weights[problem]), source[problem] * n, problem * n
    left = 3 * (2 * line + n)
    right, edge = left - 3, 0.0
    for i in range(n):
        sample, floor = float64(targets[target + i]), -c if i < n - 1 else 0.0
        slope, offset = 1.0, -sample - edge
        while left <= right and slope * knots[left] + offset < floor:
            slope, offset, left = slope + knots[left + 1], offset + knots[left + 2], left + 3
        top_slope, top_offset = 1.0, edge - sample
        while left <= right and top_slope * knots[right] + top_offset > c:
            top_slope, top_offset = top_slope - knots[right + 1], top_offset - knots[right + 2]
            right -= 3
        lowest, highest = (floor - offset) / slope, (c - top_offset) / top_slope
        left, right, edge = left - 3, right + 3, c
        knots[left], knots[left + 1], knots[left + 2] = lowest, slope, offset + c
        knots[right], knots[right + 1], knots[right + 2] = highest, -top_slope, c - top_offset
        limits[2 * (line + i)], limits[2 * (line + i) + 1] = lowest, highest

    value, flow = limits[2 * (line + n - 1)], 0.0
    inverse = 1.0 / c if c > 0.0 else 0.0
    u[line + n - 1], dual[line + n - 1] = value, ZERO
    for i in range(n - 2, -1, -1):
        flow -= value - float64(targets[target + i + 1])
        lowest, highest = limits[2 * (line + i)], limits[2 * (line + i) + 1]
        flow = c if value > highest else -c if value < lowest else flow
        value = smaller(larger(value, lowest), highest)
        u[line + i], dual[line + i] = value, smaller(larger(flow * inverse, -1.0), 1.0)


def solve_lines(kernels: Kernels, batch: TVBatch) -> Launch:
    count, n = batch.u.shape
    knots = kernels.xp.empty((count, 2 * n, 3), np.float64)  # few of its pages are ever touched
    limits = kernels.xp.empty((count, n, 2), np.float64)
    arrays = batch.targets, batch.source, batch.weights, batch.u, batch.dual
    return kernels.each(_solve_line, count, n, *arrays, knots, limits)
