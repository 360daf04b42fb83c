"""The contract, met on the CPU."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from lpdip_kernels.contract import Array, Launch
from lpdip_kernels.cpu import each, threads
from lpdip_kernels.devices import is_device_array

if TYPE_CHECKING:
    from lpdip_kernels.tv_contract import TVKernels


class CpuKernels:
    device = "cpu"
    xp: Any = np
    storage: np.dtype = np.dtype(np.float32)

    graph = staticmethod(threads.graph)
    each = staticmethod(each.each)

    @functools.cached_property
    def tv(self) -> TVKernels:
        from lpdip_kernels.cpu.tv import CpuTV

        return CpuTV(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def asarray(self, values: Any, dtype: DTypeLike | None = None) -> Array:
        return np.asarray(values.get() if is_device_array(values) else values, dtype, order="C")

    def to_host(self, array: Array) -> np.ndarray:
        return np.array(array)

    def synchronize(self) -> None:
        pass

    def free_bytes(self) -> int:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

    def reduce(self, out: Array, values: Array, kind: Literal["sum", "peak"] = "sum") -> Launch:
        rows, flat = values.reshape(out.size, -1), out.reshape(-1)

        def launch() -> None:
            flat[:] = rows.sum(axis=1) if kind == "sum" else np.abs(rows).max(axis=1)

        return launch
