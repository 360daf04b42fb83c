"""Arithmetic for `Lanes`, so that scalar formulas run on SIMD registers, and `pointer + offset`."""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from lpdip_kernels.primitives import Lanes, common, widened


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


def emit_call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def emit_vector_call(builder: Any, name: str, vector: Any, result: Any, *arguments: Any) -> Any:
    """Call an LLVM intrinsic whose name has a place for the type of `vector`."""
    name = "llvm." + name.format(f"v{vector.count}{vector.element.intrinsic_name}")
    return emit_call(builder, name, result, *arguments)


def _define(function: Any, arity: int, emit: Callable[..., Any], compares: bool = False) -> None:
    def result(*kinds: Any) -> Any:
        if not any(isinstance(kind, Lanes) for kind in kinds):
            return None
        return Lanes(types.boolean, common(*kinds).count) if compares else common(*kinds)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, pairs = common(*signature.args), zip(arguments, signature.args, strict=True)
        return emit(builder, *(widened(context, builder, *pair, to) for pair in pairs))

    typer = (lambda a: result(a)) if arity == 1 else (lambda a, b: result(a, b))
    type_callable(function)(lambda _: typer)
    mixes = [(Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)]
    for kinds in [(Lanes,)] if arity == 1 else mixes:
        lower_builtin(function, *kinds)(lower)


def _moved_pointer(pointer: Any, offset: Any) -> Any:
    matches = isinstance(pointer, types.CPointer) and isinstance(offset, types.Integer)
    return pointer if matches else None


def _define_all() -> None:
    for name, instruction in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
        for function in getattr(operator, name), getattr(operator, "i" + name):
            _define(function, 2, getattr(ir.IRBuilder, instruction))
    for function, sign in (operator.lt, "<"), (operator.gt, ">"), (operator.ge, ">="):
        _define(function, 2, lambda b, x, y, sign=sign: b.fcmp_ordered(sign, x, y), compares=True)
    for call, arity, name in (
        (abs, 1, "fabs"),
        (math.sqrt, 1, "sqrt"),
        (math.copysign, 2, "copysign"),
    ):
        _define(
            call,
            arity,
            lambda b, *x, n=name: emit_vector_call(b, n + ".{}", x[0].type, x[0].type, *x),
        )
    for function in operator.add, operator.iadd:
        type_callable(function)(lambda _: _moved_pointer)
        lower_builtin(function, types.CPointer, types.Integer)(
            lambda _, builder, __, values: builder.gep(values[0], values[1:])
        )


_define_all()
