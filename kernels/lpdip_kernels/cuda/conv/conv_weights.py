"""Binding conv_weights.cu: the gradient in a convolution's weights."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from lpdip_kernels.contract import Array, Chain, Launch, Operand
from lpdip_kernels.cuda.conv.tiles import (
    MOST_PASSES,
    TEAM,
    TEAM_ROWS,
    Patch,
    Tiling,
    product_cycles,
)
from lpdip_kernels.cuda.runtime.launcher import Launcher, blocks_for, operand_arguments
from lpdip_kernels.cuda.runtime.programs import CppProgram
from lpdip_kernels.windows import Window

GATHERERS = 256


class Variant(NamedTuple):
    """The macros of conv_weights.cu."""

    SLOTS: int
    WIDTH: int
    RESIDENT_TEAMS: int  # on a multiprocessor, as the registers allow


VARIANTS = (
    Variant(1, 32, 5),
    Variant(1, 64, 4),
    Variant(1, 128, 4),
    Variant(3, 32, 3),
    Variant(3, 64, 3),
)


class GradientSplit(NamedTuple):
    """How the work of a weight gradient is cut up."""

    variant: Variant
    x_patch: Patch
    patch: Patch
    input_parts: int
    output_parts: int
    shared_bytes: int
    blocks: int


def conv_weight_gradient(
    gpu: Launcher, out: Array, x: Operand, gradient: Array, window: Window
) -> Launch:
    inputs, stored = out.shape[2], gradient.shape[3]
    tiling = Tiling(window.stencil(), window.size, x.values.shape, gradient.shape, out.shape[2:])
    split = min(splits(gpu, tiling), key=lambda split: cycles(gpu, tiling, split))
    geometry, parts = tiling.struct(split.patch.rows), (split.input_parts, split.output_parts)
    partial = gpu.scratch((split.blocks, sum(tiling.taps), inputs, stored))
    patches = split.x_patch.struct(), split.patch.struct()
    multiply = gpu.call(
        _program(gpu, "weight_gradient", split.variant),
        (split.blocks, len(tiling.taps) * split.input_parts * split.output_parts),
        split.patch.threads,
        (partial,),
        (*operand_arguments(x), gradient, geometry, *patches, *parts),
        split.shared_bytes,
    )
    sharers = min(1 << (split.blocks // 4).bit_length(), 32)
    gather = gpu.call(
        _program(gpu, "gather_weight_gradient", VARIANTS[0]),
        (blocks_for(inputs * stored // 8, GATHERERS // sharers), window.size**2),
        GATHERERS,
        (out,),
        (partial, geometry, split.blocks, sharers),
        32 * GATHERERS,
    )
    return Chain([multiply, gather])


def splits(gpu: Launcher, tiling: Tiling) -> Iterator[GradientSplit]:
    """Every way that fits."""
    inputs, outputs = tiling.in_shape[3], tiling.out_shape[3]
    variants = [v for v in VARIANTS if (v.SLOTS == 1) == (max(tiling.taps) <= 4)]
    for variant, channels, rows, teams in product(
        variants, (16, 32, 64, 128), (TEAM_ROWS // 2, TEAM_ROWS, 2 * TEAM_ROWS), (1, 2, 3, 4)
    ):
        needed = blocks_for(max(tiling.taps) * blocks_for(channels, 64), variant.SLOTS)
        if 2 * max(outputs, 32) <= variant.WIDTH or channels >= 2 * max(inputs, 16):
            continue
        if not needed <= teams <= variant.RESIDENT_TEAMS or gpu.widest(gpu.storage) < variant.WIDTH:
            continue
        x_patch = Patch(channels, rows, tiling.halo, TEAM * teams)
        patch = Patch(variant.WIDTH, rows, 0, TEAM * teams)
        # A product reads 64 inputs, however few were fetched.
        size = max(2 * (x_patch.size + patch.size), x_patch.size + 8 * x_patch.plane)
        shared = gpu.storage.itemsize * size
        resident = gpu.resident_blocks(shared, variant.RESIDENT_TEAMS // teams)
        if resident and max(x_patch.passes, patch.passes) <= MOST_PASSES:
            parts = blocks_for(inputs, channels), blocks_for(outputs, variant.WIDTH)
            others = len(tiling.taps) * parts[0] * parts[1]
            blocks = gpu.even_blocks(tiling.grid(rows)[2], resident, others)
            yield GradientSplit(variant, x_patch, patch, *parts, shared, blocks)


def cycles(gpu: Launcher, tiling: Tiling, split: GradientSplit) -> float:
    """An estimate of the time, checked against an H100's."""
    x_patch, patch = split.x_patch, split.patch
    rounds = blocks_for(tiling.grid(patch.rows)[2], split.blocks)
    blocks = split.blocks * len(tiling.taps) * split.input_parts * split.output_parts
    sharing = blocks_for(blocks, gpu.runtime.multiprocessors)
    products = patch.rows * max(tiling.taps) * blocks_for(x_patch.channels, 64)
    a_tile = products * product_cycles(patch.channels) + (x_patch.size + patch.size) / 15
    latency = 900 + 60 * (x_patch.passes + patch.passes)
    partial = split.blocks * sum(tiling.taps) * tiling.in_shape[3] * tiling.out_shape[3]
    return rounds * (sharing * a_tile + latency) + partial / 300


def _program(gpu: Launcher, entry: str, variant: Variant) -> CppProgram:
    return gpu.program("conv_weights.cu", entry, **variant._asdict())
