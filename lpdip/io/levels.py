"""Black levels, which may differ from site to site."""

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks


def black_tile(black: ArrayLike) -> np.ndarray:
    """`black` as a 2-D tile. It may be one level, four in reading order for 2×2, or a tile."""
    tile = np.asarray(checks.real_array(black, "black"), float)
    if not np.isfinite(tile).all() or tile.ndim > 2 or (tile.ndim < 2 and tile.size not in (1, 4)):
        raise ValueError(f"black must be one level, or four for a 2×2 tile, not {black!r}")
    return tile if tile.ndim == 2 else tile.reshape((1, 1) if tile.size == 1 else (2, 2))


def subtract_black(readings: np.ndarray, tile: np.ndarray) -> np.ndarray:
    """`readings` minus the repeating `tile`, as new floats. Negative results are kept."""
    result = np.empty(readings.shape, checks.result_type(readings))
    rows = tile.take(np.arange(result.shape[1]) % tile.shape[1], axis=1).astype(result.dtype)
    for row, levels in enumerate(rows):
        alike = slice(row, None, len(rows))  # These rows all meet the same row of the tile.
        np.subtract(readings[alike], levels, out=result[alike], dtype=result.dtype)
    return result
