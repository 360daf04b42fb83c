"""A convolution's geometry as the structs of tiles.cuh."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from lpdip_kernels.cuda.runtime.launcher import blocks_for
from lpdip_kernels.cuda.runtime.programs import struct
from lpdip_kernels.windows import Stencil

TEAM, TEAM_ROWS, TILE_COLUMNS = 128, 8, 16
MOST_GROUPS, MOST_TAPS, MOST_PASSES = 4, 16, 32

Shape = tuple[int, ...]


class Patch(NamedTuple):
    """`channels` of a tile in shared memory, fetched by `threads`."""

    channels: int
    rows: int
    halo: int
    threads: int

    @property
    def columns(self) -> int:
        return TILE_COLUMNS + 2 * self.halo

    @property
    def pixels(self) -> int:
        return (self.rows + 2 * self.halo) * self.columns

    @property
    def plane(self) -> int:
        """The elements of eight channels, padded so that eight threads' copies share no bank."""
        apart = max(64 // self.channels, 1)
        return 8 * (self.pixels + (apart - self.pixels) % (2 * apart))

    @property
    def size(self) -> int:
        return self.plane * self.channels // 8

    @property
    def passes(self) -> int:
        return blocks_for(self.pixels * self.channels, 8 * self.threads)

    def struct(self) -> np.void:
        lanes = self.channels // 8
        shape = self.columns, blocks_for(2**16, self.columns), self.pixels, self.plane
        return struct(lanes.bit_length() - 1, self.halo, *shape, self.threads // lanes)


@dataclass(frozen=True)
class Tiling:
    """Tiles over a stencil's output; with `ring`, over one pixel around it too."""

    stencil: Stencil
    size: int
    in_shape: Shape
    out_shape: Shape
    channels: tuple[int, int]
    ring: bool = False

    @cached_property
    def groups(self) -> dict[tuple[int, ...], dict[tuple[int, int], int]]:
        """For the parities of input and output, each offset read and its weights as bits."""
        groups: dict[tuple[int, ...], dict[tuple[int, int], int]] = defaultdict(dict)
        if self.stencil.out_step == 2:  # a phase without taps must still be written
            groups.update({(0, 0, *phase): {} for phase in product((0, 1), repeat=2)})
        for vertical, horizontal in product(self.stencil.taps, repeat=2):
            y, row = divmod(vertical.offset, self.stencil.in_step)
            x, column = divmod(horizontal.offset, self.stencil.in_step)
            group = groups[row, column, vertical.phase, horizontal.phase]
            group[y, x] = (
                group.get((y, x), 0) | 1 << vertical.weight * self.size + horizontal.weight
            )
        return groups

    @cached_property
    def taps(self) -> list[int]:
        """How many each group has."""
        return [len(group) for group in self.groups.values()]

    @cached_property
    def halo(self) -> int:
        return int(any(offset != (0, 0) for group in self.groups.values() for offset in group))

    def grid(self, rows: int) -> tuple[int, int, int]:
        """The tiles down and across an image, and in the whole batch."""
        height, width = (
            blocks_for(length + self.ring, self.stencil.out_step) + self.ring
            for length in self.out_shape[1:3]
        )
        down, across = blocks_for(height, rows), blocks_for(width, TILE_COLUMNS)
        return down, across, self.out_shape[0] * down * across

    def struct(self, rows: int) -> np.void:
        taps = [tap for group in self.groups.values() for tap in group.items()]
        groups = [
            field
            for i, parities in enumerate(self.groups)
            for field in (*parities, sum(self.taps[:i]), self.taps[i])
        ]
        columns = TILE_COLUMNS + 2 * self.halo
        return struct(
            *image_fields(self.in_shape, self.stencil.in_step, self.stencil.edge),
            *image_fields(self.out_shape, self.stencil.out_step, "zero"),
            *(*self.channels, -self.ring, rows, *self.grid(rows), len(self.groups), len(taps)),
            *_filled(groups, 6 * MOST_GROUPS),
            *_filled([(y + self.halo) * columns + x + self.halo for (y, x), _ in taps], MOST_TAPS),
            *_filled([weights for _, weights in taps], MOST_TAPS),
        )


def image_fields(shape: Shape, step: int, edge: str) -> tuple[int, ...]:
    if shape[1] * shape[2] >= 2**31:
        raise ValueError(f"an image of {shape[1]}×{shape[2]} has more than 2**31 pixels")

    def beyond(length: int) -> tuple[int, int]:
        inward = int(edge == "reflect" and length > 1)
        return (-1, -1) if edge == "zero" else (inward, length - 1 - inward)

    return (*shape[1:], step, *beyond(shape[1]), *beyond(shape[2]))


def product_cycles(width: int) -> float:
    """Of 64 × 16 × `width` on Hopper: the tensor cores' or shared memory's, whichever is more."""
    return max(width / 2, 16 + width / 4)


def _filled(fields: list[int], length: int) -> list[int]:
    return fields + [0] * (length - len(fields))
