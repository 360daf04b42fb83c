"""Planning a pass: which kernels run, in which order, on which buffers."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from lpdip_kernels.contract import Array, Chain, Kernels, Launch, Norm, Operand, padded

Shape = tuple[int, int, int, int]  # batch, height, width, channels


@dataclass(eq=False)
class Lease:
    """A buffer that later kernels may reuse once the plan holds this object no more."""

    array: Array


@dataclass(eq=False)
class Gradient:
    """Where the gradient in a tensor adds up, as the backward pass is planned."""

    shape: Shape
    wanted: bool = True
    lease: Lease | None = None
    borrowed: bool = False  # another tensor's too, so not to be overwritten

    @property
    def array(self) -> Array:
        if self.lease is None:
            raise ValueError("a layer's result is never used, so it has no gradient")
        return self.lease.array


@dataclass(eq=False)
class Stage:
    """A forward kernel, bound last of all so that a normalisation after it can join it."""

    bind: Callable[..., Launch]
    norm: Norm | None = None


@dataclass(eq=False)
class Tensor:
    """Stored activations, and the map that the next kernel applies as it reads them."""

    lease: Lease
    operand: Operand
    gradient: Gradient
    stage: Stage | None = None  # the kernel that stores it, if that can gather statistics
    source: Source | None = None  # what the map was applied to

    @property
    def shape(self) -> Shape:
        return self.gradient.shape


@dataclass(eq=False)
class Source:
    """The plain tensor under a map, and the map's parameters."""

    tensor: Tensor
    norm: Norm | None = None
    gain_gradient: Array | None = None
    bias_gradient: Array | None = None
    is_done: bool = False  # whether those gradients are planned; a second kernel would erase them


@dataclass(eq=False)
class Tape:
    """Layers record their forward kernels here, and how to plan their backward ones."""

    kernels: Kernels
    training: bool
    _forward: list[Stage | Launch] = field(default_factory=list)
    _backward: list[Launch] = field(default_factory=list)
    _undo: list[Callable[[], None]] = field(default_factory=list)
    _free: dict[tuple[int, ...], list[Array]] = field(default_factory=lambda: defaultdict(list))

    def lease(self, shape: Shape) -> Lease:
        stored = (*shape[:3], padded(shape[3]))
        free = self._free[stored]
        lease = Lease(free.pop() if free else self.kernels.xp.empty(stored, self.kernels.storage))
        weakref.finalize(lease, free.append, lease.array)
        return lease

    def tensor(self, shape: Shape, wants_gradient: bool = True) -> Tensor:
        lease = self.lease(shape)
        return Tensor(lease, Operand(lease.array), Gradient(shape, wants_gradient))

    def forward(self, launch: Launch) -> None:
        self._forward.append(launch)

    def store(self, out: Tensor, kernel: Callable[..., Launch], *arguments: object) -> None:
        """Record `kernel(out, *arguments, norm=...)`."""
        out.stage = Stage(partial(kernel, out.lease.array, *arguments))
        self._forward.append(out.stage)

    def on_backward(self, plan: Callable[[], None]) -> None:
        """Call `plan` when the backward pass gets here. The tensors it holds stay stored."""
        if self.training:
            self._undo.append(plan)

    def backward(self, launch: Launch) -> None:
        self._backward.append(launch)

    def accumulate(
        self,
        gradient: Gradient,
        kernel: Callable[[Array, Array | None], Launch],
        spare: Gradient | None = None,
    ) -> None:
        """Add to `gradient` through `kernel(out, addend)`, which may overwrite `spare`."""
        earlier = gradient.lease
        if earlier is None or gradient.borrowed:
            reusable = spare.lease if spare is not None and not spare.borrowed else None
            gradient.lease, gradient.borrowed = reusable or self.lease(gradient.shape), False
        self.backward(kernel(gradient.array, earlier.array if earlier else None))

    def share(self, of_sum: Gradient, terms: list[Gradient], still_needed: bool = False) -> None:
        """Add the gradient in a sum to those in its terms, uncopied where it is the first."""
        addition = Operand(of_sum.array)
        for term in terms:
            if term.wanted and term.lease is None:
                term.lease = of_sum.lease
                term.borrowed = of_sum.borrowed or still_needed or len(terms) > 1
            elif term.wanted:
                self.accumulate(term, lambda out, sum_: self.kernels.combine(out, addition, sum_))

    def finish(self) -> tuple[Chain, Chain]:
        """The forward and backward passes."""
        while self._undo:
            self._undo.pop()()
        forward = (s.bind(norm=s.norm) if isinstance(s, Stage) else s for s in self._forward)
        return Chain(forward), Chain(self._backward)
