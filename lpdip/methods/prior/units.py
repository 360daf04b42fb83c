"""How a network's result stands for an image."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lpdip.methods.prior.statistics import Statistics, best_multiple, is_pointwise
from lpdip.observation import Tile
from lpdip_kernels import Array

SURELY = 5  # standard deviations: noise does not take a reading this far below the image
HEADROOM = 6  # contrasts on either side of the flat colour, where readings do not bound the image


@dataclass(frozen=True, eq=False)
class Units:
    """A result `f`, which went through a `sigmoid` or not, is the image `origin + unit * f`."""

    origin: Array  # a colour
    unit: float
    sigmoid: bool

    def readings(self, tile: Tile) -> Array:
        """What a result's readings should be."""
        return tile.residual(self.origin) / np.float32(self.unit)

    def image(self, result: Array) -> Array:
        return self.origin + np.float32(self.unit) * result


def linear(statistics: Statistics) -> Units:
    """About the flat colour and in units of the contrast, so that neither matters."""
    return Units(statistics.colour, statistics.contrast, sigmoid=False)


def sigmoid(statistics: Statistics) -> Units:
    """From black to the brightest reading, or else over all that the image may plausibly be."""
    tile, colour = statistics.tile, statistics.colour
    if is_pointwise(tile.operator) and (tile.operator.flat_responses(len(colour)) >= 0).all():
        ceilings = tile.readings + SURELY * tile.kernels.xp.sqrt(statistics.variance)
        low, high = min(float(ceilings.min()), 0.0), max(float(tile.readings.max()), 1.0)
        return Units(0 * colour + np.float32(low), high - low, sigmoid=True)
    residual = tile.residual(colour)
    first_guess = best_multiple(tile.backprojected(residual), residual, tile)
    reach = max(HEADROOM * statistics.contrast, 2 * float(abs(first_guess).max()))
    return Units(colour - np.float32(reach), 2 * reach, sigmoid=True)
