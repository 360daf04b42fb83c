"""Mapping a function over an executor, in order and with a bound on the work that is waiting."""

import collections
import multiprocessing
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

from lpdip_kernels import Kernels, open_kernels
from lpdip_kernels.cuda import discovery

Item = TypeVar("Item")
Result = TypeVar("Result")


def start(executor: Any) -> None:
    """Check a caller's `executor`, and start its processes. Call this before opening any device.

    A pool forks at its first task, and CUDA does not work in a fork of a process that has used it.
    """
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor must be an Executor or a Dask Client, not {executor!r}")
    if isinstance(executor, ProcessPoolExecutor):
        executor.submit(int)


def open_on_worker(device: str, like: Any = None) -> Kernels:
    """`open_kernels`, where a pool's processes take the machine's GPUs in turn."""
    number = multiprocessing.current_process().name.rpartition("-")[2]  # As in "ForkProcess-3".
    if device in ("auto", "cuda") and number.isdecimal() and (count := discovery.gpu_count()) > 1:
        device = f"cuda:{int(number) % count}"
    return open_kernels(device, like)


def in_order(
    executor: Any, work: Callable[..., Result], items: Iterable[Item], window: int, *shared: Any
) -> Generator[tuple[Item, Callable[[], Result]], None, None]:
    """Each item, with a call that waits for `work(*shared, item)` or raises what that raised.

    `executor` is a `concurrent.futures.Executor` or a Dask client. At most `window` items are
    submitted and not yet taken, which bounds the memory. The fixed order makes floating-point sums
    of the results repeatable. Close the generator to cancel the work that has not begun.
    """
    waiting: collections.deque[tuple[Item, Any]] = collections.deque()

    def oldest() -> Generator[tuple[Item, Callable[[], Result]], None, None]:
        yield waiting[0][0], waiting[0][1].result
        waiting.popleft()

    if shared and hasattr(executor, "scatter"):  # Dask then sends them to each worker only once.
        shared = tuple(executor.scatter(list(shared), hash=False))
    try:
        for item in items:
            waiting.append((item, executor.submit(work, *shared, item)))
            if len(waiting) >= window:
                yield from oldest()
        while waiting:
            yield from oldest()
    finally:
        for _, future in waiting:
            future.cancel()
