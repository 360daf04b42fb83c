"""Running NumPy's and the codecs' work on every core. Nothing here imports Numba."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from lpdip_kernels.contract import is_device_array
from lpdip_kernels.machine import thread_count

__all__ = ["in_threads", "thread_count"]

THREAD_NAME = "lpdip-host"

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], like: Any = None
) -> list[Result]:
    """`work` on each item. It should spend its time without the GIL.

    Work beside a GPU's array `like` stays in this thread, which has its device and its stream.
    """
    is_nested = threading.current_thread().name.startswith(THREAD_NAME)  # the cores are taken
    if len(items) < 2 or is_nested or is_device_array(like) or (threads := thread_count()) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(threads, THREAD_NAME) as pool:
        return list(pool.map(work, items))
