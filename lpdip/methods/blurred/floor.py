"""A first image for deconvolution, and a lower bound, or *floor*, on each pixel of the result.

Richardson-Lucy and the network's deconvolution both call `mean_and_floor` on each tile.

Deconvolution rings unless it knows that light is not negative. That is of no help where black reads
1,000, as under a camera's offset or a sky. So the floor is the local background, less the depth of
anything darker that the readings allow there:

    floor = background − DEPTH × blur's width × (background − darkest local mean) − SLACK σ

On a sky that depth is next to nothing. In a photograph it is so much that only zero is left, and in
signed data there is in effect no floor.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # Its modules are slow to import, and this way they load on first use.

from lpdip.methods.protocol import Observation, Tile
from lpdip.operators import Mosaic
from lpdip.smoothing import gaussian, local_mean, smoothed
from lpdip_kernels import Array

NARROW, WIDE = 1.5, 9.0  # Gaussians' sigmas in pixels: to average readings, and to fill gaps.
AREA = 4 * math.pi * NARROW**2  # The number of readings that the narrow window in effect averages.
BLOCKS = 7  # The side of the background's window, in blocks as wide as the blur.
PERCENTILE = 20  # The background is this low in its window, so stars may cover most of the rest.
CHANCE = 4.0  # The deviations by which a mean may lie low by chance.
DEPTH = 2.0  # A dark line's depth over that of its blurred dip, for each pixel of the blur's width.
SLACK = 0.5  # The floor under an even background, in deviations of a reading. Noise needs room.
LEAST_LIGHT = 0.5  # A kernel whose sum is less than this share of its absolute sum is signed.
TINY = 1e-20
UNBOUNDED = -1e15  # In working units: below any reading, with a square that float32 holds.


def darkness_of(observation: Observation) -> float | None:
    """The lowest that no light at all can read, in working units; or None if a reading is negative.

    A measured offset may include a sky or a haze. So this is the instrument's own zero, or the
    level at which the noise's variance would vanish if that is higher.
    """
    noise = observation.noise
    if noise.limits[0] < 0 and (observation.raw < 0).any():
        return None
    depth = np.minimum(observation.pedestal, noise.sigma**2 / (noise.gain + TINY))
    return -float(depth.max()) / observation.scale


def width_of(kernel: np.ndarray) -> float:
    """The side of a square with as many readings as the blur and the narrow window average."""
    return math.sqrt(AREA + 1 / np.square(kernel).sum())


def mean_and_floor(tile: Tile, darkness: float | None) -> tuple[Array, Array]:
    """Two images: the local mean of the readings, with every gap filled, and the floor."""
    kernels, kernel, cfa = tile.kernels, tile.operator.kernel, tile.operator.cfa
    assert kernel is not None
    values, weights, rows = tile.readings, tile.present, tile.operator.axes - 2
    variance = tile.variance(values) * tile.correlation[0] ** 2
    if cfa is not None:
        responses = abs(Mosaic(cfa).responses(kernels, tile.image_shape))
        total = responses.sum(axis=-1, keepdims=True).clip(1e-6, None)
        values, variance = values[..., None] / total, variance[..., None] / total**2
        weights = weights[..., None] * responses / total
    mean = local_mean(kernels, values, weights, (WIDE, NARROW), rows)
    is_mixed = cfa is not None and np.count_nonzero(cfa.filters, axis=1).max() > 1
    if kernel.sum() < LEAST_LIGHT or is_mixed:  # The mean then says little of the image's level.
        return mean * float(kernel.sum()), kernels.xp.full_like(mean, UNBOUNDED)

    # The most that each mean may truly be. At an edge or in a gap, it rests on fewer readings.
    cover = smoothed(kernels, weights, gaussian(NARROW), first_axis=rows)
    variance = smoothed(kernels, weights * variance, gaussian(NARROW), first_axis=rows)
    variance = (variance + TINY) / (cover + TINY)
    upper_bound = mean + CHANCE * kernels.xp.sqrt(variance / (AREA * cover + TINY))
    side = round(width_of(kernel))
    means, darkest, variances = (
        _block_statistic(kernels.to_host(image), side, statistic)
        for image, statistic in ((mean, np.mean), (upper_bound, np.min), (variance, np.min))
    )
    floor = _block_floors(means, darkest, variances, kernel, darkness)
    floor = kernels.asarray(floor / kernel.sum(), np.float32)
    for axis in (-3, -2):
        floor = floor.take(kernels.xp.arange(mean.shape[axis]) // side, axis=axis)
    return mean, smoothed(kernels, floor, np.full(side | 1, 1 / (side | 1)), "edge", rows)


def _block_floors(
    means: np.ndarray,
    darkest: np.ndarray,
    variances: np.ndarray,
    kernel: np.ndarray,
    darkness: float | None,
) -> np.ndarray:
    """The floor of each block of readings. `darkest` is an upper bound on its darkest place."""
    width, window = width_of(kernel), (*[1] * (kernel.ndim - 2), BLOCKS, BLOCKS, 1)
    background, variance = (
        scipy.ndimage.percentile_filter(each, PERCENTILE, window) for each in (means, variances)
    )
    slack = SLACK * np.sqrt(variance)
    floor = background - DEPTH * width * (background - darkest).clip(0) - slack
    # A dark thing may lie as far from its dip as the kernel reaches.
    reaches = (2 * math.ceil(side / 2 / width) + 3 for side in kernel.shape[-2:])
    floor = scipy.ndimage.minimum_filter(floor, (*kernel.shape[:-2], *reaches, 1))
    # In a channel with nothing significantly below black, the floor is black at the lowest.
    lowest = -slack if darkness is None else darkness
    is_light = (darkest >= lowest - slack / 2).all(axis=tuple(range(kernel.ndim)))
    return np.maximum(floor, np.where(is_light, lowest, UNBOUNDED))


def _block_statistic(image: np.ndarray, side: int, statistic: Callable[..., Any]) -> np.ndarray:
    """The statistic of each square of (..., height, width, channels)."""
    *depth, height, width, channels = image.shape
    more = [(0, n) for n in (*[0] * len(depth), -height % side, -width % side, 0)]
    image = np.pad(image, more, "edge")
    rows = statistic(image.reshape(*depth, -1, side, image.shape[-2] * channels), axis=-2)
    return statistic(rows.reshape(*rows.shape[:-1], -1, side, channels), axis=-2)
