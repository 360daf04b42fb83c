"""A bounded sample of an image's small blocks, without those that hide the noise."""

import math
from dataclasses import dataclass

import numpy as np

from lpdip import checks
from lpdip.sensor.cfa import CFA
from lpdip_kernels import Array

BLOCK_READINGS = 64
MOST_BLOCKS = 8192
MOST_IRREGULAR_BLOCKS = 1024  # each has its own filters, and so its own bands
LONGEST_PERIOD = 16

# Shares of a block's readings, and then of all blocks.
MOST_MISSING, MOST_CLIPPED, MOST_TIES = 0.4, 0.05, 0.6
LEAST_WHOLE, LEAST_USABLE, MOST_PAINTED = 0.25, 0.03, 0.4


@dataclass(frozen=True, eq=False)
class Blocks:
    """A block is a column, so that a sum over its readings is a sum of long rows."""

    shape: tuple[int, ...]  # of a block
    filters: np.ndarray
    values: Array  # (readings, blocks), and zero where missing; it alone is on the image's device
    which: np.ndarray  # the index in `filters`: like `values`, or one column for all blocks
    missing: np.ndarray  # like `which`


def sample_blocks(image: Array, cfa: CFA | None) -> Blocks | None:
    """None if no block has enough readings. Without `cfa`, `image` has any number of axes."""
    tile = np.zeros((1,) * image.ndim, np.uint8) if cfa is None else cfa.shortest().tile
    shape = _block_shape(image.shape)
    offsets = np.indices(shape).reshape(image.ndim, -1, 1)
    period = np.reshape(tile.shape, (-1, 1, 1))

    regular = max(tile.shape) <= LONGEST_PERIOD
    if regular:
        values = _gather(image, _corners(image.shape, shape, tile.shape, MOST_BLOCKS), offsets)
        kept = on_host(np.isfinite(values).all(axis=0))
        regular = kept.mean() > LEAST_WHOLE
    if regular:
        values, which = _columns(values, kept), tile[tuple(offsets % period)]
        missing = np.zeros(which.shape, bool)
    else:
        corners = _corners(image.shape, shape, (1,) * image.ndim, MOST_IRREGULAR_BLOCKS)
        values = _gather(image, corners, offsets)
        missing = on_host(absent := ~np.isfinite(values))
        values[absent] = 0
        which, kept = (
            tile[tuple((corners + offsets) % period)],
            missing.mean(axis=0) <= MOST_MISSING,
        )
        values, which, missing = (_columns(each, kept) for each in (values, which, missing))
    if not values.size:
        return None

    kept = _usable(values, which)
    if not regular:
        which, missing = _columns(which, kept), _columns(missing, kept)
    filters = np.ones((1, 3)) if cfa is None else cfa.filters
    return Blocks(shape, filters, _columns(values, kept), which, missing)


def _block_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """As near a cube as the image allows."""
    sides, left = [1] * len(shape), float(BLOCK_READINGS)
    for done, axis in enumerate(np.argsort(shape)):
        sides[axis] = min(shape[axis], round(left ** (1 / (len(shape) - done))))
        left /= sides[axis]
    return tuple(sides)


def _corners(
    image: tuple[int, ...], block: tuple[int, ...], period: tuple[int, ...], most: int
) -> np.ndarray:
    """(axes, 1, blocks): where blocks start, always at the same phase of the array."""
    strides = [unit * max(side // unit, 1) for side, unit in zip(block, period, strict=True)]
    grid = [(n - side) // step + 1 for n, side, step in zip(image, block, strides, strict=True)]
    count = math.prod(grid)
    picks = np.arange(min(count, most))
    if count > most:
        picks = np.sort(np.random.default_rng(0).choice(count, most, replace=False))
    return np.array(np.unravel_index(picks[None], grid)) * np.reshape(strides, (-1, 1, 1))


def _gather(image: Array, corners: np.ndarray, offsets: np.ndarray) -> Array:
    """A row at a time, since the indices of all readings would take more room than they do."""
    if image.flags.c_contiguous:  # one index is several times as fast as one an axis
        corners, offsets = (
            np.ravel_multi_index(tuple(a), image.shape)[None] for a in (corners, offsets)
        )
        image = image.reshape(-1)
    with checks.array_module(image) as xp:
        # Integers too get float64, so that their estimate is that of the same image in other units.
        dtype = np.float32 if image.dtype == np.float32 else float
        values = xp.empty((offsets.shape[1], corners.shape[2]), dtype)
        places = tuple(xp.asarray(corners[:, 0]))
        for row, offset in enumerate(offsets[..., 0].T.tolist()):
            values[row] = image[tuple(slice(start, None) for start in offset)][places]
    return values


def on_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else checks.kernels_beside(array).to_host(array)


def beside(like: Array, array: np.ndarray) -> Array:
    """`array` on the device of `like`."""
    return array if isinstance(like, np.ndarray) else checks.kernels_beside(like).asarray(array)


def _columns(array: Array, kept: np.ndarray) -> Array:
    return array if kept.all() else array.take(beside(array, np.flatnonzero(kept)), axis=1)


def _counts(marks: Array) -> np.ndarray:
    return on_host(marks.view(np.uint8).sum(axis=0, dtype=np.uint8))


def _usable(values: Array, which: np.ndarray) -> np.ndarray:
    """Leaves out the blocks that are clipped, blank, or painted on a photograph."""
    size, count = values.shape
    extremes = _counts((values == values.min()) | (values == values.max()))
    usable = (extremes <= MOST_CLIPPED * size) & on_host((values != 0).any(axis=0))
    if usable.mean() < LEAST_USABLE:
        return np.ones(count, bool)
    order = beside(values, np.argsort(which, axis=0, kind="stable"))
    ordered = values[order[:, 0]] if order.shape[1] == 1 else np.take_along_axis(values, order, 0)
    painted = _counts(ordered[1:] == ordered[:-1]) > MOST_TIES * size
    # Where most blocks are painted, the image is a drawing and they show its lack of noise.
    return usable if painted[usable].mean() > MOST_PAINTED else usable & ~painted
