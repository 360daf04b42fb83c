"""The model of measurement: readings, the operator that made them from an image, and their noise.

An image has two or three spatial axes, as its operator's `axes` says, and then its channels.

An `Observation` describes a whole frame, in the caller's units. A `Tile` is part of one, loaded
onto a device in *working units*, in which the scene's white is about 1. Nothing is clipped: zero
is black, noise takes readings below it, and a star may lie far above 1.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lpdip import checks
from lpdip.operators import Identity, Operator
from lpdip.operators.adapters import Slicewise
from lpdip.sensor import CFA, Noise
from lpdip_kernels import Array, Kernels
from lpdip_kernels.formulas import ONE, ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import select

BRIGHTEST = 1e12  # In working units, so that squares stay finite in float32.
PROBED_PIXELS, PROBE_SIDE = 2**20, 256  # Enough of a frame to see whether its channels are mixed.


class Evidence(NamedTuple):
    """All that pointwise readings tell of their pixels, whatever took them.

    A mosaic, a plain image, a mask and merged frames differ only in these values. A reading `y`
    with the response `w` and the variance `σ²` adds `w wᵀ / σ²` to the precision of its pixel's
    colour, and `w y / σ²` to the precision times the mean. The variance stays in two parts,
    because shot noise depends on the signal that is sought.

    The first four are as in `Tile`. `responses` broadcasts to their shape and an axis of channels.
    """

    readings: Array
    present: Array
    sigma: Array
    gain: Array
    responses: Array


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
    saturated: Array = None  # true where the signal is at least the reading; None with no ceiling

    @classmethod
    def of_image(cls, image: Array, sigma: Array | float, kernels: Kernels) -> Tile:
        """A whole image with white noise of this standard deviation."""
        zeros = kernels.xp.zeros_like(image)
        return cls(image, zeros + 1, zeros + sigma, zeros, _identity(image.ndim - 1), kernels)

    @property
    def image_shape(self) -> tuple[int, ...]:
        """(height, width, channels), or a volume's (depth, height, width, channels)."""
        return self.operator.image_shape(self.readings.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """The image's spatial axes."""
        return self.image_shape[:-1]

    @functools.cached_property
    def evidence(self) -> Evidence | None:
        """None unless the operator is pointwise."""
        if not self.operator.pointwise:
            return None
        responses = self.operator.responses(self.kernels, self.image_shape)
        return Evidence(self.readings, self.present, self.sigma, self.gain, responses)

    @functools.cached_property
    def responses(self) -> Array:
        """A mosaic's (height, width, bands), zero where a reading is missing; otherwise None."""
        if self.operator.cfa is None or not self.operator.pointwise:
            return None
        responses = self.operator.responses(self.kernels, self.image_shape)
        responses *= self.present[..., None]
        return responses

    def plain(self) -> Tile:
        """The same evidence as readings of the image itself, if `Observation.is_plain`."""
        assert self.evidence is not None
        xp, factors = self.kernels.xp, self.evidence.responses.diagonal(0, -2, -1)
        identity = _identity(self.operator.axes)
        if factors.ndim == 1 and (self.kernels.to_host(factors) == 1).all():
            return dataclasses.replace(self, operator=identity)
        is_read = factors != 0
        inverse = is_read / xp.where(is_read, factors, np.float32(1))
        read = self.readings * inverse, self.present * is_read
        noise = self.sigma * abs(inverse), self.gain * abs(inverse)
        readings, present, sigma, gain = map(self.kernels.asarray, (*read, *noise))
        return Tile(readings, present, sigma, gain, identity, self.kernels, self.correlation)

    def rearranged(self, change: Callable[[Array], Array]) -> Tile:
        """With `change`, such as a slice or a transposition, made to each of its arrays."""
        names = ["readings", "present", "sigma", "gain"]
        names += [] if self.saturated is None else ["saturated"]
        arrays = {name: self.kernels.asarray(change(getattr(self, name))) for name in names}
        return dataclasses.replace(self, **arrays)

    def widened(self) -> tuple[Tile, tuple[slice, ...]]:
        """With missing readings for the operator's overhang; and where in its image this one is."""
        operator, pad = self.operator, self.kernels.xp.pad
        if not any(operator.overhang):
            return self, ()
        margins = [*operator.overhang]
        margins[-2:] = (-(-margin // operator.period) * operator.period for margin in margins[-2:])
        widths = [(n, n) for n in (*margins[:-2], *(n // operator.stride for n in margins[-2:]))]
        widths += [(0, 0)] * (self.readings.ndim - operator.axes)
        wide = self.rearranged(lambda values: pad(values, widths, "edge"))
        wide.present[...] = pad(self.present, widths)
        wide.readings[...] *= wide.present
        if wide.saturated is not None:
            wide.saturated[...] = pad(self.saturated, widths)
        wide = dataclasses.replace(wide, operator=operator.widened(*margins[-2:]))
        return wide, tuple(slice(n, n + side) for n, side in zip(margins, self.shape, strict=True))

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
    spacing : tuple of float, optional
        The size of a pixel along each spatial axis, in any one unit, if the caller gave it.
    """

    raw: Array
    operator: Operator
    noise: Noise
    scale: float
    pedestal: float | np.ndarray = 0.0
    response: float = 1.0
    spacing: tuple[float, ...] | None = None

    @property
    def cfa(self) -> CFA | None:
        """The filter array, if the readings were taken through one."""
        return self.operator.cfa

    @property
    def image_shape(self) -> tuple[int, ...]:
        """(height, width, channels), or a volume's (depth, height, width, channels)."""
        return self.operator.image_shape(self.raw.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """The image's spatial axes."""
        return self.image_shape[:-1]

    @property
    def is_mosaic(self) -> bool:
        """Whether each pixel has one reading, of its own colour through a filter."""
        return self.operator.pointwise and self.cfa is not None

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether each reading sees just its own channel of its own pixel."""
        if not self.operator.pointwise or self.raw.shape != self.image_shape:
            return False
        with checks.kernels_beside(self.raw) as home:
            others = 1 - np.eye(self.image_shape[-1])
            return not any(
                (home.to_host(part.operator.responses(home, part.image_shape)) * others).any()
                for part in self.windows(PROBED_PIXELS, PROBE_SIDE)
            )

    def typical_noise(self) -> tuple[np.ndarray, np.ndarray]:
        """The sigma and the gain of white noise like this frame's, by colour, in working units."""
        noise = self.noise.scaled(1 / self.scale)
        shading = 1.0 if noise.shading is None else noise.shading.mean(axis=(0, 1))
        correlation = noise.correlation[0]
        return noise.sigma * shading * correlation, noise.gain * shading * correlation**2

    def crop(self, *region: slice) -> Observation:
        """The readings of a part of the image: its rows and columns, after a volume's slices.

        It must start at a multiple of the operator's period.
        """
        if self.operator.reach is None:
            return self
        *slices, rows, columns = region
        stride = self.operator.stride
        read = [slice(part.start // stride, part.stop // stride) for part in (rows, columns)]
        return dataclasses.replace(
            self,
            raw=self.raw[(*slices, *read)],
            operator=self.operator.crop(self.image_shape[-3:], rows, columns),
            noise=self.noise.crop(self.raw.shape[len(slices) :], *read),
        )

    def windows(self, pixels: int, side: int) -> list[Observation]:
        """The whole, if it has at most `pixels`; or else that many in evenly spread squares.

        A volume's are cubes.
        """
        if math.prod(self.shape) <= pixels or self.operator.reach is None:
            return [self]
        *depth, height, width = self.shape
        unit = math.lcm(2 * self.operator.stride, self.operator.period)  # It keeps a parity too.
        side = -(-side // unit) * unit
        rows = min(height, max(side, side**2 // width // unit * unit))
        columns = min(width, -(-(side**2 // rows) // unit) * unit)
        slices = [min(length, side) for length in depth]
        count, golden = max(pixels // side**2 // math.prod(slices), 1), (5**0.5 - 1) / 2
        parts = []
        for place in range(count):
            top = unit * int((place + 0.5) / count * (height - rows) / unit)
            left = unit * int((0.5 + place * golden) % 1 * (width - columns) / unit)
            region = [slice(top, top + rows), slice(left, left + columns)]
            if depth:
                front = int((0.5 + place * math.sqrt(2)) % 1 * (depth[0] - slices[0]))
                region.insert(0, slice(front, front + slices[0]))
            parts.append(self.crop(*region))
        return parts

    def load(self, kernels: Kernels) -> Tile:
        """All of this observation, at 16 bytes a reading: crop a large one first."""
        raw = kernels.asarray(self.raw, checks.result_type(self.raw))
        readings, present = (kernels.xp.empty(raw.shape, np.float32) for _ in range(2))
        layout: dict[str, Any] = {"cfa": self.cfa, "channel_axis": self.operator.colour_axis}
        noise = self.noise.scaled(1 / self.scale)
        sigma, gain = (_dense(each, kernels) for each in noise.maps(readings, **layout)[:2])
        ceiling = self.noise.limits[1]
        saturated = raw >= ceiling - 1e-6 * abs(ceiling) if ceiling < np.inf else None
        if np.any(self.pedestal):
            raw = raw - _dense(Noise(offset=self.pedestal).maps(raw, **layout)[2], kernels)
        if np.any(abs(rest := self.pedestal / self.scale - noise.offset) > 1e-9):
            # A tile's shot noise starts at black, so the rest of the offset joins the read noise.
            rest = Noise(offset=rest).maps(readings, **layout)[2]
            sigma = kernels.xp.sqrt((sigma * sigma + gain * rest).clip(0, None))
        if self.cfa is not None and not (sensitive := abs(self.cfa.filters).sum(axis=1) > 0).all():
            is_read = kernels.asarray(sensitive[self.cfa.indices(raw.shape)])
            raw = kernels.xp.where(is_read, raw, raw.dtype.type(np.nan))
        kernels.each(_scaled, raw.size, readings, present, raw, np.float64(1 / self.scale))()
        correlation = self.noise.correlation
        return Tile(readings, present, sigma, gain, self.operator, kernels, correlation, saturated)


def _identity(axes: int) -> Operator:
    return Identity() if axes == 2 else Slicewise(Identity())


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
