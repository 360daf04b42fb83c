"""Running a compiled kernel on every core."""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba

from lpdip_kernels.contract import Chain, Launch


def count() -> int:
    """The number of threads, which NUMBA_NUM_THREADS sets."""
    return numba.config.NUMBA_NUM_THREADS


def describe() -> str:
    return f"{count()} threads"


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(count() - 1, 1))


def spread(kernel: Callable[..., None], parts: int, *arguments: Any) -> Launch:
    """Bind `kernel(part, parts, *arguments)`, to run once for each of `parts <= count()` parts."""

    def launch() -> None:
        others = [_pool().submit(kernel, part, parts, *arguments) for part in range(1, parts)]
        kernel(0, parts, *arguments)
        for other in others:
            other.result()

    return launch


def graph(launches: Iterable[Launch]) -> Launch:
    return Chain(launches)
