"""Moving a block of tiles between an image and the matrices that a convolution multiplies.

A block is held as *slots*, each a (tiles, channels) matrix. A direct convolution has a slot for
each pixel of a tile, and Winograd's has one for each point of the tile's transform.
"""

from typing import Any, NamedTuple

from lpdip_kernels.cpu.batchnorm import Totals, tally
from lpdip_kernels.cpu.conv.transforms import NO_MATRIX, transform
from lpdip_kernels.cpu.rows import Source, Target, has_whole_rows, pixel_at, read, write
from lpdip_kernels.cpu.runtime.compiler import routine
from lpdip_kernels.cpu.runtime.simd import LINE, prefetch


class Grid(NamedTuple):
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
    """Rows, `stride` floats apart, that are needed soon. A share is `portion` floats of each."""

    start: Any
    rows: int
    stride: int
    portion: int


@routine
def _next_run(grid: Grid, side: Side, tile: int, end: int) -> tuple[int, int, int, int]:
    """The image and first pixel of `tile`, and how many tiles of its row to take with it."""
    row, column = tile // grid.columns, tile % grid.columns
    y, x = row % grid.rows * side.step + side.origin, column * side.step + side.origin
    return row // grid.rows, y, x, min(end - tile, grid.columns - column, grid.run)


@routine
def plan_prefetch(
    values: Any, image: Source | Target, side: Side, grid: Grid, tile: int
) -> Prefetch:
    """Roughly, the pixels of the block that starts at `tile`, in `values` laid out as `image`."""
    n, y, x, _ = _next_run(grid, side, tile, tile)
    start = values + ((n * image.height + y) * image.width + x) * image.pitch
    portion = -(-grid.block * side.step * image.pitch // grid.shares) if grid.shares else 0
    return Prefetch(start, side.span, image.width * image.pitch, portion)


@routine
def fetch(upcoming: Prefetch, share: int) -> None:
    """Start to bring a share of what is `upcoming` into the cache, while the arithmetic goes on."""
    for place in range(share * upcoming.portion // LINE, (share + 1) * upcoming.portion // LINE):
        for row in range(upcoming.rows):
            prefetch(upcoming.start + row * upcoming.stride + place * LINE)


@routine
def gather(
    slots: Any, strip: Any, image: Source, side: Side, grid: Grid, tile: int, end: int
) -> None:
    """Fill `slots` with the tiles from `tile` to `end`: Bᵀ d B for Winograd, and else im2col."""
    step, _, span, points, matrix, pitch, slot, row = side
    channels = image.channels
    while tile < end:
        n, y, x, run = _next_run(grid, side, tile, end)
        if matrix == NO_MATRIX:
            for i in range(span):
                for j in range(span):
                    read(slots + (i * span + j) * slot, pitch, image, n, y + i, x + j, step, run)
        else:
            pixels = (run - 1) * step + span
            # Copy the rows first if they need the operand's map or cross the edge.
            if image.mapped or not has_whole_rows(image, y, x, span, pixels):
                for i in range(span):
                    read(strip + i * row, channels, image, n, y + i, x, 1, pixels)
                values, stride = strip, row
            else:
                values, stride = pixel_at(image, n, y, x), image.width * channels
            # Down the columns, once for the whole run, since neighbouring tiles overlap.
            transform(matrix, strip, row, 0, values, stride, 0, 1, pixels * channels)
            # Then along each of the transformed rows, a tile at a time.
            for i in range(points):
                out, values = slots + i * points * slot, strip + i * row
                transform(
                    matrix, out, slot, pitch, values, channels, step * channels, run, channels
                )
        slots += run * pitch
        tile += run


@routine
def scatter(
    image: Target,
    totals: Totals,
    part: int,
    slots: Any,
    strip: Any,
    side: Side,
    grid: Grid,
    tile: int,
    end: int,
) -> None:
    """Write the tiles from `tile` to `end`, for Winograd as Aᵀ m A, and gather their statistics."""
    step, _, span, points, matrix, pitch, slot, row = side
    channels = image.channels
    while tile < end:
        n, y, x, run = _next_run(grid, side, tile, end)
        if matrix == NO_MATRIX:
            for i in range(span):
                for j in range(span):
                    write(image, n, y + i, x + j, step, run, slots + (i * span + j) * slot, pitch)
        else:
            # Along the rows into the strip, which is then `points` rows of whole pixels.
            for i in range(points):
                out, values = strip + i * row, slots + i * points * slot
                transform(
                    matrix, out, channels, step * channels, values, slot, pitch, run, channels
                )
            # Then down the columns: straight into the image, unless `write` must add or crop.
            pixels = run * step
            if image.has_addend or not has_whole_rows(image, y, x, span, pixels):
                transform(matrix, strip, row, 0, strip, row, 0, 1, pixels * channels)
                for i in range(span):
                    write(image, n, y + i, x, 1, pixels, strip + i * row, channels)
            else:
                out, stride = pixel_at(image, n, y, x), image.width * channels
                transform(matrix, out, stride, 0, strip, row, 0, 1, pixels * channels)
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
