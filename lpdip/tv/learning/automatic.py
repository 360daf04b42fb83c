"""Choosing alpha and p for an image from a sample of that image alone."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lpdip.checks import on_host
from lpdip.sensor import Noise
from lpdip.sensor.opponent import opponent_basis
from lpdip.tv.learning.assessment import Assessment
from lpdip.tv.learning.risk import Region, UnbiasedRisk, channel_correlation, deviations, variances
from lpdip.tv.learning.search import quick_search
from lpdip.tv.learning.training_set import TrainingSet
from lpdip.tv.pyramid import coarsen, filled, refine
from lpdip_kernels import Array, Kernels

SAMPLE_PIXELS = 1 << 16
TILE_PIXELS = {1: 4096, 2: 48**2}  # by axes; with more, the edges need larger tiles
VOLUME_TILE_PIXELS = 1 << 14
DENSITY_EXPONENT = 0.6  # where samples are sparse, each counts for more
NEARLY_ALL = 0.99
GREY_SHARE = 0.5  # of the detail; three unrelated channels have a third, and most photographs 0.9
UNEVEN = 1.3  # the ratio of noise levels from which weights gain anything
LEAST_NOISE = 0.2  # of its RMS, so that black pixels are not taken as exact
FOLLOWING = 1.15  # alpha is chosen for one strength all over, and is a little strong with weights


def choose_parameters(
    kernels: Kernels,
    channels: Array,
    noise: Noise,
    colour: bool,
    p: float | None,
    spacing: np.ndarray,
    skew: tuple[float, ...] | None,
) -> tuple[Any, float]:
    """The `(alpha, p)` with the least estimated error, by a quicker search than `learn_tvp`'s.

    With `colour`, alpha is a pair: the luminance's, which also chooses p, and the chrominance's.
    A large image is represented by tiles, so the time does not grow with it. The result is the
    same at every call.
    """
    rng = np.random.default_rng(0)
    regions = sample_regions(channels.shape, colour, rng)
    samples = (_sample(kernels, channels, noise, region, rng) for region in regions)
    tiles, sigmas, densities = map(list, zip(*samples, strict=True))
    density = float(np.mean(densities))
    if p is None and density < NEARLY_ALL:  # the blocks that fill the gaps would favour p = 1
        p = 2.0

    def search(tiles: list[Array], sigmas: list[Array], correlation: float, p: Any) -> Any:
        images = TrainingSet.of(kernels, tiles, [], spacing)
        risk = UnbiasedRisk(images, sigmas, [correlation] * len(tiles), rng)
        alpha, p, _ = quick_search(Assessment(risk), p, skew)
        return alpha * images.unit * density**DENSITY_EXPONENT, p

    if not colour:
        return search(tiles, sigmas, channel_correlation(noise, len(channels)), p)
    alphas = []
    for rows, correlation in zip(
        np.split(opponent_basis(len(channels)), [1]), noise.correlation, strict=True
    ):
        some, matrix = slice(None, None, len(rows)), kernels.asarray(rows)
        planes = [_mixed(matrix, tile) for tile in tiles[some]]
        levels = [_mixed(matrix**2, sigma**2) ** 0.5 for sigma in sigmas[some]]
        alpha, p = search(planes, levels, correlation, p)
        alphas.append(alpha)
    return tuple(alphas), p or 2.0


def noise_weights(noise: Noise, signal: Callable[[], Array]) -> Array | None:
    """Weights that make the smoothing follow uneven noise, or None if it is even.

    `signal()` gives a denoised (channels, *shape). Weights that followed the noisy values
    themselves would favour the low ones, and darken the image.
    """
    if not (np.any(noise.gain) or np.ptp(noise.sigma) or noise.shading is not None):
        return None
    image = signal()
    squares = variances(noise, image, image)
    mean, step = float(squares.mean()), squares.size // SAMPLE_PIXELS | 1
    low, high = np.quantile(on_host(squares.ravel()[::step]), [0.02, 0.98])
    if not high > UNEVEN**2 * low:
        return None
    return FOLLOWING * (squares / mean).clip(LEAST_NOISE**2, None) ** -0.5


def shares_detail(kernels: Kernels, channels: Array) -> bool:
    """Whether most of the channels' detail is grey, as it is in colours and not in stains."""
    whole = grey = 0.0
    for region in sample_regions(channels.shape, True, np.random.default_rng(0)):
        tile = _tile(kernels, channels, region)[0]
        for _ in range(2):
            tile = coarsen(tile, np.array(tile.shape[1:]) >= 8)
        for along, across in itertools.permutations((-2, -1)):
            # Neighbouring lines share their edges but not their noise, which so drops out.
            slopes = np.moveaxis(np.diff(tile, axis=along), across, 1)
            first, second = slopes[:, 1:], slopes[:, :-1]
            whole += float((first * second).sum())
            grey += float((first.sum(axis=0) * second.sum(axis=0)).sum()) / len(channels)
    return grey > GREY_SHARE * whole > 0


def sample_regions(
    shape: tuple[int, ...], together: bool, rng: np.random.Generator
) -> list[Region]:
    """Tiles spread evenly over (channels, *shape), each of one channel or of all `together`."""
    count, sides = 1 if together else shape[0], np.array(shape[1:])
    if count * sides.prod() <= 2 * SAMPLE_PIXELS:
        regions = [(slice(k, k + 1), *[slice(None)] * len(sides)) for k in range(count)]
    else:
        extent = np.array([1, *_tile_shape(sides)])
        tiles = SAMPLE_PIXELS // math.prod(extent)
        # A Latin hypercube: each tile has a stratum of its own along every axis.
        choices = np.array([count, *sides]) - extent + 1
        strata = np.array([rng.permutation(tiles) for _ in choices]).T
        corners = ((strata + rng.random(strata.shape)) / tiles * choices).astype(int)
        regions = [tuple(map(slice, x.tolist(), (x + extent).tolist())) for x in corners]
    return [(slice(None), *region[1:]) for region in regions] if together else regions


def _tile(kernels: Kernels, channels: Array, region: Region) -> tuple[Array, Array]:
    """A copy in float64 with any missing samples filled in, and 1 where they were present."""
    tile = kernels.asarray(channels[region], float)
    present = (tile == tile).astype(float)
    return filled(kernels.xp.where(present > 0, tile, 0), present), present


def _sample(
    kernels: Kernels, channels: Array, noise: Noise, region: Region, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    """A tile, its standard deviations, and the share that is present outside its wide holes."""
    tile, present = _tile(kernels, channels, region)
    sigma = deviations(noise, channels, tile, region)
    if present.all():
        return tile, sigma, 1.0
    # Small gaps get noise like that around them. Wide holes stay quiet, and so have no say.
    near = refine(coarsen(present, np.array(tile.shape[1:]) > 1), tile.shape[1:]) > 0
    sigma *= near
    tile += sigma * (1 - present) * kernels.asarray(rng.standard_normal(tile.shape))
    return tile, sigma, float(present.sum() + 1) / float(near.sum() + 1)


def _mixed(matrix: Array, channels: Array) -> Array:
    return (matrix @ channels.reshape(len(channels), -1)).reshape(-1, *channels.shape[1:])


def _tile_shape(shape: np.ndarray) -> list[int]:
    """As near to a cube as the image's short axes allow."""
    left = float(TILE_PIXELS.get(int((shape > 1).sum()), VOLUME_TILE_PIXELS))
    tile = [1] * len(shape)
    for done, axis in enumerate(np.argsort(shape)):
        tile[axis] = min(int(shape[axis]), max(1, round(left ** (1 / (len(shape) - done)))))
        left /= tile[axis]
    return tile
