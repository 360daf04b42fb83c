"""Choosing how a frame's channels are shown to the network. All its tiles are then restored alike.

Neighbouring slices help each other where they are alike, and blur each other's edges where they
are not. So each way is tried on a sample, and judged by Stein's unbiased estimate of its error.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from lpdip.methods.pretrained.canvas import Runner, View
from lpdip.methods.pretrained.holes import local_mean, without_holes
from lpdip.methods.pretrained.inpainting import Inpainting, needs_rounds
from lpdip.methods.pretrained.plain import (
    ByPlanes,
    Denoiser,
    Way,
    apart,
    at_once,
    in_threes,
)
from lpdip.methods.pretrained.planes import Basis
from lpdip.methods.pretrained.splitting import Splitting
from lpdip.methods.protocol import Observation, Restorer, Tile
from lpdip.operators import Identity
from lpdip.sensor.opponent import opponent_basis
from lpdip_kernels import Kernels

SAMPLED_PIXELS, SAMPLE_SIDE = 2**15, 48
MOSTLY_WHOLE = 0.99  # a share of the readings
CLEAR = 20  # from this clarity on, three passes keep a colour image's faint detail better than one
TRIAL_PIXELS = 4 * SAMPLE_SIDE**2
NUDGE = 0.1  # in deviations of the noise, to see how far a result follows the readings
PRICE = 0.003  # of using a second way, as a share of the noise's variance


def restorer_for(observation: Observation, runner: Runner, kernels: Kernels) -> Restorer:
    """For readings that are no mosaic."""
    channels, is_plain = observation.image_shape[2], isinstance(observation.operator, Identity)
    whole = Denoiser(runner, {at_once: 1})
    if is_plain and (_is_merged(observation) or (channels == 1 and _looks_whole(observation))):
        return whole
    samples = [part.load(kernels) for part in observation.windows(SAMPLED_PIXELS, SAMPLE_SIDE)]
    if is_plain:
        denoiser = (
            whole if channels == 1 else Denoiser(runner, _shares(observation, runner, samples))
        )
        return Inpainting(denoiser, _contrast(samples)) if needs_rounds(samples) else denoiser
    if observation.operator.reach is None:  # the readings need not have the image's channels
        basis = Basis(opponent_basis(channels), np.ones(channels))
    else:
        basis = Basis.of(samples)
    if channels > 1 and not basis.is_colour:
        whole = Denoiser(runner, {ByPlanes(Basis(basis.rows, np.ones(channels))): 1})
    return Splitting(whole, _contrast(samples))


def _shares(observation: Observation, runner: Runner, samples: Sequence[Tile]) -> dict[Way, float]:
    """Of each way, in denoising a plain image with several channels."""
    basis, channels = Basis.of(samples), observation.image_shape[2]
    if channels == 3 and not observation.is_stack:
        # Gaps in one colour are filled best from the others.
        is_sparse = np.mean([float(tile.present.mean()) for tile in samples]) < MOSTLY_WHOLE
        if is_sparse and basis.is_even:
            return {at_once: 1}
        if basis.is_colour:
            return {ByPlanes(basis): 1} if basis.clarity > CLEAR else {at_once: 1}
    ways: list[Way] = [apart, ByPlanes(basis), in_threes]
    return _best_shares(ways[:channels], runner, _trial(samples))


def _contrast(samples: Sequence[Tile]) -> float:
    read = np.concatenate(
        [tile.kernels.to_host(tile.readings[tile.present > 0]) for tile in samples]
    )
    return float(read.std()) if len(read) and np.ptp(read) else 1.0


def _looks_whole(observation: Observation) -> bool:
    """Whether every reading is there, in a few pairs of rows."""
    raw, step = observation.raw, 1 + len(observation.raw) // 16
    return all(bool((abs(raw[first::step]) < np.inf).all()) for first in (0, 1))


def _is_merged(observation: Observation) -> bool:
    """Whether each reading of a grey or colour image has its own noise, as when frames are merged.

    The network was trained on that, gaps included, and planes would mix up the noises.
    """
    shading, channels = observation.noise.shading, observation.raw.shape[2]
    is_own = shading is not None and shading.shape == observation.raw.shape
    return is_own and (channels == 1 or (channels == 3 and not observation.is_stack))


def _trial(samples: Sequence[Tile]) -> Tile:
    """The samples with the most detail, which is where the ways differ, side by side."""
    first, xp = samples[0], samples[0].kernels.xp
    busiest = sorted(samples, key=lambda tile: -float(abs(xp.diff(tile.readings, 1, 1)).sum()))
    chosen = busiest[: max(TRIAL_PIXELS // (first.shape[0] * first.shape[1]), 1)]
    share = min((TRIAL_PIXELS / (first.shape[0] * first.shape[1])) ** 0.5, 1)
    margins = [int(length * (1 - share) / 2) for length in first.shape]
    middle = tuple(slice(m, length - m) for m, length in zip(margins, first.shape, strict=True))
    arrays = {
        name: first.kernels.asarray(xp.hstack([getattr(tile, name)[middle] for tile in chosen]))
        for name in ("readings", "present", "sigma", "gain")
    }
    return without_holes(dataclasses.replace(first, **arrays))


def _best_shares(ways: Sequence[Way], runner: Runner, tile: Tile) -> dict[Way, float]:
    """The way, or the mean of two, with the least estimated error on `tile`."""
    kernels = tile.kernels
    deviation = kernels.to_host(kernels.xp.sqrt(tile.variance(local_mean(tile))) * tile.present)
    if not (is_noisy := deviation > 0).any(axis=(0, 1)).all():
        return {apart: 1}  # which leaves a noiseless channel as it is
    probe = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), deviation.shape)
    nudge = kernels.asarray(NUDGE * probe * deviation)
    nudged = dataclasses.replace(tile, readings=tile.readings + nudge)
    changes, divergences = [], []
    for way in ways:
        result, moved = (way(runner, each, View()) for each in (tile, nudged))
        change, response = (
            kernels.to_host(each)[is_noisy] / deviation[is_noisy].astype(float)
            for each in (result - tile.readings, moved - result)
        )
        changes.append(change)
        divergences.append(np.mean(response * probe[is_noisy]) / NUDGE)

    def risk(shares: np.ndarray) -> float:
        misfit = np.mean(np.square(shares @ changes))
        return misfit + 2 * shares @ divergences + PRICE * np.count_nonzero(shares)

    alone = np.eye(len(ways))
    pairs = itertools.combinations(alone, 2)
    mixed = [share * a + (1 - share) * b for a, b in pairs for share in (0.25, 0.5, 0.75)]
    best = min([*alone, *mixed], key=risk)
    return {way: float(share) for way, share in zip(ways, best, strict=True) if share}
