"""Running NumPy's and the codecs' work on every core. Nothing here imports Numba."""

from __future__ import annotations

import collections
import functools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from lpdip_kernels.contract import is_device_array
from lpdip_kernels.machine import thread_count

if TYPE_CHECKING:
    from concurrent.futures import Executor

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
    waiting, results = iter(range(len(items))), {}

    def take_turns() -> None:
        try:
            for index in waiting:
                results[index] = work(items[index])
        finally:
            collections.deque(waiting, 0)  # after an error or Ctrl-C, nobody starts another

    # This thread works too, and waits only for helpers that have begun, so calls may nest.
    helpers = [_pool(threads - 1).submit(take_turns) for _ in range(min(threads, len(items)) - 1)]
    try:
        take_turns()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return [results[index] for index in range(len(items))]


@functools.cache
def _pool(threads: int) -> Executor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(threads, "lpdip-host")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of its threads
