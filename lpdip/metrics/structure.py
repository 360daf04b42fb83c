"""The structural similarity of Wang, Bovik, Sheikh and Simoncelli (2004)."""

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.metrics.pairs import COMPILED_TYPES, Pair

WINDOW_SIGMA = 1.5
STRIP_VALUES = 2**16  # worked on at a time, to stay in the cache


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
    from lpdip_kernels.elementwise.scores import CENTRE, WINDOW, add_similarity, column_moments

    pair = Pair.of(image, reference, data_range).with_channels()
    height, width, channels = pair.image.shape
    if min(height, width) < WINDOW:
        raise ValueError(f"image must be at least {WINDOW}×{WINDOW} for SSIM, not {height}×{width}")
    # Rows are flat, so the windows that start in a row's last `overhang` values are left out.
    rows, step, overhang = height - WINDOW + 1, width * channels, (WINDOW - 1) * channels
    strip, dtype = min(rows, max(STRIP_VALUES // step, 1)), pair.precision
    bell = np.exp(-0.5 * (np.arange(-CENTRE, CENTRE + 1) / WINDOW_SIGMA) ** 2)
    with checks.kernels_beside(pair.image) as kernels:
        xp, plane, unit = kernels.xp, strip * step, dtype.type(1 / pair.data_range)
        moments, sums = xp.empty(4 * plane, dtype), xp.zeros((strip, step), dtype)
        taps, first = kernels.asarray(bell / bell.sum(), dtype), xp.zeros(1, np.int64)
        x, y = (kernels.asarray(a, None if a.dtype in COMPILED_TYPES else dtype) for a in pair[:2])
        for top in range(0, rows, strip):
            if top == 0 or top + strip > rows:
                count = min(strip, rows - top) * step
                down = kernels.each(
                    column_moments, count, moments, x, y, taps, first, step, plane, unit
                )
                across = kernels.each(
                    add_similarity, count - overhang, sums, moments, taps, channels, plane
                )
            first[0] = top * step
            down()
            across()
        total = float(sums[:, :-overhang].sum(dtype=float))
    return pair.checked(total / (rows * (step - overhang)))
