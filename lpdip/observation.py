"""The model of measurement: readings, the operator that made them from an image, and their noise.

An `Observation` describes a whole frame, in the caller's units. A `Tile` is part of one, loaded
onto a device in *working units*, in which the scene's white is about 1. Nothing is clipped: zero
is black, noise takes readings below it, and a star may lie far above 1.
"""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from lpdip import checks
from lpdip.operators import Mosaic, Operator
from lpdip.sensor import CFA, Noise
from lpdip_kernels import Array, Kernels
from lpdip_kernels.formulas import ONE, ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import select

BRIGHTEST = 1e12  # in working units, so that squares stay finite in float32


@dataclass(frozen=True, eq=False)
class Tile:
    """`readings = operator(image) + noise`, whose variance is `gain * signal + sigma**2`.

    The four arrays are contiguous float32 on the device of `kernels`, and have the operator's
    shape of readings. A tile may be as small as one pixel, and may lack some colours or all its
    readings. The noise may be zero.
    """

    readings: Array  # 0 where missing
    present: Array  # 1, or 0 where a reading is missing
    sigma: Array
    gain: Array
    operator: Operator
    kernels: Kernels
    correlation: tuple[float, float] = (1.0, 1.0)  # as in `Noise`; `sigma` and `gain` leave it out

    @property
    def image_shape(self) -> tuple[int, ...]:
        """(height, width, channels)."""
        return self.operator.image_shape(self.readings.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """The image's height and width."""
        return self.image_shape[:2]

    @functools.cached_property
    def responses(self) -> Array:
        """A mosaic's (height, width, bands), zero where a reading is missing; otherwise None."""
        if not isinstance(self.operator, Mosaic):
            return None
        responses = self.operator.responses(self.kernels, self.shape)
        responses *= self.present[..., None]
        return responses

    def predicted(self, image: Array) -> Array:
        """The readings that an image, or one colour, would give. Missing ones are 0."""
        xp, out = self.kernels.xp, self.kernels.xp.empty_like(self.readings)
        image = self.kernels.asarray(xp.broadcast_to(image, self.image_shape), np.float32)
        self.operator.bind_forward(self.kernels, out, image)()
        out *= self.present
        return out

    def residual(self, image: Array) -> Array:
        """The readings, less those that an image or one colour would give."""
        return self.readings - self.predicted(image)

    def backprojected(self, values: Array) -> Array:
        """The adjoint of `predicted`: an image, from a value for each reading."""
        out = self.kernels.xp.empty(self.image_shape, np.float32)
        self.operator.bind_adjoint(self.kernels, out, values * self.present)()
        return out

    def variance(self, signal: Array) -> Array:
        """The variance of each reading, given an estimate of its noiseless value."""
        return self.gain * signal.clip(0, None) + self.sigma * self.sigma


@dataclass(frozen=True, eq=False)
class Observation:
    """A frame, or part of one, which is small to pickle. `load` gives working units.

    Attributes
    ----------
    raw : array
        The readings, in the caller's units. Those that are not finite are missing.
    operator : Operator
        Normalised, and acting on working colours, in which greys have equal channels.
    noise : Noise
        Of `raw`, with a sigma and a gain for each filter or channel.
    scale : float
        The size of a working unit in `raw`.
    pedestal : float or ndarray
        What the image's black reads, for each filter or channel. `load` subtracts it.
    response : float
        The factor that takes `operator` to the one that the caller gave.
    is_stack : bool
        Whether the channels are neighbouring slices of a volume.
    """

    raw: Array
    operator: Operator
    noise: Noise
    scale: float
    pedestal: float | np.ndarray = 0.0
    response: float = 1.0
    is_stack: bool = False

    @property
    def cfa(self) -> CFA | None:
        """The filter array, if the readings are a mosaic."""
        return self.operator.cfa

    @property
    def image_shape(self) -> tuple[int, ...]:
        """(height, width, channels)."""
        return self.operator.image_shape(self.raw.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """The image's height and width."""
        return self.image_shape[:2]

    def typical_noise(self) -> tuple[np.ndarray, np.ndarray]:
        """The sigma and the gain of white noise like this frame's, by colour, in working units."""
        noise = self.noise.scaled(1 / self.scale)
        shading = 1.0 if noise.shading is None else noise.shading.mean(axis=(0, 1))
        correlation = noise.correlation[0]
        return noise.sigma * shading * correlation, noise.gain * shading * correlation**2

    def crop(self, rows: slice, columns: slice) -> Observation:
        """The readings of a part of the image, whose edges the operator's stride divides."""
        if self.operator.reach is None:
            return self
        stride = self.operator.stride
        read = [slice(part.start // stride, part.stop // stride) for part in (rows, columns)]
        return dataclasses.replace(
            self,
            raw=self.raw[read[0], read[1]],
            operator=self.operator.crop(self.image_shape, rows, columns),
            noise=self.noise.crop(self.raw.shape, *read),
        )

    def windows(self, pixels: int, side: int) -> list[Observation]:
        """The whole, if it has at most `pixels`; or else that many in evenly spread squares."""
        (height, width), unit = self.shape, 2 * self.operator.stride  # keeps an array's parity
        if height * width <= pixels or self.operator.reach is None:
            return [self]
        side = -(-side // unit) * unit
        rows = min(height, max(side, side**2 // width // unit * unit))
        columns = min(width, -(-(side**2 // rows) // unit) * unit)
        count, golden, parts = max(pixels // side**2, 1), (5**0.5 - 1) / 2, []
        for place in range(count):
            top = unit * int((place + 0.5) / count * (height - rows) / unit)
            left = unit * int((0.5 + place * golden) % 1 * (width - columns) / unit)
            parts.append(self.crop(slice(top, top + rows), slice(left, left + columns)))
        return parts

    def load(self, kernels: Kernels) -> Tile:
        """All of this observation, at 16 bytes a reading: crop a large one first."""
        raw = kernels.asarray(self.raw, checks.result_type(self.raw))
        readings, present = (kernels.xp.empty(raw.shape, np.float32) for _ in range(2))
        layout: dict[str, Any] = {"cfa": self.cfa, "channel_axis": self.operator.colour_axis}
        noise = self.noise.scaled(1 / self.scale)
        sigma, gain = (_dense(each, kernels) for each in noise.maps(readings, **layout)[:2])
        if np.any(self.pedestal):
            raw = raw - _dense(Noise(offset=self.pedestal).maps(raw, **layout)[2], kernels)
        if np.any(abs(rest := self.pedestal / self.scale - noise.offset) > 1e-9):
            # A tile's shot noise starts at black, so the rest of the offset joins the read noise.
            rest = Noise(offset=rest).maps(readings, **layout)[2]
            sigma = kernels.xp.sqrt((sigma * sigma + gain * rest).clip(0, None))
        if self.cfa is not None and not (sensitive := abs(self.cfa.filters).sum(axis=1) > 0).all():
            is_read = kernels.asarray(sensitive[self.cfa.indices(self.shape)])
            raw = kernels.xp.where(is_read, raw, raw.dtype.type(np.nan))
        kernels.each(_scaled, raw.size, readings, present, raw, np.float64(1 / self.scale))()
        return Tile(readings, present, sigma, gain, self.operator, kernels, self.noise.correlation)


def _dense(values: Array, kernels: Kernels) -> Array:
    """A contiguous copy. NumPy is slow to broadcast over a few channels, and quick over rows."""
    out = kernels.xp.empty(values.shape, values.dtype)
    out[...] = values[:1].copy() if values.strides[0] == 0 else values
    return out


@formula
def _scaled(i: int, readings: Any, present: Any, raw: Any, factor: Any) -> None:
    value = np.float32(raw[i] * factor)
    is_read = abs(value) < np.float32(BRIGHTEST)
    readings[i], present[i] = select(is_read, value, ZERO), select(is_read, ONE, ZERO)
