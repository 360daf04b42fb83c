"""Working memory that launches share, since no two of one back end run at once."""

import numpy as np

from lpdip_kernels.cpu.simd import LINE


def skewed(floats: int) -> int:
    """An odd number of cache lines: a stride at which rows do not fight for the same cache sets."""
    return (-(-floats // LINE) | 1) * LINE


class Scratch:
    def __init__(self) -> None:
        self._floats = np.empty(0, np.float32)

    def take(self, *sizes: int) -> list[np.ndarray]:
        """Aligned float32 arrays, apart from each other, that keep nothing between launches."""
        spans = [skewed(size) for size in sizes]
        if sum(spans) > self._floats.size:
            # Earlier launches keep the old block. Pages that are never touched cost nothing.
            block = np.empty(max(2 * sum(spans), 2**21) + LINE, np.float32)
            self._floats = block[-block.ctypes.data // block.itemsize % LINE :]
        arrays, start = [], 0
        for size, span in zip(sizes, spans, strict=True):
            arrays.append(self._floats[start : start + size])
            start += span
        return arrays
