"""Maps of how noise varies over a frame, at any resolution."""

from typing import Any

import numpy as np

from lpdip import checks

WHOLE = slice(None)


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


def stretch(
    shading: np.ndarray, shape: tuple[int, ...], rows: slice = WHOLE, columns: slice = WHOLE
) -> np.ndarray:
    """A map at some pixels of the frame that it spans, by linear interpolation."""
    for axis, part in enumerate((rows, columns)):
        if shading.shape[axis] == shape[axis]:
            shading = shading[(WHOLE,) * axis + (part,)]
        elif shading.shape[axis] > 1:
            below, weight = _neighbours(
                np.arange(shape[axis])[part], shape[axis], shading.shape[axis]
            )
            weight = weight.astype(shading.dtype).reshape(-1, *(1,) * (2 - axis))
            shading = (
                shading.take(below, axis) * (1 - weight) + shading.take(below + 1, axis) * weight
            )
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


def _neighbours(pixels: np.ndarray, length: int, samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis, the sample before each pixel, and the weight of the one after it."""
    places = pixels * ((samples - 1) / max(length - 1, 1))
    below = np.minimum(places.astype(int), samples - 2)
    return below, places - below
