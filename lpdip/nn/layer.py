"""What every layer is: some parameters, and a way to record both its passes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lpdip.nn.tape import Tape, Tensor
from lpdip_kernels.contract import Array


@dataclass(eq=False)
class Parameter:
    """Starts uniform in `centre ± spread`. A `Network` makes its two views of flat buffers."""

    shape: tuple[int, ...]
    centre: float = 0.0
    spread: float = 0.0
    values: Array = None
    gradient: Array = None

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        """The first values."""
        values = np.full(self.shape, self.centre, np.float32)
        if self.spread:
            values += self.spread * (2 * generator.random(self.shape, np.float32) - 1)
        return values


class Layer(ABC):
    """A step of a network. Use each instance once: its gradients are written, not added."""

    @abstractmethod
    def bind(self, tape: Tape, x: Tensor) -> Tensor:
        """Record the forward pass on `tape`, and how to plan the backward one."""


def named_parameters(owner: object, name: str = "") -> Iterator[tuple[str, Parameter]]:
    """The parameters in a layer's attributes, lists and dicts, named as in "skip.0.weights"."""
    if isinstance(owner, Parameter):
        yield name, owner
        return
    members = vars(owner) if isinstance(owner, Layer) else owner
    if isinstance(members, list | tuple):
        members = dict(enumerate(members))
    if isinstance(members, dict):
        for key, member in members.items():
            part = "" if key == "layers" else str(key)
            yield from named_parameters(member, ".".join(filter(None, (name, part))))


class Sequential(Layer):
    """Layers applied one after another."""

    def __init__(self, *layers: Layer) -> None:
        self.layers = layers

    def bind(self, tape: Tape, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer.bind(tape, x)
        return x
