"""Vectors for Numba, as generic LLVM that suits AVX2, AVX-512 and NEON alike.

Kernels step through channels in `Lanes` of eight, which LLVM splits where registers are
narrower. Only the loops that arithmetic limits use the host's own `REGISTER_LANES`.
"""

import contextlib
import platform
from collections.abc import Iterator
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from lpdip_kernels.cpu.runtime.operators import emit_call, emit_vector_call
from lpdip_kernels.primitives import Lanes

STEP = 8  # the floats that `load` and `store` move, and the multiple that channels are padded to
LINE = 16  # floats in a cache line

X86 = platform.machine().lower() in ("x86_64", "amd64")
INT32 = ir.IntType(32)


def _registers() -> tuple[int, int]:
    """The floats in one vector register, and the number of registers."""
    features = numba.config.CPU_FEATURES
    flags = (codegen.get_host_cpu_features() if features is None else features).split(",")
    if "+avx512f" in flags:
        return 16, 32
    if "+avx" in flags:
        return 8, 16
    return 4, 16 if X86 else 32


REGISTER_LANES, REGISTERS = _registers()


def emit_step(builder: Any, pointer: Any, stride: Any, count: Any) -> Any:
    count = stride.type(count) if isinstance(count, int) else count
    return builder.gep(pointer, [builder.mul(stride, count)])


def emit_load(builder: Any, pointer: Any, lanes: int) -> Any:
    kind = ir.VectorType(pointer.type.pointee, lanes)
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=4)


def emit_store(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=4)


def emit_splat(builder: Any, scalar: Any, lanes: int) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    first = builder.insert_element(blank, scalar, INT32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(INT32, lanes), None))


def emit_multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return emit_vector_call(builder, "fmuladd.{}", addend.type, addend.type, left, right, addend)


@contextlib.contextmanager
def emit_loop(builder: Any, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
    """A loop that LLVM leaves rolled, which saves much of its time. It yields the index."""
    with builder.if_then(builder.icmp_signed("<", start, stop), likely=True):
        entry, body, after = (
            builder.block,
            builder.append_basic_block(),
            builder.append_basic_block(),
        )
        builder.branch(body)
        builder.position_at_end(body)
        index = builder.phi(start.type)
        yield index
        following = builder.add(index, start.type(step), flags=["nsw"])
        index.add_incoming(start, entry)
        index.add_incoming(following, builder.block)
        latch = builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
        rolled = builder.module.add_metadata(["llvm.loop.unroll.disable"])
        loop = builder.module.add_metadata([body.name])
        # LLVM requires a loop's metadata to have itself as its first operand, which makes it
        # unique. The hint that follows stops the loop from being unrolled.
        loop.operands = (loop, rolled)
        latch.set_metadata("llvm.loop", loop)
        builder.position_at_end(after)


@intrinsic
def load(_: Any, pointer: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return emit_load(builder, values[0], STEP)

    return Lanes(pointer.dtype, STEP)(pointer), generate


@intrinsic
def store(_: Any, pointer: Any, vector: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        emit_store(builder, *values)

    return types.void(pointer, Lanes(pointer.dtype, STEP)), generate


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """One number, as float32, in every lane."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return emit_splat(builder, values[0], STEP)

    return Lanes(types.float32, STEP)(types.float32), generate


@intrinsic
def widen(_: Any, vector: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.fpext(values[0], ir.VectorType(ir.DoubleType(), STEP))

    return Lanes(types.float64, STEP)(vector), generate


def emit_prefetch(builder: Any, pointer: Any, level: int) -> None:
    """Start to fetch a line into this level of the cache. The address need not be valid."""
    address, read, data = builder.bitcast(pointer, cgutils.voidptr_t), INT32(0), INT32(1)
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, INT32(4 - level), data)


@intrinsic
def prefetch(_: Any, pointer: Any, floats: Any) -> Any:
    """Start to fetch so many floats into the second-level cache."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        with emit_loop(builder, values[1].type(0), values[1], LINE) as index:
            emit_prefetch(builder, builder.gep(values[0], [index]), 2)

    return types.void(pointer, types.intp), generate
