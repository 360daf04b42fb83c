"""A network's passes, bound to arrays of one shape."""

from dataclasses import dataclass
from functools import partial

from lpdip.nn.head import Head
from lpdip.nn.layer import Layer
from lpdip.nn.tape import Shape, Tape, Tensor
from lpdip_kernels import Array, Chain, Launch
from lpdip_kernels.contract import Operand


@dataclass(frozen=True, eq=False)
class Plan:
    """Both passes, bound to float32 (batch, height, width, channels) arrays on the device.

    `forward` reads `input` and writes `output`. `backward` reads `input`, `output` and
    `output_gradient`, and writes the network's `gradients`. It overwrites the activations, so it
    can run only once after each `forward`. In a plan made with `to_input`, `backward_to_input` can
    run in its place, and writes `input_gradient` too. Put the passes in a `kernels.graph` with the
    rest of a training step.
    """

    input: Array
    output: Array
    output_gradient: Array | None
    forward: Chain
    backward: Chain
    input_gradient: Array | None = None
    backward_to_input: Chain | None = None


def make_plan(
    tape: Tape, body: Layer, head: Head, gradients: Array, shape: Shape, multiple: int
) -> Plan:
    """Record the layers on a blank `tape`, for an input padded to a `multiple` of pixels."""
    from lpdip_kernels.elementwise.arithmetic import divide

    batch, height, width, channels = shape
    rows, columns = (-(-length // multiple) * multiple for length in (height, width))
    kernels = tape.kernels
    empty = partial(kernels.empty, dtype="float32")
    source = empty(shape)
    tape.input = _loaded(tape, source, (batch, rows, columns, channels))
    x = body.bind(tape, tape.input)
    _, out_rows, out_columns, outputs = head.conv.output_shape(x)
    # The output is cropped in proportion to the padding of the input, rounding up.
    out = empty((batch, -(-height * out_rows // rows), -(-width * out_columns // columns), outputs))
    head.bind(tape, x, out)
    if not tape.training:
        return Plan(source, out, None, *tape.finish()[:2])

    gradient, loss_scale = empty(out.shape), empty((1,))
    head.bind_backward(tape, x, out, gradient, loss_scale)
    tape.plan_backward()
    # The head scales every gradient to suit float16, and this undoes it.
    unscale = divide(kernels, gradients, loss_scale)
    if not tape.to_input:
        forward, backward, _ = tape.finish()
        return Plan(source, out, gradient, forward, Chain([backward, unscale]))

    input_gradient = empty(shape)
    tape.backward_for_input(_crop, input_gradient, tape.input.whole_gradient)
    tape.backward_for_input(divide, kernels, input_gradient, loss_scale)
    forward, backward, backward_to_input = tape.finish()
    passes = forward, Chain([backward, unscale])
    return Plan(source, out, gradient, *passes, input_gradient, Chain([backward_to_input, unscale]))


def _loaded(tape: Tape, source: Array, shape: Shape) -> Tensor:
    """`source` as a tensor of activations. It is copied only if it needs padding or a new type."""
    buffer = tape.buffer(shape)
    if (buffer.shape, buffer.dtype) == (source.shape, source.dtype):
        buffer.array = source
    else:
        tape.forward(tape.kernels.load, buffer, source)
    return Tensor(shape, Operand(buffer))


def _crop(out: Array, activations: Array) -> Launch:
    """Copy `activations` to `out` without their padding: the adjoint of `Kernels.load`."""
    return partial(out.__setitem__, ..., activations[tuple(map(slice, out.shape))])
