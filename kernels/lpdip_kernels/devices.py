"""Choosing a device, and opening its back end."""

import re
from typing import Any

from lpdip_kernels.contract import Array, Kernels, is_device_array
from lpdip_kernels.cuda import discovery


def open_kernels(device: str = "auto", like: Any = None, float32: bool = False) -> Kernels:
    """The back end for `device`: "auto", "cpu" or "cuda[:n]".

    "auto" takes the device that holds the array `like`, if that is a GPU; then the first GPU
    that works; then the CPU. `float32` turns off a GPU's 16-bit activations.
    """
    named = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", str(device).strip().lower())
    if not named:
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    if named[0] != "cpu":
        index = int(named[1]) if named[1] else discovery.device_of(like)
        try:
            gpu = discovery.open_runtime(index)
        except discovery.UnusableGPU as error:
            if named[0] != "auto":
                raise ValueError(f"device {device!r} is unavailable: {error}") from error
            discovery.warn_if_passed_over(error)
        else:
            from lpdip_kernels.cuda.backend import CudaKernels

            return CudaKernels(gpu, float32)
    from lpdip_kernels.cpu.backend import CpuKernels

    return CpuKernels()


def export(result: Array, like: Any, kernels: Kernels) -> Array:
    """`result` as the kind of array that the caller gave: NumPy in, NumPy out; CuPy likewise."""
    if is_device_array(like):
        return discovery.to_device_of(result, like)
    return kernels.to_host(result) if is_device_array(result) else result


def describe_devices() -> dict[str, str]:
    """Each device's name, with what it is or why it cannot be used."""
    from lpdip_kernels.cpu.runtime import threads

    return {"cpu": threads.describe(), **discovery.describe()}
