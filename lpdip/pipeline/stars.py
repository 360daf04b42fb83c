"""Giving stars back the light that a method takes from them, or moves between their colours.

A denoiser shrinks a point of light and pulls it towards grey. The sum
of the readings around it has no such bias, so it sets the flux, and the method only the shape.
"""

from typing import Any

import numpy as np
from numpy import float32

from lpdip.observation import Tile
from lpdip.operators import Identity
from lpdip.sensor.reading import bands_of
from lpdip_kernels import Array
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import larger, smaller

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
    """Correct each isolated star in the contiguous `image` by what its readings add up to.

    A mosaic's stars are sought in its mean colour, and a plain image's in each channel apart.
    """
    kernels, cfa = tile.kernels, tile.operator.cfa
    if min(tile.shape) <= 2 * RADIUS or (cfa is None and not isinstance(tile.operator, Identity)):
        return
    planes = image  # in either case, with one value for each reading
    if cfa is not None:
        planes = kernels.xp.empty((*tile.shape, 1), np.float32)
        kernels.each(_mean, planes.size, planes, image, *bands_of(image))()
    centres, heights = _find(planes, tile)
    if not len(centres):
        return
    around = centres[:, None, None] + _steps(planes, _DOWN, _ACROSS)
    near, places = np.unique(around, return_inverse=True)
    places = places.reshape(around.shape)  # from here on, among those readings alone
    bands, index = image.reshape(planes.size, -1), kernels.asarray(near)
    colours = kernels.to_host(bands[index]).astype(float)
    readings, present, sigma, gain = (
        _at(values, index, tile) for values in (tile.readings, tile.present, tile.sigma, tile.gain)
    )
    responses = present[:, None]
    if cfa is not None:
        responses = responses * cfa.filters[cfa.indices_at(*np.divmod(near, tile.shape[1]))]
    batches = [slice(start, start + BATCH) for start in range(0, len(places), BATCH)]

    # Where apertures overlap, a pixel goes mostly to the nearer and brighter star.
    claims = heights[:, None, None] * _CLAIM
    covered, claimed = (
        np.bincount(places.ravel(), np.broadcast_to(weights, places.shape).ravel())
        for weights in (_APERTURE, claims)
    )
    shares, changes = covered.clip(0, 1) / (claimed + _TINY), np.zeros(colours.shape)
    for batch in batches:
        at = places[batch]
        read = [values[at] for values in (readings, responses, sigma, gain)]
        np.add.at(changes, at, _changes(colours[at], read, claims[batch] * shares[at]))
    bands[index] += kernels.asarray(changes, np.float32)


def _steps(planes: Array, down: Any, across: Any) -> Any:
    """From a value of (height, width, channels) to those of its channel so far away."""
    return (down * planes.shape[1] + across) * planes.shape[2]


def _at(values: Array, index: Array, tile: Tile) -> np.ndarray:
    return tile.kernels.to_host(values.reshape(-1)[index]).astype(float)


def _find(planes: Array, tile: Tile) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices and the heights of the peaks that stand alone on an even sky."""
    kernels, (_, width, channels) = tile.kernels, planes.shape
    first, ring = _steps(planes, RADIUS, RADIUS), _steps(planes, *_RING)
    marks = kernels.xp.empty(planes.size - 2 * first, np.uint8)
    given = planes, tile.sigma, first, _steps(planes, 1, 0), channels, *ring.tolist()
    kernels.each(_may_be_star, marks.size, marks, *given)()
    centres = first + kernels.to_host(kernels.xp.flatnonzero(marks.view(bool)))
    centres = centres[(centres // channels - RADIUS) % width < width - 2 * RADIUS]
    if not len(centres):
        return centres, np.empty(0)
    # The ring's least, median and upper quartile: a neighbouring star may take a quarter of it.
    ranked = np.sort(_at(planes, kernels.asarray(centres[:, None] + ring), tile))
    least, sky, upper = ranked[:, [0, RING_PIXELS // 2, 3 * RING_PIXELS // 4]].T
    index = kernels.asarray(centres)
    own, sigma, gain = (_at(values, index, tile) for values in (planes, tile.sigma, tile.gain))
    noise = np.sqrt(gain * sky.clip(0) + sigma**2)
    needed = ISOLATION * (upper - least) + LEAST_SIGMAS * noise + LEAST_CONTRAST * abs(sky)
    is_star = own - sky > needed
    return centres[is_star], (own - sky)[is_star]


@formula
def _mean(pixel: int, out: Any, image: Any, *bands: int) -> None:
    total = float32(0)
    for band in range(len(bands)):
        total += image[len(bands) * pixel + band]
    out[pixel] = total / float32(len(bands))


@formula
def _may_be_star(
    i: int, marks: Any, planes: Any, sigma: Any, first: int, down: int, across: int, *ring: int
) -> None:
    """Mark the peaks that pass `_find`'s test with bounds for its quantiles. It has no branch."""
    at = first + i
    own = planes[at]
    before = larger(
        larger(planes[at - across], planes[at - down]),
        larger(planes[at - down - across], planes[at - down + across]),
    )
    after = larger(
        larger(planes[at + across], planes[at + down]),
        larger(planes[at + down + across], planes[at + down - across]),
    )
    # The upper quartile is no less than the least of four groups' largest.
    least = upper = own
    for group in range(4):
        most = planes[at + ring[group]]
        for k in range(len(ring) // 4):
            value = planes[at + ring[4 * k + group]]
            least, most = smaller(least, value), larger(most, value)
        upper = smaller(upper, most)
    is_high = own - least > ISOLATION * (upper - least) + LEAST_SIGMAS * sigma[at]
    marks[i] = (own > after) & (own >= before) & is_high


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
        rows = len(filters), -1, filters.shape[3]
        return (weights[..., None] * filters).reshape(rows).swapaxes(1, 2) @ filters.reshape(rows)

    def by_filter(values: np.ndarray) -> np.ndarray:
        return np.einsum("nyx,nyxc->nc", apertures * over_white * values, filters)[..., None]

    predicted = (responses * image).sum(axis=3)
    variances = (gain * predicted.clip(0) + sigma**2) * over_white**2
    squares = fluxes.mean(axis=1, keepdims=True) ** 2
    errors = moments(apertures**2 * variances + SHAPE_ERROR**2 * squares * _EVENLY)
    errors += (1e-12 * squares + _TINY) * np.eye(image.shape[3])  # for a colour with no reading
    seen, prior = moments(smooth), COLOUR_ERROR**2 * squares
    # In noise, the method may also pass off a colour as a pattern. Without, the pattern is real.
    pattern = by_filter(predicted - (responses * sky).sum(axis=3)) - seen @ fluxes
    is_noisy = variances.any(axis=(1, 2), keepdims=True)
    unexplained = by_filter(readings - predicted) + is_noisy * pattern
    misses = np.linalg.solve(prior * seen @ seen + errors, unexplained)
    shapes /= 1 + (shapes.max(axis=(1, 2), keepdims=True) / SHARPEST) ** 8
    return shapes[..., None] * (prior * seen @ misses)[:, None, None, :, 0]
