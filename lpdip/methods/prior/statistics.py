"""A tile's mean colour, contrast and noise, measured from its readings before any fit.

The deep image priors set their output's scale, their loss and their defaults from these.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import pinvh

from lpdip.observation import Tile
from lpdip.smoothing import smoothed
from lpdip_kernels import Array

MAX_READING = 2.0  # Of white. Brighter ones are clipped, so that a few cannot set the contrast.
MIN_DEVIATION = 1e-6  # Of white. It keeps a flat image from dividing by zero.
WINDOW = np.full(7, 1 / 7)  # The taps of a mean over nearby readings.


@dataclass(frozen=True, eq=False)
class TileStats:
    """A tile, and the statistics that set a recipe's defaults.

    Attributes
    ----------
    colour : array
        The flat colour that best explains the readings.
    deviation : float
        The root mean square of the readings about that colour's.
    response : float
        The RMS reading of an image whose RMS is 1.
    variance : array
        Of each reading's noise, as if that were white.
    count : int
        How many readings are present.
    """

    tile: Tile
    colour: Array
    deviation: float
    response: float
    variance: Array
    count: int

    @classmethod
    def of(cls, tile: Tile) -> Self:
        xp, count = tile.kernels.xp, int(tile.present.sum(dtype=float))
        # A reading that adds up a whole image, as a Fourier coefficient does, may be of any size.
        limit = np.inf if tile.operator.reach is None else MAX_READING
        readings = tile.readings.clip(-limit, limit)
        colour = _flat_colour(tile, readings)

        def rms(values: Array) -> float:
            return math.sqrt(float((values * values).sum(dtype=float)) / max(count, 1))

        deviation = max(rms(readings - tile.predicted(colour)), MIN_DEVIATION)
        # Most operators respond most to a flat image, but one that takes differences does not.
        white = tile.predicted(xp.ones_like(colour))
        signs = np.random.default_rng(0).integers(2, size=tile.image_shape, dtype=np.int8) * 2 - 1
        response = max(rms(white), rms(tile.predicted(tile.kernels.asarray(signs)))) or 1.0
        grey = nearby_mean(readings, tile) / (nearby_mean(abs(white), tile) + np.float32(1e-6))
        variance = tile.variance(grey * white) * np.float32(tile.correlation[0] ** 2)
        return cls(tile, colour, deviation, response, variance, count)

    @property
    def pixels(self) -> int:
        return math.prod(self.tile.shape)

    @property
    def contrast(self) -> float:
        """Roughly the image's standard deviation, with the noise's."""
        return self.deviation / self.response

    @property
    def noise(self) -> float:
        """The root mean square of the readings' noise."""
        total = float((self.variance * self.tile.present).sum(dtype=float))
        return math.sqrt(total / max(self.count, 1))

    @property
    def noise_fraction(self) -> float:
        """The noise's part of the readings' variance about the flat colour."""
        return (self.noise / self.deviation) ** 2

    @property
    def noise_to_signal(self) -> float:
        """The noise's standard deviation over the scene's, at most 10."""
        fraction = self.noise_fraction
        return math.sqrt(fraction / max(1 - fraction, fraction / 100))


def nearby_mean(values: Array, tile: Tile) -> Array:
    """The mean of a value for each reading, over its neighbours of every colour.

    It broadcasts against the readings. If those lie on no grid, they are all neighbours.
    """
    if tile.operator.reach is None:
        return values.mean(keepdims=True)
    values = values.mean(axis=2, keepdims=True) if values.ndim == 3 else values
    return smoothed(tile.kernels, values, WINDOW, "edge")


def best_multiple(direction: Array, residual: Array, tile: Tile) -> Array:
    """The multiple of the image `direction` whose readings are nearest to `residual`."""
    seen = tile.predicted(direction).astype(float)
    squares = float((seen * seen).sum())
    return direction * np.float32(float((seen * residual).sum()) / squares if squares else 0)


def _flat_colour(tile: Tile, readings: Array) -> Array:
    """By the normal equations. What the operator does not see of a flat image is left at zero."""
    kernels = tile.kernels

    def projected(values: Array) -> np.ndarray:
        return kernels.to_host(tile.backprojected(values).mean(axis=(0, 1), dtype=float))

    channels = kernels.xp.eye(tile.image_shape[2], dtype=np.float32)
    normal = np.array([projected(tile.predicted(channel)) for channel in channels])
    return kernels.asarray(pinvh(normal, atol=1e-10, rtol=1e-6) @ projected(readings), np.float32)
