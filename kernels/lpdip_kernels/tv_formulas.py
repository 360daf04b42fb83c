"""The parts of the TV_p kernels that do not depend on how a device walks over an image."""

from typing import Any

from numpy import float32

from lpdip_kernels.formulas import ONE, ZERO, lp_norm, magnitudes, peak_first, project
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import by_precision, put, repeated, smaller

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
