"""A GPU in software, on which the real CUDA kernels run through the real launch code.

It finds races, stray or misaligned accesses, and launches that a driver would refuse. It does not
model time, registers, or the inline PTX of `primitives.cuh`, for which it has its own file.
"""

from tests.emulator.launching import KernelFault
from tests.emulator.runtime import EmulatedRuntime, imitate, install

__all__ = ["EmulatedRuntime", "KernelFault", "imitate", "install"]
