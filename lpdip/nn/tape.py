"""Planning a pass: which kernels run, in which order, on which buffers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lpdip.nn.memory import Buffer, Step, place
from lpdip_kernels.contract import Array, Chain, Kernels, Launch, Norm, Operand, padded

Shape = tuple[int, int, int, int]  # batch, height, width, channels


@dataclass(eq=False)
class Tensor:
    """Stored activations, and the scale, shift and LeakyReLU that the next kernel applies."""

    shape: Shape
    operand: Operand
    step: Step | None = None  # the kernel that stores it, if that can gather statistics
    source: Source | None = None  # what the map was applied to
    gradient: Buffer | None = None  # the sum so far, as the backward pass is planned

    @property
    def buffer(self) -> Buffer:
        return self.operand.values

    @property
    def whole_gradient(self) -> Buffer:
        """`gradient`, once the backward pass has come to the layer that made this tensor."""
        if self.gradient is None:
            raise ValueError("a layer's result is never used, so it has no gradient")
        return self.gradient


@dataclass(eq=False)
class Source:
    """The plain tensor under a map, and the map's parameters."""

    tensor: Tensor
    norm: Norm | None = None
    gain_gradient: Array | None = None
    bias_gradient: Array | None = None
    is_frozen: bool = False  # whether `norm` holds running statistics, and not the batch's
    is_done: bool = False  # whether those gradients are planned; a second kernel would erase them


@dataclass(eq=False)
class Tape:
    """Layers record their forward kernels here, and how to plan their backward ones.

    Kernels are bound last of all, once it is known how long each buffer is needed.
    """

    kernels: Kernels
    training: bool
    frozen: bool = False  # whether running statistics are used, where they are kept
    to_input: bool = False  # whether to plan the gradient in `input`
    input: Tensor | None = None
    _forward: list[Step] = field(default_factory=list)
    _backward: list[Step] = field(default_factory=list)
    _for_input: set[Step] = field(default_factory=set)  # what no parameter's gradient needs
    _undo: list[Callable[[], None]] = field(default_factory=list)

    def buffer(self, shape: Shape, dtype: DTypeLike | None = None) -> Buffer:
        return Buffer((*shape[:3], padded(shape[3])), np.dtype(dtype or self.kernels.storage))

    def forward(self, kernel: Callable[..., Launch], *arguments: Any) -> None:
        self._forward.append(Step(kernel, arguments))

    def store(
        self,
        shape: Shape,
        kernel: Callable[..., Launch],
        *arguments: Any,
        addend: Tensor | None = None,
    ) -> Tensor:
        """The result of `kernel(out, *arguments, addend=...)`. The addend must have no map."""
        out, added = self.buffer(shape), addend.buffer if addend else None
        self._forward.append(Step(kernel, (out, *arguments), {"addend": added}, (added,)))
        return Tensor(shape, Operand(out), self._forward[-1])

    def on_backward(self, plan: Callable[[], None]) -> None:
        """Call `plan` when the backward pass gets here."""
        if self.training:
            self._undo.append(plan)

    def backward(self, kernel: Callable[..., Launch], *arguments: Any, **options: Any) -> None:
        self._backward.append(Step(kernel, arguments, options))

    def backward_for_input(self, kernel: Callable[..., Launch], *arguments: Any) -> None:
        self.backward(kernel, *arguments)
        self._for_input.add(self._backward[-1])

    def accumulate(
        self,
        x: Tensor,
        kernel: Callable[..., Launch],
        *arguments: Any,
        spare: Buffer | None = None,
        trains: bool = False,
        **options: Any,
    ) -> None:
        """Add to the gradient in `x` by `kernel(out, *arguments, addend=..., **options)`.

        `spare` is an argument that the kernel can overwrite. One that `trains` writes parameters'
        gradients too, so it must run even if the gradient in `x` is not wanted.
        """
        for_input = x is self.input and not trains
        if for_input and not self.to_input:
            return
        earlier, x.gradient = x.gradient, self.buffer(x.shape)
        options["addend"] = earlier
        self._backward.append(Step(kernel, (x.gradient, *arguments), options, (earlier, spare)))
        if for_input:
            self._for_input.add(self._backward[-1])

    def share(self, total: Tensor, *terms: Tensor | None) -> None:
        """Add the gradient in a sum to those in its terms, uncopied where it is the first."""
        for term in terms:
            if term and term.gradient is None:
                term.gradient = total.whole_gradient
            elif term:
                self.accumulate(term, self.kernels.combine, Operand(total.whole_gradient))

    def plan_backward(self) -> None:
        while self._undo:
            self._undo.pop()()

    def finish(self) -> tuple[Chain, Chain, Chain]:
        """The forward pass, and the backward pass without and with the gradient in the input."""
        place(self._forward + self._backward, self.kernels)
        forward = Chain(map(Step.bind, self._forward))
        backward = {step: step.bind() for step in self._backward}
        for_parameters = (launch for s, launch in backward.items() if s not in self._for_input)
        return forward, Chain(for_parameters), Chain(backward.values())
