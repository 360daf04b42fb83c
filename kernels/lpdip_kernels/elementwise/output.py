"""A network's result: its last convolution, cropped, with a bias and perhaps a sigmoid."""

from typing import Any

from numpy import float32

from lpdip_kernels.contract import Array, Kernels, Launch
from lpdip_kernels.formulas import sigmoid
from lpdip_kernels.jit import formula


@formula
def _emit(
    pixel: int,
    out: Any,
    logits: Any,
    bias: Any,
    squash: int,
    height: int,
    width: int,
    channels: int,
    stored_height: int,
    stored_width: int,
    stored_channels: int,
) -> None:
    source = pixel
    if stored_width != width or stored_height != height:
        row = pixel // width
        source += row * (stored_width - width)
        source += row // height * (stored_height - height) * stored_width
    for channel in range(channels):
        value = logits[source * stored_channels + channel] + bias[channel]
        out[pixel * channels + channel] = sigmoid(value) if squash else value


@formula
def _sigmoid_gradient(i: int, out: Any, gradient: Any, result: Any) -> None:
    out[i] = gradient[i] * result[i] * (float32(1) - result[i])


def emit(kernels: Kernels, out: Array, logits: Array, bias: Array, squash: bool) -> Launch:
    """The top left of the padded float32 `logits`, plus `bias`, through a sigmoid if `squash`."""
    shapes = *out.shape[1:], *logits.shape[1:]
    return kernels.each(_emit, out.size // out.shape[3], out, logits, bias, int(squash), *shapes)


def sigmoid_gradient(kernels: Kernels, out: Array, gradient: Array, result: Array) -> Launch:
    """The gradient before a sigmoid, from the one after it and its `result`."""
    return kernels.each(_sigmoid_gradient, out.size, out, gradient, result)
