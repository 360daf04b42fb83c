"""Winograd's transforms, which take a 3×3 convolution from nine products a pixel to 2.25.

Along one axis, `outputs @ ((weights @ w) * (inputs @ x))` is four outputs of the correlation of
six pixels `x` with three weights `w` (Lavin and Gray, 2016, at the points 0, ±1, ±2 and infinity).
Repeated pixels have a factor `1 + z`, which vanishes at -1: upsampling needs only five products.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lpdip_kernels.cpu.compiler import routine
from lpdip_kernels.cpu.simd import LANES, STEP, emit_load, emit_multiply_add, emit_store


class Algorithm(NamedTuple):
    """A tile's three matrices, and the pixels by which its input advances."""

    inputs: np.ndarray
    weights: np.ndarray
    outputs: np.ndarray
    in_step: int

    def without_idle_products(self) -> "Algorithm":
        used = self.inputs.any(axis=1) & self.outputs.any(axis=0)
        return Algorithm(self.inputs[used], self.weights[used], self.outputs[:, used], self.in_step)


SAME = Algorithm(
    inputs=np.array(
        [
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ]
    ),
    weights=np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]])
    / 24,
    outputs=np.array(
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
    ),
    in_step=4,
)
_REPEAT = np.eye(4)[[0, 1, 1, 2, 2, 3]]
_SUM_PAIRS = np.eye(2).repeat(2, axis=1)
UP = SAME._replace(inputs=SAME.inputs @ _REPEAT, in_step=2).without_idle_products()
UP_ADJOINT = SAME._replace(outputs=_SUM_PAIRS @ SAME.outputs).without_idle_products()


def _key(matrix: np.ndarray) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, matrix.tolist()))


# Every matrix that `transform` can apply. The weights' gradient needs the transposes.
MATRICES = list(
    dict.fromkeys(
        [_key(matrix) for algorithm in (SAME, UP, UP_ADJOINT) for matrix in algorithm[:3]]
        + [_key(matrix.T) for algorithm in (SAME, UP) for matrix in algorithm[1:3]]
    )
)
NO_MATRIX = -1


def number(matrix: np.ndarray) -> int:
    return MATRICES.index(_key(matrix))


def _emit_row(builder: Any, row: tuple[float, ...], vectors: list[Any]) -> Any:
    """The sum of `vectors` weighted by `row`, starting where no product is needed."""
    pairs = [(weight, vector) for weight, vector in zip(row, vectors, strict=True) if weight]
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


@intrinsic
def _transform(
    _: Any, matrix: Any, out: Any, out_stride: Any, values: Any, stride: Any, length: Any
) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        matrix, out, out_stride, values, stride, length = arguments
        word = length.type

        def emit_loop(rows: Any, start: Any, stop: Any, lanes: int) -> None:
            with cgutils.for_range_slice(builder, start, stop, word(lanes)) as (index, _):

                def place(base: Any, stride: Any, row: int) -> Any:
                    return builder.gep(base, [builder.add(builder.mul(stride, word(row)), index)])

                columns = range(len(rows[0]))
                vectors = [emit_load(builder, place(values, stride, j), lanes) for j in columns]
                for i, row in enumerate(rows):
                    emit_store(builder, place(out, out_stride, i), _emit_row(builder, row, vectors))

        for index, rows in enumerate(MATRICES):
            with builder.if_then(builder.icmp_signed("==", matrix, word(index))):
                whole = builder.and_(length, word(-LANES))
                emit_loop(rows, word(0), whole if LANES > STEP else length, LANES)
                if LANES > STEP:
                    emit_loop(rows, whole, length, STEP)

    return types.void(types.intp, out, types.intp, values, types.intp, types.intp), generate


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
    for tile in range(tiles):
        _transform(
            matrix, out + tile * out_pitch, out_stride, values + tile * pitch, stride, length
        )
