"""A stand-in for the one class that touches the CUDA driver."""

import functools

import numpy as np

from lpdip_kernels import is_device_array
from lpdip_kernels.cuda import discovery
from lpdip_kernels.cuda.runtime import compiler, driver
from lpdip_kernels.cuda.runtime.programs import Call, CppProgram
from tests.emulator import arrays, streams
from tests.emulator.cpp import CppKernel
from tests.emulator.launching import KernelFault

SHARED_BYTES = {75: 64 << 10, 80: 163 << 10, 90: 227 << 10}
LARGEST_GRID = (2**31 - 1, 65535, 65535)


@functools.cache
def _cpp_kernel(program, architecture):
    return CppKernel(program, architecture)


@functools.cache
def _formula_kernel(program):
    from tests.emulator.formulas import FormulaKernel  # which imports Numba

    return FormulaKernel(program)


class EmulatedRuntime(driver.Runtime):
    def __init__(self, architecture=75, index=0):
        self.xp = arrays.xp
        self.xp.cuda = streams
        self.index = index
        self.name = "Emulated GPU"
        self.architecture = architecture
        self.multiprocessors = 2  # so few that a block's loop over tiles goes round
        self.shared_bytes = SHARED_BYTES[architecture]
        self.memory_bytes = 4 << 30
        self.backwards = False

    def selected(self):
        return arrays.selecting(self.index)

    def free_bytes(self):
        return self.memory_bytes

    def launch(self, call):
        if not isinstance(call, Call) or call.runtime is not self:
            raise KernelFault(f"a GPU runs only its own kernels, not {call!r}")
        streams.get_current_stream().submit(functools.partial(self._run, call))

    def _function(self, program):
        if isinstance(program, CppProgram):
            return _cpp_kernel(program, self.architecture)
        return _formula_kernel(program)

    def _run(self, call):
        self.backwards = not self.backwards  # the order of blocks, warps and lanes
        kernel = self._function(call.program)
        try:
            self._check(call, kernel)
            kernel(call, self.backwards)
        except KernelFault as fault:
            launch = f"{call.program}<<<{call.grid}, {call.threads}, {call.shared_bytes}>>>"
            raise KernelFault(f"{fault}\nin {launch}") from None

    def _check(self, call, kernel):
        if not isinstance(call.grid, tuple) or not 1 <= len(call.grid) <= 3:
            raise KernelFault("a grid is a tuple of one to three lengths")
        if not all(1 <= n <= most for n, most in zip(call.grid, LARGEST_GRID, strict=False)):
            raise KernelFault(f"a grid's lengths run from 1 to {LARGEST_GRID}")
        if not 1 <= call.threads <= kernel.most_threads:
            raise KernelFault(f"a block has from 1 to {kernel.most_threads} threads")
        if not 0 <= call.shared_bytes <= self.shared_bytes - kernel.static_shared_bytes:
            raise KernelFault(f"a block has at most {self.shared_bytes} bytes of shared memory")
        for index, value in enumerate(call.arguments):
            if not isinstance(value, arrays.DeviceArray | np.generic):
                raise KernelFault(f"argument {index} is neither on the device nor a NumPy scalar")
            if not value.flags.c_contiguous:
                raise KernelFault(f"argument {index} is not contiguous")


def install(monkeypatch, *gpus):
    """Make these the machine's only GPUs, until `monkeypatch` is undone."""

    def probe(index):
        return gpus[index] if index < len(gpus) else f"there is only {len(gpus)} GPU"

    def device_of(array):
        device = getattr(array, "device", None)
        return getattr(device, "id", 0) if is_device_array(array) else None

    monkeypatch.setattr(discovery, "_count", lambda: len(gpus))
    monkeypatch.setattr(discovery, "_probe", probe)
    monkeypatch.setattr(discovery, "device_of", device_of)


def imitate(monkeypatch, architecture):
    """Make the real GPU run an older one's PTX, within that one's shared memory."""
    gpu = driver.Runtime(0)
    real, assemble, toolchain = gpu.architecture, compiler.assemble, compiler._toolchain()
    gpu.architecture = architecture
    gpu.shared_bytes = min(gpu.shared_bytes, SHARED_BYTES[architecture])
    monkeypatch.setattr(compiler, "assemble", lambda ptx, _: assemble(ptx, real))
    monkeypatch.setattr(compiler, "_toolchain", lambda: (*toolchain, real))  # a cache of its own
    install(monkeypatch, gpu)
