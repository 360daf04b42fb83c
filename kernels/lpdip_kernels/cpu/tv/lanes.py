"""Loads and stores of `Lanes` that may overhang the end of an image."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from lpdip_kernels.cpu.runtime.operators import emit_vector_call
from lpdip_kernels.cpu.runtime.simd import REGISTER_LANES
from lpdip_kernels.primitives import Lanes, widened

BYTES = 128  # Several registers, whose long chains of dependent instructions then overlap.
# Newton's method is one very long chain, which takes four registers side by side to hide.
WIDENING = max(4 * 4 * REGISTER_LANES // BYTES, 1)


class Wide(NamedTuple):
    """Given as the `end` of a load, it asks for `WIDENING` times as many lanes."""

    end: Any


def _lanes_of(pointer: Any, end: Any = None) -> Lanes:
    size = BYTES * WIDENING if isinstance(end, types.BaseTuple) else BYTES
    return Lanes(pointer.dtype, 8 * size // pointer.dtype.bitwidth)


def _is_unchecked(end: Any) -> bool:
    return (end[0] if isinstance(end, types.BaseTuple) else end) == types.none


def _address(context: Any, builder: Any, lanes: Lanes, pointer: Any, index: Any) -> Any:
    vector = context.get_value_type(lanes)
    return builder.bitcast(builder.gep(pointer, [index]), vector.as_pointer())


def _within(context: Any, builder: Any, lanes: Lanes, index: Any, end: Any) -> Any:
    """Which lanes, counted from `index`, lie in `range(end)`."""
    end = end if isinstance(end.type, ir.IntType) else builder.extract_value(end, 0)
    kind = Lanes(types.int32, lanes.count)
    places = context.get_value_type(kind)(list(range(lanes.count)))

    def from_lane(first: Any) -> Any:
        for sign, limit in (">", first.type(0)), ("<", first.type(lanes.count)):
            first = builder.select(builder.icmp_signed(sign, first, limit), first, limit)
        return builder.icmp_signed(">=", places, widened(context, builder, first, types.intp, kind))

    beyond = from_lane(builder.sub(end, index))
    return builder.and_(from_lane(builder.neg(index)), builder.not_(beyond))


@intrinsic
def width(_: Any, pointer: Any) -> Any:
    """How many values `load` and `store` move."""
    return types.intp(pointer), lambda c, *_: c.get_constant(types.intp, _lanes_of(pointer).count)


@intrinsic
def load(_: Any, pointer: Any, index: Any, end: Any) -> Any:
    """The values from `index` on. Unless `end` is None, those outside `range(end)` are zeros."""
    lanes = _lanes_of(pointer, end)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = _address(context, builder, lanes, *arguments[:2])
        vector = context.get_value_type(lanes)
        if _is_unchecked(end):
            return builder.load(address, align=4, typ=vector)
        mask = _within(context, builder, lanes, *arguments[1:])
        operands = address, ir.IntType(32)(4), mask, vector(None)
        return emit_vector_call(builder, "masked.load.{}.p0", vector, vector, *operands)

    return lanes(pointer, types.intp, end), generate


@intrinsic
def store(_: Any, pointer: Any, index: Any, end: Any, values: Any) -> Any:
    """The counterpart of `load`, which leaves alone what lies outside `range(end)`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address, vector = _address(context, builder, values, *arguments[:2]), arguments[3]
        if _is_unchecked(end):
            builder.store(vector, address, align=4)
        else:
            mask = _within(context, builder, values, *arguments[1:3])
            operands = vector, address, ir.IntType(32)(4), mask
            emit_vector_call(builder, "masked.store.{}.p0", vector.type, ir.VoidType(), *operands)

    return types.none(pointer, types.intp, end, values), generate


@intrinsic
def inside(_: Any, values: Any, index: Any, end: Any) -> Any:
    """`values`, with zeros in the lanes that `load` would not read."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        if _is_unchecked(end):
            return arguments[0]
        mask = _within(context, builder, values, *arguments[1:])
        return builder.select(mask, arguments[0], arguments[0].type(None))

    return values(values, types.intp, end), generate


@intrinsic
def total(_: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        vector = arguments[0].type
        zero = vector.element(0)
        return emit_vector_call(
            builder, "vector.reduce.fadd.{}", vector, vector.element, zero, arguments[0]
        )

    return values.dtype(values), generate
