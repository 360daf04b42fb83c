"""Cutting a frame into tiles that fit in memory, and joining their results without seams."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from lpdip import checks
from lpdip.methods.protocol import Layout
from lpdip_kernels import Array, Kernels

HANDLING_BYTES = 24  # a value of the image: the loaded tile, and the copies of its result
MIB = 2**20
# The interpreter and the compiler take about 200 MiB beside these.
JOB_BYTES, LEAST_TILE_BYTES = (
    1000 * MIB,
    450 * MIB,
)  # all arrays; unless a tile would get too little
WORKING_BYTES, SMALL_TILE_BYTES = 750 * MIB, 150 * MIB  # all but the input and the result; likewise
SMALLEST_SIDE = 64  # below it, margins would be nearly all of the work


@dataclass(frozen=True, eq=False)
class Span:
    """A tile along one axis of the image."""

    read: slice  # with its margins
    write: slice
    shares: np.ndarray | None  # over `write`, where neighbours overlap; they add up to 1

    @property
    def length(self) -> int:
        return self.read.stop - self.read.start

    @property
    def kept(self) -> slice:
        """`write`, counted from the start of the tile."""
        return slice(self.write.start - self.read.start, self.write.stop - self.read.start)


@dataclass(frozen=True, eq=False)
class Piece:
    """Where a tile comes from, and where its result goes."""

    rows: Span
    columns: Span

    @property
    def region(self) -> tuple[slice, slice]:
        return self.rows.read, self.columns.read

    @property
    def pixels(self) -> int:
        return self.rows.length * self.columns.length

    def paste(self, image: Array, result: Array, home: Kernels) -> None:
        """Put the tile's result into `image`, which starts as zeros on the device `home`."""
        part = home.asarray(result[self.rows.kept, self.columns.kept])
        if self.rows.shares is None or self.columns.shares is None:
            image[self.rows.write, self.columns.write] = part
        else:
            shares = home.asarray(np.outer(self.rows.shares, self.columns.shares))
            image[self.rows.write, self.columns.write] += part * shares[..., None]


def cut(shape: tuple[int, ...], layout: Layout, side: int) -> list[Piece]:
    """Tiles of nearly equal size, at most `side` without their margins, row by row."""
    rows, columns = (_spans(length, layout, side) for length in shape)
    return list(itertools.starmap(Piece, itertools.product(rows, columns)))


def cut_to_fit(
    shape: tuple[int, ...],
    layout: Layout,
    side: int | None,
    kernels: Kernels,
    held: int,
    copied: int = 0,
) -> list[Piece]:
    """Tiles of the caller's `side`, or else the method's, made smaller until one fits.

    `shape` is the image's, with its channels. `held` is the size of the input and the result,
    and `copied` that of the prepared readings, if they are not the input itself.
    """
    *shape, channels = shape  # type: ignore[assignment]
    per_pixel = layout.bytes_per_pixel + HANDLING_BYTES * channels
    if held + math.prod(shape) * per_pixel < checks.SURELY_FREE:
        return cut(shape, layout, side or layout.side)
    reserved = held if kernels.device == "cpu" else 0  # the host counts memory only once written
    free = kernels.free_bytes() - reserved
    # Tiles that join exactly give the same result at any size, so they make room for the image.
    modest = min(
        max(JOB_BYTES - held - copied, LEAST_TILE_BYTES),
        max(WORKING_BYTES - copied, SMALL_TILE_BYTES),
    )
    room = free if layout.blend else min(free, modest)
    trial = min(side or layout.side, max(shape))
    while True:
        height, width = (max(s.length for s in _spans(length, layout, trial)) for length in shape)
        needed = height * width * per_pixel
        if needed <= room or side is not None or trial <= SMALLEST_SIDE:
            checks.require_memory(needed, f"a tile of {height}×{width} pixels", kernels, reserved)
            return cut(shape, layout, trial)
        trial = max(trial * 7 // 8, SMALLEST_SIDE)


def _spans(length: int, layout: Layout, side: int) -> list[Span]:
    unit = layout.alignment
    margin = -(-layout.margin // unit) * unit
    units = -(-length // unit)
    count = 1 if length <= side else -(-units // max(side // unit, 1))
    edges = [min(units * place // count * unit, length) for place in range(count + 1)]
    cores = list(itertools.starmap(slice, itertools.pairwise(edges)))
    reads = [slice(max(core.start - margin, 0), min(core.stop + margin, length)) for core in cores]
    if not layout.blend:
        return [Span(read, core, None) for read, core in zip(reads, cores, strict=True)]
    fades = [_fade(read, length, 2 * margin) for read in reads]
    total = np.zeros(length)
    for read, fade in zip(reads, fades, strict=True):
        total[read] += fade
    return [
        Span(read, read, (fade / total[read]).astype(np.float32))
        for read, fade in zip(reads, fades, strict=True)
    ]


def _fade(read: slice, length: int, overlap: int) -> np.ndarray:
    """A raised cosine at each end of a tile that is not an end of the image."""
    centres = np.arange(read.start, read.stop) + 0.5
    fade = np.ones(len(centres))
    for end in {read.start, read.stop} - {0, length} if overlap else ():
        fade *= np.sin(np.pi / 2 * np.minimum(abs(centres - end) / overlap, 1)) ** 2
    return fade
