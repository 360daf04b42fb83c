"""Marking scalar functions that compile into both back ends."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}


def formula(function: Function) -> Function:
    """Let CPU and CUDA kernels call `function`, inlined. It stays callable from Python.

    A bare `0.5` or `2` would turn float32 into float64: write `float32(0.5)`. NaN tests survive.
    On a GPU, float32 division is good to two units in the last place, for divisors below 2**126.
    """
    return jitable(function, forceinline=True)


def jitable(function: Function, **options: Any) -> Function:
    """Let kernels call `function`, which Numba compiles with these options beside the usual."""
    function.jit_options = OPTIONS | options  # type: ignore[attr-defined]  # for its fingerprint
    register_jitable(**OPTIONS | options)(function)
    return function


def typed(argument: Any) -> Any:
    """An argument of `Kernels.each` as its body gets it."""
    if isinstance(argument, np.generic):
        return argument
    if isinstance(argument, int):
        return np.int64(argument)
    if isinstance(argument, float):
        return np.float32(argument)
    if not argument.flags.c_contiguous:
        raise ValueError("kernels take contiguous arrays")
    return argument.reshape(-1)
