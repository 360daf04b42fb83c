"""Telling a sensor's green cast from a colourful scene."""

import numpy as np

from lpdip import checks
from lpdip.sensor import CFA
from lpdip_kernels import Array

BLOCK, BLOCKS_A_SIDE = 12, 20
HIGHLIGHT_QUANTILE = 0.98
WEAKEST, CLEARLY_WEAK = 0.25, 0.74


def green_cast(raw: Array, cfa: CFA) -> np.ndarray:
    """The gains of red, green and blue that a mosaic seems to carry, or ones.

    The network does best where detail is about as strong in every channel. A cast counts only
    if both red and blue are weak, on average and in the highlights too.
    """
    colours = _block_colours(raw, cfa)
    if len(colours):
        levels = np.array([colours.mean(axis=0), np.quantile(colours, HIGHLIGHT_QUANTILE, axis=0)])
        if (levels > 0).all():
            gains = (levels / levels[:, 1:2]).max(axis=0)
            if gains[::2].max() < CLEARLY_WEAK:
                return gains.clip(min=WEAKEST)
    return np.ones(3)


def _block_places(length: int) -> np.ndarray:
    """The pixels of each block along one axis, as (blocks, pixels)."""
    count = min(BLOCKS_A_SIDE, -(-length // BLOCK))
    starts = np.linspace(0, max(length - BLOCK, 0), count, dtype=int)
    return starts[:, None] + np.arange(min(BLOCK, length))


def _block_colours(raw: Array, cfa: CFA) -> np.ndarray:
    """The least-squares colours of small blocks spread over the mosaic, as (count, 3)."""
    down, across = map(_block_places, raw.shape)
    rows, columns = (
        places.reshape(len(down) * len(across), -1)
        for places in np.broadcast_arrays(down[:, None, :, None], across[None, :, None, :])
    )
    with checks.kernels_beside(raw) as home:
        readings = home.to_host(raw[home.asarray(rows), home.asarray(columns)]).astype(float)
    responses = cfa.filters.take(cfa.tile[rows % len(cfa.tile), columns % cfa.tile.shape[1]], 0)
    transposed = responses.transpose(0, 2, 1)
    normal = transposed @ responses
    usable = (abs(readings) < 1e30).all(axis=1) & (np.linalg.matrix_rank(normal) == 3)
    return np.linalg.solve(normal[usable], transposed[usable] @ readings[usable, :, None])[..., 0]
