"""What all the frames share: their filters, dark, flat, defects and noise."""

import dataclasses
import math
from typing import Any

import cv2
import numpy as np

from lpdip import checks
from lpdip.merging import guides
from lpdip.merging.frames import Frame, Unusable
from lpdip.sensor import Noise, as_noise, estimate_noise, find_defects, unclip
from lpdip.sensor.shading import stretch
from lpdip_kernels import Array

DARKEST_FLAT = 0.02  # of its mean: below this a pixel sees too little to be corrected
LEAST_NOISE = 1e-4  # in working units, so that noiseless readings have finite weights
LARGEST = 1e15  # likewise; a greater reading marks a missing one
SAMPLES = 2**15


class Sensor:
    """Calibrates frames like `reference`.

    A *colour* is one of a mosaic's filters, or one of an image's channels. Working arrays are
    float32 (height, width, channels), in units of `unit`, with NaN for what is missing.

    `sigma` is as in `demosaic`, or a function of a `Frame`. It is the noise after the dark is
    subtracted, and before the flat is divided out.
    """

    def __init__(self, reference: Frame, dark: Any, flat: Any, sigma: Any) -> None:
        self.kind, self.cfa, shape = str(reference), reference.cfa, reference.readings.shape
        self.shape = (*shape, 1)[:3]
        channels = self.shape[2]
        self.count = len(self.cfa.filters) if self.cfa else channels
        indices = self.cfa.indices(shape)[..., None] if self.cfa else np.arange(channels)
        self.colours = np.broadcast_to(indices, self.shape).astype(np.int16)
        self.shares = np.bincount(self.colours.ravel(), minlength=self.count) / math.prod(shape[:2])

        self.dark = None if dark is None else _master(dark, "dark", shape)
        self.gains = None if flat is None else self._gains(_master(flat, "flat", shape))
        readings = reference.readings
        readings = readings if self.dark is None else checks.on_host(readings) - self.dark
        if callable(sigma):
            sigma = sigma(dataclasses.replace(reference, readings=readings))
        elif sigma is None:
            sigma = estimate_noise(readings, self.cfa, channel_axis=self.channel_axis(readings))
        self.noise = as_noise(sigma, self.cfa or channels)
        if self.gains is not None:
            gains = np.nan_to_num(self.gains, nan=1).reshape(self.shape)
            shading = gains * self._shading()
            self.noise = dataclasses.replace(self.noise, shading=shading, limits=Noise().limits)
        self.shading = np.ascontiguousarray(self._shading().clip(1e-3), np.float32)

        sample = abs(
            checks.on_host(readings).ravel()[:: 1 + readings.size // SAMPLES].astype(float)
        )
        sample = sample[(sample > 0) & (sample < checks.LEAST_FILL_VALUE)]
        self.unit = 2.0 ** round(math.log2(np.quantile(sample, 0.99))) if sample.size else 1.0
        self.defects = np.empty(0, int)

    @staticmethod
    def channel_axis(readings: Array) -> int | None:
        return -1 if readings.ndim == 3 else None

    def calibrated(self, readings: Array) -> Array:
        """In the caller's shape and units."""
        if self.dark is not None:
            readings = checks.on_host(readings) - self.dark
        return readings if self.gains is None else checks.on_host(readings) * self.gains

    def working(self, frame: Frame) -> np.ndarray:
        frame.require_like(self.kind)
        readings = self.calibrated(checks.on_host(frame.readings))
        if self.noise.limits[0] > -np.inf:
            axis = self.channel_axis(readings)
            readings = unclip(readings, self.noise, self.cfa, channel_axis=axis)
        with np.errstate(over="ignore"):
            values = np.divide(readings, self.unit, np.empty(readings.shape, np.float32))
        values[~(abs(values) < LARGEST)] = np.nan
        values.ravel()[self.defects] = np.nan
        if np.isnan(values).all():
            raise Unusable("it holds no finite reading")
        return values.reshape(self.shape)

    def guide_of(self, values: np.ndarray) -> np.ndarray:
        """The local mean of each colour's readings, or NaN where there are none."""
        is_read, planes = ~np.isnan(values), []
        for colour in range(self.count):
            channel = colour % values.shape[2]
            mask = (is_read[..., channel] & (self.colours[..., channel] == colour)).view(np.uint8)
            # The window's taps are 256ths, so integers give the coverage exactly, and sooner.
            coverage = cv2.pyrDown(np.left_shift(mask, 8, dtype=np.uint16))
            with np.errstate(invalid="ignore"):
                planes.append(cv2.pyrDown(cv2.copyTo(values[..., channel], mask)) * 256 / coverage)
        return np.stack(planes)

    def texture_of(self, values: np.ndarray, guide: np.ndarray) -> np.ndarray:
        """Over the guide: the power of the detail that is too fine for it, less that of noise."""
        guide, (height, width) = np.stack([guides.filled(plane) for plane in guide]), self.shape[:2]
        smooth = np.dstack([cv2.pyrUp(plane)[:height, :width] for plane in guide])
        detail = np.nan_to_num(values - np.take_along_axis(smooth, self.colours, axis=2))
        power = guides.blurred(cv2.pyrDown((detail**2).mean(axis=2)), 1)
        return (power - guides.grey_of(self.variances(guide), self.shares)).clip(0)

    def defects_in(self, values: np.ndarray, frames: int = 1) -> np.ndarray:
        """The flat indices of the hot and dead readings in the mean of some working frames."""
        sigma, gain, offset = self.model().T
        share = min(2 / frames, 1)  # with room for frames that are noisier than the reference
        noise = Noise(sigma * share**0.5, gain * share, offset=offset, shading=self.noise.shading)
        return np.flatnonzero(find_defects(values[..., 0] if self.cfa else values, self.cfa, noise))

    def model(self) -> np.ndarray:
        """The sigma, gain and offset of each colour in working units, as (colours, 3)."""
        noise = self.noise.scaled(1 / self.unit)
        levels = np.maximum(noise.sigma, LEAST_NOISE), noise.gain, noise.offset
        return np.stack(np.broadcast_arrays(*levels), axis=1).astype(np.float32)

    def variances(self, guide: np.ndarray) -> np.ndarray:
        """Those of single readings, where the signal is that of a guide."""
        sigma, gain, offset = self.model().T[..., None, None]
        shading = self.shading[::2, ::2].mean(axis=2)
        variances = shading * gain * (guide - offset).clip(0) + (shading * sigma) ** 2
        return variances * np.float32(self.noise.correlation[0] ** 2)

    def _shading(self) -> np.ndarray:
        """That of each reading."""
        if self.noise.shading is None:
            return np.ones(self.shape, np.float32)
        shading = stretch(self.noise.shading, self.shape)
        shading = np.broadcast_to(shading, (*self.shape[:2], self.count))
        return np.take_along_axis(shading, self.colours, axis=2)

    def _gains(self, flat: np.ndarray) -> np.ndarray:
        """Each colour keeps its mean level, whatever the colour of the flat's light."""
        colours = self.colours.reshape(flat.shape)
        is_lit = np.isfinite(flat) & (flat > 0)
        if is_lit.mean() < 0.25:
            raise ValueError("flat must be positive: it is a picture of an evenly lit field")
        counts = np.bincount(colours[is_lit], minlength=self.count).clip(1)
        means = (np.bincount(colours[is_lit], flat[is_lit], self.count) / counts)[colours]
        gains = np.full(flat.shape, np.nan, np.float32)
        return np.divide(means, flat, gains, where=is_lit & (flat > DARKEST_FLAT * means))


def _master(values: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    master = checks.on_host(checks.real_array(values, name))
    if master.shape not in (shape, shape[:2]):
        raise ValueError(f"{name} has the shape {master.shape}, and the frames have {shape}")
    master = master.astype(checks.result_type(master))
    return master if master.shape == shape else np.broadcast_to(master[..., None], shape)
