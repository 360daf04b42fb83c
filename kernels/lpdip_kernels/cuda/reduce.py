"""Binding reduce.cu."""

from typing import Literal

import numpy as np

from lpdip_kernels.contract import Array, Chain, Launch
from lpdip_kernels.cuda.runtime.launcher import Launcher, blocks_for
from lpdip_kernels.cuda.runtime.programs import CppProgram

THREADS = 256  # Per block, as in reduce.cu.
WORTH_A_BLOCK = 16 * THREADS  # A row gets one block for about this many values.
SHARED_BYTES = THREADS // 32 * 8  # Each warp of 32 threads leaves one result, at most a float64.


def reduce(
    gpu: Launcher, out: Array, values: Array, kind: Literal["sum", "peak"] = "sum"
) -> Launch:
    program = CppProgram("reduce.cu", "reduce", (("FLOAT64", int(out.dtype == np.float64)),))

    def one_pass(result: Array, source: Array) -> Launch:
        # These are the kernel's `length`, `parts` and `peak`.
        sizes = np.int64(source.size // out.size), result.size // out.size, int(kind == "peak")
        return gpu.call(program, (result.size,), THREADS, (result,), (source, *sizes), SHARED_BYTES)

    enough = blocks_for(8 * gpu.runtime.multiprocessors, out.size)
    parts = min(blocks_for(values.size // out.size, WORTH_A_BLOCK), enough)
    if parts <= 1:
        return one_pass(out, values)
    partial = gpu.scratch((out.size, parts), out.dtype)
    return Chain([one_pass(partial, values), one_pass(out, partial)])
