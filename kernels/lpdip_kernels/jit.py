"""Marking scalar functions that compile into both back ends."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import overload, register_jitable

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
    on_cpu = OPTIONS | options | {"pipeline_class": _HelperCompiler}  # Numba prefers this one.
    overload(function, on_cpu, strict=False, target="cpu")(lambda *_, **__: function)
    return function


class _HelperLibrary(JITCodeLibrary):
    """A helper's code, which is only ever linked into a kernel, and is optimised there.

    Numba would optimise each helper and generate machine code for it, and again for each helper
    that calls it. That is half the time of a first run.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for shared in self._shared_module.functions:
            if not shared.is_declaration:
                shared.linkage = "linkonce_odr"
                self._final_module.get_function(shared.name).linkage = "internal"
        super()._optimize_final_module()  # It finds nothing that is used, and so leaves no code.


class _HelperCompiler(Compiler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), "helper")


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
