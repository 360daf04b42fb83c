"""What the bindings of all the CUDA C++ kernels share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lpdip_kernels.contract import Array, Operand
from lpdip_kernels.cuda.programs import NULL, Call, CppProgram
from lpdip_kernels.cuda.runtime import Runtime


@dataclass(eq=False)
class Launcher:
    runtime: Runtime
    storage: np.dtype

    def scratch(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        with self.runtime.selected():
            return self.runtime.xp.empty(shape, dtype)

    def program(self, file: str, entry: str, **macros: int) -> CppProgram:
        return CppProgram(
            file, entry, (("FLOAT32", int(self.storage == np.float32)), *macros.items())
        )

    def call(
        self,
        program: CppProgram,
        grid: tuple[int, ...],
        threads: int,
        outputs: tuple[Any, ...],
        inputs: tuple[Any, ...],
        shared_bytes: int = 0,
    ) -> Call:
        """None becomes a null pointer, an int an int32, and a float a float32."""
        arguments = tuple(map(_argument, (*outputs, *inputs)))
        return Call(self.runtime, program, grid, threads, arguments, shared_bytes, len(outputs))


def operand_arguments(x: Operand) -> tuple[Any, ...]:
    return x.values, x.scale, x.shift, float(x.slope)


def blocks_for(count: int, each: int) -> int:
    return -(-count // each)


def _argument(value: Any) -> Any:
    if value is None:
        return NULL
    if isinstance(value, np.generic):
        return value
    if isinstance(value, int):
        return np.int32(value)
    return np.float32(value) if isinstance(value, float) else value
