"""Mapping a function over an executor, in order and with a bound on the work that is waiting."""

import collections
from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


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
