"""The colour that best explains a mosaic's readings in a window around each pixel.

All that readings `y` with responses `w` tell of one colour is their *moments*: the upper triangle
of `Σ w wᵀ`, row by row, and then `Σ w y`. Blurring the moments sums them over a window.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import float32

from lpdip.sensor.reading import bands_of
from lpdip.smoothing import bind_separable
from lpdip_kernels import Array, Kernels
from lpdip_kernels.jit import formula

EMPTY = float32(1e-9)  # A window with less weight than this holds no reading.


def local_colour(
    kernels: Kernels,
    readings: Array,
    responses: Array,
    taps: Sequence[float] | np.ndarray,
    prior: Array | None = None,
    penalty: float = 1e-3,
) -> Array:
    """The least-squares colour under the window `taps`, as float32 (height, width, bands).

    Its chrominance is regularised towards that of `prior`, by default grey, with `penalty`
    times the window's weight. That settles the colours that a window hardly sees. To weight the
    readings, multiply both them and their responses by the weights' square roots.
    """
    xp, bands, pixels = kernels.xp, bands_of(responses), readings.size
    shape = (*readings.shape, moment_count(len(bands)))
    moments, spare = xp.empty(shape, np.float32), xp.empty(shape, np.float32)
    colour = xp.zeros_like(responses) if prior is None else prior.copy()
    kernels.each(_gather, pixels, moments, readings, responses, *bands)()
    bind_separable(kernels, moments, spare, moments, (taps, taps), "constant")()
    kernels.each(_solve, pixels, colour, moments, float(penalty), *bands)()
    return colour


@formula
def moment_count(bands: int) -> int:
    return bands * (bands + 3) // 2


@formula
def _entry(row: int, column: int, bands: int) -> int:
    """The place of an entry in the upper triangle."""
    return row * (2 * bands - row - 1) // 2 + column


@formula
def store_moments(
    moments: Any, at: int, reading: Any, responses: Any, first: int, weight: Any, bands: int
) -> None:
    """Write those of one reading, whose response starts at `responses[first]`."""
    sums = at + moment_count(bands) - bands
    for row in range(bands):
        weighted = weight * responses[first + row]
        moments[sums + row] = weighted * reading
        for column in range(row, bands):
            moments[at + _entry(row, column, bands)] = weighted * responses[first + column]


@formula
def fit_colour(colour: Any, first: int, moments: Any, at: int, penalty: Any, bands: int) -> None:
    """Move the colour at `colour[first]` from its prior to the fit. It uses up the moments."""
    sums, total = at + moment_count(bands) - bands, float32(0)
    for row in range(bands):
        for column in range(bands):
            value = moments[at + _entry(min(row, column), max(row, column), bands)]
            moments[sums + row] -= value * colour[first + column]
            total += value
    if total < EMPTY:
        return
    # The regulariser is `penalty * total * (I - 11ᵀ / bands)`, which leaves grey free.
    coupling = penalty * total / float32(bands)
    for row in range(bands):
        moments[at + _entry(row, row, bands)] += float32(bands - 1) * coupling
        for column in range(row + 1, bands):
            moments[at + _entry(row, column, bands)] -= coupling
    # Gaussian elimination, which needs no pivoting since the matrix is positive definite.
    for pivot in range(bands):
        inverse = float32(1) / moments[at + _entry(pivot, pivot, bands)]
        for row in range(pivot + 1, bands):
            ratio = inverse * moments[at + _entry(pivot, row, bands)]
            moments[sums + row] -= ratio * moments[sums + pivot]
            for column in range(row, bands):
                above = moments[at + _entry(pivot, column, bands)]
                moments[at + _entry(row, column, bands)] -= ratio * above
        moments[at + _entry(pivot, pivot, bands)] = inverse
    for done in range(bands):
        row = bands - 1 - done
        rest = moments[sums + row]
        for column in range(row + 1, bands):
            rest -= moments[at + _entry(row, column, bands)] * moments[sums + column]
        moments[sums + row] = rest * moments[at + _entry(row, row, bands)]
        colour[first + row] += moments[sums + row]


@formula
def _gather(pixel: int, moments: Any, readings: Any, responses: Any, *bands: int) -> None:
    at, first = moment_count(len(bands)) * pixel, len(bands) * pixel
    store_moments(moments, at, readings[pixel], responses, first, float32(1), len(bands))


@formula
def _solve(pixel: int, colour: Any, moments: Any, penalty: Any, *bands: int) -> None:
    at, first = moment_count(len(bands)) * pixel, len(bands) * pixel
    fit_colour(colour, first, moments, at, penalty, len(bands))
