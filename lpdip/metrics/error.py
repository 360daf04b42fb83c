"""Peak signal-to-noise ratios."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.metrics.pairs import Pair
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import like

COMPILED_TYPES = set(map(np.dtype, ("uint8", "uint16", "float32", "float64")))
LANES = 192  # sums that are kept apart, so that none waits for another or mixes channels
ROUNDS = 256  # squares in each of those sums, few enough for float32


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
    size, lanes, dtype = pair.image.size, channels * -(-LANES // channels), pair.precision
    if pair.image.dtype == pair.reference.dtype == np.uint8:
        dtype = np.dtype(np.int32)  # exact, and quicker
    pieces = -(-size // (lanes * ROUNDS))
    with checks.kernels_beside(pair.image) as kernels:
        x, y = (kernels.asarray(a, None if a.dtype in COMPILED_TYPES else dtype) for a in pair[:2])
        sums = kernels.xp.zeros((pieces, lanes), dtype)
        kernels.each(_add_squares, pieces, sums, x, y, size, lanes)()
        totals = sums.sum(axis=0, dtype=float).reshape(-1, channels).sum(axis=0)
    return [pair.checked(total * channels / size) for total in totals.tolist()]


@formula
def _add_squares(piece: int, sums: Any, x: Any, y: Any, size: int, lanes: int) -> None:
    """Add a piece's squared differences to its row of `sums`, by their place modulo `lanes`."""
    length = lanes * ROUNDS
    for first in range(piece * length, min((piece + 1) * length, size), lanes):
        for lane in range(min(lanes, size - first)):
            own = sums[piece * lanes + lane]
            difference = like(own, x[first + lane]) - like(own, y[first + lane])
            sums[piece * lanes + lane] = own + difference * difference


def _decibels(squared_error: float, peak: float) -> float:
    return 20 * math.log10(peak) - 10 * math.log10(squared_error) if squared_error else math.inf
