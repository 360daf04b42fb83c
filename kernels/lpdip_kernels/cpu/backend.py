"""The contract, met on the CPU. What only networks need is imported on first use."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike

from lpdip_kernels import machine
from lpdip_kernels.contract import Array, Launch, Norm, Operand, Pair, is_device_array
from lpdip_kernels.cpu import activation, reduce
from lpdip_kernels.cpu.runtime import each, threads
from lpdip_kernels.cpu.runtime.scratch import Scratch, aligned_array
from lpdip_kernels.windows import Window

if TYPE_CHECKING:
    from lpdip_kernels.tv.contract import TVKernels


class CpuKernels:
    device = "cpu"
    xp: Any = np
    storage: np.dtype = np.dtype(np.float32)

    empty = staticmethod(aligned_array)
    graph = staticmethod(threads.graph)
    each = staticmethod(each.each)
    reduce = staticmethod(reduce.reduce)
    load = staticmethod(activation.load)
    operand_gradient = staticmethod(activation.operand_gradient)
    free_bytes = staticmethod(machine.free_bytes)

    def __init__(self) -> None:
        self._scratch = Scratch()

    @functools.cached_property
    def tv(self) -> TVKernels:
        from lpdip_kernels.cpu.tv.backend import CpuTV

        return CpuTV()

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

    def rfftn(self, values: Array, axes: int) -> Array:
        from scipy import fft

        return fft.rfftn(values, axes=range(-axes, 0), workers=threads.count())

    def irfftn(self, spectrum: Array, shape: Sequence[int]) -> Array:
        from scipy import fft

        # In two calls, because SciPy's own `irfftn` copies the spectrum.
        workers, others = threads.count(), range(-len(shape), -1)
        rows = fft.ifftn(spectrum, axes=others, overwrite_x=True, workers=workers)
        return fft.irfft(rows, shape[-1], workers=workers)

    def orthogonalise(self, out: Array, values: Array, shapes: Sequence[tuple[int, int]]) -> Launch:
        from lpdip_kernels.cpu import orthogonal

        return orthogonal.orthogonalise(self._scratch, out, values, shapes)

    def conv(
        self,
        out: Array,
        x: Operand,
        weights: Array,
        window: Window,
        addend: Array | None = None,
        norm: Norm | None = None,
    ) -> Launch:
        from lpdip_kernels.cpu.conv import bindings

        return bindings.conv(self._scratch, out, x, weights, window, addend, norm)

    def conv_pair(self, out: Array, x: Operand, pair: Pair, addend: Array | None = None) -> Launch:
        from lpdip_kernels.cpu.conv import bindings

        return bindings.conv_pair(self._scratch, out, x, pair, addend)

    def conv_input_gradient(
        self, out: Array, gradient: Array, weights: Array, window: Window, addend: Array | None
    ) -> Launch:
        from lpdip_kernels.cpu.conv import bindings

        return bindings.input_gradient(self._scratch, out, gradient, weights, window, addend)

    def conv_weight_gradient(
        self, out: Array, x: Operand, gradient: Array, window: Window
    ) -> Launch:
        from lpdip_kernels.cpu.conv import bindings

        return bindings.weight_gradient(self._scratch, out, x, gradient, window)

    def combine(
        self, out: Array, x: Operand, addend: Array | None = None, norm: Norm | None = None
    ) -> Launch:
        return activation.combine(self._scratch, out, x, addend, norm)
