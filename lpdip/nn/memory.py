"""Placing a plan's buffers in one block of memory. Those never needed at once may overlap."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lpdip import checks
from lpdip_kernels.contract import Array, Kernels, Launch, Operand

ALIGNMENT = 256  # bytes, as a GPU's allocator gives


@dataclass(eq=False)
class Buffer:
    """A placeholder for an array, until `place` has allocated it."""

    shape: tuple[int, ...]
    dtype: np.dtype
    array: Array = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(eq=False)
class KernelCall:
    """A call of `kernel(*arguments, **options)`, recorded before its arrays exist.

    A `Buffer` may stand in for an argument, or for the values of an `Operand`. The first argument
    is the result. It may overwrite a buffer in `spare`, if no later call needs that buffer.
    """

    kernel: Any
    arguments: tuple[Any, ...]
    options: dict[str, Any] = field(default_factory=dict)
    spare: tuple[Buffer | None, ...] = ()

    def buffers(self) -> Iterator[Buffer]:
        """The buffers among the arguments that have no array yet."""
        for argument in (*self.arguments, *self.options.values()):
            values = argument.values if isinstance(argument, Operand) else argument
            if isinstance(values, Buffer) and values.array is None:
                yield values

    def bind(self) -> Launch:
        """The kernel bound to its arrays, once `place` has allocated them."""
        options = {name: _placed(value) for name, value in self.options.items()}
        return self.kernel(*map(_placed, self.arguments), **options)


def _placed(argument: Any) -> Any:
    """`argument`, with any buffer in it replaced by that buffer's array."""
    if isinstance(argument, Operand):
        return replace(argument, values=_placed(argument.values))
    return argument.array if isinstance(argument, Buffer) else argument


@dataclass(eq=False)
class _Region:
    """The `size` bytes at offset `start` of the block, in use from step `first` to step `last`.

    They hold one buffer, and then any buffers that overwrite it in turn.
    """

    size: int
    first: int
    last: int
    start: int = 0

    def is_live_with(self, other: "_Region") -> bool:
        return other.first <= self.last and self.first <= other.last


def place(steps: Sequence[KernelCall], kernels: Kernels) -> None:
    """Give an array to each buffer of `steps`, which run in this order."""
    regions = _regions(steps)
    placed: list[_Region] = []
    # Largest first, each region takes the lowest gap among the regions in use at the same time.
    for region in sorted(dict.fromkeys(regions.values()), key=lambda region: -region.size):
        concurrent = filter(region.is_live_with, placed)
        for other in sorted(concurrent, key=lambda other: other.start):
            if region.start + region.size <= other.start:
                break
            region.start = max(region.start, other.start + other.size)
        placed.append(region)
    size = max(region.start + region.size for region in placed)
    checks.require_memory(size, "the network", kernels)
    block = kernels.empty((size,), np.uint8)
    for buffer, region in regions.items():
        memory = block[region.start : region.start + buffer.nbytes]
        buffer.array = memory.view(buffer.dtype).reshape(buffer.shape)


def _regions(steps: Sequence[KernelCall]) -> dict[Buffer, _Region]:
    """Each buffer's region, with its size and lifetime but no offset yet."""
    last_use = {buffer: time for time, step in enumerate(steps) for buffer in step.buffers()}
    regions: dict[Buffer, _Region] = {}
    for time, step in enumerate(steps):
        used = list(step.buffers())
        # A spare buffer that is another argument too is still being read as the result is written.
        reusable = [
            regions[buffer]
            for buffer in used
            if last_use[buffer] == time and used.count(buffer) == step.spare.count(buffer)
        ]
        for buffer in used:
            if buffer not in regions:
                size = -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT
                regions[buffer] = reusable.pop() if reusable else _Region(size, time, time)
                regions[buffer].last = last_use[buffer]
    return regions
