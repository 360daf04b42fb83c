"""The sensor that all frames of a merge share: its filters, calibration, defects and noise.

`stack` makes one `Sensor` from the reference frame. `Sensor.working` then calibrates and scales
each frame, and `Sensor.guide_of` makes the half-size *guide* by which frames are compared.
"""

import dataclasses
import functools
import math
from typing import Any

import cv2
import numpy as np

from lpdip import checks
from lpdip.merging import guides
from lpdip.merging.calibration import Calibration
from lpdip.merging.frames import InputFrame, Unfit
from lpdip.sensor import Noise, as_noise, estimate_noise, find_defects, unclip
from lpdip.sensor.shading import stretch

MIN_WORKING_SIGMA = 1e-4  # In working units, so that noiseless readings have finite weights.
MAX_WORKING_VALUE = 1e15  # In working units. A greater reading is a mark for a missing one.
MIN_SIDE = 4  # In pixels.
LARGE_OFFSET = 50  # Times the readings' range. Float32 sums would lose detail on such a level.
SAMPLES = 2**15  # The readings from which the working unit and the quantum are found.
MIN_CEILING = 30  # In quanta above the least reading. A lower top is only the highest count.


class Sensor:
    """Turns frames like `reference` into working arrays, and knows their noise.

    A *colour* is one of a mosaic's filters, or one of an image's channels. Working arrays are
    float32 (height, width, channels), in `unit`s above `zero`, with NaN for what is missing.

    `sigma` is as in `demosaic`, or a function that gives the noise of an `InputFrame`. It is the
    noise after the dark is subtracted, and before the flat is divided out. With `unclips`, readings
    at a floor are corrected.

    Attributes
    ----------
    densities : ndarray
        The readings of each colour to a pixel: 1/4, 1/2 and 1/4 on a Bayer array.
    quantum : float
        The working value of one photon or of one count, whichever is more. Noise has a longer
        tail than a Gaussian's unless its deviation is many times this.
    """

    def __init__(
        self, reference: InputFrame, calibration: Calibration, sigma: Any, unclips: bool = True
    ) -> None:
        self.description, self.cfa, self.unclips = str(reference), reference.cfa, unclips
        self.calibration, self.colours = calibration, calibration.colours
        self.shape, self.defects = self.colours.shape, np.empty(0, int)
        if min(self.shape[:2]) < MIN_SIDE:
            raise ValueError(f"frames of {self.description} are too small to merge")
        self.count = len(self.cfa.filters) if self.cfa else self.shape[2]
        counts = np.bincount(self.colours.ravel(), minlength=self.count)
        self.densities = counts / math.prod(self.shape[:2])

        readings = calibration.less_pedestal(reference)
        self.channel_axis = -1 if readings.ndim == 3 else None
        if callable(sigma):
            sigma = sigma(dataclasses.replace(reference, readings=readings))
        elif sigma is None:
            sigma = estimate_noise(readings, self.cfa, channel_axis=self.channel_axis)
        self.noise = as_noise(sigma, self.cfa or self.count)
        if calibration.gains is not None:
            shading = np.nan_to_num(calibration.gains, nan=1).reshape(self.shape) * self._shading()
            self.noise = dataclasses.replace(self.noise, shading=shading, limits=Noise().limits)
        self.shading = np.ascontiguousarray(self._shading().clip(1e-3), np.float32)

        # `zero` is 0 unless the readings sit on a large offset. `unit` is a power of two near their
        # 99th percentile, so that working values are about 1.
        sample = _sample(readings)
        low, high = np.quantile(sample if sample.size else 0, (0.01, 0.99))
        self.zero = float(low) * (0 < LARGE_OFFSET * (high - low) < abs(low))
        sizes = abs(sample[sample != self.zero] - self.zero)
        self.unit = 2.0 ** round(math.log2(np.quantile(sizes, 0.99))) if sizes.size else 1.0
        steps = np.diff(np.unique(_sample(reference.readings)))
        self.quantum = float(max(*self.noise.gain, min(steps, default=0))) / self.unit

    def working(self, frame: InputFrame) -> tuple[np.ndarray, np.ndarray]:
        """A frame's calibrated readings, and which of them are saturated."""
        frame.require_like(self.description)
        readings = checks.on_host(self.calibration.applied(frame))
        if self.unclips and self.noise.limits[0] > -np.inf:
            readings = unclip(readings, self.noise, self.cfa, channel_axis=self.channel_axis)
        with np.errstate(over="ignore"):
            values = np.divide(
                readings - self.zero if self.zero else readings,
                self.unit,
                np.empty(readings.shape, np.float32),
            )
        values[~(abs(values) < MAX_WORKING_VALUE)] = np.nan
        values.ravel()[self.defects] = np.nan
        if np.isnan(values).all():
            raise Unfit("it holds no finite reading")
        return values.reshape(self.shape), self._saturated(frame).reshape(self.shape)

    def _saturated(self, frame: InputFrame) -> np.ndarray:
        """The readings at the file's ceiling, or piled up at the top of the frame's histogram."""
        raw = checks.on_host(frame.readings)
        least, most = (float(each.reduce(raw, axis=None)) for each in (np.fmin, np.fmax))
        # Some cameras subtract a dark of their own, so their ceiling is not one exact value.
        is_top, is_high = (raw >= most - part * (most - least) for part in (0.002, 0.05))
        top, high = np.count_nonzero(is_top), np.count_nonzero(is_high)
        if 2 * top > high + 2 and most - least > MIN_CEILING * self.quantum * self.unit:
            return is_top
        return raw >= float((frame.noise or Noise()).limits[1])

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

    def grey_of(self, guide: np.ndarray) -> np.ndarray:
        """The mean of a guide's colours, each weighted by its number of readings."""
        weights = (self.densities / self.densities.sum()).astype(np.float32)
        return sum(w * plane for w, plane in zip(weights, guide, strict=True) if w)  # type: ignore[return-value]

    def texture_of(self, values: np.ndarray, guide: np.ndarray) -> np.ndarray:
        """Over the guide: the power of the detail that is too fine for it, less that of noise."""
        guide, (height, width) = guides.filled(guide), self.shape[:2]
        smooth = np.dstack([cv2.pyrUp(plane)[:height, :width] for plane in guide])
        detail = np.nan_to_num(values - np.take_along_axis(smooth, self.colours, axis=2))
        power = guides.blurred(cv2.pyrDown((detail**2).mean(axis=2)), 1)
        return (power - self.grey_of(self.variances(guide))).clip(0)

    def learn_defects(self, frames: list[np.ndarray]) -> None:
        """Find the hot and dead readings that some working frames share, and mark them missing.

        The first frame's own are marked too, since nothing else rejects a scene's reference.
        """
        total, count = sum(frames[1:], frames[0]), len(frames)
        if count > 2:  # Without each pixel's extremes, no one frame's stars pass for defects.
            total -= functools.reduce(np.maximum, frames) + functools.reduce(np.minimum, frames)
            count -= 2
        self.defects = self._defects_in(total / np.float32(count), count)
        frames[0].ravel()[self._defects_in(frames[0], 1)] = np.nan
        for values in frames:
            values.ravel()[self.defects] = np.nan

    def _defects_in(self, mean: np.ndarray, count: int) -> np.ndarray:
        """Their flat indices, in the mean of `count` frames."""
        sigma, gain, offset = self.model().T
        factor = min(2 / count, 1)  # The 2 leaves room for frames noisier than the reference.
        gain = np.maximum(gain, self.quantum * (sigma < self.quantum))
        noise = Noise(sigma * factor**0.5, gain * factor, offset=offset, shading=self.noise.shading)
        return np.flatnonzero(find_defects(mean[..., 0] if self.cfa else mean, self.cfa, noise))

    def model(self) -> np.ndarray:
        """The read noise, gain and offset of each colour in working units, as (colours, 3)."""
        noise = self.noise.scaled(1 / self.unit)
        sigma = np.maximum(noise.sigma, MIN_WORKING_SIGMA)
        offset = noise.offset - self.zero / self.unit
        return np.stack(np.broadcast_arrays(sigma, noise.gain, offset), axis=1).astype(np.float32)

    def variances(self, guide: np.ndarray) -> np.ndarray:
        """The variance of one reading of each colour, where the signal is `guide`, in its shape."""
        sigma, gain, offset = self.model().T[..., None, None]
        shading = self.shading[::2, ::2].mean(axis=2)
        variances = shading * gain * (guide - offset).clip(0) + (shading * sigma) ** 2
        return variances * np.float32(self.noise.correlation[0] ** 2)

    def grey_variance(self, guide: np.ndarray) -> np.ndarray:
        """The variance of the mean of one pixel's readings, as (rows, columns) of `guide`."""
        return self.grey_of(self.variances(guide)) / np.float32(self.densities.sum())

    def _shading(self) -> np.ndarray:
        """The factor on each reading's noise, as from a flat field: (height, width, channels)."""
        if self.noise.shading is None:
            return np.ones(self.shape, np.float32)
        shading = stretch(self.noise.shading, self.shape)
        shading = np.broadcast_to(shading, (*self.shape[:2], self.count))
        return np.take_along_axis(shading, self.colours, axis=2)


def _sample(readings: Any) -> np.ndarray:
    sample = checks.on_host(readings.ravel()[:: 1 + readings.size // SAMPLES]).astype(float)
    return sample[abs(sample) < checks.LEAST_FILL_VALUE]
