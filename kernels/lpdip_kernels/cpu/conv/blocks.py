"""The loops of a convolution: for each block of tiles, gather, multiply and scatter."""

from typing import Any, NamedTuple

import numpy as np

from lpdip_kernels.cpu.batchnorm import Totals, clear, tally
from lpdip_kernels.cpu.conv.matmul import SumPlan, multiply_tile, panel_width, terms_of, tile_height
from lpdip_kernels.cpu.conv.panels import Panels
from lpdip_kernels.cpu.conv.tiles import (
    Prefetch,
    Side,
    TileGrid,
    fetch,
    gather,
    next_run,
    plan_prefetch,
    scatter,
    transform_rows,
)
from lpdip_kernels.cpu.conv.transforms import transform_and_activate
from lpdip_kernels.cpu.rows import Input, Target, inside, offset_of, pixel_at, ring_place, write
from lpdip_kernels.cpu.runtime.compiler import native, routine
from lpdip_kernels.cpu.runtime.simd import STEP, load, store
from lpdip_kernels.jit import formula


class BlockLayout(NamedTuple):
    grid: TileGrid
    inputs: Side
    outputs: Side
    sums: SumPlan


class Workspace(NamedTuple):
    """The first part's scratch space. Each further part's is `stride` floats on."""

    inputs: Any
    outputs: Any
    strip: Any
    stride: int


class Matrices(NamedTuple):
    """Where products go: rows a `pitch` apart, in matrices a `slot` apart, and an addend alike."""

    values: Any
    pitch: int
    slot: int
    adds: bool
    addend: Any


class Mixing(NamedTuple):
    """The LeakyReLU and the 1×1 convolution that end a pair."""

    slope: np.float32
    weights: Panels
    rows: SumPlan  # one for each row of the strip, or none if the convolution stands alone


@routine
def _is_already_a_matrix(image: Input | Target, side: Side, grid: TileGrid) -> bool:
    """Whether each tile is one pixel, so that the image can be multiplied where it lies."""
    return side.span == 1 and image.height == grid.rows and image.width == grid.columns


@routine
def _multiply(
    out: Matrices, x: Any, x_pitch: int, weights: Panels, sums: SumPlan, tiles: int, ahead: Prefetch
) -> None:
    """Each output slot: the sum of (tiles, inputs) matrices of `x` times (inputs, outputs) weights.

    A panel of weights stays in the first-level cache while every tile passes over it. The fetching
    of the `upcoming` pixels is spread between the products, so that it never stalls them.
    """
    for index in range(sums.size):
        terms, column = terms_of(sums, index), 0
        while column < weights.padded_columns:
            width = panel_width(weights.padded_columns - column)
            right = (weights.values + column * weights.padded_depth, width)
            tile = 0
            while tile < tiles:
                height = tile_height(tiles - tile)
                place = index * out.slot + tile * out.pitch + column
                result, addend = (out.values + place, out.pitch), (out.adds, out.addend + place)
                left = (x + tile * x_pitch, x_pitch, 1)
                ahead = fetch(ahead)
                multiply_tile((height, width), result, addend, left, right, weights.depth, terms)
                tile += height
            column += width


@formula
def _in_scratch(values: Any, pitch: int, slot: int) -> Matrices:
    return Matrices(values, pitch, slot, False, values)


@formula
def _in_image(image: Target, n: int, y: int, x: int) -> Matrices:
    """A slot for each row of the image, from this pixel on."""
    place, stride = offset_of(image, n, y, x), image.width * image.pitch
    return Matrices(
        image.values + place, image.pitch, stride, image.has_addend, image.addend + place
    )


@routine
def _mix(
    image: Target, mixing: Mixing, slots: Any, strip: Any, layout: BlockLayout, tile: int, end: int
) -> None:
    """`scatter`, with a LeakyReLU and a 1×1 convolution of each run while it is in the strip."""
    grid, _, side, _ = layout
    channels, row, nothing = image.channels, side.strip, Prefetch(strip, 0, 1, 0, 0)
    weights, (_, starts, terms) = mixing.weights, mixing.rows
    while tile < end:
        n, y, x, run = next_run(grid, side, tile, end)
        pixels, rows = run * side.step, min(side.span, image.height - y)
        transform_rows(strip, slots, side, run, channels)
        transform_and_activate(side.matrix, strip, row, pixels * channels, mixing.slope)
        if x + pixels <= image.width:
            out = _in_image(image, n, y, x)
            _multiply(out, strip, channels, weights, SumPlan(rows, starts, terms), pixels, nothing)
        else:
            spare = _in_scratch(strip + side.span * row, channels, 0)
            for i in range(rows):
                one = SumPlan(1, starts + i, terms)
                _multiply(spare, strip, channels, weights, one, pixels, nothing)
                write(image, n, y + i, x, 1, pixels, spare.values, channels)
        slots += run * side.pitch
        tile += run


