"""Binding conv.cu: a convolution, and the gradient in its input."""

from typing import NamedTuple

from lpdip_kernels.contract import Array, Chain, Launch, Norm, Operand
from lpdip_kernels.cuda import batchnorm
from lpdip_kernels.cuda.launcher import Launcher, blocks_for, operand_arguments
from lpdip_kernels.cuda.programs import CppProgram, struct
from lpdip_kernels.cuda.tiles import Tiling, image_fields, patch_bytes, tile
from lpdip_kernels.windows import Window

THREADS = 128


class Variant(NamedTuple):
    """The macros of conv.cu."""

    WARP_COLUMNS: int
    BLOCKS: int
    RESIDENT_BLOCKS: int

    @property
    def outputs(self) -> int:
        return 32 * self.WARP_COLUMNS * self.BLOCKS


VARIANTS = (Variant(2, 2, 2), Variant(1, 3, 2), Variant(2, 1, 3), Variant(1, 1, 4))  # widest first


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
    tiling = tile(window.stencil(), window.size, x.values.shape, out.shape, (inputs, outputs))
    return _gemm(gpu, out, x, weights, (outputs, 1), tiling, addend, norm=norm)


def conv_input_gradient(
    gpu: Launcher, out: Array, gradient: Array, weights: Array, window: Window, addend: Array | None
) -> Launch:
    inputs, outputs = weights.shape[2:]
    stencil = window.stencil()
    has_ring = stencil.edge != "zero"
    tiling = tile(
        stencil.adjoint(), window.size, gradient.shape, out.shape, (outputs, inputs), has_ring
    )
    arguments = out, Operand(gradient), weights, (1, outputs), tiling, addend
    if not has_ring:
        return _gemm(gpu, *arguments)
    batch, height, width, stored = out.shape
    ring = gpu.scratch((batch, 2 * (height + width + 2), stored), gpu.storage)
    image = struct(*image_fields(out.shape, 1, stencil.edge, 0))
    count = batch * 2 * (height + width) * stored // 8
    grid = (blocks_for(count, THREADS),)
    fold = gpu.call(_program(gpu, "fold_ring"), grid, THREADS, (out,), (ring, image, count))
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
    stored_in, stored_out = x.values.shape[3], out.shape[3]
    variant = _variant(gpu, stored_out, tiling.jobs)
    parts = blocks_for(stored_out, variant.outputs)
    resident = gpu.runtime.multiprocessors * variant.RESIDENT_BLOCKS
    # As few blocks as finish in the same number of rounds.
    blocks = blocks_for(tiling.jobs, blocks_for(tiling.jobs, max(resident // parts, 1)))

    depth = blocks_for(stored_in, 16)
    packed = gpu.scratch(parts * variant.outputs * sum(tiling.group_taps) * depth * 16, gpu.storage)
    count = packed.size // 8
    pack = gpu.call(
        _program(gpu, "pack_weights"),
        (blocks_for(count, THREADS),),
        THREADS,
        (packed,),
        (weights, tiling.struct, *weight_strides, depth, count),
    )

    most_lanes = 16 // gpu.storage.itemsize  # two tiles of these fit in sm_75's shared memory
    lanes = min(max(1 << (stored_in // 8 - 1).bit_length(), 2), most_lanes)
    rows = blocks * 4 // variant.WARP_COLUMNS
    moments = gpu.scratch((rows, 2, stored_out)) if norm else None
    multiply = gpu.call(
        _program(gpu, "conv", variant),
        (blocks, parts),
        THREADS,
        (*((out, None) if out.dtype == gpu.storage else (None, out)), ring, moments),
        (*operand_arguments(x), packed, addend, tiling.struct, lanes.bit_length() - 1),
        2 * patch_bytes(8 * lanes, tiling.halo, gpu.storage),
    )
    finish = [batchnorm.normalise(gpu, norm, moments, out.size // stored_out)] if norm else []
    return Chain([pack, multiply, *finish])


def _variant(gpu: Launcher, outputs: int, jobs: int) -> Variant:
    """The widest that wastes no block of 32 outputs and still has work for the whole GPU."""
    for variant in VARIANTS if gpu.storage.itemsize == 2 else ():
        parts, wasted = divmod(32 * blocks_for(outputs, 32), variant.outputs)
        if not wasted and jobs * parts >= gpu.runtime.multiprocessors:
            return variant
    return VARIANTS[-1]


def _program(gpu: Launcher, entry: str, variant: Variant = VARIANTS[-1]) -> CppProgram:
    return gpu.program("conv.cu", entry, **variant._asdict())
