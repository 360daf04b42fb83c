"""All that touches the CUDA driver: devices, memory, launches and graphs.

Tests without a GPU replace `open_runtime`, and nothing else.
"""

import functools
import importlib.util
import sys
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lpdip_kernels.contract import Array, Launch
from lpdip_kernels.cuda.runtime.programs import Call, Program
from lpdip_kernels.cuda.runtime.schedule import prerequisites

OLDEST_ARCHITECTURE = 75


class UnusableGPU(Exception):
    """Says why a GPU cannot be used."""


class Runtime:
    """One GPU. Launches go to CuPy's current stream, so they keep their order with CuPy's own."""

    def __init__(self, index: int) -> None:
        import cupy

        self.xp: Any = cupy
        self.index = index
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.name: str = properties["name"].decode()
        self.architecture: int = 10 * properties["major"] + properties["minor"]
        self.multiprocessors: int = properties["multiProcessorCount"]
        self.shared_bytes: int = properties["sharedMemPerBlockOptin"]
        self._functions: dict[Program, Any] = {}

    def selected(self) -> Any:
        """A context in which CuPy works on this GPU."""
        return self.xp.cuda.Device(self.index)

    def asarray(self, values: Any, dtype: DTypeLike | None) -> Array:
        if not hasattr(values, "__cuda_array_interface__"):
            values = np.asarray(values, dtype, order="C")
        with self.selected():
            return self.xp.asarray(values, dtype, order="C")

    def to_host(self, array: Array) -> np.ndarray:
        return self.xp.asnumpy(array)

    def synchronize(self) -> None:
        with self.selected():
            self.xp.cuda.get_current_stream().synchronize()

    def free_bytes(self) -> int:
        with self.selected():
            pooled = self.xp.get_default_memory_pool().free_bytes()
            return self.xp.cuda.runtime.memGetInfo()[0] + pooled

    def launch(self, call: Call) -> None:
        with self.selected():
            # CuPy passes a struct by value if it comes as a NumPy array of one element.
            arguments = tuple(
                np.array([item]) if isinstance(item, np.void) else item for item in call.arguments
            )
            function = self._function(call.program)
            function(call.grid, (call.threads,), arguments, shared_mem=call.shared_bytes)

    def capture(self, calls: Sequence[Call]) -> Launch:
        """Record `calls` as one CUDA graph, without running them."""
        with self.selected():
            for call in calls:
                self._function(call.program)  # loading a module during a capture would end it
            origin = self.xp.cuda.Stream(non_blocking=True)
            origin.begin_capture()
            try:
                branches = self._record(calls, origin)
            finally:
                graph = origin.end_capture()
            del branches  # the streams had to outlive the capture
        return functools.partial(self._replay, graph, calls)

    def _record(self, calls: Sequence[Call], origin: Any) -> list[Any]:
        """Launch each chain of dependent calls on a stream of its own, so that chains overlap."""
        cuda = self.xp.cuda
        start = origin.record(cuda.Event(disable_timing=True))
        ends: list[Any] = []
        streams: dict[int, Any] = {}  # by their latest call
        for index, earlier in enumerate(prerequisites(calls)):
            continued = next((other for other in earlier if other in streams), None)
            stream = cuda.Stream(non_blocking=True) if continued is None else streams.pop(continued)
            for event in (
                [ends[other] for other in earlier if other != continued] if earlier else [start]
            ):
                stream.wait_event(event)
            with stream:
                self.launch(calls[index])
            ends.append(stream.record(cuda.Event(disable_timing=True)))
            streams[index] = stream
        for index in streams:
            origin.wait_event(ends[index])
        return list(streams.values())

    def _replay(self, graph: Any, _keep_arrays_alive: Sequence[Call]) -> None:
        with self.selected():
            graph.launch()

    def _function(self, program: Program) -> Any:
        if program not in self._functions:
            from lpdip_kernels.cuda.runtime.compiler import cached_binary

            cubin, entry = cached_binary(program, self.architecture)
            path = _as_file(cubin)
            function = self.xp.RawModule(path=str(path)).get_function(entry)
            function.max_dynamic_shared_size_bytes = self.shared_bytes - function.shared_size_bytes
            self._functions[program] = function
        return self._functions[program]


def _as_file(cubin: bytes) -> Path:
    """CuPy loads machine code by its path, and remembers each path."""
    path = Path(_cubin_folder().name, f"{uuid.uuid4().hex}.cubin")
    if sys.platform == "win32" and not str(path).isascii():
        raise OSError(f"the driver cannot open {path}: set TMP to a folder with an ASCII path")
    path.write_bytes(cubin)
    return path


@functools.cache
def _cubin_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="lpdip-", ignore_cleanup_errors=True)


def open_runtime(index: int | None) -> Runtime:
    """The GPU with this index, or else the first that works. Raises `UnusableGPU`."""
    found = [_probe(i) for i in (range(_count()) if index is None else [index])[:1]]
    if index is None and isinstance(found[0], str):
        found += [_probe(i) for i in range(1, _count())]
    for runtime in found:
        if not isinstance(runtime, str):
            return runtime
    raise UnusableGPU(found[0])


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
    if not hasattr(array, "__cuda_array_interface__"):
        return None
    import cupy

    pointer = array.__cuda_array_interface__["data"][0]
    return cupy.cuda.runtime.pointerGetAttributes(pointer).device if pointer else None


def beside(result: Array, like: Any) -> Array:
    """`result`, from any device, on the GPU that holds `like`."""
    return open_runtime(device_of(like)).asarray(result, None)


def _count() -> int:
    if isinstance(found := _search(), str):
        raise UnusableGPU(found)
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
    if index >= _count():
        return f"there are only {_count()} GPUs"
    try:
        runtime = Runtime(index)
        if runtime.architecture < OLDEST_ARCHITECTURE:
            return f"{runtime.name} is sm_{runtime.architecture}, below sm_{OLDEST_ARCHITECTURE}"
        from lpdip_kernels.cuda.backend import self_test

        self_test(runtime)
    except Exception as error:  # a broken toolkit fails in many ways, and each must be reported
        return f"{type(error).__name__}: {_first_line(error)}"
    return runtime


def _first_line(error: Exception) -> str:
    return next((line for line in str(error).splitlines() if any(map(str.isalpha, line))), "")
