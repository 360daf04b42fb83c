"""What makes a deep image prior variational (VDIP): a noisy input, and a target that moves.

A plain fit to the readings ends by learning their noise. Here noise, the *jitter*, is added to the
network's fixed input, the *code*. And the loss compares with a *target* that starts as the
readings, and drifts towards those that the network's own result predicts.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lpdip.methods.prior.statistics import best_multiple
from lpdip.observation import Tile
from lpdip.smoothing import gaussian, smoothed
from lpdip_kernels import Array, Kernels, Launch
from lpdip_kernels.jit import formula

ONSET = 50  # The steps over which the jitter sets in.
BROAD = gaussian(8.0)  # What this blur passes of a residual is scene, and not noise.
ROUNDS = 3  # Of steepest descent among images that are so smooth.


@dataclass(frozen=True)
class MovingTarget:
    """After `warmup` steps, `target ← (1 − α − β) target + α readings + β operator(result)`.

    That minimises equation (3) of Park, Lee, Jeong and Yoon.

    Attributes
    ----------
    warmup : int
    jitter : float
        The standard deviation of the noise that is added to the code from then on.
    alpha, beta : float
        In the end the readings are `α / (α + β)` of the target.
    second_pass : bool
        Whether the result that moves the target is for the code without jitter. Otherwise it is
        the jittered one, which is at hand.
    """

    warmup: int
    jitter: float
    alpha: float
    beta: float
    second_pass: bool

    def jitters(self, steps: int, warmup: int) -> np.ndarray:
        """The jitter at each step, for a warm-up that ends after `warmup` of them.

        A network that has never met jitter is thrown far off by it, and a target that follows
        those results would remember them for `1 / α` steps. So for such a target it sets in slowly.
        """
        onset = 1 if self.second_pass else ONSET
        return self.jitter * ((np.arange(1, steps + 1) - warmup) / onset).clip(0, 1)

    def settled(self, readings: Array, predicted: Array, tile: Tile) -> Array:
        """A target that has already forgotten the noise: where it would end for this result.

        It keeps what the result misses at broad scales, which is not noise.
        """
        missed = readings - predicted
        for _ in range(ROUNDS):
            broad = smoothed(tile.kernels, tile.backprojected(missed), BROAD, "symmetric")
            missed -= tile.predicted(best_multiple(broad, missed, tile))
        return readings - np.float32(self.beta / (self.alpha + self.beta)) * missed

    def bind(self, kernels: Kernels, target: Array, readings: Array, predicted: Array) -> Launch:
        return kernels.each(_move, target.size, target, readings, predicted, self.alpha, self.beta)


@formula
def _move(i: int, target: Any, readings: Any, predicted: Any, alpha: Any, beta: Any) -> None:
    target[i] += alpha * (readings[i] - target[i]) + beta * (predicted[i] - target[i])
