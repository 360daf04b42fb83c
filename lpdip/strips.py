"""Working through a large array in strips of rows, so that temporaries stay in the cache."""

import math
from collections.abc import Callable
from typing import TypeVar

from lpdip_kernels import Array, is_device_array
from lpdip_kernels.host import in_threads

STRIP_VALUES = 2**17  # Half a MiB of float32.

Result = TypeVar("Result")


def strips(shape: tuple[int, ...], values: int = STRIP_VALUES) -> list[slice]:
    """Slices of the first axis that each hold about `values` values, and at least one row."""
    rows = max(1, values // max(1, math.prod(shape[1:])))
    return [slice(top, min(top + rows, shape[0])) for top in range(0, shape[0], rows)]


def for_each_strip(
    work: Callable[[slice], Result], array: Array, values: int = STRIP_VALUES
) -> list[Result]:
    """`work(rows)` for each strip of `array`, on every core. The results come in order."""
    return in_threads(work, strips(array.shape, values), array)


def for_each_slab(work: Callable[[tuple[slice, slice]], Result], images: Array) -> list[Result]:
    """`work(index)` for each *slab* of (count, *shape) `images`: the same strip of rows of each.

    On a GPU there is one slab, of all the rows. The strips do not depend on the count of images, so
    neither does the rounding of an image's sums.
    """
    values = images.size if is_device_array(images) else STRIP_VALUES
    slabs = [(slice(None), rows) for rows in strips(images.shape[1:], values)]
    return in_threads(work, slabs, images)
