"""Working memory that launches share, since no two of one back end run at once."""

import itertools
import math

import numpy as np
from numpy.typing import DTypeLike

from lpdip_kernels.cpu.runtime import threads
from lpdip_kernels.cpu.runtime.simd import LINE

COMMON = -1  # the place of what every thread reads
LEAST_FLOATS = 2**21  # pages that are never touched cost nothing


def skewed(floats: int) -> int:
    """An odd number of cache lines: a stride at which rows do not fight for the same cache sets."""
    return (-(-floats // LINE) | 1) * LINE


def aligned_array(shape: tuple[int, ...], dtype: DTypeLike, zeroed: bool = False) -> np.ndarray:
    size, line = math.prod(shape) * np.dtype(dtype).itemsize, 4 * LINE
    block = (np.zeros if zeroed else np.empty)(size + line, np.uint8)
    first = -block.ctypes.data % line
    return block[first : first + size].view(dtype).reshape(shape)


class Scratch:
    """A place for each thread, so that its lines stay in its own cache from launch to launch."""

    def __init__(self) -> None:
        self._places = np.empty((0, 0), np.float32)

    @property
    def stride(self) -> int:
        """The floats from one thread's place to the next, as of the last `take`."""
        return self._places.shape[1]

    def take(self, place: int, *sizes: int) -> list[np.ndarray]:
        """Aligned float32 arrays, apart from each other, that keep nothing between launches."""
        starts = [0, *itertools.accumulate(map(skewed, sizes))]
        if starts[-1] > self.stride:
            # Earlier launches keep the old block.
            shape = threads.count() + 1, skewed(max(2 * starts[-1], LEAST_FLOATS))
            self._places = aligned_array(shape, np.float32)
        return [
            self._places[place, at : at + size] for at, size in zip(starts, sizes, strict=False)
        ]
