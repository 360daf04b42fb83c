"""Vectors and pointers for Numba, as generic LLVM that suits AVX2, AVX-512 and NEON alike.

Kernels step through channels in `Vector`s of eight, which LLVM splits where registers are
narrower. Only the loops that arithmetic limits use the host's own `LANES`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

STEP = 8  # the lanes of a `Vector`, and the multiple that channels are padded to
LINE = 16  # floats in a cache line

INT32 = ir.IntType(32)


def _registers() -> tuple[int, int]:
    """The floats in one vector register, and the number of registers."""
    features = numba.config.CPU_FEATURES
    flags = (codegen.get_host_cpu_features() if features is None else features).split(",")
    if "+avx512f" in flags:
        return 16, 32
    if "+avx" in flags:
        return 8, 16
    return 4, 16 if "+sse2" in flags else 32


LANES, REGISTERS = _registers()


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
    name = f"llvm.fmuladd.v{addend.type.count}f32"
    return emit_call(builder, name, addend.type, [left, right, addend])


def emit_call(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def emit_prefetch(builder: Any, pointer: Any) -> None:
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    read, second_level, data = INT32(0), INT32(2), INT32(1)
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, read, second_level, data])


class Vector(types.Type):
    """`STEP` floats, with `+`, `-` and `*`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, STEP))


def _define(operators: tuple[Any, ...], kinds: tuple[type, type], emit: Callable[..., Any]) -> None:
    """Give operators on two `kinds` a result of the left one's type."""

    def typer(left: Any, right: Any) -> Any:
        return left if isinstance(left, kinds[0]) and isinstance(right, kinds[1]) else None

    for each in operators:
        type_callable(each)(lambda _: typer)
        lower_builtin(each, *kinds)(lambda _, builder, __, values: emit(builder, *values))


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, *values: getattr(builder, instruction)(*values, flags=["contract"])


_define((operator.add, operator.iadd), (Vector, Vector), _arithmetic("fadd"))
_define((operator.sub, operator.isub), (Vector, Vector), _arithmetic("fsub"))
_define((operator.mul, operator.imul), (Vector, Vector), _arithmetic("fmul"))
_define(
    (operator.add, operator.iadd),
    (types.CPointer, types.Integer),
    lambda builder, pointer, offset: builder.gep(pointer, [offset]),
)


@intrinsic
def load(_: Any, pointer: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return emit_load(builder, values[0], STEP)

    return Vector(pointer.dtype)(pointer), generate


@intrinsic
def store(_: Any, pointer: Any, vector: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        emit_store(builder, *values)

    return types.void(pointer, Vector(pointer.dtype)), generate


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """One number, as float32, in every lane."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return emit_splat(builder, values[0], STEP)

    return Vector(types.float32)(types.float32), generate


@intrinsic
def widen(_: Any, vector: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.fpext(values[0], ir.VectorType(ir.DoubleType(), STEP))

    return Vector(types.float64)(vector), generate


@intrinsic
def where_positive(_: Any, test: Any, positive: Any, other: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        zero = ir.Constant(values[0].type, None)
        return builder.select(builder.fcmp_ordered(">", values[0], zero), *values[1:])

    return positive(test, positive, other), generate


@intrinsic
def prefetch(_: Any, pointer: Any) -> Any:
    """Start to fetch a cache line. The address need not be valid."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        emit_prefetch(builder, values[0])

    return types.void(pointer), generate
