"""Peak signal-to-noise ratios."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.metrics.pairs import COMPILED_TYPES, Pair
from lpdip_kernels import Array

WORTH_A_KERNEL = 2**18  # values; NumPy has summed fewer by the time that a kernel is bound
BAND_VALUES = 2**16  # that NumPy works on at a time, to stay in the cache
LANES = 96  # sums that a kernel keeps apart, so that none waits for another or mixes channels
LEAST_PIECES, LONGEST_PIECE = 256, 2**15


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
    size = pair.image.size
    compiled = size >= WORTH_A_KERNEL and all(
        array.flags.c_contiguous and array.dtype in COMPILED_TYPES for array in pair[:2]
    )
    sums = (_sums_by_kernel if compiled else _sums_by_bands)(pair, channels)
    return [pair.checked(total * channels / size) for total in sums.tolist()]


def _sums_by_bands(pair: Pair, channels: int) -> Array:
    """For any layout and type, with no copy of the whole and no compiler."""
    with checks.array_module(pair.image) as xp, np.errstate(all="ignore"):
        image, reference = xp.atleast_1d(pair.image, pair.reference)
        rows = max(1, BAND_VALUES * len(image) // image.size)
        sums, dtype = xp.zeros(channels), pair.precision
        for top in range(0, len(image), rows):
            band = slice(top, top + rows)
            difference = xp.subtract(image[band], reference[band], dtype=dtype)
            for channel, values in enumerate(difference.reshape(-1, channels).T):
                sums[channel] += values @ values
        return sums


def _sums_by_kernel(pair: Pair, channels: int) -> Array:
    from lpdip_kernels.elementwise.scores import add_squares, sum_byte_squares

    size, lanes = pair.image.size, channels * -(-LANES // channels)
    length = lanes * max(min(size // LEAST_PIECES, LONGEST_PIECE) // lanes, 1)
    pieces, operands = -(-size // length), (*pair[:2], size, length)
    with checks.kernels_beside(pair.image) as kernels:
        if channels == 1 and pair.image.dtype == pair.reference.dtype == np.uint8:
            sums = kernels.xp.empty((pieces, 1), np.int32)
            kernels.each(sum_byte_squares, pieces, sums, *operands)()
        else:
            sums = kernels.xp.zeros((pieces, lanes), pair.precision)
            kernels.each(add_squares, pieces, sums, *operands, lanes)()
        return sums.sum(axis=0, dtype=float).reshape(-1, channels).sum(axis=0)


def _decibels(squared_error: float, peak: float) -> float:
    return 20 * math.log10(peak) - 10 * math.log10(squared_error) if squared_error else math.inf
