"""What the searches minimise: the mean squared error of a denoised training set.

`CleanError` measures it against clean images. `UnbiasedRisk` estimates it without them (SURE). Both
are a `Measure`. The functions at the end give the noise levels that the estimate needs.
"""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from lpdip.sensor import Noise, as_noise, estimate_noise
from lpdip.tv.learning.training_set import Stacks, TrainingSet
from lpdip_kernels import Array

# In standard deviations: well above the solver's error, and too small to bias the estimate.
PROBE_STEP = 0.15
PROBED_PIXELS = 1 << 16  # A smaller image is nudged several times.
MAX_COPIES = 8
CAUTION = 160  # In noise variances, over all pixels. It was chosen on training photographs.

Region = tuple[slice, ...]  # of (channels, *shape)


class Measure(Protocol):
    images: TrainingSet
    inputs: Stacks  # what to denoise; the noisy planes come first in each stack
    noise: float  # the error at alpha = 0
    precision: float  # how exactly it is worth solving, as a fraction of the error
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
    """Stein's estimate `‖u − f‖² + Σ σ² (2 ∂u/∂f − 1)`, per pixel, where each has its sigma σ.

    It is unbiased for independent Gaussian noise, and to first order for shot noise. Noise that
    neighbours share counts in `∂u/∂f` as the stronger white noise that would matter as much.

    The derivatives come from denoising copies that are nudged by random signs. Every candidate gets
    the same signs, so that most of their luck cancels when candidates are compared.

    References
    ----------
    Stein, "Estimation of the mean of a multivariate normal distribution", Annals of Statistics 9
    (1981). Ramani, Blu and Unser, "Monte-Carlo SURE", IEEE Transactions on Image Processing 17
    (2008).
    """

    def __init__(
        self,
        images: TrainingSet,
        sigmas: Sequence[Array],
        correlations: Sequence[float],
        rng: np.random.Generator,
    ) -> None:
        """For each image: its samples' standard deviations in its own units, and a correlation.

        That is the factor by which white noise would have to be stronger to matter as much.
        """
        kernels, self.images = images.kernels, images
        self.copies = min(-(-PROBED_PIXELS // images.pixels), MAX_COPIES)
        self.probes, self.inputs, power = [], [], 0.0
        for stack, members in zip(images.noisy, images.members, strict=True):
            sigma = [kernels.asarray(sigmas[index], float) / images.unit for index in members]
            power += sum(float((levels * levels).sum()) for levels in sigma)
            effective = [correlations[index] * x for index, x in zip(members, sigma, strict=True)]
            signs = 2 * rng.integers(2, size=(self.copies, *stack.shape), dtype=np.int8) - 1
            probes = kernels.asarray(signs) * kernels.xp.concatenate(effective)
            self.probes.append(probes)
            self.inputs.append(kernels.xp.concatenate([stack, *(stack + PROBE_STEP * probes)]))
        self.noise = math.sqrt(power / images.pixels)
        self.precision = 0.03
        self.caution = CAUTION * self.noise**2 / images.pixels

    def squared_error(self, denoised: Stacks) -> Array:
        images, total = self.images, -(self.noise**2)
        for stack, noisy, probes in zip(denoised, images.noisy, self.probes, strict=True):
            u, nudged = stack[: len(noisy)], stack[len(noisy) :].reshape(probes.shape)
            response = images.mean(lambda x, y, z: (x - y) * z, nudged, [u] * self.copies, probes)
            # A finite difference: `response / PROBE_STEP` estimates `σ² ∂u/∂f` for each copy.
            total += images.mean_square([u], [noisy]) + response * (2 / PROBE_STEP / self.copies)
        return total


def noise_of(channels: Array, sigma: Any) -> Noise:
    """The noise of (channels, *shape): `sigma` once checked, or else an estimate."""
    if sigma is None:
        sigma = estimate_noise(channels, channel_axis=0)
    return as_noise(sigma, len(channels))


def variances(noise: Noise, channels: Array, signal: Array, region: Region = ()) -> Array:
    """The variance of each sample in a region of (channels, *shape), where it shows `signal`."""
    sigma, gain, offset = (levels[region] for levels in noise.maps(channels, channel_axis=0))
    return (signal - offset).clip(0, None) * gain.astype(float) + sigma.astype(float) ** 2


def deviations(noise: Noise, channels: Array, values: Array, region: Region = ()) -> Array:
    """Their roots, judged from the noisy `values`. A clipped one does not follow its noise."""
    is_free = (noise.limits[0] < values) & (values < noise.limits[1])
    return (variances(noise, channels, values, region) * is_free) ** 0.5


def channel_correlation(correlation: tuple[float, float], count: int) -> float:
    """A `Noise.correlation` as one channel of `count` feels it."""
    luma, chroma = correlation
    return math.sqrt((luma**2 + (count - 1) * chroma**2) / count)
