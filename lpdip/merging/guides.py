"""Guides: frames at half their size, with every colour at every pixel.

A guide is float32 (colours, rows, columns), and its pixel (i, j) lies on the frame's (2i, 2j).
A *motion* is (rows, columns, 2): for each pixel of the reference's guide, the x and y at which
another frame's guide shows the same point, or NaN if that is unknown.
"""

import math

import cv2
import numpy as np

BACKGROUND_BLOCK = 4


def grey_of(guide: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The mean of the colours, each by its share of the readings."""
    weights = (shares / shares.sum()).astype(np.float32)
    return sum(w * plane for w, plane in zip(weights, guide, strict=True) if w)  # type: ignore[return-value]


def noise_share(deviation: float) -> float:
    """The share of a reading's variance that is left in a guide, after `blurred`."""
    return 1 / (4 * math.pi * (4 * deviation**2 + 1))


def filled(plane: np.ndarray) -> np.ndarray:
    """With the median in place of NaN."""
    if not (is_missing := np.isnan(plane)).any():
        return plane
    return np.where(is_missing, median(plane), plane)


def median(plane: np.ndarray) -> np.float32:
    """That of a sample of the values that are not NaN, or else 0."""
    step = 1 + math.isqrt(plane.size // 2**14)
    sample = plane[::step, ::step]
    sample = sample[~np.isnan(sample)]
    return np.float32(np.median(sample) if sample.size else 0)


def deviation_of(plane: np.ndarray) -> float:
    """The standard deviation of noise about 0, which a minority of sources does not change."""
    return 1.4826 * float(median(abs(plane)))


def blurred(plane: np.ndarray, deviation: float) -> np.ndarray:
    """By OpenCV, which takes a tenth of `smoothing`'s time for wide windows, on any thread."""
    side = 2 * math.ceil(3 * deviation) + 1
    return cv2.GaussianBlur(plane, (side, side), deviation)


def background(plane: np.ndarray) -> np.ndarray:
    """The median over some 20 pixels each way."""
    size = [-(-length // BACKGROUND_BLOCK) for length in plane.shape[::-1]]
    blocks = cv2.blur(plane, (BACKGROUND_BLOCK,) * 2)
    blocks = cv2.medianBlur(cv2.resize(blocks, size), 5)
    return cv2.resize(blurred(blocks, 1), plane.shape[::-1])


def widened(plane: np.ndarray, radius: int) -> np.ndarray:
    """The largest value within a square."""
    return cv2.dilate(plane, np.ones((2 * radius + 1,) * 2, np.uint8))


def local_range(plane: np.ndarray, radius: int) -> np.ndarray:
    return widened(plane, radius) + widened(-plane, radius)


def stillness(shape: tuple[int, ...]) -> np.ndarray:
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
