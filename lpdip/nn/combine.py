"""Layers without parameters that store a new tensor: sums and upsampling."""

from lpdip.nn.layer import Layer
from lpdip.nn.tape import Shape, Tape, Tensor
from lpdip_kernels.contract import Operand


def add(tape: Tape, x: Tensor, addend: Tensor | None = None) -> Tensor:
    """The sum of two tensors, for a `Layer` with branches. With no `addend`, a copy of `x`."""
    addend = as_addend(tape, addend, x.shape)
    out = tape.store(x.shape, tape.kernels.combine, x.operand, addend=addend)
    tape.on_backward(lambda: tape.share(out, x, addend))
    return out


def as_addend(tape: Tape, addend: Tensor | None, shape: Shape) -> Tensor | None:
    """`addend` as a kernel can add it: checked to have `shape`, and with no pending map."""
    if addend and addend.shape != shape:
        raise ValueError(f"cannot add tensors of shapes {shape} and {addend.shape}")
    return addend and stored(tape, addend)


def stored(tape: Tape, x: Tensor) -> Tensor:
    """`x` as an image in memory, with any pending normalisation, bias or LeakyReLU applied."""
    return x if x.operand.is_plain else add(tape, x)


class Upsample(Layer):
    """Repeats each pixel 2×2. Before a convolution, `Conv(resample="up")` does it faster."""

    def bind(self, tape: Tape, x: Tensor) -> Tensor:
        batch, height, width, channels = x.shape
        # Into a result of twice the size, `combine` repeats pixels. Into half, it sums each 2×2.
        combine = tape.kernels.combine
        out = tape.store((batch, 2 * height, 2 * width, channels), combine, x.operand)
        tape.on_backward(lambda: tape.accumulate(x, combine, Operand(out.whole_gradient)))
        return out
