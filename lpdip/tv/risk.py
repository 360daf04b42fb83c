"""The two measures of a denoised image: its error, and an unbiased estimate of that error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from lpdip.sensor import estimate_sigma
from lpdip.tv.training_set import Stacks, TrainingSet
from lpdip_kernels import Array

NUDGE = 0.15  # in noise levels: well above the solver's error, and too small to bias the estimate
PROBED_PIXELS = 1 << 16  # a smaller image is nudged several times
MOST_COPIES = 8
CAUTION = 160  # in noise variances over all pixels; chosen on training photographs


class Measure(Protocol):
    images: TrainingSet
    inputs: Stacks  # what to denoise; the noisy planes come first in each stack
    noise: float  # the error at alpha = 0
    precision: float  # how exactly it is worth solving, as a share of the error
    caution: float  # times (1/p − 1/2)², the gain that p must show to be more than luck

    def squared_error(self, denoised: Stacks) -> Array:
        """The mean squared error, left on the device."""


class CleanError:
    """The distance from the clean images: the paper's assessment function."""

    def __init__(self, images: TrainingSet) -> None:
        self.images = images
        self.inputs = images.noisy
        self.noise = math.sqrt(self.squared_error(images.noisy))
        self.precision = 0.01 * min(math.sqrt(images.pixels) / 128, 1)  # small images are cheap
        self.caution = 0.0

    def squared_error(self, denoised: Stacks) -> Array:
        return self.images.mean_square(denoised, self.images.clean)


class UnbiasedRisk:
    """Stein's estimate `‖u − f‖² − σ² + 2 σ² div u`, per pixel, for white Gaussian noise.

    The divergence comes from denoising copies that are nudged by random signs. Every candidate gets
    the same signs, so that most of their luck cancels when candidates are compared.
    """

    def __init__(
        self, images: TrainingSet, sigmas: Sequence[np.ndarray], rng: np.random.Generator
    ) -> None:
        """`sigmas` holds each image's noise level by channel, in the images' own units."""
        self.images = images
        self.copies = min(-(-PROBED_PIXELS // images.pixels), MOST_COPIES)
        self.probes, self.inputs = [], []
        for stack, members in zip(images.noisy, images.members, strict=True):
            levels = np.concatenate([sigmas[index] for index in members]) / images.unit
            signs = 2 * rng.integers(2, size=(self.copies, *stack.shape), dtype=np.int8) - 1
            probes = images.kernels.asarray(signs * levels.reshape(-1, *[1] * images.ndim))
            self.probes.append(probes)
            self.inputs.append(images.kernels.xp.concatenate([stack, *(stack + NUDGE * probes)]))
        self.noise = math.sqrt(images.mean_square(self.probes) / self.copies)
        self.precision = 0.03
        self.caution = CAUTION * self.noise**2 / images.pixels

    def squared_error(self, denoised: Stacks) -> Array:
        images, total = self.images, -(self.noise**2)
        for stack, noisy, probes in zip(denoised, images.noisy, self.probes, strict=True):
            u, nudged = stack[: len(noisy)], stack[len(noisy) :].reshape(probes.shape)
            response = images.mean(lambda x, y, z: (x - y) * z, nudged, [u] * self.copies, probes)
            total += images.mean_square([u], [noisy]) + response * (2 / NUDGE / self.copies)
        return total


def noise_levels(channels: Array, sigma: ArrayLike | None) -> np.ndarray:
    """The noise level of each of (channels, *shape): `sigma` once checked, or else estimated."""
    if sigma is None:
        return np.array([estimate_sigma(channel) for channel in channels])
    levels = np.asarray(sigma)
    if levels.dtype.kind not in "iuf":
        raise TypeError(f"sigma must be a real number, or one for each channel; got {sigma!r}")
    if levels.shape not in ((), (len(channels),)):
        raise ValueError(f"sigma needs one value, or one for each of the {len(channels)} channels")
    if not (np.isfinite(levels) & (levels >= 0)).all():
        raise ValueError(f"sigma must be finite and not negative; got {sigma!r}")
    return np.broadcast_to(levels, len(channels)).astype(float)
