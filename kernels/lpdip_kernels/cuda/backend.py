"""The contract, met on a GPU."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike

from lpdip_kernels.contract import Array, Chain, Launch, Operand, Pair, merge_runs
from lpdip_kernels.cuda import activation, orthogonal, reduce
from lpdip_kernels.cuda.conv import conv, conv_weights
from lpdip_kernels.cuda.runtime.driver import Runtime
from lpdip_kernels.cuda.runtime.launcher import Launcher, blocks_for
from lpdip_kernels.cuda.runtime.programs import Call, NumbaProgram
from lpdip_kernels.jit import typed
from lpdip_kernels.windows import Window

if TYPE_CHECKING:
    from lpdip_kernels.tv.contract import TVKernels

FORMULA_THREADS = 128


class CudaKernels(Launcher):
    reduce = reduce.reduce
    orthogonalise = orthogonal.orthogonalise
    load = activation.load
    combine = activation.combine
    operand_gradient = activation.operand_gradient
    conv_input_gradient = conv.conv_input_gradient
    conv_weight_gradient = conv_weights.conv_weight_gradient
    conv = conv.conv

    def __init__(self, runtime: Runtime, float32: bool = False) -> None:
        super().__init__(runtime, np.dtype(np.float32 if float32 else np.float16))
        self.device = f"cuda:{runtime.index}"
        self.xp = runtime.xp
        self._contexts: list[Any] = []
        self._middles: weakref.WeakValueDictionary[Any, Array] = weakref.WeakValueDictionary()

    @functools.cached_property
    def tv(self) -> TVKernels:
        from lpdip_kernels.cuda.tv.backend import CudaTV

        return CudaTV(self)

    def __enter__(self) -> Self:
        self._contexts.append(self.runtime.selected())
        self._contexts[-1].__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._contexts.pop().__exit__(*exception)

    def asarray(self, values: Any, dtype: DTypeLike | None = None) -> Array:
        return self.runtime.asarray(values, dtype)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return self.scratch(shape, dtype)

    def to_host(self, array: Array) -> np.ndarray:
        return self.runtime.to_host(array)

    def synchronize(self) -> None:
        self.runtime.synchronize()

    def free_bytes(self) -> int:
        return self.runtime.free_bytes()

    def graph(self, launches: Iterable[Launch]) -> Launch:
        return merge_runs(launches, Call, lambda calls: [self.runtime.capture(calls)])

    def rfftn(self, values: Array, axes: int) -> Array:
        return self.xp.fft.rfftn(values, axes=tuple(range(-axes, 0)))

    def irfftn(self, spectrum: Array, shape: Sequence[int]) -> Array:
        return self.asarray(self.xp.fft.irfftn(spectrum, shape, tuple(range(-len(shape), 0))))

    def conv_pair(self, out: Array, x: Operand, pair: Pair, addend: Array | None = None) -> Launch:
        """Two launches. Pairs of one shape share the image between them."""
        if (middle := self._middles.get(out.shape)) is None:
            middle = self._middles[out.shape] = self.scratch(out.shape, self.storage)
        first = self.conv(middle, x, pair.weights, pair.window)
        second = self.conv(out, Operand(middle, slope=pair.slope), pair.mixing, Window(1), addend)
        return Chain([first, second])

    def each(self, body: Callable[..., None], count: int, *arguments: Any) -> Launch:
        if count == 0:
            return Chain([])
        values = tuple(map(typed, arguments))
        kinds = tuple(v.dtype.name + ("" if isinstance(v, np.generic) else "*") for v in values)
        grid = (blocks_for(count, FORMULA_THREADS),)
        program = NumbaProgram(body, kinds)
        return Call(self.runtime, program, grid, FORMULA_THREADS, (np.int64(count), *values))
