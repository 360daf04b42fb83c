"""Checking an image and its reference."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from lpdip import checks
from lpdip_kernels import Array, is_device_array

MAX_LEADING_CHANNELS = 4  # A longer axis is taken for channels only if it is the last.


class ImagePair(NamedTuple):
    """An image and its reference, on one device, and the range of their values."""

    image: Array
    reference: Array
    data_range: float

    @classmethod
    def of(cls, image: Any, reference: Any, data_range: float | None) -> "ImagePair":
        arrays = [checks.real_array(image, "image"), checks.real_array(reference, "reference")]
        if arrays[0].shape != arrays[1].shape:
            shapes = f"{arrays[0].shape} and {arrays[1].shape}"
            raise ValueError(f"image and reference differ in shape: {shapes}")
        if on_device := list(filter(is_device_array, arrays)):
            arrays = list(map(checks.kernels_beside(on_device[0]).asarray, arrays))
        return cls(arrays[0], arrays[1], _range(arrays, data_range))

    def with_channels(self) -> "ImagePair":
        """Both arrays as (height, width, channels)."""
        shape = self.image.shape
        if len(shape) not in (2, 3):
            raise ValueError(f"image must have 2 axes, or 3 with its channels, not shape {shape}")
        arrays = [self.image, self.reference]
        if len(shape) == 2:
            arrays = [array[..., None] for array in arrays]
        elif shape[0] <= MAX_LEADING_CHANNELS < shape[2]:
            arrays = [array.transpose(1, 2, 0) for array in arrays]
        return ImagePair(arrays[0], arrays[1], self.data_range)

    @property
    def precision(self) -> np.dtype:
        """The type to work in: float32, unless the values or their squares need more."""
        least = np.float32 if 1e-3 <= self.data_range <= 1e9 else np.float64
        wide = np.result_type(self.image.dtype, self.reference.dtype, least).itemsize > 4
        return np.dtype(np.float64 if wide else np.float32)

    def checked(self, result: float) -> float:
        """Return `result` if it is finite, and otherwise raise an error that names the cause.

        Looking for NaN only after a bad result saves a pass over both arrays.
        """
        if not math.isfinite(result):
            checks.require_finite(self.image, "image")
            checks.require_finite(self.reference, "reference")
            raise ValueError(f"the values are too large to score with data_range={self.data_range}")
        return result


def _range(arrays: list[Array], data_range: Any) -> float:
    if data_range is None:
        ranges = {256.0**each.itemsize - 1 for each in arrays if each.dtype.kind in "iu"} or {1.0}
        if len(ranges) > 1:
            found = " and ".join(array.dtype.name for array in arrays)
            raise ValueError(f"data_range is needed, since the arrays hold {found}")
        return ranges.pop()
    if not isinstance(data_range, numbers.Real):
        raise TypeError(f"data_range must be a number, not {data_range!r}")
    if not 0 < float(data_range) < math.inf:
        raise ValueError(f"data_range must be positive and finite, not {data_range}")
    return float(data_range)
