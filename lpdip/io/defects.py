"""Hot pixels in a camera's readings, told from stars by the light that a lens always spills."""

import numpy as np

from lpdip.sensor import CFA
from lpdip_kernels.host import in_threads

STANDS_OUT = 3  # times every reading within two pixels
LEAST_SPILL = 0.04  # of a point of light, onto each pixel beside it; sharp lenses give far more
REACH = 3
STRIP_ROWS = 64


def hot_pixels(raw: np.ndarray, cfa: CFA, grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their rows and columns. `grey` is each filter's reading of a grey scene."""
    rows, columns = _candidates(raw)

    def at(down: int, across: int) -> np.ndarray:
        y, x = rows + down, columns + across
        return raw[y, x] / grey[cfa.tile[y % cfa.tile.shape[0], x % cfa.tile.shape[1]]]

    def cross(distance: int) -> np.ndarray:
        return (at(-distance, 0) + at(distance, 0) + at(0, -distance) + at(0, distance)) / 4

    others = [abs(at(y, x)) for y in range(-2, 3) for x in range(-2, 3) if y or x]
    alone = at(0, 0) > STANDS_OUT * np.max(others, axis=0)
    hot = alone & (cross(1) - cross(REACH) < LEAST_SPILL * at(0, 0))
    return rows[hot], columns[hot]


def _candidates(raw: np.ndarray) -> np.ndarray:
    """A quick first test against eight neighbours, away from the border."""
    height, width = raw.shape

    def in_strip(top: int) -> np.ndarray:
        strip = abs(raw[top - 2 : min(top + STRIP_ROWS, height - REACH) + 2, 1:-1])
        rows, columns = strip.shape[0] - 4, strip.shape[1] - 4
        around = np.zeros((rows, columns), raw.dtype)
        for y, x in {(y, x) for y in (0, 2, 4) for x in (0, 2, 4)} - {(2, 2)}:
            np.maximum(around, strip[y : y + rows, x : x + columns], out=around)
        return np.argwhere(strip[2:-2, 2:-2] > 1.5 * around) + np.array([top, REACH])

    tops = range(REACH, height - REACH if width > 2 * REACH else 0, STRIP_ROWS)
    return np.concatenate([np.empty((0, 2), int), *in_threads(in_strip, tops)]).T
