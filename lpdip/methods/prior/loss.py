"""The data term of a deep image prior: a weighted Huber loss on the predicted readings.

For a residual r it is `r²` up to the limit δ, and `δ (2 |r| − δ)` beyond.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import float32

from lpdip.methods.prior.statistics import TileStats, nearby_mean
from lpdip_kernels import Array, Kernels, Launch
from lpdip_kernels.jit import formula

# Of the readings' standard deviation. Even with no noise, what is not read needs a penalty.
RELATIVE_NOISE_FLOOR = 0.04
MAX_WEIGHT = 4  # Of a reading, beside its neighbours'. The least is the inverse.


@dataclass(frozen=True)
class Loss:
    """Huber's loss of the readings, summed and divided by the image's pixels.

    Attributes
    ----------
    weighted : bool
        Whether a reading that is noisier than its neighbours counts for less.
    limit : float
        The residual, in standard deviations of the readings, beyond which the loss is linear,
        so that a few very bright readings cannot steer the fit.
    """

    weighted: bool = False
    limit: float = np.inf

    def weights(self, statistics: TileStats) -> Array:
        """For each reading. They take its residual to the image's units."""
        tile = statistics.tile
        weights = tile.present / np.float32(statistics.pixels * statistics.response**2)
        if self.weighted:
            variance = floored_variance(statistics)
            weights *= (nearby_mean(variance, tile) / variance).clip(1 / MAX_WEIGHT, MAX_WEIGHT)
        return weights


def floored_variance(statistics: TileStats) -> Array:
    """The variance of each reading's noise, kept away from zero."""
    return statistics.variance + np.float32((RELATIVE_NOISE_FLOOR * statistics.deviation) ** 2)


def bind_misfit(
    kernels: Kernels,
    gradient: Array,
    losses: Array,
    predicted: Array,
    target: Array,
    weights: Array,
    limit: float,
) -> Launch:
    """Each reading's `weight * huber(predicted − target)`, and its gradient in `predicted`."""
    n, limit = target.size, float(limit)
    return kernels.each(_misfit, n, gradient, losses, predicted, target, weights, limit)


@formula
def _misfit(
    i: int, gradient: Any, losses: Any, predicted: Any, target: Any, weights: Any, limit: Any
) -> None:
    residual = predicted[i] - target[i]
    bounded = min(max(residual, -limit), limit)
    gradient[i] = float32(2) * weights[i] * bounded
    losses[i] = weights[i] * bounded * (float32(2) * residual - bounded)
