"""The structural similarity index (SSIM)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.metrics.pairs import ImagePair
from lpdip.smoothing import gaussian, smoothed
from lpdip.strips import STRIP_VALUES, strips
from lpdip_kernels import Array, Kernels

TAPS = gaussian(1.5)
WINDOW = len(TAPS)
LUMINANCE_FLOOR, CONTRAST_FLOOR = 0.01**2, 0.03**2  # The paper's C1 and C2, for a range of 1.


def ssim(image: ArrayLike, reference: ArrayLike, data_range: float | None = None) -> float:
    """Wang's structural similarity, averaged over the channels.

    It uses an 11×11 Gaussian window with σ = 1.5 wherever that fits inside the image, and no
    downsampling. The arguments are those of `psnr`.

    References
    ----------
    Z. Wang, A. C. Bovik, H. R. Sheikh and E. P. Simoncelli, "Image quality assessment: from error
    visibility to structural similarity", IEEE Transactions on Image Processing 13(4), 2004.

    Examples
    --------
    >>> image = np.random.default_rng(0).random((32, 32))
    >>> ssim(image, image), round(ssim(image / 2 + 0.25, image), 1)
    (1.0, 0.8)
    """
    pair = ImagePair.of(image, reference, data_range).with_channels()
    height, width, channels = pair.image.shape
    if min(height, width) < WINDOW:
        raise ValueError(f"image must be at least {WINDOW}×{WINDOW} for SSIM, not {height}×{width}")
    windows = (height - WINDOW + 1, width - WINDOW + 1, channels)
    # Neighbouring strips share ten rows, so each should have many more.
    values = max(STRIP_VALUES // 4, 4 * WINDOW * width * channels)
    total = 0.0
    with checks.kernels_beside(pair.image) as kernels, np.errstate(all="ignore"):
        for rows in strips(windows, values):
            covered = slice(rows.start, rows.stop + WINDOW - 1)
            # In float32, a bright level would round the variance away.
            x, y = (kernels.asarray(each[covered], np.float64) for each in pair[:2])
            total += float(_similarity(kernels, x / pair.data_range, y / pair.data_range).sum())
    return pair.checked(total / math.prod(windows))


def _similarity(kernels: Kernels, x: Array, y: Array) -> Array:
    """The SSIM of each window that lies inside the images."""

    def mean(values: Array) -> Array:
        inside = slice(WINDOW // 2, -(WINDOW // 2))
        return smoothed(kernels, values, TAPS, edges=None)[inside, inside]

    mean_x, mean_y = mean(x), mean(y)
    product = 2 * mean_x * mean_y
    squares = mean_x * mean_x + mean_y * mean_y
    covariance = 2 * mean(x * y) - product  # Twice the covariance.
    variances = mean(x * x + y * y) - squares  # The sum of the two variances.
    luminance = (product + LUMINANCE_FLOOR) / (squares + LUMINANCE_FLOOR)
    return luminance * (covariance + CONTRAST_FLOOR) / (variances + CONTRAST_FLOOR)
