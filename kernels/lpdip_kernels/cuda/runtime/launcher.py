"""What the bindings of all the CUDA C++ kernels share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lpdip_kernels.contract import Array, Operand
from lpdip_kernels.cuda.runtime.driver import Runtime
from lpdip_kernels.cuda.runtime.programs import NULL, Call, CppProgram


@dataclass(eq=False)
class Launcher:
    runtime: Runtime
    storage: np.dtype

    def scratch(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        with self.runtime.selected():
            return self.runtime.xp.empty(shape, dtype)

    def widest(self, dtype: np.dtype) -> int:
        """The most columns of a product. Only Hopper's operands take no registers."""
        return 32 if dtype == np.float32 else 128 if self.runtime.architecture == 90 else 64

    def resident_blocks(self, shared_bytes: int, by_registers: int) -> int:
        """How many blocks a multiprocessor holds at once. Each takes 1 KiB for itself."""
        return min((self.runtime.shared_bytes + 1024) // (shared_bytes + 1024), by_registers)

    def even_blocks(self, jobs: int, resident: int, others: int) -> int:
        """The fewest blocks that share `jobs` in as few rounds as the GPU allows, when the grid
        has `others` for each of them."""
        most = max(self.runtime.multiprocessors * resident // others, 1)
        return blocks_for(jobs, blocks_for(jobs, most))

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
