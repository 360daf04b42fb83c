"""Restoring through any operator, with the network as a denoiser: plug and play.

Half-quadratic splitting alternates, for a level s that falls from round to round,

    x = argmin Σ (A x − readings)² / σ² + COUPLING ‖x − z‖² / s²,        z = denoise(x, s).

A plain image with few missing values needs only the last of these steps.
"""

from dataclasses import dataclass

import numpy as np

from lpdip.methods.pretrained.model import Weights
from lpdip.methods.pretrained.planes import Basis, Denoiser
from lpdip.methods.protocol import Observation, Report, Restorer, Tile
from lpdip.operators import Identity
from lpdip.sensor.opponent import opponent_basis
from lpdip.smoothing import gaussian, smoothed
from lpdip_kernels import Array, Kernels

SAMPLED_PIXELS, SAMPLE_SIDE = 2**16, 48
MOST_MISSING, MOST_UNEVEN = 0.02, 1.5  # for one pass: a share of the values, and a ratio of noises

ROUNDS = 10
COUPLING = 0.14
FIRST_LEVEL, LAST_LEVEL = 0.6, 0.03  # of the readings' contrast; the last adds to the noise
LEAST_NOISE = 0.002  # of that contrast: exact readings would amplify any error in the operator
ITERATIONS = 12  # of conjugate gradients in a round, each of which starts from the last
SIGNAL_WINDOW = 1.5  # pixels, over which readings are averaged to tell their shot noise


def restorer_for(observation: Observation, weights: Weights, kernels: Kernels) -> Restorer:
    """Whatever depends on the picture is settled here, so that all tiles are restored alike."""
    samples = [part.load(kernels) for part in observation.windows(SAMPLED_PIXELS, SAMPLE_SIDE)]
    channels, ones = observation.image_shape[2], np.ones(observation.image_shape[2])
    read = np.concatenate([kernels.to_host(tile.readings[tile.present > 0]) for tile in samples])
    if isinstance(observation.operator, Identity):
        total = sum(tile.readings.size for tile in samples)
        variances = [kernels.to_host(tile.variance(tile.readings)) for tile in samples]
        scales = np.sqrt(np.mean([each.mean(axis=(0, 1)) for each in variances], axis=0))
        scales = scales / scales.max() if scales.min() > 1e-3 * scales.max() else ones
        if len(read) > (1 - MOST_MISSING) * total and not _is_uneven(observation):
            return OnePass(weights, Basis.of(samples, scales))
    has_channels = observation.operator.reach is not None
    basis = Basis.of(samples, ones) if has_channels else Basis(opponent_basis(channels), ones)
    return Splitting(weights, basis, float(read.std()) if len(read) and np.ptp(read) else 1.0)


