"""Binding conv_weights.cu: the gradient in a convolution's weights."""

from itertools import product
from typing import NamedTuple

from lpdip_kernels.contract import Array, Chain, Launch, Operand
from lpdip_kernels.cuda.launcher import Launcher, blocks_for, operand_arguments
from lpdip_kernels.cuda.programs import CppProgram, struct
from lpdip_kernels.cuda.tiles import Tiling, patch_bytes, tile
from lpdip_kernels.windows import Window

THREADS, WARPS = 256, 8
RESIDENT_BLOCKS = {2: 2, 4: 1, 9: 1}  # for each number of slots that a warp may hold
STAGING_BYTES = WARPS * 16 * 40 * 4


class Split(NamedTuple):
    """How many channels a block takes, and how its warps share them."""

    inputs: int
    outputs: int
    slots: int
    slot_warps: int
    shared_bytes: int

    @property
    def row_warps(self) -> int:
        return WARPS // (self.slot_warps * self.outputs // 32)


def conv_weight_gradient(
    gpu: Launcher, out: Array, x: Operand, gradient: Array, window: Window
) -> Launch:
    inputs, outputs = out.shape[2:]
    tiling = tile(window.stencil(), window.size, x.values.shape, gradient.shape, (inputs, outputs))
    split = _cheapest_split(gpu, tiling, inputs, outputs)
    input_parts, output_parts = blocks_for(inputs, split.inputs), blocks_for(outputs, split.outputs)
    parts = len(tiling.group_taps) * input_parts * output_parts
    resident = gpu.runtime.multiprocessors * RESIDENT_BLOCKS[split.slots]
    blocks = blocks_for(tiling.tiles, blocks_for(tiling.tiles, max(resident // parts, 1)))
    fields = struct(
        *(channels.bit_length() - 4 for channels in (split.inputs, split.outputs)),
        *(input_parts, output_parts, split.slot_warps, split.outputs // 32, split.row_warps),
    )
    partial = gpu.scratch((blocks, sum(tiling.group_taps), inputs, outputs))
    multiply = gpu.call(
        _program(gpu, "weight_gradient", split.slots),
        (blocks, parts),
        THREADS,
        (partial,),
        (*operand_arguments(x), gradient, tiling.struct, fields),
        max(split.shared_bytes, STAGING_BYTES),
    )
    gather = gpu.call(
        _program(gpu, "gather_weight_gradient", min(RESIDENT_BLOCKS)),
        (blocks_for(inputs * outputs, 32), window.size**2),
        THREADS,
        (out,),
        (partial, tiling.struct, blocks),
        4 * THREADS,
    )
    return Chain([multiply, gather])


def _cheapest_split(gpu: Launcher, tiling: Tiling, inputs: int, outputs: int) -> Split:
    splits = []
    for taken_in, taken_out, slots, slot_warps in product(
        (16, 32, 64, 128), (32, 64, 128), RESIDENT_BLOCKS, (1, 2, 4, 8)
    ):
        size = patch_bytes(taken_in, tiling.halo, gpu.storage) + patch_bytes(
            taken_out, 0, gpu.storage
        )
        split = Split(taken_in, taken_out, slots, slot_warps, 2 * size)
        if (
            split.row_warps
            and slots * slot_warps >= max(tiling.group_taps) * taken_in // 16
            and split.shared_bytes <= gpu.runtime.shared_bytes
        ):
            splits.append(split)

    def cycles(split: Split) -> float:
        """A rough count for the busiest multiprocessor: products, loads, and writing its sums."""
        parts = blocks_for(inputs, split.inputs) * blocks_for(outputs, split.outputs)
        jobs = parts * len(tiling.group_taps) * tiling.tiles
        a_tile = 420 * split.slots / split.row_warps + 16 * (split.inputs + split.outputs) + 500
        return blocks_for(jobs, gpu.runtime.multiprocessors) * a_tile + 700 * split.slots

    return min(splits, key=cycles)


def _program(gpu: Launcher, entry: str, slots: int) -> CppProgram:
    return gpu.program(
        "conv_weights.cu", entry, SLOTS=slots, RESIDENT_BLOCKS=RESIDENT_BLOCKS[slots]
    )
