"""Choosing how a frame is shown to the network. All its tiles are then restored alike.

The choice follows from the evidence in a sample of the frame. Where several ways could serve, as
for a volume or many channels, each is tried, and judged by Stein's unbiased estimate of its error.

References
----------
Ramani, Blu and Unser, "Monte-Carlo SURE", 2008.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from lpdip.methods.pretrained.canvas import Runner, View
from lpdip.methods.pretrained.coloured import ColouredNoiseDenoiser
from lpdip.methods.pretrained.contrast import Contrast
from lpdip.methods.pretrained.deconvolution import Deconvolution
from lpdip.methods.pretrained.holes import is_whole, mean_reading, without_holes
from lpdip.methods.pretrained.plain import ByPlanes, Denoiser, Way, apart, at_once, in_threes
from lpdip.methods.pretrained.planes import Basis
from lpdip.methods.pretrained.splitting import Inpainting, Splitting
from lpdip.methods.pretrained.volumes import VolumeDenoiser, ways_of_a_volume
from lpdip.methods.probes import unit_noise
from lpdip.methods.protocol import Observation, Restorer, Tile
from lpdip.sensor import Noise
from lpdip.sensor.opponent import opponent_basis
from lpdip_kernels import Kernels

SAMPLED_PIXELS, SAMPLE_SIDE = 2**15, 48  # A plane is judged by so many pixels, in such squares.
SAMPLED_VOXELS, CUBE_SIDE = 2**18, 32  # A volume is judged by so many voxels, in such cubes.
TRIAL_PIXELS = 4 * SAMPLE_SIDE**2  # The most in each plane of the sample on which ways are tried.
TRIAL_VOXELS = 2**15  # The most in all its planes.
PARTS = 8  # The ways' weights are whole multiples of one over this.
MOSTLY_WHOLE = 0.99  # The share of the readings below which colours fill in each other's gaps.
MOST_SCATTERED = 0.02  # The share of the readings that one pass may fill in.
MOSAIC_LIKE = 0.7  # With fewer of its readings, random gaps would leave many pixels with none.
MOST_UNEVEN = 0.1  # The relative variation of the channels' noises that their planes can ignore.
MIN_SNR_FOR_PLANES = 20  # From here on, three passes keep faint colour detail better than one.
PROBE = 0.1  # In deviations of the noise, to see how far a result follows the readings.
PRICE = 0.001  # Of using one more way, as a share of the noise's variance.


def restorer_for(observation: Observation, runner: Runner, kernels: Kernels) -> Restorer:
    """For readings that are no mosaic."""
    axes = observation.operator.axes
    sizes = (SAMPLED_PIXELS, SAMPLE_SIDE) if axes == 2 else (SAMPLED_VOXELS, CUBE_SIDE)
    parts = observation.windows(*sizes)
    is_coloured = axes == 2 and observation.noise.autocorrelation is not None
    is_grey_plane = observation.is_plain and observation.image_shape[2:] == (1,)
    if (
        is_grey_plane
        and not is_coloured
        and all(np.isfinite(float(part.raw.max())) for part in parts)
    ):
        return Denoiser(runner, {at_once: 1})  # There is nothing to choose, so nothing is loaded.
    samples = [part.load(kernels) for part in parts]
    if not observation.is_plain:
        denoiser = Denoiser(runner, {_way_for_splitting(samples): 1})
        if observation.operator.kernel is None:
            return Splitting(denoiser, Contrast.of(samples))
        return Deconvolution.of(observation, samples, denoiser, Contrast.of(samples))
    samples = [tile.plain() for tile in samples]
    is_uneven = _is_uneven(samples)
    ways = _ways_of_a_plane(samples, is_uneven)
    choices = ways if axes == 2 else ways_of_a_volume(ways[0], observation.shape[0])
    weights = {ways[0]: 1.0}
    if len(choices) > 1:
        weights = _least_risk(choices, Runner(runner.weights), _trial(samples), observation.noise)
    denoiser = Denoiser(runner, weights)
    if _is_scattered(samples) and not is_uneven:
        return Inpainting(denoiser, Contrast.of(samples))
    if axes == 3 and list(weights) != choices[:1]:
        return VolumeDenoiser(denoiser, ways[0])
    return (
        ColouredNoiseDenoiser(denoiser, observation.noise.autocorrelation)
        if is_coloured
        else denoiser
    )


def _way_for_splitting(samples: Sequence[Tile]) -> Way:
    """How to show the network the channels of the splitting loop's images, whose noise is white."""
    operator, channels = samples[0].operator, samples[0].image_shape[-1]
    if channels == 1:
        return at_once
    if operator.reach is None or samples[0].readings.shape[operator.axes :] != (channels,):
        basis = Basis(opponent_basis(channels), np.ones(channels))  # The readings cannot tell.
    else:
        basis = Basis.of(samples)
    return at_once if basis.is_colour else ByPlanes(Basis(basis.rows, np.ones(channels)))


