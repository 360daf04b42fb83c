"""Making and copying the arrays of a batch of problems, which are (count, *shape).

A `TVBatch` is what the TV kernels work on: several denoising problems that are solved together.
"""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lpdip.strips import for_each_slab
from lpdip_kernels import Array, Kernels
from lpdip_kernels.tv.contract import TVBatch

State = tuple[Array, Array]  # u and its dual field


def new_batch(
    kernels: Kernels,
    targets: Array,
    source: np.ndarray,
    p: ArrayLike,
    weights: ArrayLike,
    u: Array = None,
    dual: Array = None,
) -> TVBatch:
    """Problem k denoises `targets[source[k]]`, with `weights` on each axis of the gradient.

    `p` and `weights` broadcast over the problems. By default `u` and `dual` are zero.
    """
    count, shape, dtype = len(source), targets.shape[1:], targets.dtype
    return TVBatch(
        targets=targets,
        source=kernels.asarray(source, np.int64),
        p=np.full(count, p, float),
        weights=kernels.asarray(np.full((count, len(shape)), weights), dtype),
        schedules=kernels.xp.ones((count, 4), dtype),
        u=kernels.tv.zeros((count, *shape), dtype) if u is None else u,
        dual=kernels.tv.zeros((count, len(shape), *shape), dtype) if dual is None else dual,
    )


def per_image(kernels: Kernels, values: np.ndarray, like: Array) -> Array:
    """One value for each image of `like`, ready to broadcast."""
    return kernels.asarray(values.reshape(-1, *[1] * (like.ndim - 1)), like.dtype)


def copy_into(out: Array, images: Array) -> Array:
    """`out[...] = images`, on every core."""
    for_each_slab(lambda slab: out.__setitem__(slab, images[slab]), out)
    return out


def aligned_copy(kernels: Kernels, images: Array, dtype: DTypeLike) -> Array:
    """A copy in `dtype`, laid out in memory as the TV kernels need."""
    return copy_into(kernels.tv.zeros(images.shape, dtype), images)
