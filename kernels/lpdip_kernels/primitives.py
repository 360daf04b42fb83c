"""Single instructions that formulas are built from.

Each takes float32 or float64 numbers, on either device, or the CPU's `Lanes` of them, so that one
formula serves a GPU thread and a SIMD register. Only `select` also runs in Python.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

FUSE = ["contract"]


class Lanes(types.Type):
    """`count` floats or booleans side by side. Their arithmetic is in `cpu.runtime.operators`."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"{dtype}x{count}")


def common(*kinds: Any) -> Any:
    """The type in which floats and lanes of them are combined."""
    lanes = [kind for kind in kinds if isinstance(kind, Lanes)]
    return lanes[0] if lanes else max(kinds, key=lambda kind: kind.bitwidth)


def widened(context: Any, builder: Any, value: Any, kind: Any, to: Any) -> Any:
    if isinstance(kind, Lanes):
        return value
    if not isinstance(to, Lanes):
        return context.cast(builder, value, kind, to)
    empty = ir.Constant(context.get_value_type(to), ir.Undefined)
    first = builder.insert_element(
        empty, context.cast(builder, value, kind, to.dtype), ir.IntType(32)(0)
    )
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), to.count)(None))


def _format(kind: Any) -> np.finfo:
    return np.finfo(str(kind.dtype if isinstance(kind, Lanes) else kind))


def _bits(kind: Any) -> Any:
    """The LLVM integer type of the same size."""
    integer = ir.IntType(_format(kind).bits)
    return ir.VectorType(integer, kind.count) if isinstance(kind, Lanes) else integer


