"""Applying a matrix of `winograd` to rows of floats, in code that skips its zeros and ones."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lpdip_kernels.cpu.conv.winograd import ALGORITHMS
from lpdip_kernels.cpu.rows import Input
from lpdip_kernels.cpu.runtime.compiler import routine
from lpdip_kernels.cpu.runtime.simd import (
    INT32,
    REGISTER_LANES,
    STEP,
    emit_load,
    emit_loop,
    emit_multiply_add,
    emit_splat,
    emit_step,
    emit_store,
)


def _key(matrix: np.ndarray) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, matrix.tolist()))


_ALL = [algorithm for choices in ALGORITHMS.values() for algorithm in choices]
MATRICES = list(dict.fromkeys(_key(matrix) for algorithm in _ALL for matrix in algorithm[:3]))
NO_MATRIX = -1


def number(matrix: np.ndarray) -> int:
    return MATRICES.index(_key(matrix))


# Only these matrices ever meet a map, before them or after them.
_FORWARD = [each for key, choices in ALGORITHMS.items() if "forward" in key for each in choices]
OF_OPERANDS = sorted({number(algorithm.inputs) for algorithm in _FORWARD})
OF_PAIRS = [number(algorithm.outputs) for algorithm in ALGORITHMS[3, "same", "forward"]]


def _emit_row(builder: Any, row: np.ndarray, vectors: list[Any]) -> Any:
    """The sum of `vectors` weighted by `row`, starting where no product is needed."""
    pairs = [
        (weight, vector) for weight, vector in zip(row.tolist(), vectors, strict=True) if weight
    ]
    pairs.sort(key=lambda pair: pair[0] != 1)
    total = None
    for weight, vector in pairs:
        factor = ir.Constant(vector.type, [weight] * vector.type.count)
        if total is None:
            total = vector if weight == 1 else builder.fmul(factor, vector)
        elif abs(weight) == 1:
            total = builder.fadd(total, vector) if weight > 0 else builder.fsub(total, vector)
        else:
            total = emit_multiply_add(builder, factor, vector, total)
    return total


def _twins(rows: np.ndarray) -> list[int]:
    """Each row that differs from the next only in some signs, as those of opposite points do."""
    alike = (abs(rows[:-1]) == abs(rows[1:])).all(axis=1)
    mixed = [{-1, 1} <= set(signs) for signs in np.sign(rows[:-1] * rows[1:])]
    return np.flatnonzero(alike & mixed).tolist()


def _emit_rows(builder: Any, matrix: np.ndarray, vectors: list[Any]) -> list[Any]:
    """`matrix @ vectors`. Twin columns or rows go through their sum and difference."""

    def butterfly(first: Any, second: Any) -> list[Any]:
        return [builder.fadd(first, second), builder.fsub(first, second)]

    halves = np.array([[0.5, 0.5], [0.5, -0.5]])
    for j in _twins(matrix.T):
        vectors[j : j + 2] = butterfly(*vectors[j : j + 2])
        matrix[:, j : j + 2] = matrix[:, j : j + 2] @ halves
    twins = _twins(matrix)
    for i in twins:
        matrix[i : i + 2] = halves @ matrix[i : i + 2]
    results = [_emit_row(builder, row, vectors) for row in matrix]
    for i in twins:
        results[i : i + 2] = butterfly(*results[i : i + 2])
    return results


def _emit_leaky_relu(builder: Any, vector: Any, slope: Any) -> Any:
    """Choosing by the sign bit saves a comparison."""
    lanes = vector.type.count
    bits = ir.VectorType(INT32, lanes)
    negative = builder.icmp_signed("<", builder.bitcast(vector, bits), bits(None))
    return builder.select(negative, builder.fmul(vector, emit_splat(builder, slope, lanes)), vector)


def _emit_map(builder: Any, vectors: list[Any], index: Any, mapping: list[Any]) -> list[Any]:
    """An `Operand`'s scale, shift and slope, for the channels from `index` on."""
    lanes = vectors[0].type.count
    scale, shift = (emit_load(builder, builder.gep(row, [index]), lanes) for row in mapping[:2])
    values = (emit_multiply_add(builder, vector, scale, shift) for vector in vectors)
    return [_emit_leaky_relu(builder, value, mapping[2]) for value in values]


def _emit_product(
    builder: Any, matrix: Any, arguments: list[Any], before: list[Any], after: list[Any]
) -> None:
    out, out_stride, out_pitch, values, stride, pitch, tiles, length = arguments
    word = length.type
    whole = builder.and_(length, word(-REGISTER_LANES))
    spans = [(word(0), whole, REGISTER_LANES)] + [(whole, length, STEP)] * (REGISTER_LANES > STEP)
    with emit_loop(builder, word(0), tiles) as tile:
        for start, stop, lanes in spans:
            with emit_loop(builder, start, stop, lanes) as index:
                column = builder.gep(emit_step(builder, values, pitch, tile), [index])
                places = (emit_step(builder, column, stride, j) for j in range(len(matrix[0])))
                vectors = [emit_load(builder, place, lanes) for place in places]
                if before:
                    vectors = _emit_map(builder, vectors, index, before)
                results = _emit_rows(builder, np.array(matrix), vectors)
                if after:
                    results = [_emit_leaky_relu(builder, result, *after) for result in results]
                column = builder.gep(emit_step(builder, out, out_pitch, tile), [index])
                for i, result in enumerate(results):
                    emit_store(builder, emit_step(builder, column, out_stride, i), result)


@intrinsic
def _transform(_: Any, matrix: Any, arguments: Any, before: Any, after: Any) -> Any:
    """`before` is an operand's map and `after` a LeakyReLU's slope, or each an empty tuple."""
    choices = OF_OPERANDS if len(before) else OF_PAIRS if len(after) else range(len(MATRICES))

    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        tuples = [cgutils.unpack_tuple(builder, value) for value in values[1:]]
        for index in choices:
            with builder.if_then(builder.icmp_signed("==", values[0], values[0].type(index))):
                _emit_product(builder, MATRICES[index], *tuples)

    return types.void(types.intp, arguments, before, after), generate


@routine
def transform(
    matrix: int,
    out: Any,
    out_stride: int,
    out_pitch: int,
    values: Any,
    stride: int,
    pitch: int,
    tiles: int,
    length: int,
) -> None:
    """For each tile, a pitch apart, multiply rows of `length` floats, a stride apart, by a matrix.

    It may work in place.
    """
    _transform(matrix, (out, out_stride, out_pitch, values, stride, pitch, tiles, length), (), ())


@routine
def transform_operand(
    matrix: int, out: Any, out_stride: int, image: Input, corner: Any, pixels: int
) -> None:
    """`transform` down so many columns of an image, from a `corner` on, through its map."""
    channels, pitch = image.channels, image.pitch
    arguments = out, out_stride, channels, corner, image.width * pitch, pitch, pixels, channels
    if image.mapped:
        _transform(matrix, arguments, (image.scale, image.shift, image.slope), ())
    else:
        transform(matrix, *arguments)


@routine
def transform_and_activate(matrix: int, rows: Any, stride: int, length: int, slope: Any) -> None:
    """`transform` in place, and then a LeakyReLU."""
    _transform(matrix, (rows, stride, 0, rows, stride, 0, 1, length), (), (slope,))
