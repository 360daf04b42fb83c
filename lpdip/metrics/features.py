"""The feature similarity of Zhang, Zhang, Mou and Zhang (2011)."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.metrics.pairs import Pair
from lpdip_kernels import Array
from lpdip_kernels.host import in_threads

VIEWED_SIDE = 256  # images are shrunk by a whole factor to about this
SMALLEST_SIDE = 2
YIQ = ((0.299, 0.587, 0.114), (0.5959, -0.2746, -0.3213), (0.2115, -0.5227, 0.3112))
# The paper's T1, T2, T3 = T4 and λ, for values from 0 to 255.
CONGRUENCY_FLOOR, GRADIENT_FLOOR, CHROMA_FLOOR, CHROMA_POWER = 0.85, 160, 200, 0.03

# Kovesi's phase congruency, with the paper's bank of log-Gabor filters.
WAVELENGTHS = (6, 12, 24, 48)
ORIENTATIONS = 4
RADIAL_SIGMA = -math.log(0.55)
ANGULAR_SIGMA = math.pi / ORIENTATIONS / 1.2
CUTOFF, CUTOFF_ORDER = 0.45, 15
# Two deviations above the mean of a unit Rayleigh variable, with Kovesi's correction.
NOISE_THRESHOLD = (math.sqrt(math.pi / 2) + 2 * math.sqrt(2 - math.pi / 2)) / 1.7
EPSILON = 2.0**-23
Bank = tuple[np.ndarray, np.ndarray, list[float]]


def fsim(image: ArrayLike, reference: ArrayLike, data_range: float | None = None) -> float:
    """The feature similarity of two grey images, or of the luminance of two RGB images.

    The arguments are those of `psnr`.

    Examples
    --------
    >>> image = np.random.default_rng(0).random((32, 32, 3))
    >>> fsim(image, image), fsim(image / 2, image) < 0.95
    (1.0, True)
    """
    return _feature_similarity(Pair.of(image, reference, data_range).with_channels(), False)


def fsimc(image: ArrayLike, reference: ArrayLike, data_range: float | None = None) -> float:
    """`fsim` with a factor for chrominance. For grey images the two are equal.

    Examples
    --------
    >>> image = np.random.default_rng(0).random((32, 32, 3))
    >>> fsimc(image[..., ::-1], image) < fsim(image[..., ::-1], image)
    True
    """
    return _feature_similarity(Pair.of(image, reference, data_range).with_channels(), True)


def _feature_similarity(pair: Pair, chromatic: bool) -> float:
    shape = pair.image.shape
    if shape[2] not in (1, 3) or min(shape[:2]) < SMALLEST_SIDE:
        raise ValueError(f"image must be grey or RGB, and at least 2×2, for FSIM, not {shape}")
    factor = max(1, round(min(shape[:2]) / VIEWED_SIDE))
    bank = _filters((shape[0] // factor, shape[1] // factor))
    with checks.array_module(pair.image) as xp, np.errstate(all="ignore"):

        @np.errstate(all="ignore")
        def features(image: Array) -> tuple[Array, Array, Array]:
            planes = _viewed(image, factor, pair.data_range, xp)
            return _phase_congruency(planes[0], bank, xp), _gradient(planes[0], xp), planes[1:]

        congruency, gradient, chroma = zip(*in_threads(features, pair[:2], pair.image), strict=True)
        score = _likeness(congruency, CONGRUENCY_FLOOR) * _likeness(gradient, GRADIENT_FLOOR)
        if chromatic:
            score *= abs(_likeness(chroma, CHROMA_FLOOR).prod(axis=0)) ** CHROMA_POWER
        weight = xp.maximum(*congruency)
        return pair.checked(float((score * weight).sum(dtype=float) / weight.sum(dtype=float)))


def _likeness(both: tuple[Array, ...], floor: float) -> Array:
    x, y = both
    return (2 * x * y + floor) / (x * x + y * y + floor)


def _viewed(image: Array, factor: int, data_range: float, xp: Any) -> Array:
    """Block means from 0 to 255, as float32 planes: Y, I and Q, or just grey."""
    height, width, channels = (*(length // factor for length in image.shape[:2]), image.shape[2])
    rows = image[: height * factor, : width * factor].reshape(height, factor, -1, channels)
    blocks = rows.sum(axis=1, dtype=checks.result_type(image)).reshape(height, width, -1)
    mixing = np.tile(YIQ if channels == 3 else [[1.0]], factor) * (255 / data_range / factor**2)
    # A product a row: a larger one would wake BLAS's threads, which then spin in the way of ours.
    planes = (xp.asarray(mixing, blocks.dtype) @ blocks.swapaxes(1, 2)).swapaxes(0, 1)
    for unused in (image[height * factor :], image[:, width * factor :]):
        planes[0, 0, 0] += 0 * unused.sum(dtype=float)  # so that a NaN there is an error too
    return planes.astype(np.float32, order="C")


def _gradient(plane: Array, xp: Any) -> Array:
    """Its magnitude, by Scharr's operator, with zeros outside the image."""
    padded = xp.pad(plane, 1)
    down, across = padded[2:] - padded[:-2], padded[:, 2:] - padded[:, :-2]
    down = 10 * down[:, 1:-1] + 3 * (down[:, 2:] + down[:, :-2])
    across = 10 * across[1:-1] + 3 * (across[2:] + across[:-2])
    return xp.sqrt(down * down + across * across) / 16


