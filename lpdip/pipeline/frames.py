"""A caller's array as a stack of frames with their channels last, read or written piece by piece.

Only basic slicing is used, so Zarr, HDF5, Dask and xarray arrays serve as well as NumPy's.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lpdip import checks
from lpdip_kernels import Array, is_device_array

Index = tuple[int | slice, ...]


def is_stored(array: Any) -> bool:
    """Whether it is an array that may not fit in memory, and that gives its values when sliced."""
    if isinstance(array, np.ndarray) or is_device_array(array):
        return isinstance(array, np.memmap)
    has_type = isinstance(getattr(array, "dtype", None), np.dtype)
    return has_type and bool(getattr(array, "shape", ())) and hasattr(array, "__getitem__")


@dataclass(frozen=True, eq=False)
class Frames:
    """`array`, seen as (..., rows, columns, channels).

    Attributes
    ----------
    channel_axis : int or None
        Counted from 0. With None, the array has no such axis, and is seen to have one channel.
    channels : slice
        Those that are seen, which may leave out opacity.
    """

    array: Any
    channel_axis: int | None = None
    channels: slice = field(default_factory=lambda: slice(None))

    @property
    def shape(self) -> tuple[int, ...]:
        sides = list(self.array.shape)
        count = 1 if self.channel_axis is None else sides.pop(self.channel_axis)
        return *sides, len(range(count)[self.channels])

    def read(self, index: Index = ()) -> Array:
        """A part, by the first few axes other than the channels. It is a view, if it can be."""
        key, axis = self._key(index)
        values = checks.real_array(self.array[key], "readings")
        return values[..., None] if axis is None else np.moveaxis(values, axis, -1)

    def write(self, index: Index, values: Array) -> None:
        key, axis = self._key(index)
        self.array[key] = values[..., 0] if axis is None else np.moveaxis(values, -1, axis)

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
    with home:
        return home.xp.empty(shape, dtype)
