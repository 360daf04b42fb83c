"""A convolution's geometry as the structs of tiles.cuh."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import product

import numpy as np

from lpdip_kernels.cuda.programs import struct
from lpdip_kernels.windows import Stencil

TILE_ROWS, TILE_COLUMNS = 8, 16
EDGES = ("zero", "reflect", "repeat")
MOST_GROUPS, MOST_TAPS = 4, 16


@dataclass(frozen=True)
class Tiling:
    struct: np.void
    halo: int
    tiles: int
    jobs: int  # a tile is four if the output has a stride
    group_taps: tuple[int, ...]


def image_fields(shape: tuple[int, ...], step: int, edge: str, halo: int) -> tuple[int, ...]:
    if shape[1] * shape[2] >= 2**31:
        raise ValueError(f"an image of {shape[1]}×{shape[2]} has more than 2**31 pixels")
    return (*shape[1:], step, EDGES.index(edge), halo)


def patch_bytes(channels: int, halo: int, storage: np.dtype) -> int:
    """The size of a tile in shared memory."""
    pitch = channels + (8 if storage == np.float16 else 0)
    return (TILE_ROWS + 2 * halo) * (TILE_COLUMNS + 2 * halo) * pitch * storage.itemsize


def tile(
    stencil: Stencil,
    size: int,
    in_shape: tuple[int, ...],
    out_shape: tuple[int, ...],
    channels: tuple[int, int],
    ring: bool = False,
) -> Tiling:
    """Cover the output with tiles; with `ring`, one pixel around it too."""
    groups = _groups(stencil, size)
    taps = [tap for group in groups.values() for tap in group.items()]
    halo = int(any(offset != (0, 0) for offset, _ in taps))
    down, across = (
        -(-(-(-(length + ring) // stencil.out_step) + ring) // span)
        for length, span in zip(out_shape[1:3], (TILE_ROWS, TILE_COLUMNS), strict=True)
    )
    tiles = out_shape[0] * down * across
    counts = [len(group) for group in groups.values()]
    group_fields = [
        field for i, key in enumerate(groups) for field in (*key, sum(counts[:i]), counts[i])
    ]
    pixels = [(y + halo) * (TILE_COLUMNS + 2 * halo) + x + halo for (y, x), _ in taps]
    fields = struct(
        *image_fields(in_shape, stencil.in_step, stencil.edge, halo),
        *image_fields(out_shape, stencil.out_step, "zero", 0),
        *(*channels, -ring, down, across, tiles, len(groups), len(taps)),
        *_filled(group_fields, 6 * MOST_GROUPS),
        *_filled(pixels, MOST_TAPS),
        *_filled([weights for _, weights in taps], MOST_TAPS),
    )
    return Tiling(fields, halo, tiles, tiles * stencil.out_step**2, tuple(counts))


def _groups(stencil: Stencil, size: int) -> dict[tuple[int, ...], dict[tuple[int, int], int]]:
    """For the parities of input and output, each offset that is read and its weights as bits."""
    groups: dict[tuple[int, ...], dict[tuple[int, int], int]] = defaultdict(dict)
    if stencil.out_step == 2:  # a phase without taps must still be written
        groups.update({(0, 0, *phase): {} for phase in product((0, 1), repeat=2)})
    for vertical, horizontal in product(stencil.taps, repeat=2):
        y, row = divmod(vertical.offset, stencil.in_step)
        x, column = divmod(horizontal.offset, stencil.in_step)
        group = groups[row, column, vertical.phase, horizontal.phase]
        group[y, x] = group.get((y, x), 0) | 1 << vertical.weight * size + horizontal.weight
    return groups


def _filled(fields: list[int], length: int) -> list[int]:
    return fields + [0] * (length - len(fields))
