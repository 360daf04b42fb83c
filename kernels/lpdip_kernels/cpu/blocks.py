"""The loops of a convolution: for each block of tiles, gather, multiply and scatter."""

from typing import Any, NamedTuple

from lpdip_kernels.cpu.batchnorm import Totals, clear
from lpdip_kernels.cpu.compiler import native
from lpdip_kernels.cpu.matmul import Sums, multiply_tile, panel_width, tile_height
from lpdip_kernels.cpu.panels import Panels
from lpdip_kernels.cpu.rows import Source, Target, inside, ring_place
from lpdip_kernels.cpu.simd import STEP, load, store
from lpdip_kernels.cpu.tiles import Grid, Side, gather, scatter


class Room(NamedTuple):
    """The first part's scratch space. Each further part's is `stride` floats on."""

    inputs: Any
    outputs: Any
    strip: Any
    stride: int


@native
def convolve(
    part: int,
    parts: int,
    out: Target,
    x: Source,
    weights: Panels,
    totals: Totals,
    grid: Grid,
    x_side: Side,
    out_side: Side,
    sums: Sums,
    room: Room,
) -> None:
    """Each output slot is a sum of input slots times weights."""
    own = part * room.stride
    inputs, outputs, strip = room.inputs + own, room.outputs + own, room.strip + own
    last = grid.count * (part + 1) // parts
    clear(totals, part)
    for first in range(grid.count * part // parts, last, grid.block):
        count = min(grid.block, last - first)
        gather(inputs, strip, x, x_side, grid, first, first + count)
        for index in range(sums.count):
            start = sums.starts[index]
            terms = (sums.terms + 2 * start, sums.starts[index + 1] - start)
            column = 0
            while column < weights.padded_columns:
                width = panel_width(weights.padded_columns - column)
                right = (weights.values + column * weights.padded_depth, width)
                tile = 0
                while tile < count:
                    height = tile_height(count - tile)
                    place = outputs + index * out_side.slot + tile * out_side.pitch + column
                    result = (place, out_side.pitch)
                    left = (inputs + tile * x_side.pitch, x_side.pitch, 1)
                    multiply_tile((height, width), result, False, left, right, weights.depth, terms)
                    tile += height
                column += width
        scatter(out, totals, part, outputs, strip, out_side, grid, first, first + count)


@native
def correlate(
    part: int,
    parts: int,
    out: Panels,
    x: Source,
    gradient: Source,
    grid: Grid,
    x_side: Side,
    gradient_side: Side,
    sums: Sums,
    room: Room,
) -> None:
    """Each weight's gradient is a sum of transposed input slots times output slots."""
    own = part * room.stride
    inputs, outputs, strip = room.inputs + own, room.outputs + own, room.strip + own
    begin, last = grid.count * part // parts, grid.count * (part + 1) // parts
    for first in range(begin, last, grid.block):
        count = min(grid.block, last - first)
        gather(inputs, strip, x, x_side, grid, first, first + count)
        gather(outputs, strip, gradient, gradient_side, grid, first, first + count)
        for index in range(sums.count):
            start = sums.starts[index]
            terms = (sums.terms + 2 * start, sums.starts[index + 1] - start)
            column = 0
            while column < out.padded_columns:
                width = panel_width(out.padded_columns - column)
                panel = out.values + own + index * out.slot + column * out.padded_depth
                right = (outputs + column, gradient_side.pitch)
                row = 0
                while row < out.depth:
                    height = tile_height(out.depth - row)
                    result, left = (panel + row * width, width), (inputs + row, 1, x_side.pitch)
                    multiply_tile((height, width), result, first > begin, left, right, count, terms)
                    row += height
                column += width


@native
def fold_ring(
    part: int, parts: int, out: Target, batch: int, inset: int, last_y: int, last_x: int
) -> None:
    """Add each pixel of the ring, up to (`last_y`, `last_x`), to the one that was read there."""
    height, width, channels = out.height, out.width, out.channels
    for n in range(batch * part // parts, batch * (part + 1) // parts):
        for y in range(-1, last_y + 1):
            row = (n * height + inside(y, height, inset)) * width
            for x in range(-1, last_x + 1, width + 1 if 0 <= y < height else 1):
                pixel = out.values + (row + inside(x, width, inset)) * channels
                outside = out.ring + ring_place(n, y, x, height, width) * channels
                for c in range(0, channels, STEP):
                    store(pixel + c, load(pixel + c) + load(outside + c))
