"""Arrays in, arrays out, on the CPU or a GPU. `contract` says what every back end does."""

from lpdip_kernels.contract import Array, Chain, Kernels, Launch, is_device_array
from lpdip_kernels.devices import describe_devices, export, open_kernels

__all__ = [
    "Array",
    "Chain",
    "Kernels",
    "Launch",
    "describe_devices",
    "export",
    "is_device_array",
    "open_kernels",
]
