"""Sums of matrix products, on a tile of registers.

Weights and their gradients are held as *panels*: a few columns of every row, then the next few.
A panel is read in order, and stays in the first-level cache while the pixels pass over it.
"""

import functools
import itertools
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lpdip_kernels.cpu.runtime.compiler import routine
from lpdip_kernels.cpu.runtime.simd import (
    LINE,
    REGISTER_LANES,
    REGISTERS,
    STEP,
    emit_load,
    emit_loop,
    emit_multiply_add,
    emit_prefetch,
    emit_splat,
    emit_step,
    emit_store,
)
from lpdip_kernels.jit import formula

# The sums fill three quarters of the registers. A shorter tile finishes what six do not divide.
TALL, SHORT = 6, 4
WIDEST = REGISTER_LANES * REGISTERS // 8
WIDTHS = [width for width in (64, 32, 16, STEP) if width <= WIDEST]


class SumPlan(NamedTuple):
    """Sum `i` is that of the terms from `starts[i]` to `starts[i + 1]`.

    A term is two numbers in `terms`: the offsets of its left and right matrices.
    """

    size: int
    starts: Any
    terms: Any


@formula
def terms_of(sums: SumPlan, index: int) -> tuple[Any, int]:
    return sums.terms + 2 * sums.starts[index], sums.starts[index + 1] - sums.starts[index]


@routine
def panel_width(columns_left: int) -> int:
    width = WIDEST
    while width > columns_left:
        width //= 2
    return width


@routine
def tile_height(rows_left: int) -> int:
    """Tiles cover an even number of rows, and at least `SHORT`."""
    return SHORT if rows_left <= SHORT or TALL < rows_left <= 2 * SHORT else TALL


def _emit_tile(builder: Any, height: int, width: int, arguments: list[Any]) -> None:
    out, out_row, add, addend, *factors = arguments
    left, left_row, left_step, right, right_step, depth, terms, count = factors
    word = depth.type

    at = functools.partial(emit_step, builder)
    zero = ir.Constant(ir.VectorType(ir.FloatType(), width), None)
    sums = [cgutils.alloca_once_value(builder, zero) for _ in range(height)]
    with builder.if_then(add):  # these lines arrive while the sums are made
        for i, column in itertools.product(range(height), range(0, width, LINE)):
            for rows in out, addend:
                emit_prefetch(builder, builder.gep(at(rows, out_row, i), [word(column)]), 1)
    # A row of `right` is loaded once, and meets one broadcast number of `left` for each sum.
    with emit_loop(builder, word(0), count) as term:
        offsets = at(terms, word(2), term)
        lefts = builder.gep(left, [builder.load(offsets)])
        rights = builder.gep(right, [builder.load(builder.gep(offsets, [word(1)]))])
        with emit_loop(builder, word(0), depth) as level:
            row = emit_load(builder, at(rights, right_step, level), width)
            column = at(lefts, left_step, level)
            for i, total in enumerate(sums):
                factor = emit_splat(builder, builder.load(at(column, left_row, i)), width)
                builder.store(emit_multiply_add(builder, factor, row, builder.load(total)), total)
    with builder.if_then(add):
        for i, total in enumerate(sums):
            before = emit_load(builder, at(addend, out_row, i), width)
            builder.store(builder.fadd(builder.load(total), before), total)
    for i, total in enumerate(sums):
        emit_store(builder, at(out, out_row, i), builder.load(total))


@intrinsic
def multiply_tile(
    _: Any, size: Any, out: Any, addend: Any, left: Any, right: Any, depth: Any, terms: Any
) -> Any:
    """Store in `out` the sum over the terms of `left @ right`, plus an addend laid out as `out`.

    `size` is (height, width); `out` and `right` are (pointer, row stride); `addend` is (whether
    there is one, pointer); `left` is (pointer, row stride, column stride); `terms` is (pointer,
    count).
    """

    def generate(_: Any, builder: Any, signature: Any, values: Any) -> None:
        flat: list[Any] = []
        for kind, value in zip(signature.args, values, strict=True):
            is_tuple = isinstance(kind, types.BaseTuple)
            flat += cgutils.unpack_tuple(builder, value, len(kind)) if is_tuple else [value]
        # Each size of tile gets code of its own, so that its sums can live in registers.
        for height in (TALL, SHORT):
            with builder.if_then(builder.icmp_signed("==", flat[0], flat[0].type(height))):
                for width in WIDTHS:
                    with builder.if_then(builder.icmp_signed("==", flat[1], flat[1].type(width))):
                        _emit_tile(builder, height, width, flat[2:])

    return types.void(size, out, addend, left, right, types.intp, terms), generate
