"""Binding activation.cu: loading, combining and differentiating activations.

`lpdip_kernels.contract` specifies each of these. Activations are (batch, height, width, stored),
where the channels are padded to a `stored` multiple of eight. A thread keeps to eight of them.
"""

from typing import Any

from lpdip_kernels.contract import Array, Chain, Launch, Norm, Operand
from lpdip_kernels.cuda import batchnorm
from lpdip_kernels.cuda.runtime.launcher import Launcher, blocks_for, operand_arguments
from lpdip_kernels.cuda.runtime.programs import struct

THREADS = 256
RESIDENT_BLOCKS = 3  # On each multiprocessor, as the kernels' launch bounds ask.
SHARED_BYTES = THREADS * 2 * 8 * 4  # Each thread shares two float32 sums of its eight channels.


class _Walk:
    """The launch geometry for activations like `out`."""

    def __init__(self, gpu: Launcher, out: Array, channels: int) -> None:
        stored = out.shape[3]
        lanes = min(stored // 8, 32)  # The threads that share a pixel.
        self.gpu, self.stored, self.pixels = gpu, stored, out.size // stored
        self.extent = struct(*out.shape, channels, lanes)
        most = gpu.runtime.multiprocessors * RESIDENT_BLOCKS
        self.grid = (
            min(blocks_for(self.pixels, THREADS // lanes), most),
            blocks_for(stored, 8 * lanes),
        )

    def partial_sums(self) -> Array:
        """Room for each block's two sums of a channel, towards its statistics or its gradients."""
        return self.gpu.scratch((self.grid[0], 2, self.stored))

    def call(self, entry: str, outputs: tuple[Any, ...], *inputs: Any) -> Launch:
        program = self.gpu.program("activation.cu", entry)
        return self.gpu.call(program, self.grid, THREADS, outputs, inputs, SHARED_BYTES)


def load(gpu: Launcher, out: Array, values: Array, factor: Array | None = None) -> Launch:
    """Store float32 `values`, times any `factor`, as activations."""
    walk = _Walk(gpu, out, values.shape[3])
    return walk.call("load", (out,), values, factor, walk.extent, *values.shape[1:3])


def combine(
    gpu: Launcher, out: Array, x: Operand, addend: Array | None = None, norm: Norm | None = None
) -> Launch:
    """`out = x + addend`. With `norm`, it also measures the batch statistics of `out`."""
    walk = _Walk(gpu, out, _channels(x))
    partial = walk.partial_sums() if norm else None
    inputs = *operand_arguments(x), addend, walk.extent, *x.values.shape[1:3]
    finish = [batchnorm.normalise(gpu, norm, partial, walk.pixels)] if norm else []
    return Chain([walk.call("combine", (out, partial), *inputs), *finish])


def operand_gradient(
    gpu: Launcher,
    out: Array,
    gradient: Array,
    x: Operand,
    addend: Array | None = None,
    norm: Norm | None = None,
    gain_gradient: Array | None = None,
    bias_gradient: Array | None = None,
) -> Launch:
    """Backpropagate through the scale, shift and activation of `x`, and any batch `norm`."""
    channels = _channels(x) if bias_gradient is None else bias_gradient.size
    walk = _Walk(gpu, out, channels)
    inputs = gradient, *operand_arguments(x)
    # Through the batch statistics, each channel's gradient gains a term that is linear in the
    # values. A first sweep finds its slope and its offset, with the parameters' gradients.
    linear_term = (gpu.scratch(channels), gpu.scratch(channels)) if norm else (None, None)
    sums = []
    if norm or bias_gradient is not None:
        partial, outputs = walk.partial_sums(), (gain_gradient, bias_gradient, *linear_term)
        sums = [
            walk.call("gradient_sums", (partial,), *inputs, norm and norm.mean, walk.extent),
            batchnorm.parameter_gradients(gpu, outputs, partial, norm, channels, walk.pixels),
        ]
    last = walk.call("operand_gradient", (out,), *inputs, *linear_term, addend, walk.extent)
    return Chain([*sums, last])


def _channels(x: Operand) -> int:
    """Without padding, which only an array of one number for each channel can show."""
    sizes = [numbers.size for numbers in (x.scale, x.shift) if numbers is not None]
    return sizes[0] if sizes else x.values.shape[3]