def _phase_congruency(plane: Array, bank: Bank, xp: Any) -> Array:
    """How well the scales agree in phase at each pixel, beyond what noise explains: 0 to 1."""
    radial, angular, noise_gains = bank
    radial, angular = xp.asarray(radial), xp.asarray(angular)
    spectrum = xp.fft.fft2(plane, norm="ortho")
    energy, amplitude = xp.full((2, *plane.shape), EPSILON, np.float32)
    for spread, noise_gain in zip(angular, noise_gains, strict=True):
        responses = xp.fft.ifft2(spectrum * spread * radial, norm="ortho")
        sizes, total = abs(responses), responses.sum(axis=0)
        length = abs(total)
        disagreement = abs((responses * total.conj()).imag).sum(axis=0) / (length + EPSILON)
        middle = (plane.size - 1) // 2
        noise = xp.partition(sizes[0].ravel(), middle)[middle] * noise_gain
        energy += xp.maximum(length - disagreement - noise, 0)
        amplitude += sizes.sum(axis=0)
    return energy / amplitude


@functools.lru_cache(maxsize=2)
def _filters(shape: tuple[int, int]) -> Bank:
    """The radial and angular factors, and each orientation's threshold for a unit median."""
    # By the convention of the published code, an odd axis also ends at a frequency of ±½.
    down, across = (np.fft.fftfreq(n) * n / (n - n % 2) for n in shape)
    radius, angle = np.hypot(down[:, None], across), np.arctan2(-across, down[:, None])
    radius[0, 0] = 1
    octaves = np.log(radius) + np.log(WAVELENGTHS)[:, None, None]
    radial = np.exp(-0.5 * (octaves / RADIAL_SIGMA) ** 2)
    radial /= 1 + (radius / CUTOFF) ** (2 * CUTOFF_ORDER)
    radial[:, 0, 0] = 0
    turns = angle - np.pi * np.arange(ORIENTATIONS)[:, None, None] / ORIENTATIONS
    angular = np.exp(-0.5 * (((turns + np.pi) % (2 * np.pi) - np.pi) / ANGULAR_SIGMA) ** 2)

    # The finest scale's median gives the noise. By Parseval, the even part of the sum of the
    # filters says how much of it reaches the energy.
    summed = angular * radial.sum(axis=0)
    even = (summed + np.roll(summed[:, ::-1, ::-1], 1, axis=(1, 2))) / 2
    reach = (even**2).sum(axis=(1, 2)) / ((angular * radial[0]) ** 2).sum(axis=(1, 2))
    gains = NOISE_THRESHOLD * np.sqrt(reach / math.log(2))
    radial[radial < 1e-15] = 0  # denormal products would be slow
    # Complex, so that products with a spectrum need no conversion.
    return radial.astype(np.complex64), angular.astype(np.complex64), gains.tolist()
