"""Peak signal-to-noise ratios."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.metrics.pairs import ImagePair
from lpdip.strips import for_each_strip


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
        One value per channel if there are three axes, or else one float. Equal arrays give `inf`.

    Examples
    --------
    >>> psnr(np.full((8, 8, 3), (0.1, 0.01, 0)), np.zeros((8, 8, 3))).round()
    array([20., 40., inf])
    """
    pair = ImagePair.of(image, reference, data_range)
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
    pair = ImagePair.of(image, reference, data_range)
    return _decibels(_mean_squared_errors(pair, 1)[0], pair.data_range)


def _mean_squared_errors(pair: ImagePair, channels: int) -> list[float]:
    """The mean squared error of each channel. With `channels` = 1, that of the whole array."""
    image, reference = np.atleast_1d(pair.image, pair.reference)

    @np.errstate(all="ignore")
    def summed(rows: slice) -> Any:
        squares = xp.subtract(image[rows], reference[rows], dtype=pair.precision)
        squares *= squares
        return xp.stack([channel.sum(dtype=float) for channel in squares.reshape(-1, channels).T])

    with checks.array_module(image) as xp:
        totals = xp.stack(for_each_strip(summed, image)).sum(axis=0).tolist()
    return [pair.checked(total * channels / image.size) for total in totals]


def _decibels(squared_error: float, peak: float) -> float:
    return 20 * math.log10(peak) - 10 * math.log10(squared_error) if squared_error else math.inf
