"""Giving back what the network removed from a plain image beyond its noise.

On a pattern unlike any photograph's, such as a checkerboard of single pixels, the network can err
by far more than the noise. The readings show that, and take over there.
"""

from typing import Any

import numpy as np

from lpdip.methods.protocol import Tile
from lpdip.sensor.sites import TINY
from lpdip.smoothing import bind_separable, gaussian
from lpdip_kernels import Array
from lpdip_kernels.formulas import ONE, ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import larger, smaller

TAPS = gaussian(2.8, truncate=2.5)
CHANCE = 2.0  # a residual may have this many times the noise's energy, by chance or a low estimate


def return_excess(image: Array, tile: Tile) -> None:
    kernels, allowed = tile.kernels, CHANCE * max(*tile.correlation, 1) ** 2
    energies, spare = (kernels.xp.empty((*image.shape, 2), np.float32) for _ in range(2))
    read = image, tile.readings, tile.present
    kernels.each(_measure, image.size, energies, *read, tile.sigma, tile.gain)()
    bind_separable(kernels, energies, spare, energies, (TAPS, TAPS), "constant")()
    kernels.each(_give_back, image.size, *read, energies, float(allowed))()


@formula
def _measure(
    i: int, energies: Any, image: Any, readings: Any, present: Any, sigma: Any, gain: Any
) -> None:
    """Shot noise is taken from the readings, so that a lone photon accounts for itself."""
    residual = readings[i] - image[i]
    energies[2 * i] = present[i] * residual * residual
    energies[2 * i + 1] = present[i] * (sigma[i] * sigma[i] + gain[i] * larger(readings[i], ZERO))


@formula
def _give_back(
    i: int, image: Any, readings: Any, present: Any, energies: Any, allowed: Any
) -> None:
    explained = smaller(allowed * energies[2 * i + 1] / (energies[2 * i] + TINY), ONE)
    image[i] += present[i] * (ONE - explained * explained) * (readings[i] - image[i])
