"""Planning a pass: which kernels run, in which order, on which buffers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lpdip.nn.memory import Buffer, KernelCall, place
from lpdip_kernels.contract import Array, Chain, Kernels, Launch, Norm, Operand, padded

Shape = tuple[int, int, int, int]  # batch, height, width, channels


@dataclass(eq=False)
class Tensor:
    """Stored activations, and the *map* that is pending on them.

    The map is the scale, shift and LeakyReLU in `operand`, which the next kernel applies as it
    reads. A tensor's gradient is the loss's gradient with respect to it.
    """

    shape: Shape
    operand: Operand
    step: KernelCall | None = None  # The kernel that stores it, if that can gather statistics.
    source: Source | None = None  # The tensor under the map, if there is a map.
    gradient: Buffer | None = None  # The sum so far, as the backward pass is planned.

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
    """The stored tensor to which a map applies, and where the map's gradients are written."""

    tensor: Tensor
    norm: Norm | None = None
    gain_gradient: Array | None = None
    bias_gradient: Array | None = None
    is_frozen: bool = False  # Whether `norm` holds running statistics, and not the batch's.
    is_done: bool = False  # Whether the gradients are planned. Another kernel would erase them.


@dataclass(eq=False)
class Tape:
    """Layers record their forward kernels here, and how to plan their backward ones.

    Kernels are bound last of all, once it is known how long each buffer is needed.
    """

    kernels: Kernels
    training: bool
    frozen: bool = False  # Whether a `BatchNorm` that keeps running statistics uses them.
    to_input: bool = False  # Whether to plan the gradient with respect to `input`.
    input: Tensor | None = None
    _forward: list[KernelCall] = field(default_factory=list)
    _backward: list[KernelCall] = field(default_factory=list)
    _for_input: set[KernelCall] = field(default_factory=set)  # Needed only for `to_input`.
    _planners: list[Callable[[], None]] = field(default_factory=list)

    def buffer(self, shape: Shape, dtype: DTypeLike | None = None) -> Buffer:
        """A placeholder for activations, with their channels padded as the kernels need."""
        return Buffer((*shape[:3], padded(shape[3])), np.dtype(dtype or self.kernels.storage))

    def forward(self, kernel: Callable[..., Launch], *arguments: Any) -> None:
        """Append `kernel(*arguments)` to the forward pass."""
        self._forward.append(KernelCall(kernel, arguments))

    def store(
        self,
        shape: Shape,
        kernel: Callable[..., Launch],
        *arguments: Any,
        addend: Tensor | None = None,
    ) -> Tensor:
        """Record `kernel(out, *arguments, addend=...)`, and return `out`.

        The addend must have no pending map.
        """
        out, added = self.buffer(shape), addend.buffer if addend else None
        self._forward.append(KernelCall(kernel, (out, *arguments), {"addend": added}, (added,)))
        return Tensor(shape, Operand(out), self._forward[-1])

    def on_backward(self, plan: Callable[[], None]) -> None:
        """Have `plan_backward` call `plan`, which records this layer's backward kernels."""
        if self.training:
            self._planners.append(plan)

    def backward(self, kernel: Callable[..., Launch], *arguments: Any, **options: Any) -> None:
        """Append `kernel(*arguments, **options)` to the backward pass."""
        self._backward.append(KernelCall(kernel, arguments, options))

    def backward_for_input(self, kernel: Callable[..., Launch], *arguments: Any) -> None:
        """Append a kernel that runs only when the input's gradient is wanted."""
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
        """Add to the gradient of `x`, by `kernel(out, *arguments, addend=..., **options)`.

        `spare` is an argument that the kernel may overwrite. `trains` says that the kernel also
        writes the gradients of parameters, and so must run even if the gradient of `x` is unwanted.
        """
        for_input = x is self.input and not trains
        if for_input and not self.to_input:
            return
        earlier, x.gradient = x.gradient, self.buffer(x.shape)
        options["addend"] = earlier
        call = KernelCall(kernel, (x.gradient, *arguments), options, spare=(earlier, spare))
        self._backward.append(call)
        if for_input:
            self._for_input.add(call)

    def share(self, total: Tensor, *terms: Tensor | None) -> None:
        """Add the gradient of a sum to that of each term. A term's first gradient is not copied."""
        for term in terms:
            if term and term.gradient is None:
                term.gradient = total.whole_gradient
            elif term:
                self.accumulate(term, self.kernels.combine, Operand(total.whole_gradient))

    def plan_backward(self) -> None:
        """Record the backward pass, from the last layer to the first."""
        while self._planners:
            self._planners.pop()()

    def finish(self) -> tuple[Chain, Chain, Chain]:
        """Allocate the buffers and bind the kernels.

        Returns the forward pass, the backward pass for the parameters alone, and the backward pass
        that also gives the input's gradient.
        """
        place(self._forward + self._backward, self.kernels)
        forward = Chain(map(KernelCall.bind, self._forward))
        backward = {step: step.bind() for step in self._backward}
        for_parameters = (launch for s, launch in backward.items() if s not in self._for_input)
        return forward, Chain(for_parameters), Chain(backward.values())
