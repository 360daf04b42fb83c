"""A network's result: its last convolution, cropped, with a bias and perhaps a sigmoid."""

from typing import Any

from numpy import float32

from lpdip_kernels.contract import Array, Kernels, Launch
from lpdip_kernels.formulas import sigmoid
from lpdip_kernels.jit import formula

FEW_CHANNELS = 4  # the most that `emit_folded` takes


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
def _taps_as_outputs(
    row: int, out: Any, weights: Any, taps: int, inputs: int, outputs: int
) -> None:
    for tap in range(taps):
        for c in range(outputs):
            out[(row * taps + tap) * outputs + c] = weights[(tap * inputs + row) * outputs + c]


@formula
def _emit_folded(
    corner: int,
    out: Any,
    taps: Any,
    bias: Any,
    squash: int,
    height: int,
    width: int,
    channels: int,
    stored_height: int,
    stored_width: int,
) -> None:
    """The 2×2 pixels about the top left corner of stored pixel (i, j), where four windows meet.

    Along each axis, pixel 2i + k − 1 is tap k of stored pixel i plus tap k + 2 of pixel i − 1.
    """
    line, j = divmod(corner, stored_width + 1)
    n, i = divmod(line, stored_height + 1)
    pitch = 16 * channels
    here = ((n * stored_height + i) * stored_width + j) * pitch
    up, left = 8 * channels - stored_width * pitch, 2 * channels - pitch
    for k in range(4):
        y, x = 2 * i + (k >> 1) - 1, 2 * j + (k & 1) - 1
        if 0 <= y < height and 0 <= x < width:
            first, pixel = here + (4 * (k >> 1) + (k & 1)) * channels, (n * height + y) * width + x
            for channel in range(min(channels, FEW_CHANNELS)):  # a known bound unrolls the loop
                value, place = bias[channel], first + channel
                if i < stored_height and j < stored_width:
                    value += taps[place]
                if i < stored_height and j > 0:
                    value += taps[place + left]
                if i > 0 and j < stored_width:
                    value += taps[place + up]
                if i > 0 and j > 0:
                    value += taps[place + up + left]
                out[pixel * channels + channel] = sigmoid(value) if squash else value


@formula
def _sigmoid_gradient(i: int, out: Any, gradient: Any, result: Any) -> None:
    out[i] = gradient[i] * result[i] * (float32(1) - result[i])


def emit(kernels: Kernels, out: Array, logits: Array, bias: Array, squash: bool) -> Launch:
    """The top left of the padded float32 `logits`, plus `bias`, through a sigmoid if `squash`."""
    shapes = *out.shape[1:], *logits.shape[1:]
    return kernels.each(_emit, out.size // out.shape[3], out, logits, bias, int(squash), *shapes)


def taps_as_outputs(kernels: Kernels, out: Array, weights: Array) -> Launch:
    """(size, size, inputs, outputs) weights as (1, 1, inputs, size × size × outputs)."""
    size, _, inputs, outputs = weights.shape
    return kernels.each(_taps_as_outputs, inputs, out, weights, size**2, inputs, outputs)


def emit_folded(kernels: Kernels, out: Array, logits: Array, bias: Array, squash: bool) -> Launch:
    """`emit` of a transposed 4×4 convolution, from the 1×1 convolution by `taps_as_outputs`."""
    batch, height, width, _ = logits.shape
    arguments = out, logits, bias, int(squash), *out.shape[1:], height, width
    return kernels.each(_emit_folded, batch * (height + 1) * (width + 1), *arguments)


def sigmoid_gradient(kernels: Kernels, out: Array, gradient: Array, result: Array) -> Launch:
    """The gradient before a sigmoid, from the one after it and its `result`."""
    return kernels.each(_sigmoid_gradient, out.size, out, gradient, result)
