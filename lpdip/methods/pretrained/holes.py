"""Filling large regions of missing readings with local means, before the network sees a tile.

The network fills small gaps itself, but needs some readings nearby. The same local means give the
signal from which shot noise is predicted.
"""

import dataclasses

import numpy as np

from lpdip.methods.protocol import Tile
from lpdip.sensor import sample
from lpdip.sensor.local_colour import local_colour
from lpdip.smoothing import gaussian, local_mean, smoothed
from lpdip_kernels import Array

NARROW = 1.5  # In pixels: the sigma of a Gaussian that averages readings, or fills a small gap.
WIDE = 9.0  # The same, for a wide gap.
LEAST_COVER = 1e-3  # The share of that window which must be read, or the pixel is in a hole.


def is_whole(tile: Tile) -> bool:
    """Whether no reading is missing."""
    return bool(tile.present.min())


def without_holes(tile: Tile) -> Tile:
    """A pointwise tile, with made-up readings wherever no real one is near."""
    if is_whole(tile):
        return tile
    rows = tile.operator.axes - 2
    cover = smoothed(tile.kernels, tile.present, gaussian(NARROW), first_axis=rows)
    if cover.min() >= LEAST_COVER:
        return tile
    is_hole = cover < LEAST_COVER
    means = mean_reading(tile) if tile.operator.cfa is None else _mosaic_of_local_colour(tile)
    readings = tile.kernels.xp.where(is_hole, means, tile.readings)
    return dataclasses.replace(tile, readings=readings, present=tile.present + is_hole)


def mean_reading(tile: Tile) -> Array:
    """Of the readings that are present in a plane, from as far around as it takes to find some."""
    windows = (NARROW,) if is_whole(tile) else (WIDE, NARROW)
    return local_mean(tile.kernels, tile.readings, tile.present, windows, tile.operator.axes - 2)


def filled_with_variance(tile: Tile) -> tuple[Array, Array]:
    """A plain tile's readings with every gap filled, and their variance, for a linear transform."""
    if is_whole(tile) and not tile.gain.max():
        return tile.readings, tile.variance(tile.readings)
    signal = mean_reading(tile)
    return tile.kernels.xp.where(tile.present > 0, tile.readings, signal), tile.variance(signal)


def _mosaic_of_local_colour(tile: Tile) -> Array:
    """What a mosaic would read of the colour around each pixel, or else of the tile's mean one."""
    kernels, responses = tile.kernels, tile.responses.reshape(-1, 3).astype(float)
    sums = responses.T @ responses, responses.T @ tile.readings.ravel()
    mean = np.linalg.lstsq(*map(kernels.to_host, sums))[0]  # type: ignore[call-overload]
    mean = kernels.asarray(mean, np.float32)
    prior = kernels.asarray(kernels.xp.broadcast_to(mean, tile.image_shape))
    colour = local_colour(kernels, tile.readings, tile.responses, gaussian(WIDE), prior)
    return sample(colour, tile.operator.responses(kernels, tile.image_shape))
