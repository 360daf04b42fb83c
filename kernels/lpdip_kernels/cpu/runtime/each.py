"""A formula as a loop over its elements."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from lpdip_kernels.contract import Launch
from lpdip_kernels.cpu.runtime import threads
from lpdip_kernels.cpu.runtime.compiler import native
from lpdip_kernels.cpu.runtime.tasks import pointer
from lpdip_kernels.jit import typed

ELEMENTS_WORTH_A_THREAD = 128  # few, since one may be a whole pixel or line


@intrinsic(prefer_literal=True)
def _promise_no_overlap(_: Any, apart: Any) -> Any:
    """Tell LLVM that the caller's arrays are apart, or it may neither hoist loads nor vectorise."""

    def generate(context: Any, builder: Any, *_: Any) -> None:
        for argument in context.call_conv.get_arguments(builder.function):
            if apart.literal_value and isinstance(argument.type, ir.PointerType):
                argument.add_attribute("noalias")

    return numba.void(apart), generate


@functools.cache
def _loop_over(formula: Callable[..., None], apart: bool) -> Any:
    def loop(part: int, parts: int, count: int, arguments: tuple[Any, ...]) -> None:
        _promise_no_overlap(apart)
        for index in range(count * part // parts, count * (part + 1) // parts):
            formula(index, *arguments)

    loop.__name__ = formula.__name__
    return native(loop)


def each(formula: Callable[..., None], count: int, *arguments: Any) -> Launch:
    values = list(map(typed, arguments))
    pairs = itertools.combinations([a for a in values if isinstance(a, np.ndarray)], 2)
    loop = _loop_over(formula, not any(np.may_share_memory(*pair) for pair in pairs))
    bare = tuple(pointer(a) if isinstance(a, np.ndarray) else a for a in values)
    return threads.spread(loop, threads.parts_for(count, ELEMENTS_WORTH_A_THREAD), int(count), bare)
