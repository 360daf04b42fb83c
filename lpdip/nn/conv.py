"""Convolutions, and residual blocks, whose sum is fused into their last convolution."""

from collections.abc import Sequence
from typing import Literal, cast

from lpdip import checks
from lpdip.nn.activation import LeakyReLU
from lpdip.nn.combine import add, as_addend, stored
from lpdip.nn.layer import Layer, Parameter, Sequential
from lpdip.nn.memory import Buffer
from lpdip.nn.tape import Shape, Tape, Tensor
from lpdip_kernels.contract import Pair
from lpdip_kernels.windows import Edge, Resample, Window


class Conv(Layer):
    """A convolution without a bias.

    Parameters
    ----------
    inputs, outputs : int
        Channels. The weights are (size, size, inputs, outputs).
    size : int
        1 or 3; also 2 for "down"; 2, 3 or 4 for "transposed".
    resample : {"same", "down", "up", "transposed"}
        Stride 1; stride 2; nearest upsampling first; or a stride-2 transposed convolution.
    edge : {"zero", "reflect"}
        How the image is padded.
    spread : float or "he", optional
        The bound of the initial weights, which are drawn uniformly from -spread to +spread. The
        default, 1 / sqrt(inputs * size**2), is PyTorch's. It shrinks the signal at each layer, so a
        deep network with no `BatchNorm` or `Residual` needs "he": He's initialisation, which keeps
        the signal's variance through a convolution and a ReLU.

    References
    ----------
    K. He, X. Zhang, S. Ren and J. Sun, "Delving deep into rectifiers", ICCV 2015.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int = 3,
        resample: Resample = "same",
        edge: Edge = "zero",
        spread: float | Literal["he"] | None = None,
    ) -> None:
        inputs, size = checks.whole_number(inputs, "inputs"), checks.whole_number(size, "size")
        outputs = checks.whole_number(outputs, "outputs")
        self.window = Window(size, resample, edge)
        if spread is None:
            spread = (inputs * size**2) ** -0.5
        elif spread == "he":
            # With a stride of 2, each output of a transposed convolution sees 1 tap in 4.
            fan_in = inputs * size**2 / (4 if resample == "transposed" else 1)
            spread = (6 / fan_in) ** 0.5  # This gives the weights a variance of 2 / fan_in.
        spread = checks.non_negative_number(spread, "spread")
        self.weights = Parameter((size, size, inputs, outputs), spread=spread)

    def output_shape(self, x: Tensor) -> Shape:
        batch, height, width, channels = x.shape
        inputs, outputs = self.weights.shape[2:]
        if channels != inputs:
            raise ValueError(f"Conv takes {inputs} channels, but its input has {channels}")
        height, width = map(self.window.output_length, (height, width))
        if min(height, width) < 1:
            raise ValueError(f"an image of {x.shape[1]}×{x.shape[2]} is too small to halve")
        return batch, height, width, outputs

    def bind(self, tape: Tape, x: Tensor, addend: Tensor | None = None) -> Tensor:
        """The convolution of `x`, plus `addend` at no further cost."""
        shape = self.output_shape(x)
        addend = as_addend(tape, addend, shape)
        arguments = x.operand, self.weights.values, self.window
        out = tape.store(shape, tape.kernels.conv, *arguments, addend=addend)
        tape.on_backward(lambda: self.bind_backward(tape, x, out.whole_gradient))
        tape.on_backward(lambda: tape.share(out, addend))
        return out

    def bind_backward(self, tape: Tape, x: Tensor, out_gradient: Buffer) -> None:
        """Record the gradients of the weights and of `x`, given the gradient of the output."""
        kernels, weights, window = tape.kernels, self.weights, self.window
        tape.backward(
            kernels.conv_weight_gradient, weights.gradient, x.operand, out_gradient, window
        )
        tape.accumulate(x, kernels.conv_input_gradient, out_gradient, weights.values, window)


class Residual(Sequential):
    """`x + layers(x)`."""

    def __init__(self, *layers: Layer) -> None:
        if not layers:
            raise ValueError("Residual needs at least one layer")
        super().__init__(*layers)

    def bind(self, tape: Tape, x: Tensor) -> Tensor:
        # The sum needs `x` with no pending map, and the layers may then begin with a LeakyReLU.
        x = stored(tape, x)
        # Inference keeps no activations, so one kernel may be able to do the last three layers.
        pair = None if tape.training else _as_pair(self.layers[-3:])
        inner = Sequential(*self.layers[: -3 if pair else -1]).bind(tape, x)
        if pair:
            shape = cast(Conv, self.layers[-3]).output_shape(inner)
            addend = as_addend(tape, x, shape)
            return tape.store(shape, tape.kernels.conv_pair, inner.operand, pair, addend=addend)
        if isinstance(last := self.layers[-1], Conv):
            return last.bind(tape, inner, addend=x)
        return add(tape, last.bind(tape, inner), x)


def _as_pair(layers: Sequence[Layer]) -> Pair | None:
    """The arguments of `Kernels.conv_pair`, if `layers` are a 3×3, a LeakyReLU and a 1×1."""
    match layers:
        case (Conv(window=Window(3, "same")) as first, LeakyReLU(slope=slope), Conv() as second):
            width = first.weights.shape[3]
            if second.window.resample == "same" and second.weights.shape == (1, 1, width, width):
                return Pair(first.weights.values, first.window, slope, second.weights.values)
    return None
