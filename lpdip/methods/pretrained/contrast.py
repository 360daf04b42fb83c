"""How much a frame's readings vary, which sets the levels of the splitting loop's rounds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lpdip.methods.protocol import Tile

BULK = (10, 90)  # Percentiles.
LEAST_BULK = 0.01  # Of the whole, for a drawing or a simulation whose background is exactly flat.
MODEL_ERROR = (
    0.015  # Of the bulk. Nearly noiseless readings would amplify any error in an operator.
)


class Contrast(NamedTuple):
    """Two standard deviations of the readings. In a photograph they are much the same.

    In a sky, a few bright stars make `whole` thousands of times the noise. The first round needs
    that level to sharpen them, but a last round near it would erase every faint star.
    """

    whole: float
    bulk: float  # With the highest and lowest readings clipped.

    @classmethod
    def of(cls, samples: Sequence[Tile]) -> "Contrast":
        read = np.concatenate([_by_colour(tile) for tile in samples], axis=1)
        # A difference between the colours' levels is no contrast.
        colours = (each[~np.isnan(each)] for each in read)
        read = np.concatenate([each - each.sum() / max(each.size, 1) for each in colours])
        if not (len(read) and np.ptp(read)):
            return cls(1.0, 1.0)
        whole, bulk = float(read.std()), float(read.clip(*np.percentile(read, BULK)).std())
        return cls(whole, max(bulk, LEAST_BULK * whole))

    @property
    def model_variance(self) -> float:
        """What an inexact operator adds to the variance of each reading."""
        return (MODEL_ERROR * self.bulk) ** 2


def _by_colour(tile: Tile) -> np.ndarray:
    """The readings as (colours, count) on the host, with NaN for the missing ones."""
    read = tile.kernels.to_host(tile.kernels.xp.where(tile.present > 0, tile.readings, np.nan))
    axis = tile.operator.colour_axis
    return (
        read.reshape(1, -1)
        if axis is None
        else read.swapaxes(0, axis).reshape(read.shape[axis], -1)
    )
