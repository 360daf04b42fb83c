"""Giving stars back the light that a method takes from them, or moves between their colours.

A denoiser shrinks a point of light and pulls it towards grey. The sum
of the readings around it has no such bias, so it sets the flux, and the method only the shape.
"""

import math
from typing import Any

import numpy as np
from numpy import float32

from lpdip.observation import Tile
from lpdip.sensor.reading import bands_of
from lpdip_kernels import Array
from lpdip_kernels.jit import formula

RADIUS, TAPER = 9, 5  # of the aperture, and of its soft edge
RING_PIXELS = 16  # at that radius, which give a star's sky
ISOLATION = float32(12)  # a star's height over its sky, in units of that sky's variation
LEAST_SIGMAS, LEAST_CONTRAST = float32(1), float32(0.01)  # more, of the noise and the sky
COLOUR_ERROR = 0.4  # how far off a colour of the method's may be, as a share of the star's flux
SHAPE_ERROR = 0.01  # of the flux, in a sum of readings: it matters where a colour is hardly sampled
SHARPEST = 0.3  # with this share of its light in one pixel, a star is too small for such sums
BATCH = 256  # stars at once, which bounds the memory

_DOWN, _ACROSS = np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : RADIUS + 1]
_DISTANCE = np.hypot(_DOWN, _ACROSS)
_APERTURE = np.sin(np.pi / 2 * ((RADIUS + 0.5 - _DISTANCE) / TAPER).clip(0, 1)) ** 2
_CLAIM = np.exp(-_DISTANCE) * _APERTURE
_EVENLY = _APERTURE / _APERTURE.sum()
_ANGLES = np.linspace(0, 2 * np.pi, RING_PIXELS, endpoint=False)
_RING = np.rint(RADIUS * np.array([np.sin(_ANGLES), np.cos(_ANGLES)])).astype(int)
_TINY = 1e-100


def conserve_flux(image: Array, tile: Tile) -> None:
    """Correct each isolated star in the contiguous `image` by what its readings add up to."""
    kernels, (rows, columns, heights) = tile.kernels, _find(image, tile)
    if not len(rows):
        return
    places = (rows[:, None, None] + _DOWN) * tile.shape[1] + columns[:, None, None] + _ACROSS
    is_near = np.zeros(tile.readings.size, bool)
    is_near[places] = True
    near = kernels.asarray(np.flatnonzero(is_near))
    places = (is_near.cumsum() - 1)[places]  # from here on, among those pixels alone
    colours, *read = (
        kernels.to_host(values.reshape(-1, *values.shape[2:])[near])
        for values in (image, tile.readings, tile.responses, tile.sigma, tile.gain)
    )
    batches = [slice(start, start + BATCH) for start in range(0, len(places), BATCH)]

    # Where apertures overlap, a pixel goes mostly to the nearer and brighter star.
    covered, claimed, changes = np.zeros(len(near)), np.zeros(len(near)), np.zeros(colours.shape)
    for batch in batches:
        np.add.at(covered, places[batch], np.broadcast_to(_APERTURE, places[batch].shape))
        np.add.at(claimed, places[batch], heights[batch, None, None] * _CLAIM)
    shares = covered.clip(0, 1) / (claimed + _TINY)
    for batch in batches:
        at = places[batch]
        around = [values[at].astype(float) for values in read]
        apertures = heights[batch, None, None] * _CLAIM * shares[at]
        np.add.at(changes, at, _changes(colours[at].astype(float), around, apertures))
    image.reshape(-1, image.shape[2])[near] += kernels.asarray(changes, np.float32)


def _find(image: Array, tile: Tile) -> list[np.ndarray]:
    """The rows, columns and heights of the peaks that stand alone on an even sky."""
    kernels, (height, width) = tile.kernels, tile.shape
    if min(height, width) <= 2 * RADIUS:
        return [np.empty(0, int)] * 3
    grey, heights = (kernels.xp.zeros(tile.shape, np.float32) for _ in range(2))
    kernels.each(_mean, grey.size, grey, image, *bands_of(image))()
    given = grey, tile.sigma, tile.gain, kernels.asarray(_RING[0] * width + _RING[1]), width
    kernels.each(_star_height, (height - 2 * RADIUS) * width, heights, *given)()
    places = kernels.xp.flatnonzero(heights[:, RADIUS:-RADIUS])
    rows, columns = np.divmod(kernels.to_host(places), width - 2 * RADIUS)
    columns += RADIUS
    return [
        rows,
        columns,
        kernels.to_host(heights[kernels.asarray(rows), kernels.asarray(columns)]),
    ]


