"""What every layer is: some parameters, and a way to record both its passes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from lpdip.checks import on_host
from lpdip.nn.tape import Tape, Tensor
from lpdip_kernels import Array

Member = TypeVar("Member")


@dataclass(eq=False)
class Parameter:
    """An array that belongs to a layer, such as its weights.

    It starts as `values` if they are given. Otherwise each entry is drawn uniformly from the
    interval `centre ± spread`. A `Network` moves it to the network's device. There, `values` and
    `gradient` are views of the network's flat buffers. An array that is not `trained`, such as a
    running mean, has its own memory and no gradient.
    """

    shape: tuple[int, ...]
    centre: float = 0.0
    spread: float = 0.0
    values: Array = None
    gradient: Array = None
    trained: bool = field(default=True, kw_only=True)
    in_network: bool = field(default=False, init=False)

    def __getstate__(self) -> dict[str, Any]:
        """A copy keeps the values, and is free to join another network."""
        values = on_host(self.values)
        return {**vars(self), "values": values, "gradient": None, "in_network": False}

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        """The initial values. `generator` is used only if `values` is not yet set."""
        if self.values is not None:
            return self.values
        values = np.full(self.shape, self.centre, np.float32)
        if self.spread:
            values += self.spread * (2 * generator.random(self.shape, np.float32) - 1)
        return values


class Layer(ABC):
    """A step of a network. Use each instance once: its gradients are written, not added."""

    @abstractmethod
    def bind(self, tape: Tape, x: Tensor) -> Tensor:
        """Record the forward pass on `tape`, and how to plan the backward one."""


def named_members(
    owner: object, kind: type[Member], name: str = ""
) -> Iterator[tuple[str, Member]]:
    """Each `kind` in a layer's attributes, lists and dicts, named as in "skip.0.weights"."""
    if isinstance(owner, kind):
        yield name, owner
        return
    members = vars(owner) if isinstance(owner, Layer) else owner
    if isinstance(members, list | tuple):
        members = dict(enumerate(members))
    if isinstance(members, dict):
        for key, member in members.items():
            # The layers of a `Sequential` are named "body.0", and not "body.layers.0".
            part = "" if key == "layers" else str(key)
            yield from named_members(member, kind, ".".join(filter(None, (name, part))))


class Sequential(Layer):
    """Layers applied one after another."""

    def __init__(self, *layers: Layer) -> None:
        self.layers = layers

    def bind(self, tape: Tape, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer.bind(tape, x)
        return x
