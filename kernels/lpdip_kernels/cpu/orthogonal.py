"""Newton and Schulz's iteration, on the small Gram matrix of each of several matrices.

NumPy would do, but is slower on one thread, and with more its BLAS spins on after each product
and halves the next kernels' speed.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lpdip_kernels.contract import QUINTIC, ROUNDS, Array, Launch, padded
from lpdip_kernels.cpu.conv.matmul import multiply_tile, panel_width, tile_height
from lpdip_kernels.cpu.runtime import threads
from lpdip_kernels.cpu.runtime.compiler import native, routine
from lpdip_kernels.cpu.runtime.scratch import Scratch, skewed
from lpdip_kernels.cpu.runtime.tasks import pointer

PRODUCTS_WORTH_A_THREAD = 250_000
DEPTH = 128  # of the products that are summed at once, so that their operands stay in the cache
LINEAR, CUBIC, FIFTH = map(np.float32, QUINTIC)


class Square(NamedTuple):
    """The shape of a Gram matrix, and of the others that the iteration makes from it."""

    side: int
    pitch: int  # floats from one row to the next
    terms: Any  # for `multiply_tile`: one product, at no offset


@routine
def _multiply(
    out: Any, left: tuple[Any, int, int], right: Any, rows: int, depth: int, square: Square
) -> None:
    """`out = left @ right`, where `left` comes with its strides."""
    side, pitch, terms = square
    values, row_step, depth_step = left
    for level in range(0, depth, DEPTH):
        row = 0
        while row < rows:
            height, column = tile_height(rows - row), 0
            factors = (values + row * row_step + level * depth_step, row_step, depth_step)
            while column < side:
                size = (height, panel_width(side - column))
                result = (out + row * pitch + column, pitch)
                panel = (right + level * pitch + column, pitch)
                addend = (level > 0, result[0])
                multiply_tile(
                    size, result, addend, factors, panel, min(DEPTH, depth - level), (terms, 1)
                )
                column += size[1]
            row += height


@routine
def _add_to_diagonal(matrix: Any, number: Any, side: int, pitch: int) -> None:
    for i in range(side):
        matrix[i * pitch + i] += number


@routine
def _scale(out: Any, matrix: Any, number: Any, floats: int) -> None:
    for i in range(floats):
        out[i] = number * matrix[i]


@routine
def _iterate(gram: Any, square: Square) -> Any:
    """What a tall matrix is to be multiplied by. Three more squares of scratch follow `gram`."""
    side, pitch, _ = square
    floats, size = side * pitch, 1e-30
    product, factor, spare = gram + floats, gram + 2 * floats, gram + 3 * floats
    for i in range(side):
        size += gram[i * pitch + i]
    _scale(gram, gram, np.float32(1 / size), floats)
    # A round takes X to X F, where F = a + b G + c G² and G = XᵀX. So G becomes F G F, and the
    # tall X is needed only once, for the product of every F.
    for done in range(ROUNDS):
        _scale(spare, gram, FIFTH, floats)
        _add_to_diagonal(spare, CUBIC, side, pitch)
        _multiply(factor, (gram, pitch, 1), spare, side, side, square)
        _add_to_diagonal(factor, LINEAR, side, pitch)
        if done:
            _multiply(spare, (product, pitch, 1), factor, side, side, square)
            product, spare = spare, product
        else:
            _scale(product, factor, np.float32(1 / math.sqrt(size)), floats)
        if done < ROUNDS - 1:
            _multiply(spare, (factor, pitch, 1), gram, side, side, square)
            _multiply(gram, (spare, pitch, 1), factor, side, side, square)
    return product


@native
def _orthogonalise(
    part: int,
    parts: int,
    out: Any,
    values: Any,
    table: np.ndarray,
    terms: Any,
    scratch: Any,
    stride: int,
) -> None:
    for index in range(len(table)):
        owner, start, long, short, long_step, short_step, length, side, pitch = table[index]
        if owner != part:
            continue
        tall, square = scratch + part * stride, Square(side, pitch, terms)
        result, gram = tall + length * pitch, tall + 2 * length * pitch
        # Copy the matrix, transposed if it is wide, and padded with zeros to whole vectors.
        for i in range(length * pitch):
            tall[i] = 0
        for i in range(long):
            for j in range(short):
                tall[i * pitch + j] = values[start + i * long_step + j * short_step]
        _multiply(gram, (tall, 1, pitch), tall, side, long, square)
        _multiply(result, (tall, pitch, 1), _iterate(gram, square), length, side, square)
        for i in range(long):
            for j in range(short):
                out[start + i * long_step + j * short_step] = result[i * pitch + j]


def orthogonalise(
    scratch: Scratch, out: Array, values: Array, shapes: Sequence[tuple[int, int]]
) -> Launch:
    costs = [min(shape) ** 2 * (2 * max(shape) + 4 * ROUNDS * min(shape)) for shape in shapes]
    loads = np.zeros(threads.parts_for(sum(costs), PRODUCTS_WORTH_A_THREAD))
    starts, table, floats = np.cumsum([0, *map(math.prod, shapes)]), [], 0
    for index in np.argsort(costs)[::-1]:  # the dearest first, each to the idlest thread
        rows, columns = shapes[index]
        sides = (rows, columns, columns, 1) if rows >= columns else (columns, rows, 1, columns)
        length, side = map(padded, sides[:2])
        table.append([loads.argmin(), starts[index], *sides, length, side, skewed(side)])
        loads[loads.argmin()] += costs[index]
        floats = max(floats, (2 * length + 4 * side) * skewed(side))
    workspace = pointer(*scratch.take(0, floats)), scratch.stride
    arrays = pointer(out), pointer(values), np.array(table), pointer(np.zeros(2, np.int64))
    return threads.spread(_orthogonalise, len(loads), *arrays, *workspace)
