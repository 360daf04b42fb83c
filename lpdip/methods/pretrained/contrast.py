"""How much a frame's readings vary, which sets the levels of the splitting loop's rounds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lpdip.methods.protocol import Tile

BULK = (10, 90)  # Percentiles.
LEAST_BULK = 0.01  # Of the whole, for a drawing or a simulation whose background is exactly flat.
MODEL_ERROR = 0.01  # Of the bulk. Nearly noiseless readings would amplify any error in an operator.


class Contrast(NamedTuple):
    """Two standard deviations of the readings. In a photograph they are much the same.

    In a sky, a few bright stars make `whole` thousands of times the noise. The first round needs
    that level to sharpen them, but a last round near it would erase every faint star.
    """

    whole: float
    bulk: float  # With the highest and lowest readings clipped.

    @classmethod
    def of(cls, samples: Sequence[Tile]) -> "Contrast":
        read = np.concatenate([t.kernels.to_host(t.readings[t.present > 0]) for t in samples])
        if not (len(read) and np.ptp(read)):
            return cls(1.0, 1.0)
        whole, bulk = float(read.std()), float(read.clip(*np.percentile(read, BULK)).std())
        return cls(whole, max(bulk, LEAST_BULK * whole))

    @property
    def model_variance(self) -> float:
        """What an inexact operator adds to the variance of each reading."""
        return (MODEL_ERROR * self.bulk) ** 2