@formula
def _mean(pixel: int, out: Any, image: Any, *bands: int) -> None:
    total = float32(0)
    for band in range(len(bands)):
        total += image[len(bands) * pixel + band]
    out[pixel] = total / float32(len(bands))


@formula
def _star_height(
    index: int, heights: Any, grey: Any, sigma: Any, gain: Any, ring: Any, width: int
) -> None:
    """Write a star's height over its sky. `index` counts pixels from the row `RADIUS` on."""
    pixel = index + RADIUS * width
    own, is_peak = grey[pixel], True
    for step in (1, width - 1, width, width + 1):
        is_peak &= (own > grey[pixel + step]) & (own >= grey[pixel - step])
    if not is_peak or not RADIUS <= pixel % width < width - RADIUS:
        return
    # The ring's least, median and upper quartile: a neighbouring star may take a quarter of it.
    least = sky = upper = own
    for k in range(RING_PIXELS):
        value, rank = grey[pixel + ring[k]], 0
        for other in range(RING_PIXELS):
            rival = grey[pixel + ring[other]]
            rank += (rival < value) | ((rival == value) & (other < k))
        least = value if rank == 0 else least
        sky = value if rank == RING_PIXELS // 2 else sky
        upper = value if rank == 3 * RING_PIXELS // 4 else upper
        if rank <= RING_PIXELS // 2 and value >= own:
            return
    noise = math.sqrt(gain[pixel] * max(sky, float32(0)) + sigma[pixel] * sigma[pixel])
    if own - sky > ISOLATION * (upper - least) + LEAST_SIGMAS * noise + LEAST_CONTRAST * abs(sky):
        heights[pixel] = own - sky


def _changes(image: np.ndarray, around: list[np.ndarray], apertures: np.ndarray) -> np.ndarray:
    """What to add to each star's patch. Every array has the stars along its first axis."""
    readings, responses, sigma, gain = around
    sky = np.median(image[:, RADIUS + _RING[0], RADIUS + _RING[1]], axis=1)[:, None, None]
    fluxes = np.einsum("nyx,nyxc->nc", apertures, image - sky)[..., None]
    shapes = apertures * (image - sky).mean(axis=3).clip(0)
    shapes /= shapes.sum(axis=(1, 2), keepdims=True) + _TINY
    smooth = shapes  # free of any 2×2 pattern that the method has left in it
    for axis in (1, 2):
        smooth = (np.roll(smooth, 1, axis) + 2 * smooth + np.roll(smooth, -1, axis)) / 4

    # The readings, summed by filter, are `seen @ fluxes` plus an error of covariance `errors`.
    white = abs(responses).sum(axis=3)
    over_white = np.divide(1, white, np.zeros_like(white), where=white > 0)
    filters = responses * over_white[..., None]

    def moments(weights: np.ndarray) -> np.ndarray:
        return np.einsum("nyxc,nyxd->ncd", weights[..., None] * filters, filters, optimize=True)

    sums = np.einsum(
        "nyx,nyxc->nc", apertures * over_white * (readings - (responses * sky).sum(axis=3)), filters
    )
    variances = (gain * (responses * image).sum(axis=3).clip(0) + sigma**2) * over_white**2
    squares = fluxes.mean(axis=1, keepdims=True) ** 2
    errors = moments(apertures**2 * variances + SHAPE_ERROR**2 * squares * _EVENLY)
    errors += (1e-12 * squares + _TINY) * np.eye(
        image.shape[3]
    )  # for colours with no reading at all
    seen, prior = moments(smooth), COLOUR_ERROR**2 * squares
    misses = np.linalg.solve(prior * seen @ seen + errors, sums[..., None] - seen @ fluxes)
    trust = 1 / (1 + (shapes.max(axis=(1, 2), keepdims=True) / SHARPEST) ** 8)
    return (trust * shapes)[..., None] * (prior * seen @ misses)[:, None, None, :, 0]
