"""Applying a matrix of `winograd` to rows of floats, in code that skips its zeros and ones."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lpdip_kernels.cpu.conv.winograd import ALGORITHMS
from lpdip_kernels.cpu.runtime.compiler import routine
from lpdip_kernels.cpu.runtime.simd import (
    REGISTER_LANES,
    STEP,
    emit_load,
    emit_loop,
    emit_multiply_add,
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


def _emit_product(builder: Any, matrix: Any, arguments: list[Any]) -> None:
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
                column = builder.gep(emit_step(builder, out, out_pitch, tile), [index])
                for i, result in enumerate(_emit_rows(builder, np.array(matrix), vectors)):
                    emit_store(builder, emit_step(builder, column, out_stride, i), result)


@intrinsic
def _transform(_: Any, matrix: Any, arguments: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        for index, rows in enumerate(MATRICES):
            with builder.if_then(builder.icmp_signed("==", values[0], values[0].type(index))):
                _emit_product(builder, rows, cgutils.unpack_tuple(builder, values[1]))

    return types.void(types.intp, arguments), generate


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
    _transform(matrix, (out, out_stride, out_pitch, values, stride, pitch, tiles, length))
