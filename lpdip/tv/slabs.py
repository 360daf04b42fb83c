"""Passes over a stack of images, a strip of one image at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from lpdip.strips import STRIP_VALUES, for_each_strip
from lpdip_kernels import Array, Kernels, is_device_array

Slab = tuple[slice, slice]  # of the images, and of their first axis
Result = TypeVar("Result")


def in_slabs(work: Callable[[Slab], Result], images: Array) -> list[Result]:
    """`work` on each slab of (count, *shape), image by image. A GPU takes the stack whole."""
    if images[0].size <= 2 * STRIP_VALUES or is_device_array(images):
        return [work((slice(None), slice(None)))]
    results = []
    for k, image in enumerate(images):
        one = slice(k, k + 1)
        results += for_each_strip(lambda rows, one=one: work((one, rows)), image, STRIP_VALUES)  # type: ignore[misc]
    return results


def copy_into(out: Array, images: Array) -> Array:
    in_slabs(lambda slab: out.__setitem__(slab, images[slab]), out)
    return out


def cast(kernels: Kernels, images: Array, dtype: DTypeLike) -> Array:
    """An aligned copy."""
    return copy_into(kernels.tv.zeros(images.shape, dtype), images)


def joined(kernels: Kernels, stacks: Sequence[Array], dtype: DTypeLike | None = None) -> Array:
    """The stacks end to end, by default in the widest of their types. One may be left uncopied."""
    dtype = dtype or np.result_type(*(stack.dtype for stack in stacks))
    if len(stacks) == 1 and stacks[0].dtype == dtype and stacks[0].flags.c_contiguous:
        return stacks[0]
    out, first = kernels.xp.empty((sum(map(len, stacks)), *stacks[0].shape[1:]), dtype), 0
    for stack in stacks:
        copy_into(out[first : first + len(stack)], stack)
        first += len(stack)
    return out
