"""The loops of a convolution: for each block of tiles, gather, multiply and scatter."""

from typing import Any, NamedTuple

from lpdip_kernels.cpu.batchnorm import Totals, clear, tally
from lpdip_kernels.cpu.conv.matmul import Sums, multiply_tile, panel_width, terms_of, tile_height
from lpdip_kernels.cpu.conv.panels import Panels
from lpdip_kernels.cpu.conv.tiles import Grid, Prefetch, Side, fetch, gather, plan_prefetch, scatter
from lpdip_kernels.cpu.rows import Source, Target, inside, pixel_at, ring_place
from lpdip_kernels.cpu.runtime.compiler import native, routine
from lpdip_kernels.cpu.runtime.simd import STEP, load, store


class Layout(NamedTuple):
    grid: Grid
    inputs: Side
    outputs: Side
    sums: Sums


class Workspace(NamedTuple):
    """The first part's scratch space. Each further part's is `stride` floats on."""

    inputs: Any
    outputs: Any
    strip: Any
    stride: int


@routine
def _is_already_a_matrix(image: Source | Target, side: Side, grid: Grid) -> bool:
    """Whether each tile is one pixel, so that the image can be multiplied where it lies."""
    return side.span == 1 and image.height == grid.rows and image.width == grid.columns


@routine
def _multiply(
    out: Any,
    out_pitch: int,
    out_slot: int,
    add: bool,
    x: Any,
    x_pitch: int,
    weights: Panels,
    sums: Sums,
    tiles: int,
    upcoming: tuple[Prefetch, Prefetch],
) -> None:
    """Each output slot: the sum of (tiles, inputs) matrices of `x` times (inputs, outputs) weights.

    A panel of weights stays in the first-level cache while every tile passes over it. The fetching
    of the `upcoming` pixels is spread between the products, so that it never stalls them.
    """
    share = 0
    for index in range(sums.size):
        terms, column = terms_of(sums, index), 0
        while column < weights.padded_columns:
            width = panel_width(weights.padded_columns - column)
            right = (weights.values + column * weights.padded_depth, width)
            tile = 0
            while tile < tiles:
                height = tile_height(tiles - tile)
                result = (out + index * out_slot + tile * out_pitch + column, out_pitch)
                left = (x + tile * x_pitch, x_pitch, 1)
                fetch(upcoming[0], share)
                fetch(upcoming[1], share)
                multiply_tile((height, width), result, add, left, right, weights.depth, terms)
                tile, share = tile + height, share + 1
            column += width


@native
def convolve(
    part: int,
    parts: int,
    out: Target,
    x: Source,
    weights: Panels,
    totals: Totals,
    layout: Layout,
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
        # Nor any scattering, unless an addend has to be brought from another array.
        results, out_pitch = outputs, out_side.pitch
        in_place = (
            whole
            and _is_already_a_matrix(out, out_side, grid)
            and (out.adds_to_itself or not out.has_addend)
        )
        if in_place:
            results, out_pitch = pixel_at(out, 0, 0, first), out.pitch
        # The next block's input, and the addend that will be read first.
        upcoming = (
            plan_prefetch(x.values, x, x_side, grid, end),
            plan_prefetch(out.addend, out, out_side, grid, end if in_place else first),
        )
        add = in_place and out.has_addend
        _multiply(
            results,
            out_pitch,
            out_side.slot,
            add,
            left,
            x_pitch,
            weights,
            sums,
            end - first,
            upcoming,
        )
        if not in_place:
            scatter(out, totals, part, outputs, strip, out_side, grid, first, end)
        elif totals.wanted:
            tally(totals, part, results, out_pitch, end - first)


@native
def correlate(
    part: int,
    parts: int,
    out: Panels,
    x: Source,
    gradient: Source,
    layout: Layout,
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
        next_x = plan_prefetch(x.values, x, x_side, grid, first + count)
        next_gradient = plan_prefetch(gradient.values, gradient, gradient_side, grid, first + count)
        share = 0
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
                    fetch(next_x, share)
                    fetch(next_gradient, share)
                    multiply_tile((height, width), result, first > begin, left, right, count, terms)
                    row, share = row + height, share + 1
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
