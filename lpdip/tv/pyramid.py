"""Moving a problem to a grid of half the resolution, and its solution back."""

from __future__ import annotations

import numpy as np

from lpdip_kernels import Array

SHORTEST_HALVED = 16
FEWEST_PIXELS = 2048


def halved_axes(shape: tuple[int, ...]) -> np.ndarray:
    """Which axes a coarser grid would halve."""
    return (np.array(shape) >= SHORTEST_HALVED) & (np.prod(shape) >= FEWEST_PIXELS)


def coarsen(images: Array, halved: np.ndarray) -> Array:
    """The means of pairs along the `halved` axes of (count, *shape). An odd last sample stays."""
    for axis in np.flatnonzero(halved) + 1:
        coarse = images[_along(axis, 0, None, 2)].copy()
        paired = coarse[_along(axis, 0, images.shape[axis] // 2)]
        paired += images[_along(axis, 1, None, 2)]
        paired *= 0.5
        images = coarse
    return images


def refine(coarse: Array, shape: tuple[int, ...], flow_axis: int | None = None) -> Array:
    """(count, *shape) by repeating samples. A dual component is interpolated along its own axis."""
    for axis, side in reversed(list(enumerate(shape, 1))):
        if side == coarse.shape[axis]:
            continue
        fine = np.empty_like(coarse, shape=(*coarse.shape[:axis], side, *coarse.shape[axis + 1 :]))
        even = fine[_along(axis, 0, None, 2)]
        even[...], fine[_along(axis, 1, None, 2)] = coarse, coarse[_along(axis, 0, side // 2)]
        if axis - 1 == flow_axis:
            even[_along(axis, 1, None)] += coarse[_along(axis, 0, -1)]
            even *= 0.5
        coarse = fine
    return coarse


def _along(axis: int, *bounds: int | None) -> tuple[slice, ...]:
    return (slice(None),) * axis + (slice(*bounds),)
