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
class _CachedPlan:
    """The plan of the last `Network.forward`, kept for further calls with the same settings."""

    settings: tuple[Any, ...]  # The input's shape, `training` and `frozen`.
    plan: Plan
    graphs: dict[Launch, Launch] = field(default_factory=dict)
    has_activations: bool = False  # Whether a backward pass can follow.

    def run(self, kernels: Kernels, launch: Launch) -> None:
        """Run one of the plan's passes, from a graph that is captured the first time."""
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
        Seeds the initial weights.
    device : str or Kernels
        "auto", "cpu" or "cuda[:n]".
    weights : mapping of arrays, optional
        The initial weights, as for `set_weights`, instead of random ones.

    Attributes
    ----------
    parameters, gradients : array
        Flat float32 buffers on the device.
    named : dict of Parameter
        The trained parameters by name. Their `values` and `gradient` are views of those buffers.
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
        self._allocate(weights, generator=checks.generator(rng) if weights is None else None)

    @property
    def parts(self) -> dict[str, Any]:
        """The holders of all parameters. Each key is a prefix of names, as in "body.0.weights"."""
        return {"body": self.body, "head": vars(self.head)}

    def _allocate(self, weights: Mapping[str, np.ndarray] | None, generator: Any) -> None:
        """Move the layers' arrays to the device, the trained ones into the flat buffers.

        Without `weights`, a parameter keeps the values that it has, or draws them from `generator`.
        """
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
        self._cached: _CachedPlan | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the flat parameters, which the layers carry, and the plan's raw addresses."""
        with self.kernels as kernels:
            gradients = kernels.to_host(self.gradients)
        device = {"device": kernels.device, "float32": kernels.storage == np.float32}
        omitted = {"parameters": None, "_cached": None}
        return {**vars(self), "kernels": device, "gradients": gradients, **omitted}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, kernels=open_kernels(**state["kernels"]))
        self._allocate(weights=None, generator=None)  # Each `Parameter` has brought its values.
        with self.kernels as kernels:
            self.gradients[...] = kernels.asarray(state["gradients"])

    def __copy__(self) -> Self:
        """A shallow copy shares the weights and gradients, and makes its own plans."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _cached=None)
        return twin

    def get_weights(self) -> dict[str, np.ndarray]:
        """A NumPy copy of each parameter and running statistic, by name."""
        members = self.named | self.statistics
        with self.kernels as kernels:
            return {name: kernels.to_host(member.values) for name, member in members.items()}

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Copy in `weights`, named as by `get_weights`. Any other entries are ignored."""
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
            If false, the pass takes far less memory, it is `frozen`, and no `backward` can follow.
        frozen : bool
            Each `BatchNorm` that has running statistics uses them, and leaves them as they are.
        """
        with self.kernels as kernels:
            values = kernels.asarray(checks.real_array(x, "x"), np.float32)
            settings = values.shape, training, frozen
            if self._cached is None or self._cached.settings != settings:
                self._cached = None  # The old plan's memory is freed before more is taken.
                plan = self.plan(values.shape, training, frozen=frozen, to_input=training)
                self._cached = _CachedPlan(settings, plan)
            cached = self._cached
            cached.plan.input[...] = values
            cached.run(kernels, cached.plan.forward)
            cached.has_activations = training
            return export(cached.plan.output.copy(), x, kernels)

    def backward(self, gradient: Any, *, to_input: bool = False) -> Array | None:
        """Write `gradients`, given the loss's `gradient` with respect to the last `forward` result.

        With `to_input`, also return the loss's gradient with respect to the `x` of that call.
        """
        if (cached := self._cached) is None or not cached.has_activations:
            raise ValueError("call forward, with training, before each backward")
        plan = cached.plan
        assert plan.backward_to_input and plan.input_gradient is not None
        assert plan.output_gradient is not None
        with self.kernels as kernels:
            values = kernels.asarray(checks.real_array(gradient, "gradient"), np.float32)
            if values.shape != plan.output.shape:
                raise ValueError(f"gradient must be {plan.output.shape}, not {values.shape}")
            plan.output_gradient[...] = values
            cached.has_activations = False
            cached.run(kernels, plan.backward_to_input if to_input else plan.backward)
            return export(plan.input_gradient.copy(), gradient, kernels) if to_input else None


def _check_weights(weights: Mapping[str, np.ndarray], members: dict[str, Parameter]) -> None:
    for name, member in members.items():
        if name not in weights or np.shape(weights[name]) != member.shape:
            raise ValueError(f"weights lack {name!r} of shape {member.shape}")
