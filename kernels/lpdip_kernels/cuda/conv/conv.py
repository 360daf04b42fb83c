"""Binding conv.cu: a convolution, and the gradient in its input."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from lpdip_kernels.contract import Array, Chain, Launch, Norm, Operand
from lpdip_kernels.cuda import batchnorm
from lpdip_kernels.cuda.conv.tiles import (
    MOST_PASSES,
    TEAM,
    TEAM_ROWS,
    Patch,
    Tiling,
    image_fields,
    product_cycles,
)
from lpdip_kernels.cuda.runtime.launcher import Launcher, blocks_for, operand_arguments
from lpdip_kernels.cuda.runtime.programs import CppProgram, struct
from lpdip_kernels.windows import Window

RESIDENT_TEAMS = {
    32: 4,
    64: 3,
    96: 2,
    128: 2,
}  # on a multiprocessor, as registers allow


class Split(NamedTuple):
    """How a convolution is cut up."""

    width: int
    patch: Patch
    input_parts: int
    output_parts: int
    stages: int  # of a job
    stage_size: int  # the elements of its weights
    kept_stages: int
    shared_bytes: int
    jobs: int
    blocks: int


def conv(
    gpu: Launcher,
    out: Array,
    x: Operand,
    weights: Array,
    window: Window,
    addend: Array | None = None,
    norm: Norm | None = None,
) -> Launch:
    inputs, outputs = weights.shape[2:]
    tiling = Tiling(window.stencil(), window.size, x.values.shape, out.shape, (inputs, outputs))
    return _gemm(gpu, out, x, weights, (outputs, 1), tiling, addend, norm=norm)


def conv_input_gradient(
    gpu: Launcher, out: Array, gradient: Array, weights: Array, window: Window, addend: Array | None
) -> Launch:
    inputs, outputs = weights.shape[2:]
    stencil = window.stencil()
    has_ring = stencil.edge != "zero"
    shapes = gradient.shape, out.shape, (outputs, inputs)
    tiling = Tiling(stencil.adjoint(), window.size, *shapes, has_ring)
    arguments = out, Operand(gradient), weights, (1, outputs), tiling, addend
    if not has_ring:
        return _gemm(gpu, *arguments)
    batch, height, width, stored = out.shape
    ring = gpu.scratch((batch, 2 * (height + width + 2), stored), gpu.storage)
    image = struct(*image_fields(out.shape, 1, stencil.edge))
    count = batch * 2 * (height + width) * stored // 8
    grid = (blocks_for(count, TEAM),)
    fold = gpu.call(_program(gpu, "fold_ring", 32), grid, TEAM, (out,), (ring, image, count))
    return Chain([_gemm(gpu, *arguments, ring=ring), fold])


def _gemm(
    gpu: Launcher,
    out: Array,
    x: Operand,
    weights: Array,
    weight_strides: tuple[int, int],
    tiling: Tiling,
    addend: Array | None,
    norm: Norm | None = None,
    ring: Array | None = None,
) -> Launch:
    widths = tuple(width for width in RESIDENT_TEAMS if width <= gpu.widest(out.dtype))
    split = min(splits(gpu, tiling, widths), key=lambda split: cycles(gpu, tiling, split))
    patch, parts = split.patch, split.input_parts
    geometry = tiling.struct(patch.rows)

    count = split.output_parts * parts * sum(tiling.taps) * patch.channels // 8 * split.width
    packed = gpu.scratch(8 * count, gpu.storage)
    pack = gpu.call(
        _program(gpu, "pack_weights", split.width),
        (blocks_for(count, TEAM),),
        TEAM,
        (packed,),
        (weights, geometry, *weight_strides, patch.channels // 8, parts, count),
    )
    moments = gpu.scratch((split.blocks, 2, out.shape[3])) if norm else None
    sizes = patch.struct(), parts, split.stage_size, split.kept_stages
    multiply = gpu.call(
        _program(gpu, "conv", split.width),
        (split.blocks, split.output_parts),
        patch.threads,
        (*((out, None) if out.dtype == gpu.storage else (None, out)), ring, moments),
        (*operand_arguments(x), packed, addend, geometry, *sizes),
        split.shared_bytes,
    )
    finish = [batchnorm.normalise(gpu, norm, moments, out.size // out.shape[3])] if norm else []
    return Chain([pack, multiply, *finish])


def splits(gpu: Launcher, tiling: Tiling, widths: tuple[int, ...]) -> Iterator[Split]:
    """Every way that fits."""
    inputs, outputs = tiling.in_shape[3], tiling.out_shape[3]
    phases = tiling.stencil.out_step**2
    for width, teams, channels in product(widths, (1, 2), (16, 32, 64)):
        if width >= outputs + 32 or channels >= 2 * max(inputs, 16):
            continue
        patch = Patch(channels, TEAM_ROWS * teams, tiling.halo, TEAM * teams)
        input_parts, output_parts = blocks_for(inputs, channels), blocks_for(outputs, width)
        stages = input_parts * len(tiling.taps) // phases
        stage_size, kept = max(tiling.taps) * channels * width, stages if stages <= 2 else 0
        shared = gpu.storage.itemsize * (2 * patch.size + (1 if kept == 1 else 2) * stage_size)
        resident = gpu.resident_blocks(shared, RESIDENT_TEAMS[width] // teams)
        if resident and patch.passes <= MOST_PASSES:
            jobs = tiling.grid(patch.rows)[2] * phases
            # A multiple of the phases keeps each block to one phase, and so to the same weights.
            blocks = phases * gpu.even_blocks(jobs // phases, resident, output_parts * phases)
            parts = input_parts, output_parts
            yield Split(width, patch, *parts, stages, stage_size, kept, shared, jobs, blocks)


def cycles(gpu: Launcher, tiling: Tiling, split: Split) -> float:
    """An estimate of the time, fitted to an H100's. Timing each split would not be repeatable."""
    patch, width = split.patch, split.width
    teams, rounds = patch.threads // TEAM, blocks_for(split.jobs, split.blocks)
    sharing = blocks_for(split.blocks * split.output_parts, gpu.runtime.multiprocessors)
    taps = sum(tiling.taps) if split.stages > split.input_parts else max(tiling.taps)
    products = 2 * teams * taps * blocks_for(tiling.in_shape[3], 16) * product_cycles(width)
    weights = 0 if split.kept_stages else taps * split.input_parts * patch.channels * width
    a_job = 0.74 * products + weights / 125 + split.stages * patch.size / 7 + 18 * teams * width
    return rounds * (sharing * a_job + 1200 * split.stages) + split.stage_size / 11


def _program(gpu: Launcher, entry: str, width: int) -> CppProgram:
    return gpu.program("conv.cu", entry, WIDTH=width, RESIDENT_TEAMS=RESIDENT_TEAMS[width])
