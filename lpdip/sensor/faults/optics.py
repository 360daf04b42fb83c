"""Whether a plain image came through a lens, so that what is one pixel wide must be the sensor's.

A mosaic is known to be a sensor's. A plain image may as well be a drawing, a plot or a map of
events, whose lone pixels and straight lines are its content.

So `pipeline/prepare.py` asks this before it corrects a plain image's faults. The test compares the
energy of second differences at steps of one pixel and of two, wherever they exceed the noise.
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
