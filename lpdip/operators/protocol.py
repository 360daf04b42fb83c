"""The base class of the linear maps A in `readings = A(image) + noise`.

`forward` and `adjoint` apply one to an array. Solvers use `bind_forward` and `bind_adjoint`, which
take fixed arrays on a device and return a `Launch`: a function of no arguments that does the work
at each call. The other members describe the operator, for tiling and for choosing an algorithm.
"""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lpdip import checks
from lpdip.sensor import CFA
from lpdip_kernels import Array, Chain, Kernels, Launch

Shape = tuple[int, ...]

POWER_ITERATIONS = 20
POWER_MARGIN = 1.05  # The power method approaches a norm from below.
ROUNDING = 1e-4  # A share of the largest reading, well above float32's rounding.


class Operator(abc.ABC):
    """A linear map from an image of (height, width, channels) to its readings.

    A subclass binds its two kernels, and overrides whichever defaults do not hold. They describe
    an operator that reads each channel of each pixel, and that is the same all over the image.
    Methods choose their algorithm by these declarations, and never by an operator's class.

    Attributes
    ----------
    axes : int
        The image's spatial axes. With 3, it is (depth, height, width, channels).
    stride : int
        The image's pixels for each reading, down and across.
    reach : int or None
        How far, in the image's pixels, a reading looks beyond its own. With None it may look
        anywhere, so the image cannot be cut into tiles.
    depth_reach : int
        The same in slices, for a volume.
    overhang : tuple of int
        For each spatial axis, how far beyond the frame lies scene that the readings see. Every
        method then solves for that margin too, as if its own readings were missing.
    cfa : CFA or None
        The filter array that gives each reading its colour, if there is one. The readings are then
        (height, width).
    kernel : ndarray or None
        The point spread function, if the readings are the pixels of the image convolved with it,
        through any `cfa`. Methods can then solve in the Fourier domain.
    """

    axes: int = 2
    stride: int = 1
    reach: int | None = 0
    depth_reach: int = 0
    overhang: tuple[int, ...] = ()
    cfa: CFA | None = None
    kernel: np.ndarray | None = None

    @abc.abstractmethod
    def bind_forward(self, kernels: Kernels, out: Array, image: Array) -> Launch:
        """Write the readings of `image` into `out`. Both are contiguous floats of one type."""

    @abc.abstractmethod
    def bind_adjoint(self, kernels: Kernels, out: Array, readings: Array) -> Launch:
        """Write into `out` the image for which `⟨out, x⟩ = ⟨readings, forward(x)⟩` for all x."""

    @property
    def pointwise(self) -> bool:
        """Whether each reading sees its own pixel alone."""
        return self.reach == self.depth_reach == 0 and self.stride == 1

    @functools.cached_property
    def colour_axis(self) -> int | None:
        """The axis of the readings that gives each its colour, unless a filter array does."""
        return -1 if self.cfa is None else None

    @property
    def period(self) -> int:
        """The pixels after which the operator repeats. Tiles start at multiples of it."""
        return self.stride * (1 if self.cfa is None else math.lcm(*self.cfa.tile.shape))

    def image_shape(self, readings_shape: Shape) -> Shape:
        """The shape of the image, with its channels, that gives readings of this shape."""
        if self.cfa is not None:
            if readings_shape[2:] not in ((), (1,)):
                raise ValueError(f"a mosaic's readings are (height, width), not {readings_shape}")
            readings_shape = *readings_shape[:2], self.cfa.bands
        *depth, height, width, channels = readings_shape
        return *depth, self.stride * height, self.stride * width, channels

    def readings_shape(self, image_shape: Shape) -> Shape:
        """The inverse of `image_shape`."""
        *depth, height, width, channels = image_shape
        if height % self.stride or width % self.stride:
            raise ValueError(f"{self} needs sides that {self.stride} divides, not {height}×{width}")
        if self.cfa is not None and channels != self.cfa.bands:
            raise ValueError(f"the array reads {self.cfa.bands} bands, not {channels}")
        sides = *depth, height // self.stride, width // self.stride
        return (*sides, channels) if self.cfa is None else sides

    def crop(self, shape: Shape, rows: slice, columns: slice) -> Operator:
        """The operator for a part of an image whose (height, width, channels) are `shape`."""
        return self

    def widened(self, rows: int, columns: int) -> Operator:
        """The operator for an image with so many more pixels on each side, for its overhang."""
        return self

    def require_usable(self) -> None:  # noqa: B027
        """Raise if no image could be restored through it. A job calls this before any work."""

    def normalised(self) -> tuple[Operator, float]:
        """An operator whose responses are about 1, and the factor that takes it to this one."""
        return self, 1.0

    def recoloured(self, matrix: np.ndarray) -> Operator:
        """The operator that reads the colour `c` as this one reads `matrix @ c`."""
        from lpdip.operators.adapters import Recoloured

        return Recoloured(self, matrix)

    def flat_responses(self, channels: int) -> np.ndarray:
        """(colours, channels): takes a flat image's colour to its readings of each colour."""
        return np.eye(channels) if self.cfa is None else self.cfa.filters

    def responses(self, kernels: Kernels, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        """Of a pointwise operator: what each reading sees of each channel of its pixel.

        The result broadcasts to the shape of the readings, with an axis of channels after it.
        By default it is measured, from a flat image of each channel.
        """
        xp, image = kernels.xp, kernels.xp.empty(shape, dtype)
        readings = xp.empty(self.readings_shape(shape), dtype)
        forward = self.bind_forward(kernels, readings, image)
        responses = xp.empty((*readings.shape, shape[-1]), dtype)
        for channel, colour in enumerate(np.eye(shape[-1])):
            image[...] = kernels.asarray(colour, dtype)
            forward()
            responses[..., channel] = readings
        # An operator that left `reach` at 0 by mistake would otherwise lose its blur in silence.
        image[...] = kernels.asarray(np.random.default_rng(0).random(shape), dtype)
        forward()
        colours = image if readings.ndim < image.ndim else image[..., None, :]
        largest = abs(readings).max()
        if abs((responses * colours).sum(axis=-1) - readings).max() > ROUNDING * largest:
            raise ValueError(f"{self} reads other pixels than a reading's own: declare its reach")
        return responses

    def norm(self, kernels: Kernels, image_shape: Shape) -> float:
        """A bound on `‖forward(x)‖ / ‖x‖`, which sets a solver's steps."""
        image = kernels.asarray(np.random.default_rng(0).random(image_shape), np.float32)
        readings = kernels.xp.empty(self.readings_shape(image_shape), np.float32)
        forward = self.bind_forward(kernels, readings, image)
        forward()
        # Working on readings of about 1 keeps the squares of a strong operator within float32.
        size = float(abs(readings).max()) or 1.0
        rescale = functools.partial(readings.__imul__, np.float32(1 / size))
        normal = Chain([forward, rescale, self.bind_adjoint(kernels, image, readings)])
        return POWER_MARGIN * math.sqrt(size * power_iteration(normal, image))

    def forward(self, image: ArrayLike) -> Array:
        """The readings of an image, with or without an axis of channels."""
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
        array, axes = checks.real_array(values, name), self.axes
        if array.ndim not in (axes, axes + 1):
            counts = "two axes, or three" if axes == 2 else "three axes, or four"
            raise ValueError(f"{name} must have {counts} with channels: {array.shape}")
        with checks.kernels_beside(array) as kernels:
            source = kernels.asarray(array, checks.result_type(array))
            source = source.reshape(*array.shape[:axes], -1)
            out = kernels.xp.empty(shape_of(source.shape), source.dtype)
            bind(kernels, out, source)()
        return out[..., 0] if array.ndim == axes and out.shape[axes:] == (1,) else out


def power_iteration(apply: Callable[[], object], vector: Array) -> float:
    """The largest eigenvalue of a symmetric map, from below. `apply` maps `vector` in place."""
    length = _length(vector)
    for _ in range(POWER_ITERATIONS):
        vector /= length or 1
        apply()
        length = _length(vector)
    return length


def _length(values: Array) -> float:
    return float((values.astype(float) ** 2).sum()) ** 0.5
