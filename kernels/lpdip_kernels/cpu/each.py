"""A formula as a loop over its elements."""

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from lpdip_kernels.contract import Launch
from lpdip_kernels.cpu import threads
from lpdip_kernels.cpu.compiler import native
from lpdip_kernels.cpu.tasks import pointer
from lpdip_kernels.jit import typed
from lpdip_kernels.sources import fingerprint

ELEMENTS_WORTH_A_THREAD = 128  # few, since one may be a whole pixel or line

body: Any = None  # each copy of `_loop` has its own


def _loop(part: int, parts: int, count: int, arguments: tuple[Any, ...]) -> None:
    for index in range(count * part // parts, count * (part + 1) // parts):
        body(index, *arguments)


@functools.cache
def _loop_over(formula: Callable[..., None]) -> Any:
    # A closure would do, but Numba cannot cache one.
    loop = types.FunctionType(_loop.__code__, {**globals(), "body": formula})
    loop.__qualname__ = f"{formula.__name__}_{fingerprint(formula.__code__.co_filename)}"
    return native(loop)


def each(formula: Callable[..., None], count: int, *arguments: Any) -> Launch:
    bare = [pointer(a) if isinstance(a, np.ndarray) else a for a in map(typed, arguments)]
    parts = threads.parts_for(count, ELEMENTS_WORTH_A_THREAD)
    return threads.spread(_loop_over(formula), parts, int(count), tuple(bare))
