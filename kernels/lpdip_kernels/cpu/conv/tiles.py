"""Moving a block of tiles between an image and the matrices that a convolution multiplies.

A block is held as *slots*, each a (tiles, channels) matrix. A direct convolution has a slot for
each pixel of a tile, and Winograd's has one for each point of the tile's transform.
"""

from typing import Any, NamedTuple

from lpdip_kernels.cpu.batchnorm import Totals, tally
from lpdip_kernels.cpu.conv.transforms import NO_MATRIX, transform, transform_operand
from lpdip_kernels.cpu.rows import Input, Target, is_inside, pixel_at, read, write
from lpdip_kernels.cpu.runtime.compiler import routine
from lpdip_kernels.cpu.runtime.simd import LINE, prefetch
from lpdip_kernels.jit import formula


class TileGrid(NamedTuple):
    """The tiles of a batch, numbered along its rows."""

    size: int
    rows: int  # in one image
    columns: int
    block: int  # the most that are multiplied at once
    run: int  # the most that are transformed at once
    shares: int  # in which the next block is fetched: one for each tile of registers, or none


class Side(NamedTuple):
    """A convolution's input or output. Both axes have the same geometry."""

    step: int  # pixels from one tile to the next
    origin: int  # the first tile's first pixel
    span: int  # pixels in a tile
    points: int  # slots along one axis
    matrix: int  # between pixels and points
    pitch: int  # floats from one tile of a slot to the next
    slot: int  # floats from one slot to the next
    strip: int  # floats from one row of a half-transformed run to the next


class Prefetch(NamedTuple):
    """Rows, `stride` floats apart, that are needed soon. They take turns to give a `portion`."""

    start: Any  # of the next portion
    row: int  # that it lies in
    rows: int
    stride: int
    portion: int


@routine
def next_run(grid: TileGrid, side: Side, tile: int, end: int) -> tuple[int, int, int, int]:
    """The image and first pixel of `tile`, and how many tiles of its row to take with it."""
    row, column = tile // grid.columns, tile % grid.columns
    y, x = row % grid.rows * side.step + side.origin, column * side.step + side.origin
    return row // grid.rows, y, x, min(end - tile, grid.columns - column, grid.run)


@routine
def plan_prefetch(image: Input, side: Side, grid: TileGrid, tile: int) -> Prefetch:
    """Roughly, the pixels of the block that starts at `tile`."""
    n, y, x, _ = next_run(grid, side, tile, tile)
    floats = side.span * grid.block * side.step * image.pitch
    portion = -(-floats // (grid.shares * LINE)) * LINE if grid.shares else 0
    return Prefetch(pixel_at(image, n, y, x), 0, side.span, image.width * image.pitch, portion)


@formula
def fetch(upcoming: Prefetch) -> Prefetch:
    """Start to bring a portion into the cache, while the arithmetic goes on. Returns the rest."""
    start, row, rows, stride, portion = upcoming
    prefetch(start, portion)
    if row + 1 < rows:
        return Prefetch(start + stride, row + 1, rows, stride, portion)
    return Prefetch(start + (portion - row * stride), 0, rows, stride, portion)


@routine
def gather(
    slots: Any, strip: Any, image: Input, side: Side, grid: TileGrid, tile: int, end: int
) -> None:
    """Fill `slots` with the tiles from `tile` to `end`: Bᵀ d B for Winograd, and else im2col."""
    step, _, span, points, matrix, pitch, slot, row = side
    channels = image.channels
    while tile < end:
        n, y, x, run = next_run(grid, side, tile, end)
        if matrix == NO_MATRIX:
            for i in range(span):
                for j in range(span):
                    read(slots + (i * span + j) * slot, pitch, image, n, y + i, x + j, step, run)
        else:
            pixels = (run - 1) * step + span
            # Down the columns, once for the whole run, since neighbouring tiles overlap.
            if is_inside(image, y, x, span, pixels):
                transform_operand(matrix, strip, row, image, pixel_at(image, n, y, x), pixels)
            else:
                for i in range(span):
                    read(strip + i * row, channels, image, n, y + i, x, 1, pixels)
                transform(matrix, strip, row, 0, strip, row, 0, 1, pixels * channels)
            # Then along each tile's transformed rows.
            for i in range(run):
                out, values = slots + i * pitch, strip + i * step * channels
                transform(matrix, out, slot, points * slot, values, channels, row, points, channels)
        slots += run * pitch
        tile += run


@routine
def transform_rows(strip: Any, slots: Any, side: Side, run: int, channels: int) -> None:
    """The first half of Aᵀ m A. It leaves `points` rows of whole pixels in the strip."""
    step, _, _, points, matrix, pitch, slot, row = side
    for i in range(run):
        out, values = strip + i * step * channels, slots + i * pitch
        transform(matrix, out, channels, row, values, slot, points * slot, points, channels)


@routine
def scatter(
    image: Target,
    totals: Totals,
    part: int,
    slots: Any,
    strip: Any,
    side: Side,
    grid: TileGrid,
    tile: int,
    end: int,
) -> None:
    """Write the tiles from `tile` to `end`, for Winograd as Aᵀ m A, and gather their statistics."""
    step, _, span, _, matrix, pitch, slot, row = side
    channels = image.channels
    while tile < end:
        n, y, x, run = next_run(grid, side, tile, end)
        if matrix == NO_MATRIX:
            for i in range(span):
                for j in range(span):
                    write(image, n, y + i, x + j, step, run, slots + (i * span + j) * slot, pitch)
        else:
            transform_rows(strip, slots, side, run, channels)
            # Down the columns: straight into the image, unless `write` must add or crop.
            pixels = run * step
            if image.has_addend or not is_inside(image, y, x, span, pixels):
                transform(matrix, strip, row, 0, strip, row, 0, 1, pixels * channels)
                for i in range(span):
                    write(image, n, y + i, x, 1, pixels, strip + i * row, channels)
            else:
                out, stride = pixel_at(image, n, y, x), image.width * image.pitch
                transform(matrix, out, stride, image.pitch, strip, row, channels, pixels, channels)
        if totals.wanted:
            for i in range(min(span, image.height - y)):
                tally(
                    totals,
                    part,
                    pixel_at(image, n, y + i, x),
                    image.pitch,
                    min(run * step, image.width - x),
                )
        slots += run * pitch
        tile += run
