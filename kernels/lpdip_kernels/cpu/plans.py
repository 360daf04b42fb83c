"""Cutting a convolution into tiles and blocks that suit the caches."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from lpdip_kernels.contract import padded
from lpdip_kernels.cpu import threads
from lpdip_kernels.cpu.matmul import TALL, Sums
from lpdip_kernels.cpu.scratch import skewed
from lpdip_kernels.cpu.simd import LINE
from lpdip_kernels.cpu.tasks import pointer
from lpdip_kernels.cpu.tiles import Grid, Side
from lpdip_kernels.cpu.transforms import NO_MATRIX, number
from lpdip_kernels.cpu.winograd import ALGORITHMS, Algorithm, Role
from lpdip_kernels.windows import Stencil, Window

WEIGHT_COST = 10  # transforming the weights costs about as much as this many tiles
PRODUCTS_WORTH_A_THREAD = 50_000
BLOCK_FLOATS = 48 * 1024  # of slots, for the second-level cache
STRIP_FLOATS = 16 * 1024
MOST_TILES = 96
FEWEST_TILES = {"forward": 24, "input gradient": 24, "weight gradient": 48}  # to repay the weights


class Axis(NamedTuple):
    """A `Side`'s geometry."""

    step: int
    origin: int
    span: int
    points: int
    matrix: int


class Scheme(NamedTuple):
    """How a tile is computed along one axis. A product is (input slot, weight, output slot)."""

    inputs: Axis
    outputs: Axis
    weight_points: int
    weight_matrix: int
    products: list[tuple[int, int, int]]


class Plan(NamedTuple):
    parts: int
    grid: Grid
    inputs: Side
    outputs: Side
    sums: Sums
    weight_points: int
    weight_matrix: int
    weight_slot: int


def _direct(stencil: Stencil, ring: bool) -> Scheme:
    first = min(tap.offset for tap in stencil.taps)
    span = max(tap.offset for tap in stencil.taps) - first + 1
    inputs = Axis(stencil.in_step, first - ring * stencil.in_step, span, span, NO_MATRIX)
    step = stencil.out_step
    products = [(tap.offset - first, tap.weight, tap.phase) for tap in stencil.taps]
    size = max(tap.weight for tap in stencil.taps) + 1
    return Scheme(
        inputs, Axis(step, -ring * step, step, step, NO_MATRIX), size, NO_MATRIX, products
    )


def _winograd(algorithm: Algorithm, ring: bool) -> Scheme:
    before, weights, after, origin, in_step, out_step = algorithm
    points, span = before.shape
    margin = ring * -(-out_step // in_step)  # a whole number of input pixels
    inputs = Axis(in_step, origin - margin * in_step // out_step, span, points, number(before))
    outputs = Axis(out_step, -margin, out_step, points, number(after))
    products = [(point, point, point) for point in range(points)]
    return Scheme(inputs, outputs, points, number(weights), products)


def _tiles(scheme: Scheme, shape: tuple[int, int, int]) -> tuple[int, int, int]:
    """How many there are in all, down one image, and across it."""
    rows, columns = (-((scheme.outputs.origin - n) // scheme.outputs.step) for n in shape[1:])
    return shape[0] * rows * columns, rows, columns


def _cost(scheme: Scheme, shape: tuple[int, int, int]) -> int:
    products = _tiles(scheme, shape)[0] * len(scheme.products) ** 2
    return products + WEIGHT_COST * scheme.weight_points**2


def _cheapest(window: Window, role: Role, shape: tuple[int, int, int], ring: bool) -> Scheme:
    stencil = window.stencil()
    schemes = [_direct(stencil.adjoint() if role == "input gradient" else stencil, ring)]
    if algorithm := ALGORITHMS.get((window.size, window.resample, role)):
        schemes.append(_winograd(algorithm, ring))
    return min(schemes, key=lambda scheme: _cost(scheme, shape))


def _pitch(channels: int) -> int:
    return skewed(channels) if channels % (4 * LINE) == 0 else channels


def _sums(scheme: Scheme, role: Role, slots: tuple[int, int, int]) -> Sums:
    """The products of both axes, grouped by the slot that they are summed into."""
    points = (scheme.inputs.points, scheme.weight_points, scheme.outputs.points)
    right, result = (2, 1) if role == "weight gradient" else (1, 2)
    groups: list[list[int]] = [[] for _ in range(points[result] ** 2)]
    for down, across in itertools.product(scheme.products, repeat=2):
        index = [i * side + j for i, j, side in zip(down, across, points, strict=True)]
        groups[index[result]] += [index[0] * slots[0], index[right] * slots[right]]
    starts = np.cumsum([0] + [len(group) // 2 for group in groups], dtype=np.int64)
    terms = np.array([offset for group in groups for offset in group], np.int64)
    return Sums(len(groups), pointer(starts), pointer(terms))


@functools.lru_cache(maxsize=1024)
def plan(
    window: Window,
    role: Role,
    shape: tuple[int, int, int],
    channels: tuple[int, int],
    ring: bool = False,
) -> Plan:
    """The plan that covers `shape` pixels of the output, from `channels[0]` to `channels[1]`.

    With `ring`, it also covers the row above and the column to the left.
    """
    scheme = _cheapest(window, role, shape, ring)
    axes, widths = scheme[:2], [padded(count) for count in channels]
    tiles, rows, columns = _tiles(scheme, shape)

    # Moving a pixel costs about as much as sixteen products a channel.
    products = len(scheme.products) ** 2 * (widths[0] + 16) * (widths[1] + 16)
    parts = threads.parts_for(tiles * products, PRODUCTS_WORTH_A_THREAD)
    fewest = FEWEST_TILES[role]
    parts = max(1, min(parts, tiles // (fewest // 6)))

    floats = sum(axis.points**2 * count for axis, count in zip(axes, widths, strict=True))
    share = -(-tiles // parts)
    blocks = -(-share // min(max(BLOCK_FLOATS // floats, fewest) // TALL * TALL, MOST_TILES))
    block = -(-share // (blocks * TALL)) * TALL
    run = block
    if scheme.weight_matrix != NO_MATRIX:
        run = min(max(STRIP_FLOATS // (24 * max(widths)), 2), block)

    inputs, outputs = (
        Side(
            *axis,
            pitch=_pitch(count),
            slot=skewed(block * _pitch(count)),
            strip=skewed(((run - 1) * axis.step + axis.span) * count),
        )
        for axis, count in zip(axes, widths, strict=True)
    )
    weight_slot = skewed(widths[0] * widths[1])
    sums = _sums(scheme, role, (inputs.slot, weight_slot, outputs.slot))
    grid = Grid(tiles, rows, columns, block, run)
    return Plan(parts, grid, inputs, outputs, sums, *scheme[2:4], weight_slot)
