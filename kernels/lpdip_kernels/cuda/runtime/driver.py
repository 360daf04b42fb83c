"""All that runs on a GPU through the driver: memory, launches and graphs."""

import functools
import sys
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lpdip_kernels.contract import Array, Launch
from lpdip_kernels.cuda.runtime.compiler import cached_binary
from lpdip_kernels.cuda.runtime.programs import Call, Program
from lpdip_kernels.cuda.runtime.schedule import prerequisites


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
