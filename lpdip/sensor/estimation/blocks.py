"""A bounded sample of an image's small blocks, on the host."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lpdip import checks
from lpdip.sensor.cfa import CFA
from lpdip_kernels import Array

SIDE = 8  # Pixels along a block's side, in two dimensions.
MOST_BLOCKS = 4096  # A quarter of a megapixel measures a variance to well under 1%.
MOST_IRREGULAR_BLOCKS = 768  # These cost more, as each has its own filters and so its own bands.
FEWEST_READINGS = 12  # If a typical block has fewer, the image is packed first.
MOST_OUTLIERS = 0.1  # If more of a block's readings are extreme, they are a feature of the scene.
LONGEST_PERIOD = 16  # Pixels. A filter array with a longer period is treated as irregular.
LEAST_WHOLE = 0.25  # If this fraction of the blocks lacks no reading, the others are not needed.
LARGEST = 1e6  # Times a typical reading. Fourth powers of this stay finite in float32.
MOST_TERMS = 2**18  # OpenBLAS gives a matrix product with more terms to several threads.

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Blocks:
    """The same blocks of each plane."""

    shape: Shape  # of a block
    filters: np.ndarray
    values: np.ndarray  # (planes, blocks, readings), and NaN where missing
    which: np.ndarray  # the index in `filters`: (blocks, readings), or one row for all blocks
    missing: np.ndarray  # like `which`
    centres: np.ndarray  # (2, blocks): from 0 to 1 along the last two axes


def sample_blocks(planes: Sequence[Array], cfa: CFA | None) -> Blocks:
    """Blocks of a mosaic, or of a plain image's channels, which have any number of axes."""
    size = planes[0].shape
    tile = np.zeros((1,) * len(size), np.uint8) if cfa is None else cfa.shortest().tile
    filters = np.ones((1, 1)) if cfa is None else cfa.filters
    shape = _block_shape(size)

    def which(corners: np.ndarray) -> np.ndarray:
        places = corners[..., None] + np.indices(shape).reshape(len(size), 1, -1)
        return tile[tuple(places % np.reshape(tile.shape, (-1, 1, 1)))]

    if max(tile.shape) <= LONGEST_PERIOD:
        most = MOST_BLOCKS if len(planes) == 1 else MOST_BLOCKS // 2
        corners = _corners(size, shape, tile.shape, most)
        values, missing = gather_clean(planes, corners, shape)
        whole = ~missing.any(axis=1)
        if whole.sum() > LEAST_WHOLE * (~missing.all(axis=1)).sum():
            layout = which(corners[:, :1])
            values = values if whole.all() else values.compress(whole, 1)
            centres = centres_of(corners[:, whole], shape, size)
            return Blocks(shape, filters, values, layout, np.zeros(layout.shape, bool), centres)

    corners = _corners(size, shape, (1,) * len(size), MOST_IRREGULAR_BLOCKS)
    values, missing = gather_clean(planes, corners, shape)
    missing = np.broadcast_to(missing, values.shape[1:])
    counts = (~missing).sum(axis=1)
    if not counts.any():
        raise ValueError("raw has too few finite readings to estimate its noise; give sigma")
    usual = np.average(counts, weights=counts)
    if cfa is None and usual < FEWEST_READINGS and min((1, *size)[-2:]) >= 4 * SIDE:
        return sample_blocks([_packed(plane) for plane in planes], None)
    # The bands are cut for the usual number of readings, so fewer would leave no quiet band.
    full = counts >= 0.75 * usual
    layout, centres = which(corners[:, full]), centres_of(corners[:, full], shape, size)
    return Blocks(shape, filters, values.compress(full, 1), layout, missing[full], centres)


def centres_of(corners: np.ndarray, block: Shape, image: Shape) -> np.ndarray:
    """(2, blocks): the blocks' centres, from 0 to 1 along the image's last two axes."""
    centres = np.full((2, corners.shape[1]), 0.5)
    for axis in range(-min(len(image), 2), 0):
        centres[axis] = (corners[axis] + (block[axis] - 1) / 2) / max(image[axis] - 1, 1)
    return centres


def gather(image: Array, corners: np.ndarray, shape: Shape) -> np.ndarray:
    """(blocks, readings): the blocks of a `shape` that start at `corners`, (axes, blocks)."""
    starts = tuple(length - side + 1 for length, side in zip(image.shape, shape, strict=True))
    with checks.array_module(image) as xp:
        windows = xp.lib.stride_tricks.as_strided(image, starts + shape, 2 * image.strides)
        values = checks.on_host(windows[tuple(xp.asarray(corners))])
    # Integers too get float64, so that their estimate is that of the same image in other units.
    dtype = np.float32 if image.dtype == np.float32 else float
    return np.ascontiguousarray(values.reshape(len(values), -1), dtype)


