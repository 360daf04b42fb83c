"""Cutting a frame into tiles that fit in memory, and joining their results without seams."""

import dataclasses
import itertools
import math
from dataclasses import dataclass

import numpy as np

from lpdip import checks
from lpdip.methods.protocol import Layout
from lpdip_kernels import Array, Kernels

HANDLING_BYTES = 24  # For each value of a tile: its loaded readings, and the copies of its result.
MIB = 2**20
# Budgets of the host's memory. The interpreter and the compiler take about 200 MiB beside them.
JOB_BYTES = 1000 * MIB  # For the input, the result, a corrected copy of the input, and a tile.
MIN_TILE_BYTES_IN_JOB = 450 * MIB  # A tile gets this much, even if that exceeds `JOB_BYTES`.
WORKING_BYTES = 750 * MIB  # For just the corrected copy and a tile.
MIN_TILE_BYTES = 150 * MIB  # A tile gets this much, even if that exceeds `WORKING_BYTES`.
GPU_SIDES = 4  # Times the method's side. Much more would take indices beyond 32 bits.
SMALLEST_SIDE = 64  # below it, margins would be nearly all of the work


@dataclass(frozen=True, eq=False)
class Span:
    """A tile along one axis of the image."""

    read: slice  # with its margins
    write: slice
    fade: np.ndarray | None  # Weights over `write`, which add up to 1 where neighbours overlap.

    @property
    def length(self) -> int:
        return self.read.stop - self.read.start

    @property
    def kept(self) -> slice:
        """`write`, counted from the start of the tile."""
        return slice(self.write.start - self.read.start, self.write.stop - self.read.start)


