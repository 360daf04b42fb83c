"""Adam's update of a flat buffer."""

import math
from typing import Any

from numpy import float32

from lpdip_kernels.contract import Array, Chain, Kernels, Launch
from lpdip_kernels.formulas import adam_update, blend
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import select


@formula
def _advance(_: int, totals: Any, first_share: Any, second_share: Any) -> None:
    # The means of a constant 1, which are the bias corrections 1 - beta**step.
    totals[0] = blend(totals[0], float32(1), first_share)
    totals[1] = blend(totals[1], float32(1), second_share)


@formula
def _update(
    i: int,
    parameters: Any,
    first: Any,
    second: Any,
    gradients: Any,
    totals: Any,
    rate: Any,
    first_share: Any,
    second_share: Any,
    epsilon: Any,
    clip: Any,
) -> None:
    # One over the bias correction of the step before. At the first step it is infinite and the
    # bound is NaN, which clips nothing.
    unbias = (float32(1) - second_share) / (totals[1] - second_share)
    bound = clip * (math.sqrt(second[i] * unbias) + epsilon)
    gradient = select(abs(gradients[i]) > bound, math.copysign(bound, gradients[i]), gradients[i])
    mean = blend(first[i], gradient, first_share)
    square = blend(second[i], gradient * gradient, second_share)
    change = adam_update(mean / totals[0], square / totals[1], rate[0], epsilon)
    parameters[i] += change
    first[i] = mean
    second[i] = square


def adam(
    kernels: Kernels,
    parameters: Array,
    moments: Array,
    totals: Array,
    gradients: Array,
    rate: Array,
    betas: tuple[float, float],
    epsilon: float,
    clip: float,
) -> Launch:
    """One step. `moments` (2, size) and `totals` (2,) are its state, and start at zero."""
    shares = float(1 - betas[0]), float(1 - betas[1])
    state = parameters, moments[0], moments[1], gradients, totals, rate
    return Chain(
        [
            kernels.each(_advance, 1, totals, *shares),
            kernels.each(_update, parameters.size, *state, *shares, float(epsilon), clip),
        ]
    )
