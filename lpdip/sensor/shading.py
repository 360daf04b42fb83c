"""Maps of how noise varies over a frame, at any resolution."""

from typing import Any

import numpy as np

from lpdip import checks
from lpdip_kernels import Array

SAMPLES_PER_CELL = 64  # Resampled so finely, a map moves by at most 1/256 of its second difference.


def as_shading(values: Any, name: str = "shading") -> np.ndarray:
    """A checked, read-only map on the host: (rows, columns, colours)."""
    array = checks.real_array(values, name)
    if array.ndim not in (2, 3):
        raise ValueError(
            f"a map of {name} must be (rows, columns) or (rows, columns, colours), "
            f"not of shape {array.shape}"
        )
    shading = np.atleast_3d(checks.on_host(array))
    if shading.flags.writeable or shading.dtype.kind != "f":
        shading = shading.astype(checks.result_type(shading))
    checks.require_finite(shading, name)
    if shading.min() < 0:
        raise ValueError(f"{name} must not be negative, but holds {shading.min()}")
    shading.flags.writeable = False
    return shading


def stretch(shading: Array, shape: tuple[int, ...]) -> Array:
    """A map at each pixel of the frame that it spans, by linear interpolation on its device."""
    for axis, length in enumerate(shape[:2]):
        if shading.shape[axis] not in (1, length):
            shading = _interpolated(shading, axis, np.arange(length), length)
    return shading


def part_of(shading: np.ndarray, shape: tuple[int, ...], rows: slice, columns: slice) -> np.ndarray:
    """The map that spans a part of the frame. A coarse one stays coarse, and so cheap to send."""
    for axis, part in enumerate((rows, columns)):
        samples, length = shading.shape[axis], shape[axis]
        pixels = np.arange(length)[part]
        if samples == length:
            shading = shading[(slice(None),) * axis + (part,)]
        elif samples > 1 and range(length)[part] != range(length):
            count = 2 + int(SAMPLES_PER_CELL * (samples - 1) * len(pixels) / length)
            pixels = np.linspace(pixels[0], pixels[-1], count) if count < len(pixels) else pixels
            shading = _interpolated(shading, axis, pixels, length)
    return shading


def shading_at(shading: np.ndarray, places: np.ndarray) -> np.ndarray:
    """(places, colours): a map at (places, 2), which run from 0 to 1 down and across it."""
    last = np.array(shading.shape[:2]) - 1
    below, weight = np.divmod(places * last, 1)
    corners = [
        shading[tuple(np.minimum(below + corner, last).astype(int).T)]
        * np.where(corner, weight, 1 - weight).prod(axis=1, keepdims=True)
        for corner in np.ndindex(2, 2)
    ]
    return np.sum(corners, axis=0)


def _interpolated(shading: Array, axis: int, pixels: np.ndarray, length: int) -> Array:
    """At some `pixels` along one axis of a frame of this `length`."""
    samples = shading.shape[axis]
    places = pixels * ((samples - 1) / max(length - 1, 1))
    below = np.minimum(places.astype(int), samples - 2)
    with checks.array_module(shading) as xp:
        weight = xp.asarray((places - below).reshape(-1, *(1,) * (2 - axis)), shading.dtype)
        before, after = (shading.take(xp.asarray(each), axis) for each in (below, below + 1))
        return before * (1 - weight) + after * weight
