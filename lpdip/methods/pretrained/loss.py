"""The loss that trains the network.

    loss = ½ Σ over patches of log(1 + mean(emphasis · error² / floor²))

The error is the restored colour less the true one. Training needs only the loss's gradient.

The logarithm makes a gain of 1 dB worth the same on every patch, whatever its brightness and its
noise. The floor is the error that is to be expected whatever the network does, so that a nearly
perfect patch does not dominate. The emphasis is larger on faint sources, to protect their flux.
"""

from typing import Any

import numpy as np
from numpy import float32

from lpdip.methods.pretrained.guess import THIRD
from lpdip.methods.pretrained.inputs import DEVIATION_OFFSET, GUESS_SIZE, SCALE_OFFSET
from lpdip.sensor.triples import dot, plus, store, times, triple
from lpdip_kernels import Array, Chain, Kernels, Launch
from lpdip_kernels.formulas import ONE
from lpdip_kernels.jit import formula

# The floor is the sum in quadrature of a pixel's tolerance and of these fractions.
NOISE_FLOOR = float32(0.3)  # Of the noise's standard deviation.
DETAIL_FLOOR = float32(0.05)  # Of the local RMS detail.


def bind_loss_gradient(
    kernels: Kernels,
    gradient: Array,
    rgb: Array,
    truth: Array,
    guess: Array,
    tolerance: Array,
    emphasis: Array,
) -> Launch:
    """Write the loss's `gradient` with respect to `rgb`.

    `tolerance` and `emphasis` are (batch, height, width), and the others have one more axis.
    """
    pixels, patch_pixels = tolerance.size, tolerance[0].size
    weights, errors = kernels.xp.empty(pixels, np.float32), kernels.xp.empty(pixels, np.float32)
    totals = kernels.xp.zeros(len(rgb), np.float32)
    return Chain(
        [
            kernels.each(_weigh, pixels, weights, errors, rgb, truth, guess, tolerance, emphasis),
            kernels.reduce(totals, errors),
            kernels.each(_gradient, pixels, gradient, rgb, truth, weights, totals, patch_pixels),
        ]
    )


@formula
def _weigh(
    pixel: int,
    weights: Any,
    errors: Any,
    rgb: Any,
    truth: Any,
    guess: Any,
    tolerance: Any,
    emphasis: Any,
) -> None:
    """Write a pixel's weight, and its weighted mean squared error."""
    noise = NOISE_FLOOR * guess[GUESS_SIZE * pixel + DEVIATION_OFFSET]
    detail = DETAIL_FLOOR * guess[GUESS_SIZE * pixel + SCALE_OFFSET]
    squared_floor = noise * noise + detail * detail + tolerance[pixel] * tolerance[pixel]
    weights[pixel] = emphasis[pixel] * THIRD / squared_floor
    error = plus(triple(rgb, 3 * pixel), triple(truth, 3 * pixel), -ONE)
    errors[pixel] = weights[pixel] * dot(error, error)


@formula
def _gradient(
    pixel: int, gradient: Any, rgb: Any, truth: Any, weights: Any, totals: Any, patch_pixels: int
) -> None:
    error = plus(triple(rgb, 3 * pixel), triple(truth, 3 * pixel), -ONE)
    factor = weights[pixel] / (float32(patch_pixels) + totals[pixel // patch_pixels])
    store(gradient, 3 * pixel, times(error, factor))