def _ways_of_a_plane(samples: Sequence[Tile], is_uneven: bool) -> list[Way]:
    """The one way that suits these channels, or else the ways to try."""
    channels = samples[0].image_shape[-1]
    if channels == 1 or (channels == 3 and is_uneven):
        return [at_once]
    basis = Basis.of(samples)
    if channels == 3:
        is_sparse = np.mean([float(tile.present.mean()) for tile in samples]) < MOSTLY_WHOLE
        if is_sparse and basis.is_even:
            return [at_once]
        if basis.is_colour:
            return [ByPlanes(basis) if basis.snr > MIN_SNR_FOR_PLANES else at_once]
    ways: list[Way] = [apart, ByPlanes(basis), in_threes]
    return ways[:channels]


def _is_uneven(samples: Sequence[Tile]) -> bool:
    """Whether the channels' noises vary from pixel to pixel each in its own way, as after merging.

    One pass weighs each reading by its own precision, where planes would mix them up.
    """
    if samples[0].image_shape[-1] == 1:
        return False
    variations = []
    for tile in samples:
        is_read = tile.kernels.to_host(tile.present * tile.sigma) > 0
        logs = np.log(np.where(is_read, tile.kernels.to_host(tile.sigma), 1))
        is_pair = is_read[..., 1:] & is_read[..., :-1]
        for channel, ratios in enumerate(np.moveaxis(np.diff(logs), -1, 0)):
            both = ratios[is_pair[..., channel]]
            variations.append(both.std() if both.size else 0)
    return bool(np.mean(variations) > MOST_UNEVEN)


def _is_scattered(samples: Sequence[Tile]) -> bool:
    """Whether many gaps lie among readings. A blank border or a wide hole does not count.

    Nor does a sparse image with some reading at every pixel, as a few merged mosaics are. One pass
    of the network demosaics that.
    """
    edges = size = 0.0
    for tile in samples:
        size += tile.present[..., 0].size
        if is_whole(tile):
            continue
        is_sparse = float(tile.present.mean()) < MOSAIC_LIKE
        present = tile.present.max(axis=-1, keepdims=True) if is_sparse else tile.present
        steps = (tile.kernels.xp.diff(present, axis=axis) for axis in (-3, -2))
        edges += sum(float(abs(step).sum()) for step in steps) / present.shape[-1]
    return edges / 4 > MOST_SCATTERED * size  # A lone gap has four edges.


def _trial(samples: Sequence[Tile]) -> Tile:
    """The samples with the most detail, which is where the ways differ, side by side."""
    first, xp = samples[0], samples[0].kernels.xp
    busiest = sorted(samples, key=lambda tile: -float(abs(xp.diff(tile.readings, 1, -2)).sum()))
    plane = first.shape[-2:]
    room = min(TRIAL_PIXELS, TRIAL_VOXELS / math.prod(first.shape[:-2])) / math.prod(plane)
    chosen, fraction = busiest[: max(int(room), 1)], min(room**0.5, 1)
    margins = [int(length * (1 - fraction) / 2) for length in plane]
    middle = ..., *(slice(m, n - m) for m, n in zip(margins, plane, strict=True)), slice(None)
    arrays = {
        name: first.kernels.asarray(xp.concatenate([getattr(t, name)[middle] for t in chosen], -2))
        for name in ("readings", "present", "sigma", "gain")
    }
    return without_holes(dataclasses.replace(first, **arrays))


def _least_risk(ways: Sequence[Way], runner: Runner, tile: Tile, noise: Noise) -> dict[Way, float]:
    """The weights of the ways' mean that has the least estimated error on `tile`."""
    kernels = tile.kernels
    deviation = kernels.to_host(kernels.xp.sqrt(tile.variance(mean_reading(tile))) * tile.present)
    if not (is_noisy := deviation > 0).reshape(-1, deviation.shape[-1]).any(axis=0).all():
        return {ways[0]: 1}  # It leaves a noiseless channel as it is.
    probe = unit_noise(noise, deviation.shape, np.random.default_rng(0))
    readings = tile.readings + kernels.asarray(PROBE * probe * deviation)
    probed = dataclasses.replace(tile, readings=readings)
    residuals, divergences = [], []
    for way in ways:
        result, moved = (way(runner, each, View()) for each in (tile, probed))
        residual, response = (
            kernels.to_host(each)[is_noisy] / deviation[is_noisy].astype(float)
            for each in (result - tile.readings, moved - result)
        )
        residuals.append(residual)
        divergences.append(np.mean(response * probe[is_noisy]) / PROBE)

    shares = itertools.combinations_with_replacement(np.eye(len(ways)) / PARTS, PARTS)
    weights = np.sum(list(shares), axis=1)
    misfits = ((weights @ np.inner(residuals, residuals)) * weights).sum(axis=1) / is_noisy.sum()
    risks = misfits + 2 * weights @ divergences + PRICE * np.count_nonzero(weights, axis=1)
    best = weights[risks.argmin()]
    return {way: float(weight) for way, weight in zip(ways, best, strict=True) if weight}
