"""Checks of the arguments that public functions share. Each error names its argument."""

import contextlib
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from lpdip_kernels import Array, Kernels, is_device_array, open_kernels

MAX_PIXELS = 2**30  # This is over twice the pixels of the largest single sensor.
SURELY_FREE = 2**25  # For fewer bytes, asking how much memory is free costs more than the work.
LEAST_FILL_VALUE = 1e19  # A reading beyond this, and far beyond the typical one, marks a gap.


class TooLarge(MemoryError, ValueError):
    """A job that cannot fit in memory, refused before it starts."""


def kernels_beside(array: Any) -> Kernels:
    """The back end of the device that holds `array`."""
    return open_kernels("cuda" if is_device_array(array) else "cpu", like=array)


@contextlib.contextmanager
def array_module(array: Any) -> Iterator[Any]:
    """NumPy, or CuPy on the device of `array`. Unlike `kernels_beside`, it loads no compiler."""
    if is_device_array(array):
        with kernels_beside(array) as kernels:
            yield kernels.xp
    else:
        yield np


def on_host(array: Array) -> np.ndarray:
    """`array` as a NumPy array, copied from its GPU if it is on one."""
    return array.get() if is_device_array(array) else array


def real_array(values: Any, name: str) -> Array:
    """`values` as an array of real numbers, on its own device. Masked values become NaN.

    An array without masked values is not copied.
    """
    if is_device_array(values):
        array = values if hasattr(values, "get") else kernels_beside(values).asarray(values)
    elif isinstance(values, str | bytes) or hasattr(values, "__fspath__"):
        raise TypeError(f"{name} must be an array, not a file name; see lpdip.io")
    else:
        try:
            array = np.asanyarray(values)  # netCDF's variables and CCDData become masked arrays.
        except ValueError as error:
            raise ValueError(f"{name} is not a rectangular array") from error
    if array.dtype.kind not in "buif":
        found = type(values).__name__ if array.dtype.kind == "O" else array.dtype
        raise TypeError(f"{name} must be an array of real numbers, not {found}")
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {array.shape}")
    if np.ma.is_masked(array):
        return np.where(array.mask, np.float32("nan"), np.asarray(array))
    if _lists_masks(values):  # NumPy has dropped the masks of the list's arrays.
        return np.stack([real_array(each, name) for each in values])
    return array if is_device_array(array) else np.asarray(array)


def _lists_masks(values: Any) -> bool:
    """Whether `values` is a list or tuple that holds masked values, at any depth."""
    is_list = isinstance(values, list | tuple)
    return is_list and any(np.ma.is_masked(each) or _lists_masks(each) for each in values)


def require_finite(array: Array, name: str) -> None:
    if array.dtype.kind != "f" or np.isfinite([float(array.min()), float(array.max())]).all():
        return
    first = int((abs(array) < np.inf).argmin())
    position = tuple(map(int, np.unravel_index(first, array.shape)))
    raise ValueError(f"{name} holds {float(array[position])} at {position}")


def require_pixel_limit(shape: tuple[int, ...], name: str) -> None:
    if shape[0] * shape[1] > MAX_PIXELS:
        raise ValueError(f"{name} has {shape[0]}×{shape[1]} pixels; the limit is {MAX_PIXELS:,}")


def require_memory(needed: float, what: str, kernels: Kernels | None = None, held: int = 0) -> None:
    """Raise `TooLarge` unless `needed` bytes are free on a device, by default the host.

    `held` is a further number of bytes that the caller will need at the same time, and so does not
    count as free. `what` names the job in the message.
    """
    if needed + held < SURELY_FREE:
        return
    kernels = kernels or open_kernels("cpu")
    if needed > (free := kernels.free_bytes() - held):
        raise TooLarge(
            f"{what} needs {needed / 2**20:,.0f} MiB of memory on {kernels.device}, "
            f"and {max(free, 0) / 2**20:,.0f} MiB is free"
        )


def result_type(array: Array) -> np.dtype:
    """float64 for float64, and otherwise float32."""
    return np.dtype("f8" if array.dtype.kind == "f" and array.dtype.itemsize >= 8 else "f4")


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def real_number(value: Any, name: str) -> float:
    array = value if is_device_array(value) else np.asarray(value)
    if array.ndim or array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be one real number, not {value!r}")
    return float(array)


def positive_number(value: Any, name: str) -> float:
    if not 0 < (number := real_number(value, name)) < np.inf:
        raise ValueError(f"{name} must be positive and finite; got {value}")
    return number


def non_negative_number(value: Any, name: str) -> float:
    if not 0 <= (number := real_number(value, name)) < np.inf:
        raise ValueError(f"{name} must be finite and not negative; got {value}")
    return number


def generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        message = f"rng must be None, a whole number from 0 or a numpy Generator, not {rng!r}"
        raise type(error)(message) from error
