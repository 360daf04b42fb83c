"""A bounded sample of an image's small blocks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lpdip import checks
from lpdip.sensor.cfa import CFA
from lpdip_kernels import Array

SIDE = 8  # of a block, in two dimensions
PATCH = 4  # blocks along each side of a patch, whose bins show the coarser scales
MOST_BLOCKS = 4096
MOST_IRREGULAR_BLOCKS = 768  # each has its own filters, and so its own bands
FEWEST_READINGS = 12  # in a usual block: a sparser image is packed first
MOST_STRAYS = 6  # in a block: more are a feature of the scene
LONGEST_PERIOD = 16
LEAST_WHOLE = 0.25  # if this share of the blocks lacks no reading, the others are not needed


@dataclass(frozen=True, eq=False)
class Blocks:
    """The same blocks of each plane. A block is a column, so that its sums are of long rows."""

    shape: tuple[int, ...]  # of a block
    filters: np.ndarray
    values: Array  # (planes, readings, blocks), and NaN where missing; on the image's device
    which: np.ndarray  # the index in `filters`: (readings, blocks), or one column for all blocks
    missing: np.ndarray  # like `which`
    centres: np.ndarray  # (blocks, 2): from 0 to 1 along the last two axes
    binned: Array | None = None  # (planes, readings, patches): each binned to the size of a block
    patch: np.ndarray | None = None  # (blocks,): the one that holds each block


def sample_blocks(planes: Sequence[Array], cfa: CFA | None, binned: bool = False) -> Blocks:
    """Blocks of a mosaic, or of a plain image's channels, which have any number of axes.

    With `binned`, they are taken in patches, if the image has room for one.
    """
    size = planes[0].shape
    tile = np.zeros((1,) * len(size), np.uint8) if cfa is None else cfa.shortest().tile
    filters = np.ones((1, 1)) if cfa is None else cfa.filters
    shape = _block_shape(size)
    offsets = np.indices(shape).reshape(len(size), -1, 1)
    period = np.reshape(tile.shape, (-1, 1, 1))

    def sample(corners: np.ndarray) -> tuple[Array, np.ndarray]:
        with checks.array_module(planes[0]) as xp:
            values = xp.stack([_gather(plane, corners, offsets) for plane in planes])
            limit = max(checks.LEAST_FILL_VALUE, 1e12 * np.median(abs(_some(values))))
            absent = ~(abs(values) < np.float64(limit)).all(axis=0)
            values[:, absent] = np.nan
            for plane in values:
                _replace_strays(plane)
        return values, checks.on_host(absent)

    def centres(corners: np.ndarray) -> np.ndarray:
        places = (corners[:, 0].T + np.subtract(shape, 1) / 2) / np.subtract(size, 1).clip(1)
        return np.column_stack([np.full(len(places), 0.5), places])[:, -2:]

    if max(tile.shape) <= LONGEST_PERIOD:
        binned = binned and min((1, *size)[-2:]) >= PATCH * SIDE
        most = MOST_BLOCKS if len(planes) == 1 else MOST_BLOCKS // 2
        corners = _in_patches(size, most) if binned else _corners(size, shape, tile.shape, most)
        values, missing = sample(corners)
        whole = missing.sum(axis=0) == 0
        if whole.sum() > LEAST_WHOLE * (~missing.all(axis=0)).sum():
            which = tile[tuple(offsets % period)]
            layout = which, np.zeros(which.shape, bool), centres(corners)[whole]
            patches = (_binned(values), np.flatnonzero(whole) // PATCH**2) if binned else ()
            return Blocks(shape, filters, _kept(values, whole), *layout, *patches)

    corners = _corners(size, shape, (1,) * len(size), MOST_IRREGULAR_BLOCKS)
    values, missing = sample(corners)
    counts = (~missing).sum(axis=0)
    if not counts.any():
        raise ValueError("raw has too few finite readings to estimate its noise; give sigma")
    usual = np.average(counts, weights=counts)
    if cfa is None and usual < FEWEST_READINGS and min((1, *size)[-2:]) >= 4 * SIDE:
        return sample_blocks([_packed(plane) for plane in planes], None)
    full = (
        counts >= 0.75 * usual
    )  # the bands are cut for the usual number, and fewer leave no quiet
    which = tile[tuple((corners + offsets) % period)]
    layout = which[:, full], missing[:, full], centres(corners)[full]
    return Blocks(shape, filters, _kept(values, full), *layout)


def _some(values: Array) -> np.ndarray:
    """A few of the finite values, on the host, or else a zero."""
    some = checks.on_host(values.reshape(-1)[::61]).astype(float)
    return some[np.isfinite(some)] if np.isfinite(some).any() else np.zeros(1)


def _replace_strays(values: Array) -> None:
    """In (readings, blocks), give hot pixels and fill values the reading of the block before."""
    low, high = np.quantile(_some(values), (0.02, 0.98)).tolist()
    least, most = np.array([low - 3 * (high - low), high + 3 * (high - low)])
    strays = (values < least) | (values > most)
    if high > low and strays.any():
        strays &= strays.sum(axis=0) <= MOST_STRAYS
        with checks.array_module(values) as xp:
            others = xp.roll(values, 1, axis=1)[strays]
            values[strays] = xp.where((least <= others) & (others <= most), others, high)


def _packed(image: Array) -> Array:
    """Half the height and width, with one of the readings that each square of four has."""
    rows, columns = (length // 2 * 2 for length in image.shape[-2:])
    packed, *others = (image[..., y:rows:2, x:columns:2] for y, x in np.ndindex(2, 2))
    with checks.array_module(image) as xp:
        for other in others:
            packed = xp.where(xp.isfinite(packed), packed, other)
    return packed


def _block_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A square in the last two axes or, if they are too short, as near a cube as can be."""
    if min((1, *shape)[-2:]) >= SIDE:
        return (1,) * (len(shape) - 2) + (SIDE, SIDE)
    sides, left = [1] * len(shape), float(SIDE**2)
    for done, axis in enumerate(np.argsort(shape)):
        sides[axis] = min(shape[axis], round(left ** (1 / (len(shape) - done))))
        left /= sides[axis]
    return tuple(sides)


