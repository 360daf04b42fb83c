"""Cutting a convolution into tiles and blocks that suit the caches."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from lpdip_kernels.contract import padded
from lpdip_kernels.cpu.conv.blocks import BlockLayout
from lpdip_kernels.cpu.conv.matmul import TALL, WIDEST, SumPlan
from lpdip_kernels.cpu.conv.tiles import Side, TileGrid
from lpdip_kernels.cpu.conv.transforms import NO_MATRIX, number
from lpdip_kernels.cpu.conv.winograd import ALGORITHMS, Algorithm, Role
from lpdip_kernels.cpu.runtime.scratch import skewed
from lpdip_kernels.cpu.runtime.simd import LINE
from lpdip_kernels.cpu.runtime.tasks import pointer
from lpdip_kernels.windows import Stencil, Window

WEIGHT_COST = 10  # transforming the weights costs about as much as this many tiles
INPUTS_A_WEIGHT = 2  # what a weight from another core costs
PRODUCTS_WORTH_A_THREAD = 250_000
WEIGHTS_WORTH_A_THREAD = 8192
BLOCK_FLOATS = 48 * 1024  # of slots, for the second-level cache
STRIP_FLOATS = 12 * 1024
MOST_TILES = 96
CACHED_FLOATS = 2**20  # of images, above which they are fetched ahead
FEWEST_TILES = {"forward": 24, "input gradient": 24, "weight gradient": 48}  # to repay the weights


class Convolution(NamedTuple):
    """A convolution, or one of its gradients, from `inputs` to `outputs` channels."""

    window: Window
    role: Role
    shape: tuple[int, int, int]  # of the image that the tiles must cover
    inputs: int
    outputs: int
    paired: bool = False  # with a 1×1 convolution, which only Winograd's strips can feed

    @property
    def ring(self) -> bool:
        """Whether they must cover the row above it and the column to its left as well."""
        return self.role == "input gradient" and self.window.stencil().edge != "zero"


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


class BlockPlan(NamedTuple):
    parts: int
    packers: int  # the parts that transform the weights
    layout: BlockLayout
    lead: int  # floats from the first output slot to the first input slot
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


def _cheapest(convolution: Convolution) -> Scheme:
    window, role, ring, stencil = (
        convolution.window,
        convolution.role,
        convolution.ring,
        convolution.window.stencil(),
    )
    schemes = [_direct(stencil.adjoint() if role == "input gradient" else stencil, ring)]
    algorithms = ALGORITHMS.get((window.size, window.resample, role), [])
    schemes += [_winograd(algorithm, ring) for algorithm in algorithms]
    return min(schemes[convolution.paired :], key=lambda scheme: _cost(scheme, convolution.shape))


def _pitch(channels: int) -> int:
    return skewed(channels) if channels % (4 * LINE) == 0 else channels


def _sums(scheme: Scheme, role: Role, slots: tuple[int, int, int]) -> SumPlan:
    """The products of both axes, grouped by the slot that they are summed into."""
    points = (scheme.inputs.points, scheme.weight_points, scheme.outputs.points)
    right, result = (2, 1) if role == "weight gradient" else (1, 2)
    groups: list[list[int]] = [[] for _ in range(points[result] ** 2)]
    for down, across in itertools.product(scheme.products, repeat=2):
        index = [i * side + j for i, j, side in zip(down, across, points, strict=True)]
        groups[index[result]] += [index[0] * slots[0], index[right] * slots[right]]
    starts = np.cumsum([0] + [len(group) // 2 for group in groups], dtype=np.int64)
    terms = np.array([offset for group in groups for offset in group], np.int64)
    return SumPlan(len(groups), pointer(starts), pointer(terms))


def row_sums(side: Side, rows: int) -> SumPlan:
    """Each of the strip's first rows times one matrix of weights."""
    terms = np.array([(row * side.strip, 0) for row in range(rows)], np.int64)
    return SumPlan(rows, pointer(np.arange(rows + 1, dtype=np.int64)), pointer(terms))


def _parts(convolution: Convolution, scheme: Scheme, most: int) -> int:
    # Moving a pixel costs about as much as sixteen products a channel.
    products = len(scheme.products) ** 2 * (convolution.inputs + 16) * (convolution.outputs + 16)
    return max(
        1, min(most, _tiles(scheme, convolution.shape)[0] * products // PRODUCTS_WORTH_A_THREAD)
    )


@functools.lru_cache(maxsize=1024)
def channel_shares(convolution: Convolution, threads: int) -> list[slice]:
    """The output channels of each thread, or one slice if they had better share the tiles."""
    scheme, outputs = _cheapest(convolution), padded(convolution.outputs)
    lines = -(-outputs // LINE)
    parts = _parts(convolution, scheme, threads)
    count = min(parts, lines)
    # Each thread must go through either all of the input or all of the weights.
    slots = _tiles(scheme, convolution.shape)[0] * scheme.inputs.points**2
    if slots * parts > INPUTS_A_WEIGHT * scheme.weight_points**2 * outputs * count:
        count = 1
    edges = [min(lines * index // count * LINE, outputs) for index in range(count + 1)]
    return [slice(*pair) for pair in itertools.pairwise(edges)]


@functools.lru_cache(maxsize=1024)
def plan(convolution: Convolution, threads: int) -> BlockPlan:
    scheme = _cheapest(convolution)
    axes, widths = scheme[:2], [padded(convolution.inputs), padded(convolution.outputs)]
    tiles, rows, columns = _tiles(scheme, convolution.shape)
    parts = _parts(convolution, scheme, min(threads, tiles // TALL))

    # A block's slots must fit the second-level cache. Each part's tiles are cut into equal blocks.
    floats = sum(axis.points**2 * count for axis, count in zip(axes, widths, strict=True))
    longest = (
        min(max(BLOCK_FLOATS // floats, FEWEST_TILES[convolution.role]), MOST_TILES) // TALL * TALL
    )
    share = -(-tiles // parts)
    blocks = -(-share // longest)
    block = run = -(-share // (blocks * TALL)) * TALL
    if scheme.weight_matrix != NO_MATRIX:
        strips = [max(a.points, a.span) * a.step * n for a, n in zip(axes, widths, strict=True)]
        run = min(max(STRIP_FLOATS // max(strips), 2), block)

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
    sums = _sums(scheme, convolution.role, (inputs.slot, weight_slot, outputs.slot))
    # Prefetching is shared out between the block's tiles of registers.
    left = convolution.inputs if convolution.role == "weight gradient" else block
    shares = sums.size * -(-left // TALL) * -(-widths[1] // WIDEST)
    is_large = tiles * sum(a.step**2 * n for a, n in zip(axes, widths, strict=True)) > CACHED_FLOATS
    layout = BlockLayout(
        TileGrid(tiles, rows, columns, block, run, shares * is_large), inputs, outputs, sums
    )
    packers = max(1, min(parts, scheme.weight_points**2 * weight_slot // WEIGHTS_WORTH_A_THREAD))
    lead = outputs.points**2 * outputs.slot
    if scheme.weight_matrix != NO_MATRIX and convolution.role != "weight gradient":
        # Each point needs only its own input slot, so results can overwrite the earlier ones,
        # which are still in the cache.
        lead -= (outputs.points**2 - 1) * min(inputs.slot, outputs.slot)
    weights = scheme.weight_points, scheme.weight_matrix, weight_slot
    return BlockPlan(parts, packers, layout, lead, *weights)
