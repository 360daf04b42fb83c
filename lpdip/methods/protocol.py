"""What a demosaicing method is given, and what it gives back.

`demosaic` checks the input, settles the noise and the units, and then calls

    layout = method.layout(mosaic)
    restore = method.prepare(mosaic, kernels, rng, report)       # once an image
    rgb = restore(mosaic.crop(...).load(kernels), kernels, rng, report)     # once a tile

inside `with kernels:`. Methods see only *working units*, in which the scene's white is about 1
whatever the input's units were. Nothing is clipped or shifted: zero is black, noise takes readings
below it, and a star or a hot pixel may lie far above 1. No setting may depend on the device.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from lpdip import checks
from lpdip.sensor import CFA, Noise, sample
from lpdip.sensor.sampling import BAND_PIXELS
from lpdip_kernels import Array, Kernels

WHITE_QUANTILE = 0.999  # high enough for highlights, and too low for hot pixels
WHITE_SAMPLES = 2**16
BRIGHTEST = 1e12  # in working units, so that squares stay finite in float32
LEAST_FILL_VALUE = 1e19  # a reading beyond both this and BRIGHTEST marks a missing one


@dataclass(frozen=True, eq=False)
class Tile:
    """Part of a mosaic, in working units, as contiguous float32 arrays on the kernels' device.

    A reading is `⟨response, rgb⟩` plus noise of variance `gain * signal + sigma**2`. Where a
    reading is missing, it and its response are zero. A tile may be as small as one pixel, and may
    lack some colours or all its readings. The noise may be zero.
    """

    readings: Array  # (height, width)
    responses: Array  # (height, width, 3); the array's largest is 1
    sigma: Array  # (height, width)
    gain: Array  # (height, width)

    @property
    def shape(self) -> tuple[int, int]:
        return self.readings.shape

    def residual(self, rgb: Array) -> Array:
        """The readings, less those that an image or one colour would give."""
        return self.readings - sample(rgb, self.responses)

    def variance(self, signal: Array) -> Array:
        """The variance of each reading, given an estimate of its noiseless value."""
        return self.gain * signal.clip(0, None) + self.sigma * self.sigma


@dataclass(frozen=True, eq=False)
class Mosaic:
    """The caller's readings, uncopied and in their own units. `load` gives working units."""

    raw: Array
    cfa: CFA
    noise: Noise  # one value for each of `cfa.filters`
    scale: float  # a result in working units, times this, is in the caller's

    @classmethod
    def scaled(cls, raw: Array, cfa: CFA, noise: Noise) -> Mosaic:
        """Choose the working units. The read noise is at most 1 in them."""
        strongest = cfa.filters.max()
        with checks.kernels_beside(raw) as home:
            white = _white(raw, cfa, home)
            peak = _peak(raw, max(LEAST_FILL_VALUE, BRIGHTEST * white * strongest), home)
        floor = max(1000 * peak / BRIGHTEST, noise.sigma.max()) / strongest
        return cls(raw, cfa, noise, float(max(white, floor)) or 1.0)

    @property
    def shape(self) -> tuple[int, int]:
        return self.raw.shape

    def crop(self, rows: slice, columns: slice) -> Mosaic:
        cfa = self.cfa.for_shape(self.shape)[rows, columns]
        return dataclasses.replace(self, raw=self.raw[rows, columns], cfa=cfa)

    def load(self, kernels: Kernels) -> Tile:
        """All of this mosaic, at 24 bytes a pixel: crop a large one first."""
        xp, strongest = kernels.xp, self.cfa.filters.max()
        unit = self.scale * strongest
        which = kernels.asarray(self.cfa.indices(self.shape), np.intp)
        responses, sigma, gain = (
            kernels.asarray(by_filter, np.float32).take(which, axis=0)
            for by_filter in (
                self.cfa.filters / strongest,
                self.noise.sigma / unit,
                self.noise.gain / unit,
            )
        )
        readings = kernels.asarray(self.raw, float)
        sensitive = kernels.asarray(self.cfa.filters.any(axis=1)).take(which)
        present = (abs(readings) < BRIGHTEST * unit) & sensitive
        responses *= present[..., None]
        readings = (xp.where(present, readings, 0) / unit).astype(np.float32)
        return Tile(readings, responses, sigma, gain)


def _white(raw: Array, cfa: CFA, home: Kernels) -> float:
    """The grey that would give the brighter readings of a sample, or 0 if they are all 0."""
    picks = np.random.default_rng(0).integers(raw.size, size=WHITE_SAMPLES)
    picks = picks if raw.size > WHITE_SAMPLES else np.arange(raw.size)
    rows, columns = np.divmod(picks, raw.shape[1])
    which = cfa.tile[rows % cfa.tile.shape[0], columns % cfa.tile.shape[1]]
    to_white = cfa.filters.sum(axis=1)[which]
    readings = home.asarray(raw[home.asarray(rows), home.asarray(columns)], float)
    grey = abs(readings) / home.asarray(np.where(to_white > 0, to_white, np.nan))
    grey = home.xp.sort(grey[(grey > 0) & (grey < np.inf)])
    return float(grey[int(WHITE_QUANTILE * (len(grey) - 1))]) if len(grey) else 0.0


def _peak(raw: Array, limit: float, home: Kernels) -> float:
    """The largest magnitude below `limit`."""
    peak, rows = -1.0, max(1, BAND_PIXELS // raw.shape[1])
    for top in range(0, len(raw), rows):
        sizes = abs(home.asarray(raw[top : top + rows], float))
        peak = max(peak, float(home.xp.where(sizes < limit, sizes, -1).max()))
    if peak < 0:
        raise ValueError("raw holds no finite reading")
    return peak


@dataclass(frozen=True)
class Layout:
    """How a method's work may be cut into tiles."""

    side: int  # of a tile without its margins, unless the caller or the memory says otherwise
    margin: int  # the context that a tile needs on each side, where the image has it
    bytes_per_pixel: int  # at the peak of restoring a tile in float32, margins included
    alignment: int = 1  # a tile and its margin start at a multiple of this
    blend: bool = False  # tiles disagree: fade across their margins instead of cutting them off
    preparation: float = 0  # `prepare` takes as long as restoring this many pixels


class Report(Protocol):
    def __call__(self, step: int, total: int, image: Callable[[], Array] | None = None) -> None:
        """Say that `step` of `total` steps are done. It is cheap: call it after every step.

        `image()` gives the current estimate of the tile (of the whole mosaic, in `prepare`) as a
        restorer would return it. It is called only during the report, only if the user asks, and
        must not change the course of the fit. An exception from a report ends the job.
        """


class Restorer(Protocol):
    """Picklable, with no device arrays, and safe to call from several threads at once."""

    def __call__(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        """The tile's colours in working units: float32 (height, width, 3), on the device."""


@runtime_checkable
class Method(Protocol):
    """A frozen dataclass of settings, which checks them when it is made."""

    def layout(self, mosaic: Mosaic) -> Layout:
        """Quick. It is also the place to refuse a job, such as one that lacks a package."""

    def prepare(
        self, mosaic: Mosaic, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Restorer:
        """Whatever all tiles share, in time and memory that do not grow with the mosaic."""


def unreported(step: int, total: int, image: Callable[[], Array] | None = None) -> None:
    """The `Report` of work that nobody watches."""