def _picks(grid: Sequence[int], most: int) -> np.ndarray:
    """(axes, 1, places): all the places of a grid, or a fixed random choice of `most`."""
    count = math.prod(grid)
    picks = np.arange(min(count, most))
    if count > most:
        picks = np.sort(np.random.default_rng(0).choice(count, most, replace=False))
    return np.array(np.unravel_index(picks[None], grid))


def _corners(
    image: tuple[int, ...], block: tuple[int, ...], period: tuple[int, ...], most: int
) -> np.ndarray:
    """(axes, 1, blocks): where blocks start, always at the same phase of the array."""
    strides = [unit * max(side // unit, 1) for side, unit in zip(block, period, strict=True)]
    grid = [(n - side) // step + 1 for n, side, step in zip(image, block, strides, strict=True)]
    return _picks(grid, most) * np.reshape(strides, (-1, 1, 1))


def _in_patches(image: tuple[int, ...], most: int) -> np.ndarray:
    """The corners of blocks, a patch at a time. The last patches overlap, to reach the edges."""
    block = np.array(_block_shape(image))
    patch = np.where(block > 1, PATCH * block, 1)
    picks = _picks(-(-np.array(image) // patch), most // PATCH**2)
    starts = np.minimum(picks.T * patch, image - patch)  # (patches, 1, axes)
    within = np.indices(patch // block).reshape(len(image), -1).T * block
    return (starts + within).reshape(-1, 1, len(image)).T


def _binned(values: Array) -> Array:
    """From the blocks of whole patches, each patch's means over 4×4 readings."""
    bins, planes = SIDE // PATCH, len(values)
    with checks.array_module(values) as xp, np.errstate(over="ignore", invalid="ignore"):
        parts = values.reshape(planes, bins, PATCH, bins, PATCH, -1, PATCH, PATCH)
        present = xp.isfinite(parts[:1])
        means = xp.where(present, parts, 0).sum(axis=(2, 4)) / present.sum(axis=(2, 4))
        return means.transpose(0, 4, 1, 5, 2, 3).reshape(planes, SIDE**2, -1)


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


def beside(like: Array, array: np.ndarray) -> Array:
    """`array` on the device of `like`."""
    return array if isinstance(like, np.ndarray) else checks.kernels_beside(like).asarray(array)


def _kept(array: Array, kept: np.ndarray) -> Array:
    return array if kept.all() else array.take(beside(array, np.flatnonzero(kept)), axis=-1)
