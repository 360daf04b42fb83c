"""A caller's array as a stack of frames with their channels last, read or written piece by piece.

Only basic slicing is used, so Zarr, HDF5, Dask and xarray arrays serve as well as NumPy's.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from lpdip import checks
from lpdip_kernels import Array, is_device_array

Index = tuple[int | slice, ...]

BLOCK_VALUES = 2**25  # Read and prepared at once: with its copy and result, under 400 MiB.
FLOAT32_INTEGERS = 2**24  # Beyond this, float32 no longer holds every whole number.


def is_stored(array: Any) -> bool:
    """Whether it is an array that may not fit in memory, and that gives its values when sliced."""
    if isinstance(array, np.ndarray) or is_device_array(array):
        return isinstance(array, np.memmap)
    has_type = isinstance(getattr(array, "dtype", None), np.dtype)
    return has_type and bool(getattr(array, "shape", ())) and hasattr(array, "__getitem__")


@runtime_checkable
class Resumable(Protocol):
    """A result that outlives its job. Its readings are in a store that any worker can open."""

    def is_finished(self, key: Index) -> bool:
        """Whether an earlier run has assigned to just this key."""


@dataclass(frozen=True, eq=False)
class Frames:
    """`array`, seen as (..., rows, columns, channels).

    Attributes
    ----------
    channel_axis : int or None
        Counted from 0. With None, the array has no such axis, and is seen to have one channel.
    channels : slice
        Those that are seen, which may leave out opacity.
    fill : float or None
        A value that stands for a missing reading, and is read as NaN.
    """

    array: Any
    channel_axis: int | None = None
    channels: slice = field(default_factory=lambda: slice(None))
    fill: float | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        sides = list(self.array.shape)
        count = 1 if self.channel_axis is None else sides.pop(self.channel_axis)
        return *sides, len(range(count)[self.channels])

    def read(self, index: Index = ()) -> Array:
        """A part, by the first few axes other than the channels. It is a view, if it can be."""
        key, axis = self._key(index)
        values = checks.real_array(self.array[key], "readings")
        with checks.array_module(values) as xp:
            if _needs_float64(values):
                values = values.astype(np.float64)
            if self.fill is not None:
                values = xp.where(values == self.fill, np.float32("nan"), values)
        return values[..., None] if axis is None else np.moveaxis(values, axis, -1)

    def write(self, index: Index, values: Array) -> None:
        key, axis = self._key(index)
        self.array[key] = values[..., 0] if axis is None else np.moveaxis(values, -1, axis)

    def is_finished(self, index: Index) -> bool:
        """Whether a `Resumable` array already holds this part."""
        return isinstance(self.array, Resumable) and self.array.is_finished(self._key(index)[0])

    @contextlib.contextmanager
    def filling(self, index: Index, shape: tuple[int, ...], kept: Index, like: Array) -> Iterator:
        """Room for an image of `shape`, whose `kept` part is at `index` once the context ends."""
        if not is_stored(self.array) and (view := self.read(index)).shape == shape:
            yield view
        else:
            image = empty_result(shape, like)
            yield image
            self.write(index, image[kept])

    def _key(self, index: Index) -> tuple[Index, int | None]:
        """The array's own index, and where the channels are in what that selects."""
        key = [*index, *[slice(None)] * (len(self.shape) - 1 - len(index))]
        if self.channel_axis is None:
            return tuple(key), None
        key.insert(self.channel_axis, self.channels)
        return tuple(key), sum(isinstance(each, slice) for each in key[: self.channel_axis])


def empty_result(shape: tuple[int, ...], readings: Array) -> Array:
    """Floats beside `readings`, or an error if they cannot fit."""
    home, dtype = checks.kernels_beside(readings), checks.result_type(readings)
    checks.require_memory(math.prod(shape) * dtype.itemsize, "the result", home)
    if _needs_float64(readings):  # It reads them all, and so comes after that check.
        dtype = np.dtype(np.float64)
        checks.require_memory(math.prod(shape) * dtype.itemsize, "the result", home)
    with home:
        return home.xp.empty(shape, dtype)


def _needs_float64(array: Array) -> bool:
    if array.dtype.kind not in "iu" or array.dtype.itemsize < 4:
        return False
    array = checks.real_array(array, "readings")
    with checks.array_module(array):
        return max(-float(array.min()), float(array.max())) > FLOAT32_INTEGERS
