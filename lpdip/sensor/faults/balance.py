"""Guessing a white balance from a raw mosaic, where no file states one.

The pipeline uses it to give grey equal channels while a method works. Colours are fitted in small
*cells*, and the differences between the 2×2 cells of a *block* measure the colour of edges.
"""

import math

import numpy as np

from lpdip.sensor.cfa import CFA
from lpdip.sensor.noise import Noise
from lpdip_kernels import Array, Kernels

SHORTEST_CELL = 6  # Pixels. A block is 2×2 cells, each of which holds every colour.
BLOCKS_A_SIDE = 16  # Of the frame, at most.
WEAKEST = 0.25  # No sensor's red or blue is weaker than this, relative to its green.
# The guess fades out as the stronger of red and blue, relative to green, crosses these ranges.
FADE_ON_EDGES = (0.7, 0.9)
FADE_ON_LIGHTS = (0.85, 1)  # This one is for the bright sides of the edges.


def guessed_gains(raw: Array, cfa: CFA, noise: Noise, kernels: Kernels) -> np.ndarray | None:
    """The red, green and blue of a grey scene, if a mosaic seems to carry a sensor's green cast.

    Methods do best where detail is about as strong in every channel, so the gains are those of
    the edges. Unlike mean colours, they are near grey even on a lawn. A cast makes the lights
    green too, which tells it from white things against magenta ones.
    """
    period = math.lcm(*cfa.tile.shape)  # in whole periods, a slope does not pass for a colour
    # A cell is the fewest whole periods that span SHORTEST_CELL, unless a period is very long.
    side = period * -(-SHORTEST_CELL // period) if period <= 2 * SHORTEST_CELL else SHORTEST_CELL
    if cfa.bands != 3 or min(raw.shape) < 2 * side:
        return None
    cells = _cell_colours(raw, cfa, noise, side, kernels)
    contrasts = abs(cells - cells.mean(axis=1, keepdims=True)).sum(axis=1)
    # The weaker blocks hold mostly noise.
    strongest = np.argsort(-contrasts.sum(axis=1))[: 1 + len(contrasts) // 4]
    edges = contrasts[strongest].sum(axis=0)
    if not edges[1] > 1e-5 * abs(cells).sum():
        return None
    # The gains are relative to green. `[::2]` picks red and blue.
    gains = edges / edges[1]
    confidence = np.interp(gains[::2].max(), FADE_ON_EDGES, (1, 0))
    lights = cells[strongest, cells[strongest, :, 1].argmax(axis=1)].sum(axis=0)
    if lights[1] > 0:
        confidence *= np.interp(lights[::2].max() / lights[1], FADE_ON_LIGHTS, (1, 0))
    return gains.clip(min=WEAKEST) ** confidence if confidence else None


def _cell_colours(raw: Array, cfa: CFA, noise: Noise, side: int, kernels: Kernels) -> np.ndarray:
    """The least-squares colours in blocks all over the mosaic, as (blocks, 4 cells, 3)."""
    rows, columns = (_block_places(length, 2 * side) for length in raw.shape)

    def by_cell(values: Array) -> Array:
        blocks = values.reshape(len(rows) // (2 * side), 2, side, -1, 2, side)
        return blocks.transpose(0, 3, 1, 4, 2, 5).reshape(-1, 4, side**2)

    which = by_cell(cfa.indices_at(rows[:, None], columns))
    responses, offsets = cfa.filters.take(which, 0), np.ravel(noise.offset).take(which, mode="clip")
    normal = responses.swapaxes(2, 3) @ responses
    readings = by_cell(raw[kernels.asarray(rows)][:, kernels.asarray(columns)]).astype(float)
    is_read = abs(readings) < min(noise.limits[1], 1e30)
    readings = kernels.xp.where(is_read, readings - kernels.asarray(offsets), 0)
    sums = readings[..., None, :] @ kernels.asarray(responses)
    usable = kernels.to_host(is_read.all(axis=(1, 2)))
    # Every cell must see all three colours, or its normal matrix is singular.
    usable &= (np.linalg.det(normal) > 1e-6 * (normal.trace(axis1=2, axis2=3) / 3) ** 3).all(axis=1)
    return np.linalg.solve(normal[usable], kernels.to_host(sums)[usable].swapaxes(2, 3))[..., 0]


def _block_places(length: int, side: int) -> np.ndarray:
    """The pixels of evenly spaced blocks, along one axis."""
    count = min(BLOCKS_A_SIDE, length // side)
    starts = np.arange(count) * (length - side) // max(count - 1, 1)
    return (starts[:, None] + np.arange(side)).ravel()
