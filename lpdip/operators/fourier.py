"""Convolution by Fourier transforms, in two or three dimensions, at one cost for any kernel.

`bind_convolution` is `Blur`'s map for large kernels, with mirrored edges. `Periodic` is the
circular convolution beneath it, which the deconvolution methods also use directly.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lpdip_kernels import Array, Kernels, Launch
from lpdip_kernels.jit import formula


class Periodic:
    """Convolution on a torus that is at least as large as `sides`, and quick to transform.

    It works on *planes*, which are (channels, *shape). The kernel's centre is at half of each of
    its sides, rounded down. One that is larger than the torus wraps round it.
    """

    def __init__(
        self, kernels: Kernels, kernel: np.ndarray, sides: Sequence[int], dtype: DTypeLike = "f4"
    ) -> None:
        from scipy.fft import next_fast_len  # It is slow to import.

        self.kernels, self.sides = kernels, tuple(sides)
        self.shape = tuple(next_fast_len(side, real=True) for side in sides)
        offsets = (
            (np.arange(n) - n // 2) % m for n, m in zip(kernel.shape, self.shape, strict=True)
        )
        np.add.at(placed := np.zeros(self.shape, dtype), np.ix_(*offsets), kernel)
        self.transfer = self.spectrum(kernels.asarray(placed))

    def planes(self, image: Array, mode: str = "constant") -> Array:
        """From (*sides, channels), with the rest of the torus filled as by `numpy.pad`."""
        xp, more = self.kernels.xp, np.subtract(self.shape, self.sides).tolist()
        widths = [(0, length) for length in (0, *more)]
        return self.kernels.asarray(xp.pad(xp.moveaxis(image, -1, 0), widths, mode))

    def image(self, planes: Array) -> Array:
        """A view of (*sides, channels)."""
        return self.kernels.xp.moveaxis(planes, 0, -1)[tuple(map(slice, self.sides))]

    def spectrum(self, planes: Array) -> Array:
        return self.kernels.rfftn(planes, len(self.shape))

    def inverse(self, spectrum: Array) -> Array:
        """The planes of a spectrum, which may be overwritten."""
        return self.kernels.irfftn(spectrum, self.shape)

    def convolved(self, planes: Array, adjoint: bool = False) -> Array:
        spectrum = self.spectrum(planes)
        spectrum *= self.transfer.conj() if adjoint else self.transfer
        return self.inverse(spectrum)


def bind_convolution(
    kernels: Kernels, out: Array, values: Array, kernel: np.ndarray, adjoint: bool
) -> Launch:
    """Convolve (*sides, channels), mirrored at its edges, or apply that map's adjoint."""
    xp, sides, radii = kernels.xp, values.shape[:-1], [length // 2 for length in kernel.shape]
    inside = tuple(slice(r, r + side) for r, side in zip(radii, sides, strict=True))
    periodic = Periodic(kernels, kernel, [part.start + part.stop for part in inside], values.dtype)
    # For each pixel of the mirrored image, the pixel that it repeats.
    sources = [
        kernels.asarray(np.pad(np.arange(side), radius, "symmetric"))
        for side, radius in zip(sides, radii, strict=True)
    ]

    def forward() -> None:
        image = values
        for axis, source in enumerate(sources):
            image = image.take(source, axis=axis)
        out[...] = periodic.image(periodic.convolved(periodic.planes(image)))[inside]

    def backward() -> None:
        planes = xp.zeros((values.shape[-1], *periodic.shape), values.dtype)
        periodic.image(planes)[inside] = values
        image = kernels.asarray(periodic.image(periodic.convolved(planes, adjoint=True)))
        for axis, (side, radius) in enumerate(zip(sides, radii, strict=True)):
            folded = xp.empty((*sides[: axis + 1], *image.shape[axis + 1 :]), values.dtype)
            inner = math.prod(folded.shape[axis + 1 :])
            kernels.each(_fold, folded.size // inner, folded, image, side, radius, inner)()
            image = folded
        out[...] = image

    return backward if adjoint else forward


@formula
def _fold(row: int, out: Any, values: Any, side: int, radius: int, inner: int) -> None:
    """The adjoint of mirroring: (outer, side, inner), from (outer, side + 2 radius, inner)."""
    outer, place, length = row // side, row % side, side + 2 * radius
    for k in range(inner):
        out[row * inner + k] = 0
    # A pixel and its mirror image each come again after two sides.
    for first in (radius + place, radius + 2 * side - 1 - place):
        for source in range(first % (2 * side), length, 2 * side):
            for k in range(inner):
                out[row * inner + k] += values[(outer * length + source) * inner + k]
