"""What a pixel reads through its filter, `⟨w, image⟩`, and the adjoint of that.

Responses and images are (..., bands), and readings (...). The formulas are for other kernels to
call too. They take the number of bands as a constant, so that their loops unroll.
"""

from typing import Any

from lpdip_kernels import Array, Kernels, Launch
from lpdip_kernels.jit import formula


def bands_of(array: Array) -> tuple[int, ...]:
    """The last arguments of a kernel that takes `*bands`, which compiles `len(bands)` in."""
    return (0,) * array.shape[-1]


@formula
def reading(responses: Any, image: Any, pixel: int, bands: int) -> Any:
    total = responses[bands * pixel] * image[bands * pixel]
    for band in range(1, bands):
        total += responses[bands * pixel + band] * image[bands * pixel + band]
    return total


@formula
def backproject(image: Any, responses: Any, value: Any, pixel: int, bands: int) -> None:
    """Write `value` times the pixel's response into `image`."""
    for band in range(bands):
        image[bands * pixel + band] = value * responses[bands * pixel + band]


@formula
def _read(pixel: int, out: Any, responses: Any, image: Any, *bands: int) -> None:
    out[pixel] = reading(responses, image, pixel, len(bands))


@formula
def _backproject(pixel: int, out: Any, responses: Any, readings: Any, *bands: int) -> None:
    backproject(out, responses, readings[pixel], pixel, len(bands))


def bind_read(kernels: Kernels, out: Array, responses: Array, image: Array) -> Launch:
    return kernels.each(_read, out.size, out, responses, image, *bands_of(responses))


def bind_backproject(kernels: Kernels, out: Array, responses: Array, readings: Array) -> Launch:
    return kernels.each(_backproject, readings.size, out, responses, readings, *bands_of(responses))
