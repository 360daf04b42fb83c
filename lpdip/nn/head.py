"""The end of a network, where activations become a float32 image."""

from lpdip.nn.conv import Conv
from lpdip.nn.layer import Parameter
from lpdip.nn.tape import Tape, Tensor
from lpdip_kernels.contract import Array, Operand
from lpdip_kernels.windows import Window


class Head:
    """A last `conv`, summed and stored in float32, then a bias and a sigmoid if wanted."""

    def __init__(self, conv: Conv, bias: bool = True, sigmoid: bool = False) -> None:
        self.conv = conv
        self.channels = conv.weights.shape[3]
        self.bias = Parameter((self.channels,), spread=conv.weights.spread) if bias else None
        self.sigmoid = sigmoid

    def bind(self, tape: Tape, x: Tensor, out: Array) -> None:
        """Record the forward pass. `out` gets as much of the result's top left as it holds."""
        from lpdip_kernels.elementwise.output import (
            FEW_CHANNELS,
            emit,
            emit_folded,
            taps_as_outputs,
        )

        kernels, conv, shape = tape.kernels, self.conv, self.conv.output_shape(x)
        bias = self.bias.values if self.bias else kernels.xp.zeros(self.channels, "float32")
        weights, window, finish = conv.weights.values, conv.window, emit
        if window == Window(4, "transposed") and self.channels <= FEW_CHANNELS:
            # So few channels would leave most of a vector idle. Instead each tap gets channels of
            # its own in a 1×1 convolution, and `emit_folded` adds up those of a pixel.
            shape = *x.shape[:3], window.size**2 * self.channels
            weights = kernels.empty((1, 1, x.shape[3], shape[3]), "float32")
            tape.forward(taps_as_outputs, kernels, weights, conv.weights.values)
            window, finish = Window(1), emit_folded
        logits = tape.buffer(shape, "float32")
        tape.forward(kernels.conv, logits, x.operand, weights, window)
        tape.forward(finish, kernels, out, logits, bias, self.sigmoid)

    def bind_backward(
        self, tape: Tape, x: Tensor, out: Array, gradient: Array, factor: Array
    ) -> None:
        """Start the backward pass, given the loss's `gradient` with respect to `out`.

        Every gradient from here on is multiplied by `factor[0]`, which is chosen at each step
        so that float16 neither overflows nor flushes it to zero, whatever the loss's units.
        """
        from lpdip_kernels.elementwise.arithmetic import gradient_factor
        from lpdip_kernels.elementwise.output import sigmoid_gradient

        kernels = tape.kernels
        if self.sigmoid:
            of_sigmoid, gradient = gradient, kernels.xp.empty_like(gradient)
            tape.backward(sigmoid_gradient, kernels, gradient, of_sigmoid, out)
        peak = kernels.xp.empty(1, "float32")
        scaled = tape.buffer(self.conv.output_shape(x))
        tape.backward(kernels.reduce, peak, gradient, "peak")
        tape.backward(gradient_factor, kernels, factor, peak)
        tape.backward(kernels.load, scaled, gradient, factor)
        if self.bias:
            # The gradient of a bias does not depend on the values that it was added to, so `scaled`
            # stands in for them, besides being the kernel's result and its incoming gradient.
            arguments = scaled, scaled, Operand(scaled, shift=self.bias.values)
            tape.backward(kernels.operand_gradient, *arguments, bias_gradient=self.bias.gradient)
        self.conv.bind_backward(tape, x, scaled)
