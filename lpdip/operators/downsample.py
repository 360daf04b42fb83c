"""Binning: pixels that are larger than the image's."""

from dataclasses import dataclass
from typing import Any

from numpy import float32

from lpdip import checks
from lpdip.operators.protocol import Operator, Shape
from lpdip_kernels import Array, Kernels, Launch
from lpdip_kernels.jit import formula


@dataclass(frozen=True)
class Downsample(Operator):
    """The mean of each block of `factor` × `factor` pixels. Restoring through it enlarges.

    Examples
    --------
    >>> Downsample(2).forward([[1.0, 2.0], [3.0, 6.0]])
    array([[3.]])
    """

    factor: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "stride", checks.whole_number(self.factor, "factor"))

    def bind_forward(self, kernels: Kernels, out: Array, image: Array) -> Launch:
        height, width, channels = out.shape
        return kernels.each(_bin, height * width, out, image, width, channels, self.stride)

    def bind_adjoint(self, kernels: Kernels, out: Array, readings: Array) -> Launch:
        height, width, channels = readings.shape
        return kernels.each(_share, height * width, out, readings, width, channels, self.stride)

    def norm(self, kernels: Kernels, image_shape: Shape) -> float:
        return 1 / self.stride


@formula
def _corner(block: int, width: int, factor: int) -> int:
    """The first of a block's pixels. `width` is in blocks."""
    return factor * (block + (factor - 1) * (block // width) * width)


@formula
def _bin(block: int, out: Any, image: Any, width: int, channels: int, factor: int) -> None:
    corner = _corner(block, width, factor)
    for channel in range(channels):
        total = float32(0)
        for row in range(factor):
            for column in range(factor):
                total += image[(corner + row * width * factor + column) * channels + channel]
        out[block * channels + channel] = total / float32(factor * factor)


@formula
def _share(block: int, out: Any, readings: Any, width: int, channels: int, factor: int) -> None:
    corner = _corner(block, width, factor)
    for channel in range(channels):
        share = readings[block * channels + channel] / float32(factor * factor)
        for row in range(factor):
            for column in range(factor):
                out[(corner + row * width * factor + column) * channels + channel] = share
