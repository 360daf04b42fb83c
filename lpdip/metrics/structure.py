"""The structural similarity of Wang, Bovik, Sheikh and Simoncelli (2004)."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.metrics.pairs import Pair
from lpdip_kernels import Array

WINDOW, WINDOW_SIGMA = 11, 1.5
LUMINANCE_FLOOR, CONTRAST_FLOOR = 0.01**2, 0.03**2
BLOCK = 32  # outputs of one matrix product, which blurs far faster than eleven shifted sums
STRIP = (2 * BLOCK, 32 * BLOCK)  # outputs worked on at a time, to stay in the cache


def ssim(image: ArrayLike, reference: ArrayLike, data_range: float | None = None) -> float:
    """Wang's structural similarity, averaged over the channels.

    It uses an 11×11 Gaussian window with σ = 1.5 wherever that fits inside the image, and no
    downsampling. The arguments are those of `psnr`.

    Examples
    --------
    >>> image = np.random.default_rng(0).random((32, 32))
    >>> ssim(image, image), round(ssim(image / 2 + 0.25, image), 1)
    (1.0, 0.8)
    """
    pair = Pair.of(image, reference, data_range).with_channels()
    height, width, channels = pair.image.shape
    if min(height, width) < WINDOW:
        raise ValueError(f"image must be at least {WINDOW}×{WINDOW} for SSIM, not {height}×{width}")
    rows, columns = height - WINDOW + 1, width - WINDOW + 1
    with checks.array_module(pair.image) as xp, np.errstate(all="ignore"):
        dtype = np.result_type(*map(checks.result_type, pair[:2]))
        blur, total = xp.asarray(_blur_matrix(), dtype), xp.zeros(())
        for top in range(0, rows, STRIP[0]):
            for left in range(0, columns, STRIP[1]):
                bottom, right = top + STRIP[0] + WINDOW - 1, left + STRIP[1] + WINDOW - 1
                for channel in range(channels):
                    x, y = (array[top:bottom, left:right, channel] for array in pair[:2])
                    total += _similarity(x, y, pair.data_range, blur, xp).sum()
        return pair.checked(float(total) / (rows * columns * channels))


@functools.cache
def _blur_matrix() -> np.ndarray:
    taps = np.exp(-0.5 * ((np.arange(WINDOW) - WINDOW // 2) / WINDOW_SIGMA) ** 2)
    return np.array([np.convolve(row, taps / taps.sum()) for row in np.eye(BLOCK)])


def _similarity(x: Array, y: Array, data_range: float, blur: Array, xp: Any) -> Array:
    """The map of similarities, transposed, from four moments of the sum and the difference."""
    rows, columns = (length - WINDOW + 1 for length in x.shape)
    padded = [-(-length // BLOCK) * BLOCK + WINDOW - 1 for length in (rows, columns)]
    moments = xp.zeros((4, *padded), blur.dtype)
    xp.add(x, y, out=moments[0, : len(x), : x.shape[1]], dtype=blur.dtype)
    xp.subtract(x, y, out=moments[1, : len(x), : x.shape[1]], dtype=blur.dtype)
    moments[:2] *= 1 / data_range
    level = moments[0, : len(x), : x.shape[1] : 8].mean()  # left in, it would round variances away
    moments[0] -= level
    xp.square(moments[:2], out=moments[2:])
    for _ in range(2):
        windows = xp.lib.stride_tricks.sliding_window_view(moments, blur.shape[1], axis=1)
        moments = blur @ windows[:, ::BLOCK].swapaxes(2, 3)
        moments = moments.reshape(4, -1, moments.shape[3]).swapaxes(1, 2)
    moments = moments[:, :rows, :columns].swapaxes(1, 2)

    # With s = x + y and d = x - y, 2xy / (x² + y²) is (s² - d²) / (s² + d²).
    means, variances = moments[:2], moments[2:]
    variances -= means * means
    means[0] += level
    means *= means
    means[0] += 2 * LUMINANCE_FLOOR
    variances[0] += 2 * CONTRAST_FLOOR
    above, below = moments[::2] - moments[1::2], moments[::2] + moments[1::2]
    return (above[0] * above[1]) / (below[0] * below[1])
