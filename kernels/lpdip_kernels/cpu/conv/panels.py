"""Weights into the panels that `matmul` reads, and their gradients back out of them."""

from typing import Any, NamedTuple

import numpy as np

from lpdip_kernels.cpu.conv.matmul import panel_width
from lpdip_kernels.cpu.conv.transforms import NO_MATRIX, transform
from lpdip_kernels.cpu.runtime.compiler import native
from lpdip_kernels.cpu.runtime.simd import STEP, load, store
from lpdip_kernels.cpu.runtime.tasks import Pointer


class Panels(NamedTuple):
    """A (depth, columns) matrix for each weight of a window, or each point of its transform."""

    values: Any
    size: int  # of the window
    points: int  # matrices along one axis
    matrix: int  # between weights and points
    depth: int
    columns: int
    padded_depth: int
    padded_columns: int
    slot: int  # floats from one matrix to the next


class WeightView(NamedTuple):
    """A view of (size, size, rows, columns) weights, with its strides in floats."""

    values: Any
    tap_step: int
    row_step: int
    column_step: int


def weights(view: np.ndarray) -> WeightView:
    return WeightView(Pointer(view), *(stride // view.itemsize for stride in view.strides[1:]))


@native
def pack(part: int, parts: int, panels: Panels, view: WeightView) -> None:
    """Copy this part's rows of the weights into panels, for Winograd as G g Gᵀ."""
    values, size, points, matrix, depth, columns, padded_depth, padded_columns, slot = panels
    first, last = depth * part // parts, depth * (part + 1) // parts
    weights, tap_step, row_step, column_step = view
    column = 0
    while column < padded_columns:
        width = panel_width(padded_columns - column)
        filled = min(width, columns - column)
        panel = values + column * padded_depth + first * width
        for tap in range(size * size):
            given = weights + tap * tap_step + column * column_step
            # The taps fill the top left of the points, and are then transformed in place.
            out = panel + (tap // size * points + tap % size) * slot
            for row in range(first, last):
                if column_step == 1 and filled == width:
                    for j in range(0, width, STEP):
                        store(out + j, load(given + row * row_step + j))
                else:  # transposed, for the input's gradient, or padded with zeros
                    for j in range(filled):
                        out[j] = given[row * row_step + j * column_step]
                    for j in range(filled, width):
                        out[j] = 0
                out += width
        if matrix != NO_MATRIX:
            row, length = points * slot, (last - first) * width
            transform(matrix, panel, slot, row, panel, slot, row, size, length)
            transform(matrix, panel, row, slot, panel, row, slot, points, length)
        column += width


@native
def unpack(
    part: int, parts: int, view: WeightView, panels: Panels, copies: int, stride: int
) -> None:
    """The adjoint of `pack`, of the sum of `copies` of the panels, `stride` floats apart."""
    weights, tap_step, row_step, _ = view
    values, size, points, matrix, depth, columns, padded_depth, padded_columns, slot = panels
    first, last = depth * part // parts, depth * (part + 1) // parts
    column = 0
    while column < padded_columns:
        width = panel_width(padded_columns - column)
        filled = min(width, columns - column)
        panel = values + column * padded_depth + first * width
        length = (last - first) * width
        for point in range(points * points):
            # Each thread's sum is added to the first's in a fixed order, so results repeat.
            total = panel + point * slot
            for copy in range(1, copies):
                for j in range(0, length, STEP):
                    store(total + j, load(total + j) + load(total + copy * stride + j))
        if matrix != NO_MATRIX:
            row = points * slot
            transform(matrix, panel, row, slot, panel, row, slot, points, length)
            transform(matrix, panel, slot, row, panel, slot, row, size, length)
        for tap in range(size * size):
            found = panel + (tap // size * points + tap % size) * slot
            for row in range(first, last):
                out = weights + tap * tap_step + row * row_step + column
                if filled == width:
                    for j in range(0, width, STEP):
                        store(out + j, load(found + j))
                else:
                    for j in range(filled):
                        out[j] = found[j]
                found += width
        column += width
