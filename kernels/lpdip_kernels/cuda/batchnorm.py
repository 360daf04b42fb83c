"""Binding batchnorm.cu: from the blocks' sums to per-channel results."""

from typing import Any

from lpdip_kernels.contract import VARIANCE_FLOOR, Array, Launch, Norm
from lpdip_kernels.cuda.runtime.launcher import Launcher


def normalise(gpu: Launcher, norm: Norm, partial: Array, pixels: int) -> Launch:
    outputs = norm.mean, norm.inverse_std, norm.scale, norm.shift
    sizes = len(partial), norm.mean.size, 1 / pixels, VARIANCE_FLOOR
    return _call(gpu, "normalise", outputs, (partial, norm.gain, norm.bias, *sizes))


def parameter_gradients(
    gpu: Launcher,
    outputs: tuple[Array | None, ...],
    partial: Array,
    norm: Norm | None,
    channels: int,
    pixels: int,
) -> Launch:
    """`outputs` are the gradients of the gain and the bias, then the tilt and the offset."""
    statistics = (norm.mean, norm.inverse_std, norm.scale) if norm else (None, None, None)
    sizes = len(partial), channels, 1 / pixels
    return _call(gpu, "parameter_gradients", outputs, (partial, *statistics, *sizes))


def _call(gpu: Launcher, entry: str, outputs: tuple[Any, ...], inputs: tuple[Any, ...]) -> Launch:
    rows, _, stored = inputs[0].shape
    threads = 128 if rows <= 128 else 512 if rows <= 512 else 1024  # about 16 loads a thread
    program = gpu.program("batchnorm.cu", entry)
    return gpu.call(program, (stored // 8,), threads, outputs, inputs, 4 * threads)
