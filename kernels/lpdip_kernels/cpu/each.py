"""A formula as a loop over its elements."""

import functools
import types
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from lpdip_kernels.contract import Launch
from lpdip_kernels.cpu import threads
from lpdip_kernels.cpu.compiler import native
from lpdip_kernels.cpu.tasks import pointer
from lpdip_kernels.jit import typed
from lpdip_kernels.sources import fingerprint

ELEMENTS_WORTH_A_THREAD = 1024

body: Any = None  # each copy of `_loop` has its own


@intrinsic
def pointers(_: Any, values: Any) -> Any:
    """A tuple with its arrays as bare pointers, which spares each index a test of its sign."""
    is_array = [isinstance(kind, numba.types.Array) for kind in values]
    result = numba.types.Tuple(
        [numba.types.CPointer(k.dtype) if a else k for k, a in zip(values, is_array, strict=True)]
    )

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        items = [builder.extract_value(arguments[0], i) for i in range(len(values))]
        for i, kind in enumerate(values):
            if is_array[i]:
                items[i] = context.make_array(kind)(context, builder, items[i]).data
        return context.make_tuple(builder, result, items)

    return result(values), generate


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
