"""Measuring the imbalance between a Bayer array's two greens, for `pipeline/prepare.py`.

They may differ by a few percent, which demosaicing turns into a maze pattern. The estimate is the
median of `(G1 − G2) / mean(G1, G2)` over the brighter half of some blocks across the frame.
"""

import math

import numpy as np

from lpdip.sensor.cfa import CFA
from lpdip.sensor.noise import Noise
from lpdip_kernels import Array, Kernels

SIDE = 16  # Pixels along a block's side.
BLOCKS_A_SIDE = 24  # Of the frame, at most.
FEWEST_BLOCKS = 32  # Fewer give no trustworthy median.
SIGNIFICANT = 5  # Standard errors.
FAINTEST = 0.003  # A smaller relative difference leaves no maze.
STRONGEST = 0.15  # A larger one is the scene's.
AGREEMENT = 0.3  # Three blocks in four must show this fraction of the difference.


def green_gains(raw: Array, cfa: CFA, noise: Noise, kernels: Kernels) -> np.ndarray | None:
    """2×2 factors that make the greens equal, or None without clear evidence that they differ.

    Fine stripes in a scene part the greens too, but not everywhere, nor always the same way.
    """
    if math.prod(map(_block_count, raw.shape)) < FEWEST_BLOCKS:
        return None
    tile = cfa.shortest().tile if cfa.tile.size <= 64 else cfa.tile
    if tile.shape != (2, 2) or (tile[0, 0] == tile[1, 1]) == (tile[0, 1] == tile[1, 0]):
        return None
    column = int(tile[0, 1] == tile[1, 0])  # of the green in the first row
    down, across = (_block_places(length) for length in raw.shape)
    ceiling, means = min(noise.limits[1], 1e100), []
    # Both means have the same centre, so a slope in the scene does not part them.
    even = np.ones(SIDE // 2) / (SIDE // 2)
    for start, taper in enumerate((np.convolve(even, [0.5, 0.5]), even)):
        rows, columns = (kernels.asarray(each[:, start::2].ravel()) for each in (down, across))
        greens = kernels.to_host(raw[rows][:, columns + column]).astype(float)
        greens[~(abs(greens) < ceiling)] = np.nan
        means.append(taper @ (greens.reshape(len(down), len(taper), len(across), -1) @ taper))
    first, second = means - np.broadcast_to(noise.offset, len(cfa.filters))[tile[0, column]]
    level = (first + second) / 2
    is_lit = level > 0
    if is_lit.sum() < FEWEST_BLOCKS:
        return None
    is_lit &= level >= np.median(level[is_lit])
    ratios = np.divide(first - second, level, np.full(level.shape, np.nan), where=is_lit)
    imbalance = float(np.median(ratios[is_lit]))
    # A median's standard error is 1.25 σ / √n, and σ is 1.48 median absolute deviations.
    error = 1.86 * np.median(abs(ratios[is_lit] - imbalance)) / np.sqrt(is_lit.sum())
    if not max(SIGNIFICANT * error, FAINTEST) < abs(imbalance) < STRONGEST:
        return None
    if np.quantile(ratios[is_lit] / imbalance, 0.25) < AGREEMENT:
        return None
    gains = np.ones((2, 2))
    gains[0, column], gains[1, 1 - column] = 1 / (1 + imbalance / 2), 1 / (1 - imbalance / 2)
    return gains


def _block_count(length: int) -> int:
    return max(min(BLOCKS_A_SIDE, (length - 2) // SIDE), 0)


def _block_places(length: int) -> np.ndarray:
    """The pixels of each block along one axis, as (blocks, SIDE + 1), from even places."""
    starts = 2 * np.linspace(0, (length - SIDE - 2) // 2, _block_count(length), dtype=int)
    return starts[:, None] + np.arange(SIDE + 1)
