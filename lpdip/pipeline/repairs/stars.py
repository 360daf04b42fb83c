"""Giving stars back the light that a method takes from them, or moves between their colours.

A denoiser shrinks a point source and greys it. Aperture photometry on the readings has no such
bias, but is noisy. So each isolated star's flux in each colour is moved from the method's value
towards the photometric one, by a linear Gaussian update. The method's profile is kept.

References
----------
Howell, "Two-dimensional aperture photometry", PASP 101, 1989.
"""

from typing import Any

import numpy as np
from numpy import float32

from lpdip.observation import Tile
from lpdip.sensor.reading import bands_of
from lpdip_kernels import Array
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import larger, smaller

RADIUS = 9  # The aperture's, in pixels.
TAPER = 5  # The width of its soft edge, in pixels.
RING_PIXELS = 16  # So many pixels at that radius give a star's sky.
# A peak is a star if it stands above its sky by the sum of these three.
ISOLATION = float32(12)  # Times the sky's variation around the ring.
MIN_SNR = float32(1)  # Times the standard deviation of one reading.
MIN_CONTRAST = float32(0.01)  # Times the sky.
# The next two are standard errors, as fractions of a star's flux.
METHOD_ERROR = 0.4  # Of the method's flux in one colour.
SAMPLING_ERROR = 0.01  # Of a sum of readings. It matters where a colour is hardly sampled.
SHARPEST = 0.3  # The correction is halved for a star with this share of its light in one pixel.
BATCH = 256  # So many stars are corrected at once, which bounds the memory.

# Over a star's square patch: the soft aperture, and the offsets of the ring that gives its sky.
_DOWN, _ACROSS = np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : RADIUS + 1]
_DISTANCE = np.hypot(_DOWN, _ACROSS)
_APERTURE = np.sin(np.pi / 2 * ((RADIUS + 0.5 - _DISTANCE) / TAPER).clip(0, 1)) ** 2
_NEARNESS = np.exp(-_DISTANCE) * _APERTURE
_UNIFORM = _APERTURE / _APERTURE.sum()
_ANGLES = np.linspace(0, 2 * np.pi, RING_PIXELS, endpoint=False)
_RING = np.rint(RADIUS * np.array([np.sin(_ANGLES), np.cos(_ANGLES)])).astype(int)
_TINY = 1e-100


def conserve_flux(image: Array, tile: Tile) -> None:
    """Correct each isolated star in the contiguous `image` by what its readings add up to.

    A mosaic's stars are sought in its mean colour, and a plain image's in each channel and each
    slice apart. The tile's operator is one of those two.
    """
    kernels, cfa = tile.kernels, tile.operator.cfa
    if min(tile.shape[-2:]) <= 2 * RADIUS:
        return
    planes = image  # In either case, it has one value for each reading.
    if cfa is not None:
        planes = kernels.xp.empty((*tile.shape, 1), np.float32)
        kernels.each(_mean, planes.size, planes, image, *bands_of(image))()
    centres, heights = _find_stars(planes, tile)
    if not len(centres):
        return

    # Only the readings inside some aperture go to the host. `places` are indices into those.
    around = centres[:, None, None] + _flat_offsets(planes, _DOWN, _ACROSS)
    near, places = np.unique(around, return_inverse=True)
    places, index = places.reshape(around.shape), kernels.asarray(near)
    bands = image.reshape(planes.size, -1)
    colours = kernels.to_host(bands[index]).astype(float)
    readings, present = _gathered(tile, index, tile.readings, tile.present)
    sigma, gain = _gathered(tile, index, tile.sigma, tile.gain)
    responses = present[:, None]
    if cfa is not None:
        responses = kernels.to_host(tile.responses.reshape(bands.shape)[index]).astype(float)

    # Where apertures overlap, a pixel goes mostly to the nearer and brighter star.
    claims = heights[:, None, None] * _NEARNESS
    covered = np.bincount(places.ravel(), np.broadcast_to(_APERTURE, places.shape).ravel())
    per_claim = covered.clip(0, 1) / (np.bincount(places.ravel(), claims.ravel()) + _TINY)
    changes = np.zeros(colours.shape)
    for first in range(0, len(places), BATCH):
        at = places[first : first + BATCH]
        apertures = claims[first : first + BATCH] * per_claim[at]
        change = _flux_corrections(
            colours[at], readings[at], responses[at], sigma[at], gain[at], apertures
        )
        np.add.at(changes, at, change)
    bands[index] += kernels.asarray(changes, np.float32)


def _flat_offsets(planes: Array, down: Any, across: Any) -> Any:
    """The flat offsets from a value of `planes` to those of its channel so many pixels away."""
    return (down * planes.shape[-2] + across) * planes.shape[-1]


def _gathered(tile: Tile, index: Array, *arrays: Array) -> list[np.ndarray]:
    """Each array's values at a flat `index`, in float64 on the host."""
    return [tile.kernels.to_host(values.reshape(-1)[index]).astype(float) for values in arrays]


