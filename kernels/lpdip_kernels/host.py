"""Running NumPy's and the codecs' work on every core. Nothing here imports Numba."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from lpdip_kernels.cpu.machine import thread_count
from lpdip_kernels.devices import is_device_array

__all__ = ["in_threads", "thread_count"]

Item = TypeVar("Item")
Result = TypeVar("Result")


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