def _is_uneven(observation: Observation) -> bool:
    """Whether the channels' noises change their proportions from pixel to pixel, as when merged."""
    if (shading := observation.noise.shading) is None or shading.shape[2] == 1:
        return False
    sample = shading[:: 1 + len(shading) // 200, :: 1 + shading.shape[1] // 200]
    sample = sample / np.median(sample, axis=(0, 1)).clip(1e-30)
    return bool(np.mean(sample.max(axis=2) > MOST_UNEVEN * sample.min(axis=2)) > 0.1)


@dataclass(frozen=True, eq=False)
class OnePass:
    """Restores a tile whose operator is the identity."""

    weights: Weights
    basis: Basis

    def __call__(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        is_whole, has_shot_noise = tile.present.all(), tile.gain.any()
        signal = _local_mean(tile) if has_shot_noise or not is_whole else tile.readings
        image = (
            tile.readings if is_whole else kernels.xp.where(tile.present > 0, tile.readings, signal)
        )
        variances = self.basis.variances(tile.variance(signal), tile.correlation, kernels)
        return Denoiser(self.weights, self.basis, tile.shape, kernels)(image, variances)


@dataclass(frozen=True, eq=False)
class Splitting:
    """Restores any tile. `contrast` is the standard deviation of the whole frame's readings."""

    weights: Weights
    basis: Basis
    contrast: float

    def __call__(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        xp, is_plain = kernels.xp, isinstance(tile.operator, Identity)
        signal = tile.readings if tile.operator.reach is None else _local_mean(tile)
        variance = (
            tile.variance(signal) * tile.correlation[0] ** 2 + (LEAST_NOISE * self.contrast) ** 2
        )
        trust = tile.present / variance
        norm = tile.operator.norm(kernels, tile.image_shape)
        # The noise that the last round is left with: for a plain image, that around each pixel.
        if is_plain:
            window = gaussian(SIGNAL_WINDOW)
            total, count = (
                smoothed(kernels, each.sum(axis=2), window) for each in (trust, tile.present)
            )
            noise = ((count + 1e-9) / (total + 1e-9 / variance.mean(axis=2)))[..., None]
        else:
            noise = tile.present.sum() / (trust.sum() + 1e-30) / norm**2
        last = noise + (LAST_LEVEL * self.contrast) ** 2
        first = xp.maximum(last, np.float32(FIRST_LEVEL * self.contrast) ** 2)

        denoise = Denoiser(self.weights, self.basis, tile.shape, kernels)
        solve = _DataStep(tile, trust)
        image = change = xp.zeros(tile.image_shape, np.float32)
        if tile.operator.reach is not None:
            image = signal if is_plain else tile.backprojected(signal) / norm**2
        for done in range(ROUNDS):
            level = (first * (last / first) ** (done / (ROUNDS - 1))).astype(np.float32)
            change = solve(image, COUPLING / level, change)
            # Flipping from round to round keeps the network's own errors from adding up.
            flip = np.s_[:: 1 - 2 * (done & 1), :: 1 - (done & 2)]
            image = denoise((image + change)[flip], level[flip] if is_plain else level)[flip]
            report(done + 1, ROUNDS, lambda image=image: image)  # type: ignore[misc]
        return image


class _DataStep:
    """Solves `(Aᵀ trust A + pull) change = Aᵀ trust (readings − A image)`."""

    def __init__(self, tile: Tile, trust: Array) -> None:
        kernels, self.tile, self.trust = tile.kernels, tile, trust
        self.image = kernels.xp.empty(tile.image_shape, np.float32)
        self.readings = kernels.xp.empty_like(tile.readings)
        self.forward = tile.operator.bind_forward(kernels, self.readings, self.image)
        self.adjoint = tile.operator.bind_adjoint(kernels, self.image, self.readings)

    def __call__(self, image: Array, pull: Array, change: Array) -> Array:
        wanted = self.tile.backprojected(self.trust * self.tile.residual(image))
        if isinstance(self.tile.operator, Identity):
            return wanted / (self.trust + pull)
        residual = wanted - self._normal(change, pull)
        direction, size = residual, _inner(residual, residual)
        for _ in range(ITERATIONS):
            product = self._normal(direction, pull)
            step = size / (_inner(direction, product) or 1)
            change, residual = change + step * direction, residual - step * product
            size, before = _inner(residual, residual), size
            direction = residual + size / (before or 1) * direction
        return change

    def _normal(self, image: Array, pull: Array) -> Array:
        self.image[...] = image
        self.forward()
        self.readings *= self.trust
        self.adjoint()
        return self.image + pull * image


def _inner(first: Array, second: Array) -> float:
    return float((first * second).sum(dtype=float))


def _local_mean(tile: Tile) -> Array:
    """Of the readings that are present, from as far around as it takes to find some."""
    kernels, present, is_whole = tile.kernels, tile.present, bool(tile.present.all())
    mean = 0.0 if is_whole else tile.readings.sum(axis=(0, 1)) / present.sum(axis=(0, 1)).clip(1)
    for deviation in (SIGNAL_WINDOW,) if is_whole else (6 * SIGNAL_WINDOW, SIGNAL_WINDOW):
        total, count = (
            smoothed(kernels, each, gaussian(deviation), "symmetric")
            for each in (tile.readings, present)
        )
        mean = (total + np.float32(1e-4) * mean) / (count + np.float32(1e-4))
    return mean
