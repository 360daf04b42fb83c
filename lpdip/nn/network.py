"""A network: layers over one flat buffer of parameters, and its passes planned for one shape."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from lpdip import checks
from lpdip.nn.head import Head
from lpdip.nn.layer import Layer, Parameter, named_members
from lpdip.nn.plan import Plan, make_plan
from lpdip.nn.tape import Tape
from lpdip_kernels import Array, Kernels, Launch, export, open_kernels


@dataclass(eq=False)
class _Latest:
    """The plan that `Network.forward` keeps, and the graphs of those passes that have run."""

    settings: tuple[Any, ...]
    plan: Plan
    graphs: dict[Launch, Launch] = field(default_factory=dict)
    has_activations: bool = False

    def run(self, kernels: Kernels, launch: Launch) -> None:
        if launch not in self.graphs:
            self.graphs[launch] = kernels.graph([launch])
        self.graphs[launch]()


class Network:
    """A `body` of layers and its `head`, on one device.

    A deep copy or a pickle has its own weights and gradients, on the same device.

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
    statistics : dict of Parameter
        The arrays that are not trained, such as `BatchNorm`'s running statistics.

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
        members = [member for _, member in named_members(self.parts, Parameter)]
        if len(set(members)) < len(members) or any(member.in_network for member in members):
            raise ValueError("a layer with parameters can be used only once, in one network")
        self._adopt_layers(weights, checks.generator(rng) if weights is None else None)

    @property
    def parts(self) -> dict[str, Any]:
        """What holds the layers and parameters, under the names that theirs start with."""
        return {"body": self.body, "head": vars(self.head)}

    def _adopt_layers(self, weights: Mapping[str, np.ndarray] | None, generator: Any) -> None:
        """Move the layers' arrays to the device, the trained ones into the flat buffers."""
        members = dict(named_members(self.parts, Parameter))
        if weights is None:
            weights = {name: member.draw(generator) for name, member in members.items()}
        _check_weights(weights, members)
        self.named = {name: member for name, member in members.items() if member.trained}
        self.statistics = {name: member for name, member in members.items() if not member.trained}
        sizes = [math.prod(member.shape) for member in self.named.values()]
        ends = itertools.accumulate(sizes)
        with self.kernels as kernels:
            self.parameters = kernels.empty((sum(sizes),), "float32")
            self.gradients = kernels.xp.zeros(sum(sizes), "float32")
            for member in self.statistics.values():
                member.values = kernels.empty(member.shape, "float32")
        for member, size, end in zip(self.named.values(), sizes, ends, strict=True):
            member.values = self.parameters[end - size : end].reshape(member.shape)
            member.gradient = self.gradients[end - size : end].reshape(member.shape)
        for member in members.values():
            member.in_network = True
        self.set_weights(weights)
        self._latest: _Latest | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Each `Parameter` carries its own values. Plans hold addresses, and stay behind."""
        with self.kernels as kernels:
            gradients = kernels.to_host(self.gradients)
        device = {"device": kernels.device, "float32": kernels.storage == np.float32}
        left = {"parameters": None, "_latest": None}
        return {**vars(self), "kernels": device, "gradients": gradients, **left}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, kernels=open_kernels(**state["kernels"]))
        self._adopt_layers(None, None)
        with self.kernels as kernels:
            self.gradients[...] = kernels.asarray(state["gradients"])

    def __copy__(self) -> Self:
        """A shallow copy shares the weights and gradients, and makes its own plans."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _latest=None)
        return twin

    def get_weights(self) -> dict[str, np.ndarray]:
        """A NumPy copy of each parameter and running statistic, by name."""
        members = self.named | self.statistics
        with self.kernels as kernels:
            return {name: kernels.to_host(member.values) for name, member in members.items()}

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Take what `get_weights` gives from `weights`, which may hold other arrays too."""
        members = self.named | self.statistics
        _check_weights(weights, members)
        with self.kernels as kernels:
            for name, member in members.items():
                member.values[...] = kernels.asarray(weights[name], np.float32)

    def plan(
        self,
        shape: Sequence[int],
        training: bool = True,
        *,
        frozen: bool = False,
        to_input: bool = False,
    ) -> Plan:
        """Plan every buffer for inputs of `shape`. The options are `forward`'s and `backward`'s."""
        if len(shape) != 4 or min(shape) < 1:
            raise ValueError(f"input must be (batch, height, width, channels), not {tuple(shape)}")
        if to_input and not training:
            raise ValueError("to_input needs training, for a backward pass")
        batch, height, width, channels = map(int, shape)
        with self.kernels as kernels:
            tape = Tape(kernels, training, frozen or not training, to_input)
            shape = batch, height, width, channels
            return make_plan(tape, self.body, self.head, self.gradients, shape, self.multiple)

    def forward(self, x: Any, training: bool = True, *, frozen: bool = False) -> Array:
        """The result for `x`. NumPy in, NumPy out; CuPy too.

        Parameters
        ----------
        x : array
            (batch, height, width, channels).
        training : bool
            Without, it takes far less memory, is `frozen`, and no `backward` can follow.
        frozen : bool
            Each `BatchNorm` that has running statistics uses them, and leaves them as they are.
        """
        with self.kernels as kernels:
            values = kernels.asarray(checks.real_array(x, "x"), np.float32)
            settings = values.shape, training, frozen
            if self._latest is None or self._latest.settings != settings:
                self._latest = None  # frees its memory first
                plan = self.plan(values.shape, training, frozen=frozen, to_input=training)
                self._latest = _Latest(settings, plan)
            latest = self._latest
            latest.plan.input[...] = values
            latest.run(kernels, latest.plan.forward)
            latest.has_activations = training
            return export(latest.plan.output.copy(), x, kernels)

    def backward(self, gradient: Any, *, to_input: bool = False) -> Array | None:
        """Write `gradients`, given the loss's `gradient` in the result of the last `forward`.

        With `to_input`, also return the gradient in that call's `x`.
        """
        if (latest := self._latest) is None or not latest.has_activations:
            raise ValueError("call forward, with training, before each backward")
        plan = latest.plan
        assert plan.backward_to_input and plan.input_gradient is not None
        assert plan.output_gradient is not None
        with self.kernels as kernels:
            values = kernels.asarray(checks.real_array(gradient, "gradient"), np.float32)
            if values.shape != plan.output.shape:
                raise ValueError(f"gradient must be {plan.output.shape}, not {values.shape}")
            plan.output_gradient[...] = values
            latest.has_activations = False
            latest.run(kernels, plan.backward_to_input if to_input else plan.backward)
            return export(plan.input_gradient.copy(), gradient, kernels) if to_input else None


def _check_weights(weights: Mapping[str, np.ndarray], members: dict[str, Parameter]) -> None:
    for name, member in members.items():
        if name not in weights or np.shape(weights[name]) != member.shape:
            raise ValueError(f"weights lack {name!r} of shape {member.shape}")
