"""Layers without parameters that store a new tensor: sums and upsampling."""

from lpdip.nn.layer import Layer
from lpdip.nn.tape import Tape, Tensor
from lpdip_kernels.contract import Operand


def add(tape: Tape, x: Tensor, addend: Tensor | None = None) -> Tensor:
    """`x + addend`, stored."""
    if addend is not None and addend.shape != x.shape:
        raise ValueError(f"cannot add tensors of shapes {x.shape} and {addend.shape}")
    addend = None if addend is None else stored(tape, addend)
    out = tape.tensor(x.shape)
    tape.store(out, tape.kernels.combine, x.operand, addend.lease.array if addend else None)
    of_sum, terms = out.gradient, [term.gradient for term in (x, addend) if term]

    tape.on_backward(lambda: tape.share(of_sum, terms))
    return out


def stored(tape: Tape, x: Tensor) -> Tensor:
    """`x` with no map left to apply."""
    return x if x.operand.is_plain else add(tape, x)


class Upsample(Layer):
    """Repeats each pixel 2×2. Before a convolution, `Conv(resample="up")` does it for less."""

    def bind(self, tape: Tape, x: Tensor) -> Tensor:
        batch, height, width, channels = x.shape
        out = tape.tensor((batch, 2 * height, 2 * width, channels))
        tape.store(out, tape.kernels.combine, x.operand, None)
        above, below = out.gradient, x.gradient

        def backward() -> None:
            if below.wanted:
                large = Operand(above.array)
                tape.accumulate(below, lambda small, sum_: tape.kernels.combine(small, large, sum_))

        tape.on_backward(backward)
        return out
