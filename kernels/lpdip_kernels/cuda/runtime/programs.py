"""Descriptions of CUDA kernels and their launches, which need neither a driver nor a compiler."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lpdip_kernels.contract import Bound


@dataclass(frozen=True)
class CppProgram:
    """The `extern "C"` kernel `entry` of a CUDA C++ file in this folder, compiled with macros."""

    file: str
    entry: str
    macros: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True)
class NumbaProgram:
    """A formula run by one thread an element. `kinds` are such as "float32*" and "int64".

    Its launch takes the number of elements, then the formula's arguments.
    """

    body: Callable[..., None]
    kinds: tuple[str, ...]


Program: TypeAlias = CppProgram | NumbaProgram

NULL = np.uint64(0)


@dataclass(frozen=True, eq=False)
class Call(Bound):
    """A bound kernel. Each argument is an array, or a NumPy scalar that is passed by value."""

    runtime: Any  # the `driver.Runtime` that launches it
    program: Program
    grid: tuple[int, ...]
    threads: int
    arguments: tuple[Any, ...]
    shared_bytes: int = 0
    outputs: int | None = None  # only so many of the first arguments are written; None if unknown

    def __call__(self) -> None:
        self.runtime.launch(self)


def struct(*fields: int) -> np.void:
    """A C struct of ints."""
    packed = np.array(fields, np.int32)
    return packed.view([("fields", np.int32, packed.shape)])[0]
