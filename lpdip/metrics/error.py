"""Peak signal-to-noise ratios."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.metrics.pairs import Pair

BAND_VALUES = 2**15  # worked on at a time, to stay in the cache


def psnr(image: ArrayLike, reference: ArrayLike, data_range: float | None = None) -> Any:
    """The peak signal-to-noise ratio of each channel, in dB.

    Parameters
    ----------
    image, reference : array_like
        Arrays of one shape.
    data_range : float, optional
        The peak. By default the type's range for integers, and 1 for floats.

    Returns
    -------
    ndarray or float
        One value a channel if there are three axes, and otherwise one. Equal arrays give `inf`.

    Examples
    --------
    >>> psnr(np.full((8, 8, 3), (0.1, 0.01, 0)), np.zeros((8, 8, 3))).round()
    array([20., 40., inf])
    """
    pair = Pair.of(image, reference, data_range)
    if pair.image.ndim != 3:
        return cpsnr(*pair)
    pair = pair.with_channels()
    errors = _mean_squared_errors(pair, pair.image.shape[2])
    return np.array([_decibels(error, pair.data_range) for error in errors])


def cpsnr(image: ArrayLike, reference: ArrayLike, data_range: float | None = None) -> float:
    """The peak signal-to-noise ratio over all channels, in dB, for any number of axes.

    The arguments are those of `psnr`.

    Examples
    --------
    >>> round(cpsnr(np.full((8, 8, 3), 130, np.uint8), np.full((8, 8, 3), 128.0)), 2)
    42.11
    """
    pair = Pair.of(image, reference, data_range)
    return _decibels(_mean_squared_errors(pair, 1)[0], pair.data_range)


def _mean_squared_errors(pair: Pair, channels: int) -> list[float]:
    with checks.array_module(pair.image) as xp, np.errstate(all="ignore"):
        image, reference = xp.atleast_1d(pair.image), xp.atleast_1d(pair.reference)
        rows = max(1, BAND_VALUES * len(image) // image.size)
        sums = xp.zeros(channels)
        # float32 is twice as fast, and enough for one band unless squares leave its range.
        ordinary = 1e-3 <= pair.data_range <= 1e9
        dtype = np.result_type(image.dtype, reference.dtype, np.float32 if ordinary else float)
        for top in range(0, len(image), rows):
            band = slice(top, top + rows)
            difference = xp.subtract(image[band], reference[band], dtype=dtype)
            for channel, values in enumerate(difference.reshape(-1, channels).T):
                sums[channel] += values @ values
        return [pair.checked(total * channels / image.size) for total in sums.tolist()]


def _decibels(squared_error: float, peak: float) -> float:
    return 20 * math.log10(peak) - 10 * math.log10(squared_error) if squared_error else math.inf