@dataclass(frozen=True, eq=False)
class Piece:
    """Where a tile comes from, and where its result goes: a span for each spatial axis."""

    spans: tuple[Span, ...]

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> "Piece":
        return cls(tuple(Span(slice(0, length), slice(0, length), None) for length in shape))

    @property
    def region(self) -> tuple[slice, ...]:
        return tuple(span.read for span in self.spans)

    @property
    def written(self) -> tuple[slice, ...]:
        return tuple(span.write for span in self.spans)

    @property
    def kept(self) -> tuple[slice, ...]:
        return tuple(span.kept for span in self.spans)

    @property
    def pixels(self) -> int:
        return math.prod(span.length for span in self.spans)

    def readings(self, stride: int) -> tuple[slice, ...]:
        """`region`, in readings that are so many pixels apart down and across."""
        plane = (slice(read.start // stride, read.stop // stride) for read in self.region[-2:])
        return *self.region[:-2], *plane

    def paste(self, image: Array, result: Array, home: Kernels) -> None:
        """Put the tile's result into `image`, both on `home`. To fade, it must start as 0."""
        part, (*_, rows, columns) = result[self.kept], self.spans
        if rows.fade is None or columns.fade is None:
            image[self.written] = part
        else:
            image[self.written] += part * home.asarray(np.outer(rows.fade, columns.fade))[..., None]


def cut(shape: tuple[int, ...], layout: Layout, side: int) -> list[Piece]:
    """Tiles of nearly equal size, at most `side` without their margins, row by row."""
    plane = (_spans(length, layout, side) for length in shape[-2:])
    return _pieces(*_in_depth(shape, layout, min(side, layout.depth)), *plane)


def cut_blocks(shape: tuple[int, ...], layout: Layout, pixels: int) -> list[Piece]:
    """Parts of a frame that is too large to hold at once, each of about `pixels` with its margins.

    They are whole planes if enough of those fit, and otherwise as deep as a tile.
    """
    planes = pixels // math.prod(shape[-2:]) - 2 * layout.depth_margin
    depth = _in_depth(shape, layout, max(planes, layout.depth))
    side = math.isqrt(pixels // _thickness(depth)) - 2 * layout.margin
    side = (
        max(shape[-2:]) if planes >= layout.depth else max(side, 2 * layout.margin, SMALLEST_SIDE)
    )
    exact = dataclasses.replace(layout, blend=False)
    return _pieces(*depth, *(_spans(length, exact, side) for length in shape[-2:]))


def cut_to_fit(
    shape: tuple[int, ...],
    layout: Layout,
    side: int | None,
    kernels: Kernels,
    io_bytes: int,
    copy_bytes: int = 0,
) -> list[Piece]:
    """Tiles of the caller's `side`, or else the largest that the method and the memory allow.

    `shape` is the image's, with its channels. The input and the result take `io_bytes`.
    The prepared readings take `copy_bytes`, which is 0 if they are the input itself.
    """
    sides, per_pixel = shape[:-1], layout.bytes_per_pixel + HANDLING_BYTES * shape[-1]
    for length, extra in zip(sides, layout.overhang, strict=False):  # A tile is widened by it.
        per_pixel += per_pixel * 2 * extra // min(length, layout.side // 2)
    if io_bytes + math.prod(sides) * per_pixel < checks.SURELY_FREE:
        return cut(sides, layout, side or layout.side)
    # The host counts memory only once it is written.
    reserved = io_bytes if kernels.device == "cpu" else 0
    free_bytes = kernels.free_bytes() - reserved
    if side is not None:
        pieces = cut(sides, layout, side)
    elif layout.blend:
        side = min(layout.side, max(sides))
        while (
            side > SMALLEST_SIDE
            and _largest(cut(sides, layout, side)).pixels * per_pixel > free_bytes
        ):
            side = max(side * 7 // 8, SMALLEST_SIDE)
        pieces = cut(sides, layout, side)
    elif kernels.device != "cpu":
        # A card has no other work to leave room for, and the host waits for it after each tile.
        wider = dataclasses.replace(layout, side=GPU_SIDES * layout.side)
        usable_bytes = free_bytes // 2  # Its pool keeps freed blocks.
        pieces = cut_alike(sides, wider, usable_bytes // per_pixel)
    else:  # Tiles that join exactly give the same result at any size, so they make room.
        within_job = max(JOB_BYTES - io_bytes - copy_bytes, MIN_TILE_BYTES_IN_JOB)
        within_working = max(WORKING_BYTES - copy_bytes, MIN_TILE_BYTES)
        pieces = cut_alike(sides, layout, min(free_bytes, within_job, within_working) // per_pixel)
    largest = _largest(pieces)
    what = f"a tile of {'×'.join(str(span.length) for span in largest.spans)} pixels"
    checks.require_memory(largest.pixels * per_pixel, what, kernels, reserved)
    return pieces


def cut_alike(shape: tuple[int, ...], layout: Layout, pixels: int) -> list[Piece]:
    """Tiles of one shape, so that a method plans once, with the least work wasted on margins.

    With its margins, each has at most `pixels` if that can be, and is no longer than the method's.
    """
    depth, shape = _in_depth(shape, layout, layout.depth), shape[-2:]
    unit, margin, pixels = layout.alignment, _margin(layout), pixels // _thickness(depth)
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
    return _pieces(*depth, rows, columns)


def _pieces(*axes: list[Span]) -> list[Piece]:
    return list(map(Piece, itertools.product(*axes)))


def _in_depth(shape: tuple[int, ...], layout: Layout, slices: int) -> list[list[Span]]:
    """The spans along a volume's depth, of at most so many `slices`; or nothing for a plane."""
    margin = layout.depth_margin
    exact = dataclasses.replace(layout, margin=margin, alignment=1, blend=False)
    # A volume that is no deeper than one tile with its margins, as a block is, stays whole.
    return [_spans(n, exact, n if n <= slices + 2 * margin else slices) for n in shape[:-2]]


def _thickness(depth: list[list[Span]]) -> int:
    return math.prod(max(span.length for span in spans) for spans in depth)


def _alike(length: int, read: int, margin: int, unit: int) -> list[Span]:
    """The first and the last span need only one margin, and the last starts early to be as long."""
    starts = range(0, max(length - 2 * margin, 1), read - 2 * margin)
    edges = [0, *(start + margin for start in starts[1:]), length]
    last = _round_up(max(length - read, 0), unit)
    return [
        Span(slice(min(start, last), min(start + read, length)), slice(*write), None)
        for start, write in zip(starts, itertools.pairwise(edges), strict=True)
    ]


def _largest(pieces: list[Piece]) -> Piece:
    return max(pieces, key=lambda piece: piece.pixels)


def _margin(layout: Layout) -> int:
    return _round_up(layout.margin, layout.alignment)


def _round_up(length: int, unit: int) -> int:
    return math.ceil(length / unit) * unit


def _spans(length: int, layout: Layout, side: int) -> list[Span]:
    unit, margin = layout.alignment, _margin(layout)
    units = math.ceil(length / unit)
    count = 1 if length <= side else math.ceil(units / max(side // unit, 1))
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
