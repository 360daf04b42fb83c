"""Checking, before the first kernel runs, that Numba's private calling convention is as expected.

A change to it would otherwise corrupt memory in silence.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from lpdip_kernels.cpu.runtime.compiler import UnsupportedNumba, native
from lpdip_kernels.cpu.runtime.tasks import Task, pointer


@native
def _echo(part: int, parts: int, out: Any, fails: bool, numbers: Any, view: Any) -> None:
    """It reads no address but `out`, so that a muddled array is reported and not followed."""
    if fails:
        raise RuntimeError
    out[0], out[1], out[2], out[3] = part, parts, numbers[0], numbers[1]
    out[4], out[5], out[6] = view.ctypes.data, view.size, view.itemsize
    out[7], out[8], out[9], out[10] = view.shape[0], view.shape[1], view.strides[0], view.strides[1]


def check(run: Callable[[Task], int]) -> None:
    """Raise unless arguments arrive and exceptions come back, when `run` runs a task."""
    out, view = np.zeros(11), np.zeros((6, 10), np.int16)[::2, ::2]
    numbers = -(2**40), np.float32(0.5)
    failures = [
        run(Task(_echo, 1, (pointer(out), fails, numbers, view))) for fails in (True, False)
    ]
    expected: list[Any] = [
        0,
        1,
        *numbers,
        view.ctypes.data,
        view.size,
        2,
        *view.shape,
        *view.strides,
    ]
    if failures != [1, 0] or out.tolist() != list(map(float, expected)):
        raise UnsupportedNumba("calling convention")
