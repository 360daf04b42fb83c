"""The feature similarity index (FSIM), which compares phase congruency and gradient magnitude."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.metrics.pairs import ImagePair
from lpdip_kernels import Array
from lpdip_kernels.host import in_threads

VIEWED_SIDE = 256  # Images are shrunk by a whole factor until their shorter side is about this.
SMALLEST_SIDE = 2
# From RGB to luminance (Y) and the two chrominances (I and Q).
YIQ = ((0.299, 0.587, 0.114), (0.5959, -0.2746, -0.3213), (0.2115, -0.5227, 0.3112))
# The paper's constants, for values from 0 to 255. The floors keep each similarity's ratio stable.
CONGRUENCY_FLOOR = 0.85  # T1
GRADIENT_FLOOR = 160  # T2
CHROMA_FLOOR = 200  # T3 and T4
CHROMA_POWER = 0.03  # λ

# Kovesi's phase congruency, with the paper's bank of log-Gabor filters.
WAVELENGTHS = (6, 12, 24, 48)  # In pixels.
ORIENTATIONS = 4
RADIAL_SIGMA = -math.log(0.55)  # In the logarithm of frequency.
ANGULAR_SIGMA = math.pi / ORIENTATIONS / 1.2  # In radians.
CUTOFF, CUTOFF_ORDER = 0.45, 15  # A Butterworth low-pass filter, in cycles per pixel.
# Two deviations above the mean of a unit Rayleigh variable, with Kovesi's correction.
NOISE_THRESHOLD = (math.sqrt(math.pi / 2) + 2 * math.sqrt(2 - math.pi / 2)) / 1.7
EPSILON = 2.0**-23  # That of float32.
Bank = tuple[np.ndarray, np.ndarray, list[float]]  # What `_filters` returns.


def fsim(image: ArrayLike, reference: ArrayLike, data_range: float | None = None) -> float:
    """The feature similarity of two grey images, or of the luminance of two RGB images.

    The arguments are those of `psnr`.

    References
    ----------
    L. Zhang, L. Zhang, X. Mou and D. Zhang, "FSIM: a feature similarity index for image quality
    assessment", IEEE Transactions on Image Processing 20(8), 2011.

    P. Kovesi, "Image features from phase congruency", Videre 1(3), 1999.

    Examples
    --------
    >>> image = np.random.default_rng(0).random((32, 32, 3))
    >>> fsim(image, image), fsim(image / 2, image) < 0.95
    (1.0, True)
    """
    return _feature_similarity(ImagePair.of(image, reference, data_range).with_channels(), False)


def fsimc(image: ArrayLike, reference: ArrayLike, data_range: float | None = None) -> float:
    """`fsim` with a factor for chrominance. For grey images the two are equal.

    Examples
    --------
    >>> image = np.random.default_rng(0).random((32, 32, 3))
    >>> fsimc(image[..., ::-1], image) < fsim(image[..., ::-1], image)
    True
    """
    return _feature_similarity(ImagePair.of(image, reference, data_range).with_channels(), True)


def _feature_similarity(pair: ImagePair, chromatic: bool) -> float:
    shape = pair.image.shape
    if shape[2] not in (1, 3) or min(shape[:2]) < SMALLEST_SIDE:
        raise ValueError(f"image must be grey or RGB, and at least 2×2, for FSIM, not {shape}")
    factor = max(1, round(min(shape[:2]) / VIEWED_SIDE))
    bank = _filters((shape[0] // factor, shape[1] // factor))
    with checks.array_module(pair.image) as xp, np.errstate(all="ignore"):

        @np.errstate(all="ignore")
        def features(image: Array) -> tuple[Array, Array, Array]:
            planes = _shrunk_planes(image, factor, pair.data_range, xp)
            return _phase_congruency(planes[0], bank, xp), _gradient(planes[0], xp), planes[1:]

        congruency, gradient, chroma = zip(*in_threads(features, pair[:2], pair.image), strict=True)
        score = _similarity(congruency, CONGRUENCY_FLOOR) * _similarity(gradient, GRADIENT_FLOOR)
        if chromatic:
            score *= abs(_similarity(chroma, CHROMA_FLOOR).prod(axis=0)) ** CHROMA_POWER
        weight = xp.maximum(*congruency)
        return pair.checked(float((score * weight).sum(dtype=float) / weight.sum(dtype=float)))


def _similarity(both: tuple[Array, ...], floor: float) -> Array:
    """The paper's similarity of two feature maps, which is 1 wherever they are equal."""
    x, y = both
    return (2 * x * y + floor) / (x * x + y * y + floor)


