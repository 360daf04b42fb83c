"""What is learnt from a sample of the readings, before any of them is restored."""

import functools
import math

import numpy as np

from lpdip import checks
from lpdip.pipeline.frames import BLOCK_VALUES, Frames, is_stored
from lpdip_kernels import Array

SCATTERED = 2**14  # readings; enough to find a quantile of 99.9%
WINDOWS = 8  # along each side of a plane that is too large to read whole
HUGE = 2**30  # beyond any sensor's counts, and below the top of int32
MOST_STUCK = 0.01  # The fraction of a usable sensor's pixels that may be stuck at its ceiling.
FILL_ATTRIBUTES = ("_FillValue", "missing_value", "nodata")  # as netCDF and rioxarray name it


def planes_of(source: Frames) -> Array:
    """A stack of planes to measure the noise on: all of them, or as many as a block holds."""
    stack = source.shape[:-3]
    count = max(BLOCK_VALUES // math.prod(source.shape[-3:]), 1)
    if not stack:
        return _plane(source, ())[None]
    if math.prod(source.shape) <= BLOCK_VALUES:
        return source.read()
    picks = ((np.arange(count) + 0.5) * math.prod(stack) / count).astype(int)
    planes = zip(*(axis.tolist() for axis in np.unravel_index(picks, stack)), strict=True)
    return np.stack([_plane(source, index) for index in planes])


def _plane(source: Frames, index: tuple[int, ...]) -> Array:
    """Of a huge one, evenly spread windows in their true arrangement, so that its shading shows."""
    fraction = math.sqrt(BLOCK_VALUES / math.prod(source.shape[-3:]))
    if fraction >= 1 or not is_stored(source.array):
        return source.read(index)
    rows, columns = (_windows(length, fraction) for length in source.shape[-3:-1])
    return np.vstack([np.hstack([source.read((*index, y, x)) for x in columns]) for y in rows])


def _windows(length: int, fraction: float) -> list[slice]:
    side = math.ceil(fraction * length / WINDOWS)
    return [slice(n, n + side) for n in np.linspace(0, length - side, WINDOWS, dtype=int).tolist()]


@functools.lru_cache(maxsize=4)
def scattered(shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Places at random, so that no pattern is missed, in the order of memory."""
    if (size := math.prod(shape)) <= SCATTERED:
        return np.unravel_index(np.arange(size), shape)
    return np.unravel_index(np.sort(np.random.default_rng(0).integers(size, size=SCATTERED)), shape)


def finite_values(readings: Array) -> Array:
    """Some scattered readings, on their device."""
    with checks.array_module(readings) as xp:
        values = readings[tuple(map(xp.asarray, scattered(readings.shape)))].astype(float)
        return values[xp.isfinite(values)]


def fill_of(array: Array, sample: Array) -> float | None:
    """The value that stands for a missing reading, if the array names one or the sample shows it.

    It shows as one repeated value, further from all others than twice their range. Dead and stuck
    pixels look like that too, so it must be negative, or huge, or high and too common for those.
    """
    attributes = getattr(array, "attrs", {})
    for name in FILL_ATTRIBUTES:
        if (named := np.asarray(attributes.get(name))).dtype.kind in "iuf":
            return float(named.flat[0])
    with checks.array_module(sample) as xp:
        found = xp.stack(xp.unique(finite_values(sample), return_counts=True))
        if found.shape[1] < 3:
            return None
        values, counts = checks.on_host(found[:, xp.asarray([0, 1, -2, -1])])
    for end, other in ((0, 1), (-1, -2)):
        value, gap = float(values[end]), abs(values[end] - values[other])
        is_isolated = counts[end] > 1 and gap > 2 * np.ptp(np.delete(values, end))
        if is_isolated and (value < 0 if end == 0 else value > HUGE or _is_common(value, sample)):
            return value
    return None


def _is_common(value: float, sample: Array) -> bool:
    """Whether more whole pixels hold it than a sensor has stuck ones. One flat colour does not."""
    with checks.array_module(sample):
        return float((sample == value).min(axis=-1).mean()) > MOST_STUCK
