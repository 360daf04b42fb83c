"""What every operator does."""

from __future__ import annotations

import abc
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.sensor import CFA
from lpdip_kernels import Array, Kernels, Launch

Shape = tuple[int, ...]

POWER_ITERATIONS, POWER_MARGIN = 20, 1.05  # the power method approaches the norm from below


class Operator(abc.ABC):
    """A linear map from an image of (height, width, channels) to its readings.

    A subclass binds its two kernels, and overrides whichever defaults do not hold. They describe
    an operator that reads each channel of each pixel, and that is the same all over the image.

    Attributes
    ----------
    stride : int
        The image's pixels for each reading, along either axis.
    reach : int or None
        How far, in the image's pixels, a reading looks beyond its own. With None it may look
        anywhere, so the image cannot be cut into tiles.
    cfa : CFA or None
        The filter array that gives each reading its colour, if there is one.
    colour_axis : int or None
        Or else the axis of the readings that does.
    """

    stride: int = 1
    reach: int | None = 0
    cfa: CFA | None = None
    colour_axis: int | None = -1

    @abc.abstractmethod
    def bind_forward(self, kernels: Kernels, out: Array, image: Array) -> Launch:
        """Write the readings of `image` into `out`. Both are contiguous floats of one type."""

    @abc.abstractmethod
    def bind_adjoint(self, kernels: Kernels, out: Array, readings: Array) -> Launch:
        """Write into `out` the image for which `⟨out, x⟩ = ⟨readings, forward(x)⟩` for all x."""

    def image_shape(self, readings_shape: Shape) -> Shape:
        height, width, channels = readings_shape
        return self.stride * height, self.stride * width, channels

    def readings_shape(self, image_shape: Shape) -> Shape:
        height, width, channels = image_shape
        if height % self.stride or width % self.stride:
            raise ValueError(f"{self} needs sides that {self.stride} divides, not {height}×{width}")
        return height // self.stride, width // self.stride, channels

    def crop(self, shape: Shape, rows: slice, columns: slice) -> Operator:
        """The operator for a part of an image of this `shape`."""
        return self

    def normalised(self) -> tuple[Operator, float]:
        """An operator whose responses are about 1, and the factor that takes it to this one."""
        return self, 1.0

    def flat_responses(self, channels: int) -> np.ndarray:
        """(colours, channels): takes a flat image's colour to its readings of each colour."""
        return np.eye(channels)

    def norm(self, kernels: Kernels, image_shape: Shape) -> float:
        """A bound on `‖forward(x)‖ / ‖x‖`, which sets a solver's steps."""
        image = kernels.asarray(np.random.default_rng(0).random(image_shape), np.float32)
        readings = kernels.xp.empty(self.readings_shape(image_shape), np.float32)
        forward = self.bind_forward(kernels, readings, image)
        adjoint = self.bind_adjoint(kernels, image, readings)
        length = _length(image)
        for _ in range(POWER_ITERATIONS):
            image /= length or 1
            forward()
            readings /= (half := _length(readings)) or 1  # so that no square overflows
            adjoint()
            length = _length(image)
        return POWER_MARGIN * (half * length) ** 0.5

    def forward(self, image: ArrayLike) -> Array:
        """The readings of an image of (height, width) or (height, width, channels)."""
        return self._apply(self.bind_forward, self.readings_shape, image, "image")

    def adjoint(self, readings: ArrayLike) -> Array:
        """The adjoint of `forward`."""
        return self._apply(self.bind_adjoint, self.image_shape, readings, "readings")

    def _apply(
        self,
        bind: Callable[[Kernels, Array, Array], Launch],
        shape_of: Callable[[Shape], Shape],
        values: ArrayLike,
        name: str,
    ) -> Array:
        array = checks.real_array(values, name)
        if array.ndim not in (2, 3):
            raise ValueError(f"{name} must have two axes, or three with channels: {array.shape}")
        with checks.kernels_beside(array) as kernels:
            source = kernels.asarray(array, checks.result_type(array))
            source = source.reshape(*array.shape[:2], -1)
            out = kernels.xp.empty(shape_of(source.shape), source.dtype)
            bind(kernels, out, source)()
        return out[..., 0] if array.ndim == 2 and out.shape[2:] == (1,) else out


def _length(values: Array) -> float:
    return float((values.astype(float) ** 2).sum()) ** 0.5
