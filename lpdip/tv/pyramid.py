"""Image pyramids: halving and doubling a batch of images, (count, *shape), in any dimension.

The TV solvers use them to start from a coarser grid, and to fill in missing pixels.
"""

import numpy as np

from lpdip_kernels import Array


def filled(values: Array, present: Array) -> Array:
    """(count, *shape), with each hole set to the mean of the smallest block that is not empty.

    `present` is the fraction of each sample that is known. `values` is already multiplied by it.
    """
    known, halved = present > 0, np.array(values.shape[1:]) > 1
    means = values / np.where(known, present, 1)
    if not halved.any() or known.all():
        return means
    coarse = filled(coarsen(values, halved), coarsen(present, halved))
    return np.where(known, means, refine(coarse, values.shape[1:]))


def coarsen(images: Array, halved: np.ndarray) -> Array:
    """The means of pairs along the `halved` axes of (count, *shape). An odd last sample stays."""
    for axis in (np.flatnonzero(halved) + 1).tolist():
        coarse = images[_along(axis, 0, None, 2)].copy()
        paired = coarse[_along(axis, 0, images.shape[axis] // 2)]
        paired += images[_along(axis, 1, None, 2)]
        paired *= 0.5
        images = coarse
    return images


def refine(coarse: Array, shape: tuple[int, ...], flow_axis: int | None = None) -> Array:
    """The inverse of `coarsen`: (count, *shape), by repeating samples.

    A component of the dual field is a flow between pixels, and is interpolated along `flow_axis`.
    """
    for axis, side in reversed(list(enumerate(shape, 1))):
        if side == coarse.shape[axis]:
            continue
        fine = np.empty_like(coarse, shape=(*coarse.shape[:axis], side, *coarse.shape[axis + 1 :]))
        even = fine[_along(axis, 0, None, 2)]
        even[...], fine[_along(axis, 1, None, 2)] = coarse, coarse[_along(axis, 0, side // 2)]
        if axis - 1 == flow_axis:
            even[_along(axis, 1, None)] += coarse[_along(axis, 0, -1)]
            even *= 0.5
            fine[_along(axis, -1, None)] = 0  # Nothing flows past the far edge.
        coarse = fine
    return coarse


def _along(axis: int, *bounds: int | None) -> tuple[slice, ...]:
    return (slice(None),) * axis + (slice(*bounds),)
