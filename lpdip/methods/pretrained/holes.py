"""Local means of a tile's readings, and filling the gaps that are too wide for the network."""

import dataclasses

import numpy as np

from lpdip.methods.protocol import Tile
from lpdip.operators import Mosaic
from lpdip.sensor import sample
from lpdip.sensor.local_colour import local_colour
from lpdip.smoothing import gaussian, smoothed
from lpdip_kernels import Array

WINDOW = 1.5  # pixels, over which readings are averaged to tell their shot noise or fill a gap
WIDE = 9.0  # the same, for a wide gap
LEAST_COVER = 1e-3  # of the narrow window; the network fills in only pixels that have more


def without_holes(tile: Tile) -> Tile:
    if tile.present.all():
        return tile
    is_hole = smoothed(tile.kernels, tile.present, gaussian(WINDOW)) < LEAST_COVER
    if not is_hole.any():
        return tile
    means = _of_local_colour(tile) if isinstance(tile.operator, Mosaic) else local_mean(tile)
    readings = tile.kernels.xp.where(is_hole, means, tile.readings)
    return dataclasses.replace(tile, readings=readings, present=tile.present + is_hole)


def local_mean(tile: Tile) -> Array:
    """Of the readings that are present, from as far around as it takes to find some."""
    kernels, present, is_whole = tile.kernels, tile.present, bool(tile.present.all())
    mean = 0.0 if is_whole else tile.readings.sum(axis=(0, 1)) / present.sum(axis=(0, 1)).clip(1)
    for deviation in (WINDOW,) if is_whole else (WIDE, WINDOW):
        total, count = (
            smoothed(kernels, each, gaussian(deviation), "symmetric")
            for each in (tile.readings, present)
        )
        mean = (total + np.float32(1e-4) * mean) / (count + np.float32(1e-4))
    return mean


def _of_local_colour(tile: Tile) -> Array:
    """What a mosaic would read of the colour around each pixel, or else of the tile's mean one."""
    assert isinstance(tile.operator, Mosaic)
    kernels, responses = tile.kernels, tile.responses.reshape(-1, 3).astype(float)
    sums = responses.T @ responses, responses.T @ tile.readings.ravel()
    mean = np.linalg.lstsq(*map(kernels.to_host, sums))[0]  # type: ignore[call-overload]
    prior = kernels.asarray(np.broadcast_to(mean, tile.image_shape), np.float32)
    colour = local_colour(kernels, tile.readings, tile.responses, gaussian(WIDE), prior)
    return sample(colour, tile.operator.responses(kernels, tile.shape))
