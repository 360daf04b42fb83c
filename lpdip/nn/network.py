"""A network: layers over one flat buffer of parameters, and its passes planned for one shape."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lpdip import checks
from lpdip.nn.head import Head
from lpdip.nn.layer import Layer, named_parameters
from lpdip.nn.tape import Shape, Tape, Tensor
from lpdip_kernels import Array, Chain, Kernels, Launch, export, open_kernels
from lpdip_kernels.contract import Operand


@dataclass(frozen=True, eq=False)
class Plan:
    """Both passes, bound to float32 (batch, height, width, channels) arrays on the device.

    `forward` reads `input` and writes `output`. `backward`, once after it, reads both of those and
    `output_gradient`, and writes the network's `gradients`; it reuses the activations' buffers.
    Put them in a `kernels.graph` with the rest of a step.
    """

    input: Array
    output: Array
    output_gradient: Array | None
    forward: Chain
    backward: Chain


class Network:
    """A `body` of layers and its `head`, on one device.

    Parameters
    ----------
    body : Layer
    head : Head
    multiple : int
        Inputs are padded with zeros, at the bottom and right, to a multiple of this size, and
        results are cropped to match.
    rng : int or numpy.random.Generator, optional
        Seeds the first weights.
    device : str or Kernels
        "auto", "cpu" or "cuda[:n]".
    weights : mapping of arrays, optional
        The first weights, as for `set_weights`, instead of random ones.

    Attributes
    ----------
    parameters, gradients : array
        Flat float32 buffers on the device.
    named : dict of Parameter
        Each layer's `values` and `gradient`, as views of those.

    Examples
    --------
    >>> from lpdip import nn
    >>> body = nn.Sequential(nn.Conv(1, 8), nn.BatchNorm(8), nn.LeakyReLU())
    >>> network = nn.Network(body, nn.Head(nn.Conv(8, 2, size=1)), rng=0)
    >>> network.forward(np.ones((1, 5, 7, 1))).shape
    (1, 5, 7, 2)
    """

    def __init__(
        self,
        body: Layer,
        head: Head,
        multiple: int = 1,
        rng: int | np.random.Generator | None = None,
        device: str | Kernels = "auto",
        weights: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.body, self.head, self.multiple = body, head, checks.whole_number(multiple, "multiple")
        self.kernels = open_kernels(device) if isinstance(device, str) else device
        self.named = dict(named_parameters({"body": body, "head": vars(head)}))
        members = list(self.named.values())
        if len(set(members)) < len(members) or any(p.values is not None for p in members):
            raise ValueError("a layer with parameters can be used only once, in one network")
        sizes = [math.prod(member.shape) for member in members]
        with self.kernels as kernels:
            self.parameters = kernels.empty((sum(sizes),), "float32")
            self.gradients = kernels.xp.zeros(sum(sizes), "float32")
        for member, size, end in zip(members, sizes, itertools.accumulate(sizes), strict=True):
            member.values = self.parameters[end - size : end].reshape(member.shape)
            member.gradient = self.gradients[end - size : end].reshape(member.shape)
        if weights is None:
            generator = checks.generator(rng)
            weights = {name: member.draw(generator) for name, member in self.named.items()}
        self.set_weights(weights)
        self._latest: tuple[Plan, Launch, Launch] | None = None
        self._planned_for: tuple[tuple[int, ...], bool] | None = None
        self._has_activations = False

    def get_weights(self) -> dict[str, np.ndarray]:
        """A NumPy copy of each parameter, by name."""
        with self.kernels as kernels:
            return {name: kernels.to_host(member.values) for name, member in self.named.items()}

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Take each parameter from `weights`, which may hold other arrays too."""
        for name, member in self.named.items():
            if name not in weights or weights[name].shape != member.shape:
                raise ValueError(f"weights lack {name!r} of shape {member.shape}")
        with self.kernels as kernels:
            for name, member in self.named.items():
                member.values[...] = kernels.asarray(weights[name], np.float32)

    def plan(self, shape: Sequence[int], training: bool = True) -> Plan:
        """Plan every buffer for inputs of `shape`. Without `training` far fewer are needed."""
        from lpdip_kernels.elementwise.arithmetic import divide

        if len(shape) != 4 or min(shape) < 1:
            raise ValueError(f"input must be (batch, height, width, channels), not {tuple(shape)}")
        batch, height, width, channels = map(int, shape)
        rows, columns = (-(-length // self.multiple) * self.multiple for length in (height, width))
        with self.kernels as kernels:
            empty = partial(kernels.empty, dtype="float32")
            tape, source = Tape(kernels, training), empty((batch, height, width, channels))
            x = self.body.bind(tape, _loaded(tape, source, (batch, rows, columns, channels)))
            _, out_rows, out_columns, outputs = self.head.conv.output_shape(x)
            out_height, out_width = (
                -(-height * out_rows // rows),
                -(-width * out_columns // columns),
            )
            out = empty((batch, out_height, out_width, outputs))
            self.head.bind(tape, x, out)
            if not training:
                return Plan(source, out, None, *tape.finish())
            gradient, factor = empty(out.shape), empty((1,))
            self.head.bind_backward(tape, x, out, gradient, factor)
            forward, backward = tape.finish()
            unscale = divide(kernels, self.gradients, factor)
            return Plan(source, out, gradient, forward, Chain([backward, unscale]))

    def forward(self, x: Any, training: bool = True) -> Array:
        """The result for `x`, (batch, height, width, channels). NumPy in, NumPy out; CuPy too.

        Without `training` it takes far less memory, and no `backward` can follow.
        """
        with self.kernels as kernels:
            values = kernels.asarray(checks.real_array(x, "x"), np.float32)
            if self._latest is None or self._planned_for != (values.shape, training):
                self._latest = None
                plan = self.plan(values.shape, training)
                self._latest = plan, kernels.graph([plan.forward]), kernels.graph([plan.backward])
                self._planned_for = values.shape, training
            plan, forward, _ = self._latest
            plan.input[...] = values
            forward()
            self._has_activations = training
            return export(plan.output.copy(), x, kernels)

    def backward(self, gradient: Any) -> None:
        """Write `gradients`, given the loss's `gradient` in the result of the last `forward`."""
        if self._latest is None or not self._has_activations:
            raise ValueError("call forward, with training, before each backward")
        plan, _, backward = self._latest
        with self.kernels as kernels:
            values = kernels.asarray(checks.real_array(gradient, "gradient"), np.float32)
            if values.shape != plan.output.shape:
                raise ValueError(f"gradient must be {plan.output.shape}, not {values.shape}")
            assert plan.output_gradient is not None
            plan.output_gradient[...] = values
            backward()
            self._has_activations = False


def _loaded(tape: Tape, source: Array, shape: Shape) -> Tensor:
    """The input as activations, which it may be already."""
    buffer = tape.buffer(shape)
    if (buffer.shape, buffer.dtype) == (source.shape, source.dtype):
        buffer.array = source
    else:
        tape.forward(tape.kernels.load, buffer, source)
    return Tensor(shape, Operand(buffer), wants_gradient=False)
