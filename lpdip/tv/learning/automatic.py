"""Choosing alpha and p for an image with no clean copy, for `denoise_tvp` and the method `TVp`.

`choose_parameters` cuts some tiles from the image, fills their gaps, and evens out their shot
noise. It then minimises Stein's unbiased estimate of the error (SURE, in `risk`) over those tiles:
once, or for a colour image once for the luminance and once for the chrominances.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lpdip.checks import on_host
from lpdip.sensor import Noise
from lpdip.sensor.opponent import opponent_basis
from lpdip.tv.learning.assessment import Assessment
from lpdip.tv.learning.risk import Region, UnbiasedRisk, channel_correlation
from lpdip.tv.learning.search import quick_search
from lpdip.tv.learning.training_set import TrainingSet
from lpdip.tv.pyramid import coarsen, filled, refine
from lpdip_kernels import Array, Kernels

SAMPLE_PIXELS = 1 << 16
TILE_PIXELS = {1: 4096, 2: 48**2}  # By the number of axes.
VOLUME_TILE_PIXELS = 1 << 14  # With more axes, more of a tile is edge, so it must be larger.
NEARLY_ALL = 0.99  # Of the samples.
MIN_SHARED_DETAIL = 0.25  # The channels' correlation from which they are colours. Most have 0.85.
UNEVEN = 1.3  # The ratio of noise levels from which weights gain anything.
NOISE_FLOOR = 0.2  # Of the median noise, so that weights do not take black pixels as exact.
# These two were chosen on training photographs, at 5 to 500 photons.
WEIGHT_BOOST = 1.07  # An alpha for one strength all over is a little strong with weights.
LINEAR_PHOTONS = 3  # For Anscombe's 3/8. Below it the transform would spoil the estimate.

# It takes a region of (channels, *shape) to its samples in float64, which are NaN where they are
# missing, and to the standard deviations of their noise.
Reader = Callable[[Region], tuple[Array, Array]]


class NoiseLevels(NamedTuple):
    """Where the noise is uneven, a sample's weight is `WEIGHT_BOOST × rms / max(σ, floor)`."""

    rms: float
    floor: float
    is_even: bool


class Parameters(NamedTuple):
    """What `choose_parameters` found."""

    alpha: float | tuple[float, float]  # with `colour`, the luminance's and the chrominance's
    p: float
    spacing: np.ndarray
    colour: bool
    noise: NoiseLevels


class _Sample(NamedTuple):
    values: Array  # with the gaps filled in
    sigma: Array
    density: float  # the fraction that is present, outside any wide holes


def choose_parameters(
    kernels: Kernels,
    shape: tuple[int, ...],
    read: Reader,
    noise: Noise,
    colour: bool | None,
    p: float | None,
    spacings: Sequence[np.ndarray],
    skew: tuple[float, ...] | None = None,
) -> Parameters:
    """Those with the least estimated error for (channels, *shape), by `quick_search`.

    `noise` gives the correlation, and how the level follows the signal. A `colour` or `p` of None
    is chosen too, and so is one of the `spacings`. A large image is represented by tiles, so the
    time does not grow with it. The result is the same at every call.
    """
    rng = np.random.default_rng(0)
    regions = sample_regions(shape, colour is not False, rng)
    samples = [_filled_sample(kernels, *read(region), rng) for region in regions]
    if colour is None and not shares_detail([sample.values for sample in samples]):
        return choose_parameters(kernels, shape, read, noise, False, p, spacings, skew)
    correlation, levels = noise.correlation, _noise_levels(samples)
    if np.any(noise.gain):
        samples = [_stabilised(sample, noise) for sample in samples]
    # This takes an alpha for the transformed samples back to the image's units.
    unit = levels.rms / (_noise_levels(samples).rms or 1)
    density = float(np.mean([sample.density for sample in samples]))
    if p is None and density < NEARLY_ALL:  # The blocks that fill the gaps would favour p = 1.
        p = 2.0

    # Each group of planes gets one alpha. The first group also chooses the spacing and p.
    groups = [(samples, channel_correlation(correlation, shape[0]))]
    if colour is not False:
        luminance, chrominances = np.split(kernels.asarray(opponent_basis(shape[0])), [1])
        some = samples[:: len(chrominances)]  # These have as many values as the luminance has.
        groups = [([_mixed(luminance, x) for x in samples], correlation[0])]
        groups += [([_mixed(chrominances, x) for x in some], correlation[1])]
    alphas = []
    for planes, factor in groups:
        # Filling a gap copies its neighbours' noise, which is then shared.
        sigmas, factors = [x.sigma for x in planes], [factor / density**0.5] * len(planes)
        images = TrainingSet.of(kernels, [x.values for x in planes], [], spacings[0])
        assessment = Assessment(UnbiasedRisk(images, sigmas, factors, rng))
        if len(spacings) > 1:
            spacings = [min(spacings, key=lambda spacing: _least_risk(assessment, spacing))]
        assessment.spacing = spacings[0]
        alpha, p, _ = quick_search(assessment, p, skew)[1]
        alphas.append(alpha * images.unit * unit * density)  # Only samples that are present count.
    chosen = alphas[0] if colour is False else (alphas[0], alphas[1])
    return Parameters(chosen, p or 2.0, spacings[0], colour is not False, levels)