def _choice(a: Any, b: Any, condition: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    kind = common(a, b)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        first = widened(context, builder, arguments[-2], a, kind)
        second = widened(context, builder, arguments[-1], b, kind)
        return builder.select(condition(builder, arguments[0], first, second), first, second)

    return kind, generate


def select(condition: Any, a: Any, b: Any) -> Any:
    """A choice without a branch."""
    return a if condition else b


@overload(select, jit_options={"forceinline": True}, strict=False)
def _compiled_select(condition: Any, a: Any, b: Any) -> Any:
    return lambda condition, a, b: _select(condition, a, b)


@intrinsic
def _select(_: Any, condition: Any, a: Any, b: Any) -> Any:
    kind, generate = _choice(a, b, lambda builder, given, a, b: given)
    return kind(condition, a, b), generate


@intrinsic
def smaller(_: Any, a: Any, b: Any) -> Any:
    """The smaller, or `b` if either is NaN."""
    kind, generate = _choice(a, b, lambda builder, _, a, b: builder.fcmp_ordered("<", a, b))
    return kind(a, b), generate


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    """The larger, or `b` if either is NaN."""
    kind, generate = _choice(a, b, lambda builder, _, a, b: builder.fcmp_ordered(">", a, b))
    return kind(a, b), generate


def inverse_root(x: Any) -> Any:
    """1 / √x. Lanes refine the CPU's estimate, to 3 units in the last place; 0 may give NaN."""
    return np.float32(1) / math.sqrt(x)


@overload(inverse_root, jit_options={"forceinline": True, "error_model": "numpy"}, strict=False)
def _compiled_inverse_root(x: Any) -> Any:
    return (lambda x: _estimated_inverse_root(x)) if isinstance(x, Lanes) else inverse_root


@intrinsic
def _estimated_inverse_root(_: Any, x: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        real, flags = arguments[0].type, ["afn", "arcp", *FUSE]
        name = f"llvm.sqrt.v{real.count}{real.element.intrinsic_name}"
        sqrt = cgutils.get_or_insert_function(builder.module, ir.FunctionType(real, [real]), name)
        return builder.fdiv(real(1.0), builder.call(sqrt, arguments, fastmath=flags), flags=flags)

    return x(x), generate


@intrinsic
def anywhere(_: Any, condition: Any) -> Any:
    """Whether `condition` holds in any lane."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        if not isinstance(condition, Lanes):
            return arguments[0]
        packed = builder.bitcast(arguments[0], ir.IntType(condition.count))
        return builder.icmp_unsigned("!=", packed, packed.type(0))

    return types.boolean(condition), generate


@intrinsic
def like(_: Any, model: Any, value: Any) -> Any:
    """`value` in the type of `model`."""
    return model(model, value), lambda c, builder, _, args: widened(
        c, builder, args[1], value, model
    )


@intrinsic
def put(_: Any, values: Any, index: Any, value: Any) -> Any:
    """The tuple `values` with one item replaced. Once a loop is unrolled, this costs nothing."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        result, place, item = arguments
        item = widened(context, builder, item, value, values.dtype)
        for i in range(len(values)):
            here = builder.icmp_signed("==", place, place.type(i))
            chosen = builder.select(here, item, builder.extract_value(result, i))
            result = builder.insert_value(result, chosen, i)
        return result

    return values(values, types.intp, value), generate


@intrinsic
def repeated(_: Any, value: Any, model: Any) -> Any:
    """A tuple as long as `model`."""
    result = types.UniTuple(value, len(model))
    return result(value, model), lambda c, b, _, x: c.make_tuple(b, result, x[:1] * len(model))


@intrinsic
def nearest_power(_: Any, x: Any) -> Any:
    """The integer n nearest to x, as a float, and 2**n, for n within the type's exponents."""
    form, bits, result = _format(x), _bits(x), types.UniTuple(x, 2)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        real = arguments[0].type
        # Adding this rounds, and leaves the biased exponent in the lowest bits.
        shifter = real(1.5 * 2.0**form.nmant + form.maxexp - 1)
        shifted = builder.fadd(arguments[0], shifter)
        power = builder.shl(builder.bitcast(shifted, bits), bits(form.nmant))
        pair = builder.fsub(shifted, shifter), builder.bitcast(power, real)
        return context.make_tuple(builder, result, pair)

    return result(x), generate


@intrinsic
def split_exponent(_: Any, x: Any) -> Any:
    """n and m with `x = 2**n * m` and m within a factor √2 of 1, for a positive normal x."""
    form, bits, result = _format(x), _bits(x), types.UniTuple(x, 2)
    lowest = int(np.array(0.5**0.5, form.dtype).view(f"i{form.bits // 8}"))

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        real, pattern = arguments[0].type, builder.bitcast(arguments[0], bits)
        exponent = builder.ashr(builder.sub(pattern, bits(lowest)), bits(form.nmant))
        mantissa = builder.sub(pattern, builder.shl(exponent, bits(form.nmant)))
        short = ir.VectorType(ir.IntType(32), x.count) if isinstance(x, Lanes) else ir.IntType(32)
        whole = builder.sitofp(builder.trunc(exponent, short), real)
        return context.make_tuple(builder, result, (whole, builder.bitcast(mantissa, real)))

    return result(x), generate


def by_precision(single: float, double: float) -> Any:
    """A function of x that gives one of two constants, in x's type."""
    return polynomial([single], [double])


def polynomial(single: list[float], double: list[float]) -> Any:
    """A function of x, with coefficients from the constant up for float32 and for float64."""

    @intrinsic
    def evaluate(_: Any, x: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            real = arguments[0].type
            terms, power = [*map(real, single if _format(x).bits == 32 else double)], arguments[0]
            while len(terms) > 1:  # Estrin's scheme, whose chain of dependent steps is short
                terms = [
                    builder.fadd(
                        terms[i], builder.fmul(terms[i + 1], power, flags=FUSE), flags=FUSE
                    )
                    if i + 1 < len(terms)
                    else terms[i]
                    for i in range(0, len(terms), 2)
                ]
                power = builder.fmul(power, power)
            return terms[0]

        return x(x), generate

    return evaluate
