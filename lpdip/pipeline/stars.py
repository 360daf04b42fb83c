"""Giving stars back the light that a network takes from them, or moves between their colours.

A network that minimises squared error shrinks a point of light and pulls it towards grey. The sum
of the readings around it has no such bias, so it sets the flux, and the network only the shape.
"""

import numpy as np

from lpdip.observation import Tile
from lpdip_kernels import Array, Kernels

RADIUS, TAPER = 9, 5  # of the aperture, and of its soft edge
ISOLATION = 12  # a star's height over its sky, in units of that sky's variation
LEAST_SIGMAS, LEAST_CONTRAST = 1, 0.01  # and beyond that, over the noise and the sky's level
DOUBT = 0.4  # how far off a colour of the network's may be, as a share of the star's flux
SHAPE_ERROR = 0.01  # of the flux, in a sum of readings: it matters where a colour is hardly sampled
SHARPEST = 0.3  # with this share of its light in one pixel, a star is too small for such sums
BATCH = 256  # stars at once, which bounds the memory

_DOWN, _ACROSS = np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : RADIUS + 1]
_DISTANCE = np.hypot(_DOWN, _ACROSS)
_APERTURE = np.sin(np.pi / 2 * ((RADIUS + 0.5 - _DISTANCE) / TAPER).clip(0, 1)) ** 2
_CLAIM = np.exp(-_DISTANCE) * _APERTURE
_EVENLY = _APERTURE / _APERTURE.sum()
_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_RING = np.rint(RADIUS * np.array([np.sin(_ANGLES), np.cos(_ANGLES)])).astype(int)
_TINY = 1e-100


def conserve_flux(rgb: Array, tile: Tile, kernels: Kernels) -> None:
    """Correct each isolated star in `rgb`, which is contiguous, by what its readings add up to."""
    rows, columns, heights = _find(rgb, tile, kernels)
    if not len(rows):
        return
    places = (rows[:, None, None] + _DOWN) * tile.shape[1] + columns[:, None, None] + _ACROSS
    is_near = np.zeros(tile.readings.size, bool)
    is_near[places] = True
    near = kernels.asarray(np.flatnonzero(is_near))
    places = (is_near.cumsum() - 1)[places]  # from here on, among those pixels alone
    colours, *read = (
        kernels.to_host(values.reshape(-1, *values.shape[2:])[near])
        for values in (rgb, tile.readings, tile.responses, tile.sigma, tile.gain)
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
    rgb.reshape(-1, 3)[near] += kernels.asarray(changes, np.float32)


def _find(rgb: Array, tile: Tile, kernels: Kernels) -> list[np.ndarray]:
    """The rows, columns and heights of the peaks that stand alone on an even sky."""
    xp, grey = kernels.xp, (rgb[..., 0] + rgb[..., 1] + rgb[..., 2]) / 3
    height, width = (max(length - 2 * RADIUS, 0) for length in grey.shape)

    def inside(down: int, across: int) -> Array:
        return grey[RADIUS + down :, RADIUS + across :][:height, :width]

    is_peak = xp.ones((height, width), bool)
    for down, across in ((0, 1), (1, -1), (1, 0), (1, 1)):
        is_peak &= inside(0, 0) > inside(down, across)
        is_peak &= inside(0, 0) >= inside(-down, -across)
    rows, columns = (places + RADIUS for places in xp.nonzero(is_peak))
    ring_rows, ring_columns = kernels.asarray(_RING)
    ring = xp.sort(grey[rows[:, None] + ring_rows, columns[:, None] + ring_columns], axis=1)
    sky, variation = ring[:, 8], ring[:, 12] - ring[:, 0]  # a neighbour may take a quarter of it
    heights = grey[rows, columns] - sky
    noise = xp.sqrt(tile.gain[rows, columns] * sky.clip(0, None) + tile.sigma[rows, columns] ** 2)
    is_star = heights > ISOLATION * variation + LEAST_SIGMAS * noise + LEAST_CONTRAST * abs(sky)
    return [kernels.to_host(values[is_star]) for values in (rows, columns, heights)]


def _changes(rgb: np.ndarray, around: list[np.ndarray], apertures: np.ndarray) -> np.ndarray:
    """What to add to each star's patch. Every array has the stars along its first axis."""
    readings, responses, sigma, gain = around
    sky = np.median(rgb[:, RADIUS + _RING[0], RADIUS + _RING[1]], axis=1)[:, None, None]
    fluxes = np.einsum("nyx,nyxc->nc", apertures, rgb - sky)[..., None]
    shapes = apertures * (rgb - sky).mean(axis=3).clip(0)
    shapes /= shapes.sum(axis=(1, 2), keepdims=True) + _TINY
    smooth = shapes  # free of any 2×2 pattern that the network has left in it
    for axis in (1, 2):
        smooth = (np.roll(smooth, 1, axis) + 2 * smooth + np.roll(smooth, -1, axis)) / 4

    # The readings, summed by filter, are `seen @ fluxes` plus an error of covariance `errors`.
    white = responses.sum(axis=3)
    over_white = np.divide(1, white, np.zeros_like(white), where=white > 0)
    filters = responses * over_white[..., None]

    def moments(weights: np.ndarray) -> np.ndarray:
        return np.einsum("nyxc,nyxd->ncd", weights[..., None] * filters, filters, optimize=True)

    sums = np.einsum(
        "nyx,nyxc->nc", apertures * over_white * (readings - (responses * sky).sum(axis=3)), filters
    )
    variances = (gain * (responses * rgb).sum(axis=3).clip(0) + sigma**2) * over_white**2
    squares = fluxes.mean(axis=1, keepdims=True) ** 2
    errors = moments(apertures**2 * variances + SHAPE_ERROR**2 * squares * _EVENLY)
    errors += (1e-12 * squares + _TINY) * np.eye(3)  # for colours with no reading at all
    seen, doubt = moments(smooth), DOUBT**2 * squares
    misses = np.linalg.solve(doubt * seen @ seen + errors, sums[..., None] - seen @ fluxes)
    trust = 1 / (1 + (shapes.max(axis=(1, 2), keepdims=True) / SHARPEST) ** 8)
    return (trust * shapes)[..., None] * (doubt * seen @ misses)[:, None, None, :, 0]