def _find_stars(planes: Array, tile: Tile) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices and the heights of the peaks that stand alone on an even sky."""
    kernels, (height, width, _) = tile.kernels, planes.shape[-3:]
    first, ring = _flat_offsets(planes, RADIUS, RADIUS), _flat_offsets(planes, *_RING)
    marks = kernels.xp.empty(planes.size - 2 * first, np.uint8)
    down, across, sigma = _flat_offsets(planes, 1, 0), _flat_offsets(planes, 0, 1), tile.sigma
    kernels.each(
        _may_be_star, marks.size, marks, planes, sigma, first, down, across, *ring.tolist()
    )()
    centres = first + kernels.to_host(kernels.xp.flatnonzero(marks.view(bool)))
    # A ring must not wrap round into another row or slice.
    for stride, length in ((across, width), (down, height)):
        centres = centres[(centres // stride - RADIUS) % length < length - 2 * RADIUS]
    if not len(centres):
        return centres, np.empty(0)
    # The ring's least, median and upper quartile: a neighbouring star may take a quarter of it.
    ranked = np.sort(_gathered(tile, kernels.asarray(centres[:, None] + ring), planes)[0])
    least, sky, upper = ranked[:, [0, RING_PIXELS // 2, 3 * RING_PIXELS // 4]].T
    index = kernels.asarray(centres)
    peak, sigma, gain = _gathered(tile, index, planes, tile.sigma, tile.gain)
    noise = np.sqrt(gain * sky.clip(0) + sigma**2)
    needed = ISOLATION * (upper - least) + MIN_SNR * noise + MIN_CONTRAST * abs(sky)
    is_star = peak - sky > needed
    return centres[is_star], (peak - sky)[is_star]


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
    """Mark the peaks that may pass `_find_stars`, by bounds on its quantiles. It has no branch."""
    at = first + i
    peak = planes[at]
    before = larger(
        larger(planes[at - across], planes[at - down]),
        larger(planes[at - down - across], planes[at - down + across]),
    )
    after = larger(
        larger(planes[at + across], planes[at + down]),
        larger(planes[at + down + across], planes[at + down - across]),
    )
    # The upper quartile is no less than the least of four groups' largest.
    least = upper = peak
    for group in range(4):
        most = planes[at + ring[group]]
        for k in range(len(ring) // 4):
            value = planes[at + ring[4 * k + group]]
            least, most = smaller(least, value), larger(most, value)
        upper = smaller(upper, most)
    is_high = peak - least > ISOLATION * (upper - least) + MIN_SNR * sigma[at]
    marks[i] = (peak > after) & (peak >= before) & is_high


def _flux_corrections(
    image: np.ndarray,
    readings: np.ndarray,
    responses: np.ndarray,
    sigma: np.ndarray,
    gain: np.ndarray,
    apertures: np.ndarray,
) -> np.ndarray:
    """What to add to each star's patch. Every array is (stars, height, width, ...).

    The residuals, summed over the aperture by filter, are the `innovation`. It is modelled as
    `D (true fluxes − fluxes)` plus noise of covariance C, where the `design` D is symmetric. If the
    method's fluxes have the `prior` variance P, the Kalman update is

        P D (P D D + C)⁻¹ innovation

    Each colour's update is then spread over the patch in the shape of the star's profile.
    """
    sky = np.median(image[:, RADIUS + _RING[0], RADIUS + _RING[1]], axis=1)[:, None, None]
    fluxes = np.einsum("nyx,nyxc->nc", apertures, image - sky)[..., None]
    profiles = apertures * (image - sky).mean(axis=3).clip(0)
    profiles /= profiles.sum(axis=(1, 2), keepdims=True) + _TINY
    smooth = profiles  # This loses any 2×2 pattern that the method has left in a profile.
    for axis in (1, 2):
        smooth = (np.roll(smooth, 1, axis) + 2 * smooth + np.roll(smooth, -1, axis)) / 4

    # Readings are scaled so that white reads 1.
    white = abs(responses).sum(axis=3)
    over_white = np.divide(1, white, np.zeros_like(white), where=white > 0)
    filters = responses * over_white[..., None]

    def moments(weights: np.ndarray) -> np.ndarray:
        """`Σ weights f fᵀ` over each patch, for the filters f, as (stars, colours, colours)."""
        rows = len(filters), -1, filters.shape[3]
        return (weights[..., None] * filters).reshape(rows).swapaxes(1, 2) @ filters.reshape(rows)

    def summed_by_filter(values: np.ndarray) -> np.ndarray:
        return np.einsum("nyx,nyxc->nc", apertures * over_white * values, filters)[..., None]

    predicted = (responses * image).sum(axis=3)
    variances = (gain * predicted.clip(0) + sigma**2) * over_white**2
    squared_flux = fluxes.mean(axis=1, keepdims=True) ** 2
    covariance = moments(apertures**2 * variances + SAMPLING_ERROR**2 * squared_flux * _UNIFORM)
    # This keeps it invertible where a colour has no reading.
    covariance += (1e-12 * squared_flux + _TINY) * np.eye(image.shape[3])
    design, prior = moments(smooth), METHOD_ERROR**2 * squared_flux
    # A method can fit a red star's readings with a grey star that is brighter at the red sites,
    # which leaves no residual. So in noisy readings, whatever a smooth star of the method's colour
    # does not explain counts as a residual too. Without noise, such a pattern is real.
    pattern = summed_by_filter(predicted - (responses * sky).sum(axis=3)) - design @ fluxes
    is_noisy = variances.any(axis=(1, 2), keepdims=True)
    innovation = summed_by_filter(readings - predicted) + is_noisy * pattern
    update = prior * design @ np.linalg.solve(prior * design @ design + covariance, innovation)
    # Sums of readings say little of an undersampled star, so its correction fades out.
    profiles /= 1 + (profiles.max(axis=(1, 2), keepdims=True) / SHARPEST) ** 8
    return profiles[..., None] * update[:, None, None, :, 0]