def shares_detail(tiles: Sequence[Array]) -> bool:
    """Whether the channels have much of their detail in common, as colours do and stains do not."""
    whole = shared = 0.0
    for tile in map(_block_means, tiles):
        for along, across in itertools.permutations((-2, -1)):
            # Neighbouring lines share their edges but not their noise, which so drops out.
            slopes = np.moveaxis(np.diff(tile, axis=along), across, 1)
            first, second = slopes[:, 1:], slopes[:, :-1]
            whole += float((first * second).sum())
            shared += float((first.sum(axis=0) * second.sum(axis=0)).sum())
    # `whole` sums each channel's products with itself, and `shared` those of all pairs too.
    return (shared - whole) / (len(tiles[0]) - 1) > MIN_SHARED_DETAIL * whole > 0


def sample_regions(
    shape: tuple[int, ...], together: bool, rng: np.random.Generator
) -> list[Region]:
    """Tiles evenly placed over (channels, *shape), each of one channel or of all `together`."""
    count, sides = 1 if together else shape[0], np.array(shape[1:])
    if count * sides.prod() <= 2 * SAMPLE_PIXELS:
        regions = [(slice(k, k + 1), *(slice(0, side) for side in shape[1:])) for k in range(count)]
    else:
        extent = np.array([1, *_tile_shape(sides)])
        tiles = SAMPLE_PIXELS // math.prod(extent)
        # A Latin hypercube: each tile has a stratum of its own along every axis.
        choices = np.array([count, *sides]) - extent + 1
        strata = np.array([rng.permutation(tiles) for _ in choices]).T
        corners = ((strata + rng.random(strata.shape)) / tiles * choices).astype(int)
        regions = [tuple(map(slice, x.tolist(), (x + extent).tolist())) for x in corners]
    return [(slice(None), *region[1:]) for region in regions] if together else regions


def _filled_sample(
    kernels: Kernels, values: Array, sigma: Array, rng: np.random.Generator
) -> _Sample:
    if (present := values == values).all():
        return _Sample(values, sigma, 1.0)
    mask = present.astype(float)
    values, sigma = (filled(np.where(present, x, 0.0), mask) for x in (values, sigma))
    # Small gaps get noise like that around them. Wide holes stay quiet, and so have no say.
    near = refine(coarsen(mask, np.array(mask.shape[1:]) > 1), mask.shape[1:]) > 0
    sigma *= near
    values += sigma * (1 - mask) * kernels.asarray(rng.standard_normal(mask.shape))
    return _Sample(values, sigma, float(mask.sum() + 1) / float(near.sum() + 1))


def _stabilised(sample: _Sample, noise: Noise) -> _Sample:
    """Through a transform like Anscombe's (1948), after which shot noise is nearly even.

    One strength there is a strength that follows the noise here, as the solve's weights make it.
    """
    sigma, gain, offset = (float(np.mean(x)) for x in (noise.sigma, noise.gain, noise.offset))
    signal, at_black = sample.values - offset, sigma**2 + LINEAR_PHOTONS * gain**2
    level = (gain * signal.clip(0, None) + at_black) ** 0.5
    return _Sample(2 * signal / (level + at_black**0.5), sample.sigma / level, sample.density)


def _mixed(matrix: Array, sample: _Sample) -> _Sample:
    """A sample of the planes whose colours are the rows of `matrix`."""
    channels, *shape = sample.values.shape
    values = matrix @ sample.values.reshape(channels, -1)
    variance = matrix**2 @ sample.sigma.reshape(channels, -1) ** 2
    return _Sample(values.reshape(-1, *shape), variance.reshape(-1, *shape) ** 0.5, sample.density)


def _least_risk(assessment: Assessment, spacing: np.ndarray) -> float:
    assessment.spacing = spacing
    return quick_search(assessment, 2.0, None)[0]


def _noise_levels(samples: Sequence[_Sample]) -> NoiseLevels:
    """Wide holes and clipped samples are left out."""
    # A mean over blocks keeps the noise in each sample from passing for a change in its variance.
    sums = [_block_means(np.concatenate([x.sigma**2, x.sigma > 0])) for x in samples]
    totals, counts = np.hstack([on_host(x).reshape(2, -1) for x in sums])
    if not counts.any():
        return NoiseLevels(0.0, 0.0, True)
    low, median, high = np.quantile(totals[counts > 0] / counts[counts > 0], [0.02, 0.5, 0.98])
    rms, floor = math.sqrt(totals.sum() / counts.sum()), NOISE_FLOOR * math.sqrt(median)
    return NoiseLevels(rms, floor, is_even=bool(high <= UNEVEN**2 * low))


def _block_means(tile: Array) -> Array:
    """The means of blocks that are up to four samples wide."""
    for _ in range(2):
        tile = coarsen(tile, np.array(tile.shape[1:]) >= 8)
    return tile


def _tile_shape(shape: np.ndarray) -> list[int]:
    """As near to a cube as the image's short axes allow."""
    left = float(TILE_PIXELS.get(int((shape > 1).sum()), VOLUME_TILE_PIXELS))
    tile = [1] * len(shape)
    for done, axis in enumerate(np.argsort(shape)):
        tile[axis] = min(int(shape[axis]), max(1, round(left ** (1 / (len(shape) - done)))))
        left /= tile[axis]
    return tile
