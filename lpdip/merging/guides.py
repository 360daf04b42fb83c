"""Guides: frames at half their size, with every colour at every pixel. Frames are compared by them.

A guide is float32 (colours, rows, columns), and its pixel (i, j) lies on the frame's (2i, 2j).
A *motion* is (rows, columns, 2): for each pixel of the reference's guide, the x and y at which
another frame's guide shows the same point, or NaN if that is unknown.
"""

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np

BLOCK = 8  # The side, in a guide's pixels, of the squares by which frames are compared.
BACKGROUND_BLOCK = 4  # In a guide's pixels. The background is the median of 5×5 such blocks.


def noise_gain(sigma: float) -> float:
    """The fraction of a reading's variance that is left in a guide blurred by `sigma`.

    A Gaussian of s pixels leaves `1 / (4π s²)`. The guide's own window has s = 1 in the frame's
    pixels, in which the blur is `2 sigma`.
    """
    return 1 / (4 * math.pi * (4 * sigma**2 + 1))


def band_gain(fine: float, coarse: float) -> float:
    """The same, in the difference between two blurs of a guide."""
    return noise_gain(fine) + noise_gain(coarse) - 2 * noise_gain(math.hypot(fine, coarse) / 2**0.5)


def filled(planes: np.ndarray) -> np.ndarray:
    """A guide or one plane, with each plane's median in place of NaN."""
    if not (is_missing := np.isnan(planes)).any():
        return planes
    medians = median(planes) if planes.ndim == 2 else [[[median(each)]] for each in planes]
    return np.where(is_missing, medians, planes)


def median(plane: np.ndarray) -> np.float32:
    """That of a sample of the values that are not NaN, or else 0."""
    step = 1 + math.isqrt(plane.size // 2**14)
    sample = plane[::step, ::step]
    sample = sample[~np.isnan(sample)]
    return np.float32(np.median(sample) if sample.size else 0)


def median_of(planes: Sequence[np.ndarray]) -> np.ndarray:
    """The median at each pixel, without NaN. Of two it is the lower, as transients are bright."""
    ordered = np.sort(np.dstack(planes))
    count = (~np.isnan(ordered)).sum(axis=2, keepdims=True)
    middle = np.dstack([count - 1, np.where(count > 2, count, 0)]) // 2
    return np.take_along_axis(ordered, middle, axis=2).mean(axis=2)


def robust_deviation(plane: np.ndarray) -> float:
    """The standard deviation of Gaussian noise about 0, from the median absolute value."""
    return 1.4826 * float(median(abs(plane)))


def blurred(plane: np.ndarray, sigma: float) -> np.ndarray:
    """By OpenCV, which takes a tenth of `smoothing`'s time for wide windows, on any thread."""
    side = 2 * math.ceil(3 * sigma) + 1
    return cv2.GaussianBlur(plane, (side, side), sigma)


def block_means(plane: np.ndarray, side: int) -> np.ndarray:
    """Over whole squares of `side` pixels, from the top left."""
    rows, columns = (length // side for length in plane.shape)
    blocks = plane[: rows * side, : columns * side].reshape(rows, side, -1).mean(axis=1)
    return blocks.reshape(rows, columns, side).mean(axis=2)


def background(plane: np.ndarray) -> np.ndarray:
    """The median over some 20 pixels each way."""
    size = [-(-length // BACKGROUND_BLOCK) for length in plane.shape[::-1]]
    blocks = cv2.blur(plane, (BACKGROUND_BLOCK,) * 2)
    blocks = cv2.medianBlur(cv2.resize(blocks, size), 5)
    return cv2.resize(blurred(blocks, 1), plane.shape[::-1])


def dilated(plane: np.ndarray, radius: int) -> np.ndarray:
    """The largest value within a square. A mask stays a mask."""
    values = plane.view(np.uint8) if plane.dtype == bool else plane
    return cv2.dilate(values, np.ones((2 * radius + 1,) * 2, np.uint8)).view(plane.dtype)


def local_range(plane: np.ndarray, radius: int) -> np.ndarray:
    return dilated(plane, radius) + dilated(-plane, radius)


def no_motion(shape: tuple[int, ...]) -> np.ndarray:
    """The motion of a frame that has not moved."""
    return np.dstack(list(np.indices(shape, np.float32)[::-1]))


def warped(planes: np.ndarray, motion: np.ndarray, how: int = cv2.INTER_LINEAR) -> np.ndarray:
    """Another frame's guide, or one plane, on the reference's grid, with NaN beyond its edges."""
    result, (height, width) = np.empty_like(planes), planes.shape[-2:]
    is_outside = cv2.inRange(motion, (-0.5, -0.5), (width - 0.5, height - 0.5)) == 0  # type: ignore[call-overload]
    for plane, out in zip(*(e.reshape(-1, height, width) for e in (planes, result)), strict=True):
        cv2.remap(plane, motion, None, how, out, cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
        out[is_outside] = np.nan
    return result


def denoised(guide: np.ndarray, variances: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A guide with no gaps, moved towards its background by up to the noise of one reading.

    Shot noise is predicted from this. Predicted from the guide itself, it would give more weight
    to readings that happen to be low. `variances` gives those of readings, for a guide of signals.
    """
    guide = filled(guide)
    smooth = np.stack([background(plane) for plane in guide])
    deviations = np.sqrt(variances(smooth))
    return smooth.clip(guide - deviations, guide + deviations)
