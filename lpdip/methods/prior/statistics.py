"""What a tile's readings say of its image before any fit: its level, contrast and noise."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import pinvh

from lpdip.observation import Tile
from lpdip.operators import Operator
from lpdip.smoothing import smoothed
from lpdip_kernels import Array

BRIGHTEST = 2.0  # times white: a star counts as no brighter in the statistics
LEAST_SPREAD = 1e-6
WINDOW = np.full(7, 1 / 7)  # of a local mean


@dataclass(frozen=True, eq=False)
class Statistics:
    """A tile, and what a recipe's parts and defaults go by.

    Attributes
    ----------
    colour : array
        The flat colour that best explains the readings.
    spread : float
        The root mean square of what it leaves of them.
    response : float
        The size of a reading, for an image of size 1.
    variance : array
        Of each reading's noise, as if that were white.
    count : int
        The readings that are present.
    """

    tile: Tile
    colour: Array
    spread: float
    response: float
    variance: Array
    count: int

    @classmethod
    def of(cls, tile: Tile) -> Statistics:
        xp, count = tile.kernels.xp, int(tile.present.sum(dtype=float))
        # A reading that adds up a whole image, as a Fourier coefficient does, may be of any size.
        limit = np.inf if tile.operator.reach is None else BRIGHTEST
        readings = tile.readings.clip(-limit, limit)
        colour = _flat_colour(tile, readings)

        def size(values: Array) -> float:
            return math.sqrt(float((values * values).sum(dtype=float)) / max(count, 1))

        spread = max(size(readings - tile.predicted(colour)), LEAST_SPREAD)
        # Most operators respond most to a flat image, but one that takes differences does not.
        white = tile.predicted(xp.ones_like(colour))
        signs = np.random.default_rng(0).integers(2, size=tile.image_shape, dtype=np.int8) * 2 - 1
        response = max(size(white), size(tile.predicted(tile.kernels.asarray(signs)))) or 1.0
        grey = local_mean(readings, tile) / (local_mean(abs(white), tile) + np.float32(1e-6))
        variance = tile.variance(grey * white) * np.float32(tile.correlation[0] ** 2)
        return cls(tile, colour, spread, response, variance, count)

    @property
    def pixels(self) -> int:
        return math.prod(self.tile.shape)

    @property
    def contrast(self) -> float:
        """Roughly the image's standard deviation, with the noise's."""
        return self.spread / self.response

    @property
    def noise(self) -> float:
        """The root mean square of the readings' noise."""
        total = float((self.variance * self.tile.present).sum(dtype=float))
        return math.sqrt(total / max(self.count, 1))

    @property
    def noise_share(self) -> float:
        """The noise's part of the readings' variance about the flat colour."""
        return (self.noise / self.spread) ** 2

    @property
    def noise_to_signal(self) -> float:
        """The noise's standard deviation over the scene's, at most 10."""
        share = self.noise_share
        return math.sqrt(share / max(1 - share, share / 100))


def is_pointwise(operator: Operator) -> bool:
    """Whether each reading is of one pixel."""
    return operator.reach == 0 and operator.stride == 1


def local_mean(values: Array, tile: Tile) -> Array:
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
