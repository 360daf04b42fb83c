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
    """Tiles of the caller's `side`, or else the largest that the method and the memory allow.

    `shape` is the image's, with its channels. `held` is the size of the input and the result,
    and `copied` that of the prepared readings, if they are not the input itself.
    """
    *shape, channels = shape  # type: ignore[assignment]
    per_pixel = layout.bytes_per_pixel + HANDLING_BYTES * channels
    if held + math.prod(shape) * per_pixel < checks.SURELY_FREE:
        return cut(shape, layout, side or layout.side)
    reserved = held if kernels.device == "cpu" else 0  # the host counts memory only once written
    room = kernels.free_bytes() - reserved
    if side is not None:
        pieces = cut(shape, layout, side)
    elif layout.blend:
        side = min(layout.side, max(shape))
        while side > SMALLEST_SIDE and _largest(cut(shape, layout, side)).pixels * per_pixel > room:
            side = max(side * 7 // 8, SMALLEST_SIDE)
        pieces = cut(shape, layout, side)
    else:  # tiles that join exactly give the same result at any size, so they make room
        beside_all = max(JOB_BYTES - held - copied, LEAST_TILE_BYTES)
        beside_copy = max(WORKING_BYTES - copied, SMALL_TILE_BYTES)
        pieces = cut_alike(shape, layout, min(room, beside_all, beside_copy) // per_pixel)
    largest = _largest(pieces)
    what = f"a tile of {largest.rows.length}×{largest.columns.length} pixels"
    checks.require_memory(largest.pixels * per_pixel, what, kernels, reserved)
    return pieces


def cut_alike(shape: tuple[int, ...], layout: Layout, pixels: int) -> list[Piece]:
    """Tiles of one shape, so that a method plans once, with the least work wasted on margins.

    With its margins, each has at most `pixels` if that can be, and is no longer than the method's.
    """
    unit, margin = layout.alignment, _margin(layout)
    cores = np.arange(min(SMALLEST_SIDE, layout.side), layout.side + 1) // unit * unit
    reads = np.unique(cores.clip(unit)) + 2 * margin
    heights, widths = (np.minimum(reads, length) for length in shape)
    down, across = (
        np.ceil((length - 2 * margin) / (reads - 2 * margin)).clip(1) for length in shape
    )
    work = np.outer(down * heights, across * widths)
    work[np.outer(heights, widths) > pixels] = np.inf
    best = np.unravel_index(work.argmin(), work.shape)  # if none fits, the first and smallest
    rows, columns = (
        _alike(length, int(reads[place]), margin, unit)
        for length, place in zip(shape, best, strict=True)
    )
    return list(itertools.starmap(Piece, itertools.product(rows, columns)))


def _alike(length: int, read: int, margin: int, unit: int) -> list[Span]:
    """The first and the last span need only one margin, and the last starts early to be as long."""
    starts = range(0, max(length - 2 * margin, 1), read - 2 * margin)
    edges = [0, *(start + margin for start in starts[1:]), length]
    last = max(-((read - length) // unit) * unit, 0)
    return [
        Span(slice(min(start, last), min(start + read, length)), slice(*write), None)
        for start, write in zip(starts, itertools.pairwise(edges), strict=True)
    ]


def _largest(pieces: list[Piece]) -> Piece:
    return max(pieces, key=lambda piece: piece.pixels)


def _margin(layout: Layout) -> int:
    return -(-layout.margin // layout.alignment) * layout.alignment


def _spans(length: int, layout: Layout, side: int) -> list[Span]:
    unit, margin = layout.alignment, _margin(layout)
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
