"""Running NumPy's and the codecs' work on every core. Nothing here imports Numba."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from lpdip_kernels.cpu import machine
from lpdip_kernels.devices import is_device_array

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """NUMBA_NUM_THREADS, or else the cores that this process may use."""
    if (asked := os.environ.get("NUMBA_NUM_THREADS", "").strip()).isdecimal():
        return max(int(asked), 1)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, machine.core_quota())


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], like: Any = None
) -> list[Result]:
    """`work` on each item. It should spend its time without the GIL.

    Work beside a GPU's array `like` stays in this thread, which has its device and its stream.
    """
    if len(items) < 2 or is_device_array(like) or (threads := thread_count()) < 2:
        return list(map(work, items))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads, "lpdip") as pool:
        return list(pool.map(work, items))
