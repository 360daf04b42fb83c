"""Sums and largest magnitudes of rows, in float64 and in a fixed order."""

from typing import Any

import numpy as np

from lpdip_kernels.contract import Array, Launch
from lpdip_kernels.cpu.runtime import threads
from lpdip_kernels.cpu.runtime.compiler import native
from lpdip_kernels.cpu.runtime.tasks import pointer

VALUES_WORTH_A_THREAD = 16384


def _reduce_rows(
    part: int, parts: int, out: Any, values: Any, rows: int, length: int, pieces: int, peak: bool
) -> None:
    """Reduce each of the `pieces` of every row."""
    for index in range(rows * pieces * part // parts, rows * pieces * (part + 1) // parts):
        row, piece = index // pieces, index % pieces
        first = row * length + length * piece // pieces
        last = row * length + length * (piece + 1) // pieces
        if peak:
            # Magnitudes sort as their bits do, with NaN above them all.
            bits = 0
            for place in range(first, last):
                bits = max(bits, np.float64(abs(values[place])).view(np.int64))  # type: ignore
            out[index] = np.int64(bits).view(np.float64)
        else:
            total = 0.0
            for place in range(first, last):
                total += values[place]
            out[index] = total


_kernel = native(_reduce_rows, fastmath={"reassoc"})


def reduce(out: Array, values: Array, kind: str = "sum") -> Launch:
    rows, length, peak = out.size, values.size // out.size, kind == "peak"
    parts = threads.parts_for(values.size, VALUES_WORTH_A_THREAD)
    if parts == 1 or rows >= 8 * parts:
        return threads.spread(_kernel, parts, pointer(out), pointer(values), rows, length, 1, peak)
    pieces = pointer(np.empty(rows * parts, values.dtype))
    return threads.graph(
        [
            threads.spread(_kernel, parts, pieces, pointer(values), rows, length, parts, peak),
            threads.spread(_kernel, 1, pointer(out), pieces, rows, parts, 1, peak),
        ]
    )
