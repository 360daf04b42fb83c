"""Giving back what a network removed from a plain image beyond its noise.

On a scene unlike its training data, such as single pixels of unrelated colours or a shadow beside a
far brighter light, a network can err by many times the noise. The residual then has more energy
than noise could give it, and the result is moved towards the readings:

    explained = min(1, CHANCE × local noise variance / local mean squared residual)
    image += (1 − explained²) (readings − image)
"""

from typing import Any

import numpy as np

from lpdip.observation import Tile
from lpdip.sensor.sites import TINY
from lpdip.smoothing import gaussian, smoothed
from lpdip_kernels import Array
from lpdip_kernels.formulas import ONE, ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import larger, smaller

TAPS = gaussian(2.8, truncate=2.5)
CHANCE = 2.0  # By chance or a low estimate, a residual may have this many times the noise's energy.


def return_excess(image: Array, tile: Tile) -> None:
    """Correct `image` in place. The tile's operator is the identity."""
    kernels, allowed = tile.kernels, CHANCE * max(*tile.correlation, 1) ** 2
    readings, present = tile.readings, tile.present
    energies = kernels.xp.empty((*image.shape, 2), np.float32)  # The residual's and the noise's.
    kernels.each(_measure, image.size, energies, image, readings, present, tile.sigma, tile.gain)()
    energies = smoothed(kernels, energies, TAPS, first_axis=tile.operator.axes - 2)
    kernels.each(_give_back, image.size, image, readings, present, energies, float(allowed))()


@formula
def _measure(
    i: int, energies: Any, image: Any, readings: Any, present: Any, sigma: Any, gain: Any
) -> None:
    """Write a value's squared residual and its noise's variance.

    Shot noise is taken from the readings, so that a lone photon accounts for itself.
    """
    residual = readings[i] - image[i]
    energies[2 * i] = present[i] * residual * residual
    energies[2 * i + 1] = present[i] * (sigma[i] * sigma[i] + gain[i] * larger(readings[i], ZERO))


@formula
def _give_back(
    i: int, image: Any, readings: Any, present: Any, energies: Any, allowed: Any
) -> None:
    explained = smaller(allowed * energies[2 * i + 1] / (energies[2 * i] + TINY), ONE)
    image[i] += present[i] * (ONE - explained * explained) * (readings[i] - image[i])
