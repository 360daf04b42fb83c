"""Whether a plain image came through a lens, so that what is one pixel wide must be the sensor's.

A mosaic is known to be a sensor's. A plain image may as well be a drawing, a plot or a map of
events, whose lone pixels and straight lines are its content.

So `pipeline/prepare.py` asks this before it corrects a plain image's faults. One test compares the
energy of second differences at steps of one pixel and of two, wherever they exceed the noise.
Another asks whether the lone pixels keep company with the picture's other detail.
"""

import functools

import numpy as np

from lpdip import checks
from lpdip.sensor.noise import Noise
from lpdip.strips import for_each_strip
from lpdip_kernels import Array

STUDIED_SIDE = 1024  # Pixels along a side of the middle part, which gives the evidence.
SIGNIFICANT = 5  # Standard deviations of the noise, beyond which a curvature is the scene's.
FEWEST_FEATURES = 20  # Significant curvatures. One star has about as many.
# Doubling a second difference's step multiplies its energy by 1 at a lone pixel or a thin line, by
# 2 at a sharp edge, by about 3 at a star that is two pixels wide, and by up to 16 at a softer one.
LEAST_GROWTH = 2.1
SURROUNDINGS = 8  # Pixels on each side of a suspect, which reach the next stroke or dot of print.
MOST_SUSPECTS = 256  # That are looked at.
# The fraction of them that must lie clear of other detail. Hot pixels among stars or in a
# photograph give more, and the dots of text and halftones next to none.
LEAST_CLEAR = 0.25


def is_blurred_by_optics(image: Array, noise: Noise) -> bool:
    """Whether (height, width, channels) has features above its noise, and they are all soft.

    Readings that are suspected of being defects should be NaN.
    """
    starts = (max(length - STUDIED_SIDE, 0) // 2 for length in image.shape[:2])
    rows, columns = (slice(start, start + STUDIED_SIDE) for start in starts)
    middle = checks.on_host(image[rows, columns]).astype(float)
    sigma, gain, offset = noise.crop(image.shape, rows, columns).maps(middle, channel_axis=2)
    with np.errstate(invalid="ignore"):  # An infinite reading is a missing one.
        variance = sigma**2 + gain * (middle - offset).clip(0)
    totals = np.zeros(3)
    for turn in ((0, 1), (1, 0)):
        values, variances = (each.transpose(*turn, 2) for each in (middle, variance))
        totals += sum(for_each_strip(functools.partial(_curvatures, values, variances), values))
    count, near, far = totals
    return bool(count >= FEWEST_FEATURES and far > LEAST_GROWTH * near)


def fall_anywhere(image: Array, places: np.ndarray, readings: np.ndarray) -> bool:
    """Whether lone pixels lie clear of the picture's own detail, as a sensor's defects would.

    One is clear if no step between neighbours around it is half as high as it is. `places` are
    their (3, count) indices, `readings` are their values, and they are NaN in `image`.
    """
    chosen = slice(None, None, 1 + len(readings) // MOST_SUSPECTS)
    rows, columns, channels = places[:, chosen, None, None]
    down, across = np.ogrid[-SURROUNDINGS : SURROUNDINGS + 1, -SURROUNDINGS : SURROUNDINGS + 1]
    rows = (rows + down).clip(0, image.shape[0] - 1)
    columns = (columns + across).clip(0, image.shape[1] - 1)
    with checks.array_module(image) as xp:
        windows = checks.on_host(image[tuple(map(xp.asarray, (rows, columns, channels)))])
    windows = np.ma.masked_invalid(windows.astype(float))
    nearest = slice(SURROUNDINGS - 1, SURROUNDINGS + 2)
    heights = abs(readings[chosen] - windows[:, nearest, nearest].mean(axis=(1, 2)))
    steps = np.ma.maximum(*(abs(np.diff(windows, axis=axis)).max(axis=(1, 2)) for axis in (1, 2)))
    return bool(np.mean(np.ma.filled(steps < heights / 2, True)) >= LEAST_CLEAR)


def _curvatures(values: np.ndarray, variances: np.ndarray, rows: slice) -> np.ndarray:
    """Along some rows: how many are significant, and their energies at steps of 1 and 2 pixels."""
    values, variances = values[rows].copy(), variances[rows].copy()
    with np.errstate(all="ignore"):
        twice = 2 * values[:, 2:-2]
        near = (values[:, 1:-3] + values[:, 3:-1] - twice) ** 2
        far = (values[:, :-4] + values[:, 4:] - twice) ** 2
        expected = variances[:, :-4] + 4 * variances[:, 2:-2] + variances[:, 4:]
        is_feature = np.maximum(near, far) > SIGNIFICANT**2 * expected
        energies = (each[is_feature].sum() - expected[is_feature].sum() for each in (near, far))
        return np.array([is_feature.sum(), *energies])
