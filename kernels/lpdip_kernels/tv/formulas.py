"""The parts of the TV_p kernels that do not depend on how a device walks over an image."""

from typing import Any, NamedTuple

from numpy import float32

from lpdip_kernels.formulas import ONE, ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import put, repeated
from lpdip_kernels.tv.balls import lp_norm
from lpdip_kernels.tv.contract import Ball, GapTerms, Schedule

# Newton's method starts from the last iteration's φ and always takes a step, so its error dies
# out as φ settles. More steps are needed only while φ moves fast.
ITERATION_TOLERANCE = float32(1e-2)
FOUR = (0, 0, 0, 0)


class Steps(NamedTuple):
    """One iteration's step sizes. The first two multiply `v − u`."""

    to_new: Any  # gives the relaxed u
    to_extrapolated: Any  # gives ū
    sigma: Any
    rho: Any


@formula
def row_of(table: Any, row: int, model: Any) -> Any:
    """One row, as a tuple, of a table whose rows are as long as `model`."""
    values = repeated(table[row * len(model)], model)
    for k in range(1, len(model)):
        values = put(values, k, table[row * len(model) + k])
    return values


@formula
def ball_of(balls: Any, problem: int) -> Ball:
    return Ball(*row_of(balls, problem, FOUR))


@formula
def is_running(schedules: Any, problem: int) -> bool:
    return Schedule(*row_of(schedules, problem, FOUR)).inverse_tau > ZERO


@formula
def step_sizes(schedules: Any, problem: int, iterations_done: Any, is_last: bool) -> Steps:
    inverse_tau, growth, sigma_tau, rho = row_of(schedules, problem, FOUR)
    inverse_tau += growth * iterations_done
    theta, rho = inverse_tau / (inverse_tau + growth), ONE if is_last else rho
    fraction = ONE / (ONE + inverse_tau)  # u' = u + fraction (v − u)
    sigma = sigma_tau * (inverse_tau + growth)
    return Steps(fraction * rho, fraction * (ONE + theta), sigma, rho)


@formula
def primal_step(u: Any, v: Any, steps: Steps) -> Any:
    """The new u, and ū."""
    return u + steps.to_new * (v - u), u + steps.to_extrapolated * (v - u)


@formula
def relaxed(old: Any, new: Any, steps: Steps) -> Any:
    return steps.rho * new + (ONE - steps.rho) * old


@formula
def add_gap_terms(sums: GapTerms, u: Any, v: Any, slopes: Any, dual: Any, ball: Ball) -> GapTerms:
    """Add the terms of a pixel whose `c ∇u` is `slopes`."""
    variation = lp_norm(slopes, ball)
    slack = variation
    for k in range(len(dual)):
        slack -= slopes[k] * dual[k]
    apart = sums.apart + (u - v) * (u - v)
    return GapTerms(apart, sums.slack + slack, sums.variation + variation, sums.energy + v * v)
