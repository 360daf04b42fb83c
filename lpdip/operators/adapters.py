"""An operator as the pipeline needs it: in other colours, or on each slice of a volume."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from lpdip.operators.protocol import Operator, Shape
from lpdip_kernels import Array, Chain, Kernels, Launch


class Recoloured(Operator):
    """`inner`, a filter array's operator, reading `matrix @ c` where the image holds `c`."""

    def __init__(self, inner: Operator, matrix: np.ndarray) -> None:
        assert inner.cfa is not None
        self.inner, self.matrix = inner, matrix
        self.stride, self.reach, self.overhang = inner.stride, inner.reach, inner.overhang
        self.cfa = inner.cfa.with_filters(inner.cfa.filters @ matrix)

    @property
    def period(self) -> int:
        return self.inner.period

    def bind_forward(self, kernels: Kernels, out: Array, image: Array) -> Launch:
        mixed, matrix = kernels.xp.empty_like(image), kernels.asarray(self.matrix.T, image.dtype)
        forward = self.inner.bind_forward(kernels, out, mixed)
        return Chain([lambda: kernels.xp.matmul(image, matrix, out=mixed), forward])

    def bind_adjoint(self, kernels: Kernels, out: Array, readings: Array) -> Launch:
        mixed, matrix = kernels.xp.empty_like(out), kernels.asarray(self.matrix, out.dtype)
        adjoint = self.inner.bind_adjoint(kernels, mixed, readings)
        return Chain([adjoint, lambda: kernels.xp.matmul(mixed, matrix, out=out)])

    def crop(self, shape: Shape, rows: slice, columns: slice) -> Recoloured:
        return Recoloured(self.inner.crop(shape, rows, columns), self.matrix)

    def widened(self, rows: int, columns: int) -> Recoloured:
        return Recoloured(self.inner.widened(rows, columns), self.matrix)

    def normalised(self) -> tuple[Recoloured, float]:
        inner, factor = self.inner.normalised()
        return Recoloured(inner, self.matrix), factor


class Slicewise(Operator):
    """`inner`, a pointwise operator of planes, on each slice of a volume."""

    axes = 3

    def __init__(self, inner: Operator) -> None:
        self.inner = inner

    def bind_forward(self, kernels: Kernels, out: Array, image: Array) -> Launch:
        return Chain(self.inner.bind_forward(kernels, out[z], image[z]) for z in range(len(out)))

    def bind_adjoint(self, kernels: Kernels, out: Array, readings: Array) -> Launch:
        return Chain(self.inner.bind_adjoint(kernels, out[z], readings[z]) for z in range(len(out)))

    def crop(self, shape: Shape, rows: slice, columns: slice) -> Slicewise:
        return Slicewise(self.inner.crop(shape, rows, columns))

    def normalised(self) -> tuple[Slicewise, float]:
        inner, factor = self.inner.normalised()
        return Slicewise(inner), factor

    def flat_responses(self, channels: int) -> np.ndarray:
        return self.inner.flat_responses(channels)

    def responses(self, kernels: Kernels, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        return self.inner.responses(kernels, shape[1:], dtype)

    def norm(self, kernels: Kernels, image_shape: Shape) -> float:
        return self.inner.norm(kernels, image_shape[1:])