def _shrunk_planes(image: Array, factor: int, data_range: float, xp: Any) -> Array:
    """Block means from 0 to 255, as float32 planes: Y, I and Q, or just grey."""
    height, width = (length // factor for length in image.shape[:2])
    channels = image.shape[2]
    rows = image[: height * factor, : width * factor].reshape(height, factor, -1, channels)
    blocks = rows.sum(axis=1, dtype=checks.result_type(image)).reshape(height, width, -1)
    mixing = np.tile(YIQ if channels == 3 else [[1.0]], factor) * (255 / data_range / factor**2)
    # One small product per row. A large one would wake BLAS's threads, which then compete with
    # ours.
    planes = (xp.asarray(mixing, blocks.dtype) @ blocks.swapaxes(1, 2)).swapaxes(0, 1)
    for unused in (image[height * factor :], image[:, width * factor :]):
        # This adds nothing, unless the pixels that were cut off hold a NaN, which must be an error.
        planes[0, 0, 0] += 0 * unused.sum(dtype=float)
    return planes.astype(np.float32, order="C")


def _gradient(plane: Array, xp: Any) -> Array:
    """The magnitude of the gradient, by Scharr's operator, with zeros outside the image."""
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
    for orientation, noise_gain in zip(angular, noise_gains, strict=True):
        responses = xp.fft.ifft2(spectrum * orientation * radial, norm="ortho")
        amplitudes, total = abs(responses), responses.sum(axis=0)
        length = abs(total)
        disagreement = abs((responses * total.conj()).imag).sum(axis=0) / (length + EPSILON)
        middle = (plane.size - 1) // 2
        noise = xp.partition(amplitudes[0].ravel(), middle)[middle] * noise_gain
        energy += xp.maximum(length - disagreement - noise, 0)
        amplitude += amplitudes.sum(axis=0)
    return energy / amplitude


@functools.lru_cache(maxsize=2)
def _filters(shape: tuple[int, int]) -> Bank:
    """The log-Gabor filters' radial and angular factors, in the frequency domain.

    The third result has, for each orientation, the ratio of the noise threshold to the median
    amplitude at the finest scale.
    """
    # By the convention of the published code, an odd axis also ends at a frequency of ±½.
    down, across = (np.fft.fftfreq(n) * n / (n - n % 2) for n in shape)
    radius, angle = np.hypot(down[:, None], across), np.arctan2(-across, down[:, None])
    radius[0, 0] = 1
    log_ratios = np.log(radius) + np.log(WAVELENGTHS)[:, None, None]
    radial = np.exp(-0.5 * (log_ratios / RADIAL_SIGMA) ** 2)
    radial /= 1 + (radius / CUTOFF) ** (2 * CUTOFF_ORDER)
    radial[:, 0, 0] = 0
    turns = angle - np.pi * np.arange(ORIENTATIONS)[:, None, None] / ORIENTATIONS
    angular = np.exp(-0.5 * (((turns + np.pi) % (2 * np.pi) - np.pi) / ANGULAR_SIGMA) ** 2)

    # The finest scale's median gives the noise. By Parseval, the even part of the sum of the
    # filters says how much of it reaches the energy.
    summed = angular * radial.sum(axis=0)
    even = (summed + np.roll(summed[:, ::-1, ::-1], 1, axis=(1, 2))) / 2
    noise_power = (even**2).sum(axis=(1, 2)) / ((angular * radial[0]) ** 2).sum(axis=(1, 2))
    gains = NOISE_THRESHOLD * np.sqrt(noise_power / math.log(2))
    radial[radial < 1e-15] = 0  # denormal products would be slow
    # Complex, so that products with a spectrum need no conversion.
    return radial.astype(np.complex64), angular.astype(np.complex64), gains.tolist()
