"""The scale of a deep image prior's output: the affine map from the network's values to the image.

A `Recipe` names one of two choices, `linear` or `sigmoid`, which is then set from the tile.
"""

from dataclasses import dataclass

import numpy as np

from lpdip.methods.prior.statistics import TileStats, best_multiple
from lpdip.observation import Tile
from lpdip_kernels import Array

MAX_DEVIATIONS = 5  # Noise takes no reading further than this below the image.
MIN_RESPONSE = 0.25  # To white. A weaker reading is mostly noise, and must not widen the range.
HEADROOM = 6  # In contrasts about the flat colour, where the readings do not bound the image.


@dataclass(frozen=True, eq=False)
class OutputScale:
    """A result `f`, which went through a `sigmoid` or not, is the image `origin + unit * f`."""

    origin: Array  # a colour
    unit: float
    sigmoid: bool

    def readings(self, tile: Tile) -> Array:
        """What a result's readings should be."""
        return tile.residual(self.origin) / np.float32(self.unit)

    def image(self, result: Array) -> Array:
        return self.origin + np.float32(self.unit) * result


def linear(statistics: TileStats) -> OutputScale:
    """About the flat colour and in units of the contrast, so that neither matters."""
    return OutputScale(statistics.colour, statistics.contrast, sigmoid=False)


def sigmoid(statistics: TileStats) -> OutputScale:
    """From black to the brightest reading, or else over all that the image may plausibly be."""
    tile, colour = statistics.tile, statistics.colour
    evidence = tile.evidence
    if evidence is not None and (evidence.responses >= 0).all():
        # A reading is of the image times its response to white, which a vignette lowers.
        white = evidence.responses.sum(axis=-1).clip(MIN_RESPONSE, 1)
        ceilings = tile.readings + MAX_DEVIATIONS * tile.kernels.xp.sqrt(statistics.variance)
        low, high = min(float(ceilings.min()), 0.0), max(float((tile.readings / white).max()), 1.0)
        return OutputScale(0 * colour + np.float32(low), high - low, sigmoid=True)
    residual = tile.residual(colour)
    first_guess = best_multiple(tile.backprojected(residual), residual, tile)
    half_range = max(HEADROOM * statistics.contrast, 2 * float(abs(first_guess).max()))
    return OutputScale(colour - np.float32(half_range), 2 * half_range, sigmoid=True)
