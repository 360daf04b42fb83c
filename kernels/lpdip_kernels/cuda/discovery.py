"""Finding the GPUs that work, and saying why the others do not."""

from __future__ import annotations

import functools
import importlib.util
import os
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from lpdip_kernels.contract import Array, Chain, is_device_array

if TYPE_CHECKING:
    from lpdip_kernels.cuda.runtime.driver import Runtime

OLDEST_ARCHITECTURE = 75
FORKED = "this process was forked after CUDA had started; start processes with 'spawn'"

_searched_in: int | None = None  # The process that started CUDA, if any has.


class UnusableGPU(Exception):
    """Says why a GPU cannot be used."""


def open_runtime(index: int | None) -> Runtime:
    """The GPU with this index, or else the first that works. Raises `UnusableGPU`."""
    reasons, count = [], _count()
    for candidate in range(count) if index is None else [index]:
        if not isinstance(found := _probe(candidate), str):
            return found
        reasons.append(found)
    raise UnusableGPU(reasons[0])


def warn_if_passed_over(error: UnusableGPU) -> None:
    """Someone with a GPU and its libraries would not expect to wait for the CPU."""
    if not isinstance(_search(), str):
        warnings.warn(f"using the CPU, as the GPU is unavailable: {error}", stacklevel=1)


def describe() -> dict[str, str]:
    try:
        found = [_probe(index) for index in range(_count())]
    except UnusableGPU as error:
        return {"cuda": f"unavailable: {error}"}
    return {
        f"cuda:{index}": f"unavailable: {gpu}"
        if isinstance(gpu, str)
        else f"{gpu.name}, sm_{gpu.architecture}, {gpu.free_bytes() / 2**30:.1f} GiB free"
        for index, gpu in enumerate(found)
    }


def device_of(array: Any) -> int | None:
    """The index of the GPU that holds `array`, if one does."""
    if not is_device_array(array):
        return None
    import cupy

    pointer = array.__cuda_array_interface__["data"][0]
    return cupy.cuda.runtime.pointerGetAttributes(pointer).device if pointer else None


def to_device_of(result: Array, like: Any) -> Array:
    """`result`, from any device, on the GPU that holds `like`."""
    return open_runtime(device_of(like)).asarray(result, None)


def gpu_count() -> int:
    """How many GPUs there are, whether or not they work."""
    try:
        return _count()
    except UnusableGPU:
        return 0


def _count() -> int:
    global _searched_in
    if isinstance(found := _search(), str):
        raise UnusableGPU(found)
    _searched_in = _searched_in or os.getpid()
    if _searched_in != os.getpid():
        raise UnusableGPU(FORKED)
    return found


@functools.cache
def _search() -> int | str:
    """The number of GPUs, or why there are none."""
    for module, package in (("cupy", "CuPy"), ("numba_cuda", "numba-cuda")):
        if importlib.util.find_spec(module) is None:
            return f"{package} is not installed; add the cuda12 or cuda13 extra"
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() or "no NVIDIA GPU was found"
    except (ImportError, RuntimeError) as error:
        return f"no working NVIDIA driver and GPU ({_first_line(error)})"


@functools.cache
def _probe(index: int) -> Runtime | str:
    """The runtime of a GPU on which both compilers' kernels run, or why there is none."""
    from lpdip_kernels.cuda.runtime import driver  # which imports Numba

    if index >= _count():
        return f"there are only {_count()} GPUs"
    try:
        runtime = driver.Runtime(index)
        if runtime.architecture < OLDEST_ARCHITECTURE:
            return f"{runtime.name} is sm_{runtime.architecture}, below sm_{OLDEST_ARCHITECTURE}"
        self_test(runtime)
    except Exception as error:  # a broken toolkit fails in many ways, and each must be reported
        return f"{type(error).__name__}: {_first_line(error)}"
    return runtime


def _first_line(error: Exception) -> str:
    return next((line for line in str(error).splitlines() if any(map(str.isalpha, line))), "")


def self_test(runtime: Runtime) -> None:
    """Run a kernel from each of the two compilers, and raise unless both work."""
    from lpdip_kernels.cuda.backend import CudaKernels
    from lpdip_kernels.elementwise.arithmetic import increment

    with CudaKernels(runtime) as kernels:
        values, total = kernels.asarray([1, 2], np.float32), kernels.asarray([0], np.float32)
        Chain([increment(kernels, values), kernels.reduce(total, values)])()
        if kernels.to_host(total)[0] != 5:
            raise RuntimeError("a test kernel gave a wrong result")
