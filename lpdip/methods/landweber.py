"""A rough first image from the readings of any operator, for an iterative method to start from."""

import numpy as np

from lpdip.observation import Tile
from lpdip_kernels import Array


def landweber_start(tile: Tile, readings: Array, norm: float) -> Array:
    """The flat grey g that fits best, and one Landweber step: `g + Aᵀ (readings − A g) / ‖A‖²`."""
    flat = tile.predicted(tile.kernels.xp.ones(1, np.float32))
    grey = float((flat * readings).sum()) / (float((flat * flat).sum()) + 1e-3)
    return grey + tile.backprojected(readings - grey * flat) / norm**2
