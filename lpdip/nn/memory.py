"""Placing a plan's buffers in one block, where those that are never needed together overlap."""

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
    """Stands for an array until `place` has found it one."""

    shape: tuple[int, ...]
    dtype: np.dtype
    array: Array = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(eq=False)
class Step:
    """`kernel(*arguments, **options)`, with buffers for some of its arrays and operands' values.

    The first argument may take the place of a buffer in `spare` that no later step needs.
    """

    kernel: Any
    arguments: tuple[Any, ...]
    options: dict[str, Any] = field(default_factory=dict)
    spare: tuple[Buffer | None, ...] = ()

    def buffers(self) -> Iterator[Buffer]:
        for argument in (*self.arguments, *self.options.values()):
            values = argument.values if isinstance(argument, Operand) else argument
            if isinstance(values, Buffer) and values.array is None:
                yield values

    def bind(self) -> Launch:
        options = {name: _placed(value) for name, value in self.options.items()}
        return self.kernel(*map(_placed, self.arguments), **options)


def _placed(argument: Any) -> Any:
    if isinstance(argument, Operand):
        return replace(argument, values=_placed(argument.values))
    return argument.array if isinstance(argument, Buffer) else argument


@dataclass(eq=False)
class _Region:
    """Bytes that one buffer, and any that overwrite it in turn, hold from `first` to `last`."""

    size: int
    first: int
    last: int
    start: int = 0


def place(steps: Sequence[Step], kernels: Kernels) -> None:
    """Give an array to each buffer of `steps`, which run in this order."""
    regions = _regions(steps)
    placed: list[_Region] = []
    for region in sorted(dict.fromkeys(regions.values()), key=lambda region: -region.size):
        rivals = (
            each for each in placed if each.first <= region.last and region.first <= each.last
        )
        for rival in sorted(rivals, key=lambda rival: rival.start):
            if region.start + region.size <= rival.start:
                break
            region.start = max(region.start, rival.start + rival.size)
        placed.append(region)
    size = max(region.start + region.size for region in placed)
    checks.require_memory(size, "the network", kernels)
    block = kernels.empty((size,), np.uint8)
    for buffer, region in regions.items():
        own = block[region.start : region.start + buffer.nbytes]
        buffer.array = own.view(buffer.dtype).reshape(buffer.shape)


def _regions(steps: Sequence[Step]) -> dict[Buffer, _Region]:
    last = {buffer: time for time, step in enumerate(steps) for buffer in step.buffers()}
    regions: dict[Buffer, _Region] = {}
    for time, step in enumerate(steps):
        used = list(step.buffers())
        # A spare buffer that is another argument too is still being read as the result is written.
        ending = [
            regions[buffer]
            for buffer in used
            if last[buffer] == time and used.count(buffer) == step.spare.count(buffer)
        ]
        for buffer in used:
            if buffer not in regions:
                size = -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT
                regions[buffer] = ending.pop() if ending else _Region(size, time, time)
                regions[buffer].last = last[buffer]
    return regions