def normalised(values: np.ndarray) -> tuple[np.ndarray, float]:
    """The readings divided by a typical magnitude, and that magnitude."""
    sizes = abs(_some(values))
    if not sizes.any():  # as where photons are few
        sizes = abs(values)
    unit = float(quantiles(sizes[sizes > 0], 0.75)[0]) if (sizes > 0).any() else 1.0
    with np.errstate(over="ignore"):
        scaled = values / unit
    return scaled.clip(-LARGEST, LARGEST, out=scaled), unit


def quantiles(values: np.ndarray, *fractions: float) -> np.ndarray:
    """The nearest-rank quantiles along the last axis. `np.quantile` is far slower."""
    ranks = [round(fraction * (values.shape[-1] - 1)) for fraction in fractions]
    return np.sort(values)[..., ranks]


def safe_log(values: np.ndarray) -> np.ndarray:
    return np.log(np.minimum(np.maximum(values, 1e-30), 1e30))


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right`, in parts that are small enough to stay on the calling thread.

    After a large product, BLAS's threads spin for a tenth of a second. That takes their cores from
    the kernels that follow the estimate, and costs several times what the estimate does.
    """
    step = max(MOST_TERMS // max(math.prod(right.shape[-2:]), 1), 1)
    parts = [left[..., row : row + step, :] @ right for row in range(0, left.shape[-2], step)]
    return np.concatenate(parts, axis=-2)


def gather_clean(
    planes: Sequence[Array], corners: np.ndarray, shape: Shape
) -> tuple[np.ndarray, np.ndarray]:
    """Each plane's blocks, with hot pixels replaced and NaN for fill values; and which are missing.

    That is (blocks, readings), or (blocks, 1) if none is.
    """
    gathered = [gather(plane, corners, shape) for plane in planes]
    values = np.array(gathered) if len(planes) > 1 else gathered[0][None]
    typical = float(quantiles(abs(_some(values)), 0.5)[0])
    limit = np.float64(max(checks.LEAST_FILL_VALUE, 1e12 * typical))
    missing: np.ndarray = np.zeros((values.shape[1], 1), bool)
    if not -limit < values.min() <= values.max() < limit:
        missing = np.any(~(abs(values) < limit), axis=0)
        values[:, missing] = np.nan
    for plane in values:
        _replace_outliers(plane)
    return values, missing


def _some(values: np.ndarray) -> np.ndarray:
    """A few of the finite values, or else a zero."""
    some = values.reshape(-1)[::61]
    some = some[np.isfinite(some)].astype(float)
    return some if some.size else np.zeros(1)


def _replace_outliers(values: np.ndarray) -> None:
    """In (blocks, readings), give hot pixels and fill values the reading of the block before."""
    low, high = quantiles(_some(values), 0.02, 0.98)
    with np.errstate(over="ignore"):
        least, most = np.array([low - 3 * (high - low), high + 3 * (high - low)], values.dtype)
    if high > low and not least <= values.min() <= values.max() <= most:
        outliers = np.flatnonzero((values < least) | (values > most))
        blocks, readings = np.divmod(outliers, values.shape[1])
        few = np.bincount(blocks)[blocks] <= MOST_OUTLIERS * values.shape[1]
        blocks, readings = blocks[few], readings[few]
        others = values[blocks - 1, readings]
        values[blocks, readings] = np.where((least <= others) & (others <= most), others, high)


def _packed(image: Array) -> Array:
    """Half the height and width, with one of the readings that each square of four has."""
    rows, columns = (length // 2 * 2 for length in image.shape[-2:])
    packed, *others = (image[..., y:rows:2, x:columns:2] for y, x in np.ndindex(2, 2))
    with checks.array_module(image) as xp:
        for other in others:
            packed = xp.where(xp.isfinite(packed), packed, other)
    return packed


def _block_shape(shape: Shape) -> Shape:
    """A square in the last two axes or, if they are too short, as near a cube as can be."""
    if min((1, *shape)[-2:]) >= SIDE:
        return (1,) * (len(shape) - 2) + (SIDE, SIDE)
    sides, left = [1] * len(shape), float(SIDE**2)
    for done, axis in enumerate(np.argsort(shape)):
        sides[axis] = min(shape[axis], round(left ** (1 / (len(shape) - done))))
        left /= sides[axis]
    return tuple(sides)


def grid_sample(grid: Sequence[int], most: int) -> np.ndarray:
    """(axes, places): all the places of a grid, or a fixed random choice of `most`."""
    count = math.prod(grid)
    picks = np.arange(min(count, most))
    if count > most:
        picks = np.sort(np.random.default_rng(0).choice(count, most, replace=False))
    return np.array(np.unravel_index(picks, grid))


@functools.lru_cache(maxsize=8)
def _corners(image: Shape, block: Shape, period: Shape, most: int) -> np.ndarray:
    """(axes, blocks): where blocks start, always at the same phase of the array."""
    strides = [unit * max(side // unit, 1) for side, unit in zip(block, period, strict=True)]
    grid = [(n - side) // step + 1 for n, side, step in zip(image, block, strides, strict=True)]
    return grid_sample(grid, most) * np.reshape(strides, (-1, 1))