@native
def convolve(
    part: int,
    parts: int,
    out: Target,
    x: Input,
    weights: Panels,
    mixing: Mixing,
    totals: Totals,
    layout: BlockLayout,
    workspace: Workspace,
) -> None:
    """Each output slot is a sum of input slots times weights."""
    grid, x_side, out_side, sums = layout
    own = part * workspace.stride
    inputs, outputs, strip = workspace.inputs + own, workspace.outputs + own, workspace.strip + own
    last = grid.size * (part + 1) // parts
    clear(totals, part)
    for first in range(grid.size * part // parts, last, grid.block):
        end = min(first + grid.block, last)
        whole = end - first == grid.block  # otherwise the last tile of registers may overhang
        # A 1×1 window needs no gathering: its pixels are the matrix's rows as they lie.
        left, x_pitch = inputs, x_side.pitch
        if whole and _is_already_a_matrix(x, x_side, grid) and not x.mapped:
            left, x_pitch = pixel_at(x, 0, 0, first), x.pitch
        else:
            gather(inputs, strip, x, x_side, grid, first, end)
        # Nor any scattering.
        results = _in_scratch(outputs, out_side.pitch, out_side.slot)
        in_place = whole and _is_already_a_matrix(out, out_side, grid)
        if in_place:
            results = _in_image(out, 0, 0, first)
        upcoming = plan_prefetch(x, x_side, grid, end)
        _multiply(results, left, x_pitch, weights, sums, end - first, upcoming)
        if mixing.rows.size:
            _mix(out, mixing, outputs, strip, layout, first, end)
        elif not in_place:
            scatter(out, totals, part, outputs, strip, out_side, grid, first, end)
        elif totals.wanted:
            tally(totals, part, results.values, results.pitch, end - first)


@native
def correlate(
    part: int,
    parts: int,
    out: Panels,
    x: Input,
    gradient: Input,
    layout: BlockLayout,
    workspace: Workspace,
) -> None:
    """Each weight's gradient is a sum of transposed input slots times output slots."""
    grid, x_side, gradient_side, sums = layout
    own = part * workspace.stride
    inputs, outputs, strip = workspace.inputs + own, workspace.outputs + own, workspace.strip + own
    begin, last = grid.size * part // parts, grid.size * (part + 1) // parts
    for first in range(begin, last, grid.block):
        count = min(grid.block, last - first)
        gather(inputs, strip, x, x_side, grid, first, first + count)
        gather(outputs, strip, gradient, gradient_side, grid, first, first + count)
        next_x = plan_prefetch(x, x_side, grid, first + count)
        next_gradient = plan_prefetch(gradient, gradient_side, grid, first + count)
        for index in range(sums.size):
            terms, column = terms_of(sums, index), 0
            while column < out.padded_columns:
                width = panel_width(out.padded_columns - column)
                panel = out.values + own + index * out.slot + column * out.padded_depth
                right = (outputs + column, gradient_side.pitch)
                row = 0
                while row < out.depth:
                    height = tile_height(out.depth - row)
                    # Swapped strides transpose the input, so the sum runs over the tiles. The
                    # first block overwrites the panel, and later ones add to it.
                    result, left = (panel + row * width, width), (inputs + row, 1, x_side.pitch)
                    next_x, next_gradient = fetch(next_x), fetch(next_gradient)
                    addend = first > begin, result[0]
                    multiply_tile((height, width), result, addend, left, right, count, terms)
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
            # Beside the image's own rows, step from the left column straight to the right.
            for x in range(-1, last_x + 1, width + 1 if 0 <= y < height else 1):
                pixel = pixel_at(out, n, inside(y, height, inset), inside(x, width, inset))
                outside = out.ring + ring_place(n, y, x, height, width) * channels
                for c in range(0, channels, STEP):
                    store(pixel + c, load(pixel + c) + load(outside + c))
