"""Darks, flats and biases: combining them into masters, checking those, and applying them.

    calibrated = (light - pedestal) * mean(flat) / flat

A *light* is a frame of the subject. The pedestal is the dark, which includes the bias, or else the
bias alone. Only the thermal signal grows with the exposure, so a dark can be scaled to another
exposure only if the bias is known.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from lpdip import checks
from lpdip.merging import guides
from lpdip.merging.frames import InputFrame
from lpdip_kernels import Array

MIN_FLAT = 0.02  # Of the flat's mean. A pixel that sees less cannot be corrected, and is missing.
SAME_EXPOSURE = 0.05  # Exposures that differ by less than this fraction count as equal.
MAX_DARK_SCALE = 2.0  # Scaling a dark up scales its noise too.
COSMIC_RAY = 4.0  # A pixel's highest reading is dropped if it stands out this many times the usual.


class Calibration:
    """Calibrates frames like some `lights`, against which the masters are checked.

    Each of `dark`, `flat` and `bias` is None, a master, or an iterable of raw frames. Each of those
    is an array or an `InputFrame`. A master flat is taken to be free of its bias.

    Attributes
    ----------
    colours : ndarray
        (height, width, channels): each reading's filter in a mosaic, or else its channel.
    gains : ndarray or None
        The inverse of the normalised flat.
    notes : list of str
        What the user should know about the masters.
    """

    def __init__(self, lights: Sequence[InputFrame], dark: Any, flat: Any, bias: Any) -> None:
        cfa, shape = lights[0].cfa, lights[0].readings.shape
        indices = cfa.indices(shape)[..., None] if cfa else np.arange((*shape, 1)[2])
        self.colours = np.broadcast_to(indices, (*shape, 1)[:3]).astype(np.int16)
        self.shape, self.notes = shape, list[str]()
        self.bias = None if bias is None else self._pedestal_master(lights, bias, "bias").readings
        self.dark = None if dark is None else self._pedestal_master(lights, dark, "dark")
        self.gains = None if flat is None else self._gains(self._master(flat, "flat").readings)

    def less_pedestal(self, frame: InputFrame) -> Array:
        """A light's readings without the dark or the bias."""
        pedestal = self.bias if self.dark is None else self._dark_for(self.dark, frame.exposure)
        return frame.readings if pedestal is None else checks.on_host(frame.readings) - pedestal

    def applied(self, frame: InputFrame) -> Array:
        """A light's calibrated readings. With nothing to apply, they stay on their device."""
        readings = self.less_pedestal(frame)
        return readings if self.gains is None else checks.on_host(readings) * self.gains

    def _dark_for(self, dark: InputFrame, exposure: float | None) -> np.ndarray:
        """The dark as it would be after `exposure` seconds, or an error that says why not."""
        if not _exposures_differ(exposure, dark.exposure):
            return dark.readings
        mismatch = f"it was exposed for {exposure:g} s and the dark for {dark.exposure:g} s"
        if (scale := exposure / dark.exposure) > MAX_DARK_SCALE:  # type: ignore[operator]
            raise ValueError(f"{mismatch}, which is too short to scale: take longer darks")
        # A dark that is more than its own scatter below the bias has had that subtracted already.
        bias = self.bias
        if bias is None or _level_and_sigma(dark.readings).sum() < _level_and_sigma(bias)[0]:
            raise ValueError(f"{mismatch}: scaling needs a bias, and a dark that still holds it")
        return bias + np.float32(scale) * (dark.readings - bias)

    def _pedestal_master(self, lights: Sequence[InputFrame], given: Any, kind: str) -> InputFrame:
        """A master dark or bias, in the lights' units. It cannot be brighter than they are."""
        master, white = self._master(given, kind), getattr(lights[0].file, "white", None) or 1
        sky, deviation = np.max([_level_and_sigma(checks.on_host(x.readings)) for x in lights], 0)
        level, pattern = _level_and_sigma(master.readings)
        # Siril saves masters from 0 to 1. A faint master in counts would not fit, once so scaled.
        is_fraction = lights[0].readings.dtype.kind in "iu" and np.nanmax(master.readings) <= 1
        would_fit = 0 < white * level < 2 * sky and white * pattern <= 2 * deviation
        if is_fraction and white > 1 and would_fit:
            self.notes.append(f"the {kind} runs from 0 to 1, and was multiplied by {white:g}")
            master = dataclasses.replace(master, readings=master.readings * np.float32(white))
            level *= white
        will_scale = _exposures_differ(lights[0].exposure, master.exposure)
        if level > sky + 3 * deviation and not will_scale:
            message = f"the {kind} is brighter than the lights, at {level:.4g} against {sky:.4g}"
            raise ValueError(f"{message}: it is in other units, or it is no {kind}")
        return master

    def _master(self, given: Any, kind: str) -> InputFrame:
        """The master as it is given, or that of the raw frames."""
        if isinstance(given, Iterator):
            return self._combined(given, kind)
        is_list = isinstance(given, Iterable) and np.ndim(next(iter(given), 0)) > 1
        # A colour master's rows have two axes too, but not a frame's two.
        if is_list and np.shape(next(iter(given))) != self.shape[1:]:
            return self._combined(iter(given), kind)
        return self._frame(given, kind)

    def _frame(self, given: Any, kind: str) -> InputFrame:
        """One calibration frame, as floats of the lights' shape."""
        is_frame = isinstance(given, InputFrame)
        frame = given if is_frame else InputFrame(checks.real_array(given, kind))
        values, shape = checks.on_host(frame.readings), self.shape
        if values.shape not in (shape, shape[:2]):
            raise ValueError(f"{kind} has the shape {values.shape}, and the frames have {shape}")
        if frame.kind not in (None, "light") and (frame.kind == "flat") != (kind == "flat"):
            raise ValueError(f"the {kind} is a {frame.kind}, by its header")
        values = values.astype(checks.result_type(values))
        values = values if values.shape == shape else np.broadcast_to(values[..., None], shape)
        return InputFrame(values, exposure=frame.exposure, kind=frame.kind)

    def _combined(self, frames: Iterator[Any], kind: str) -> InputFrame:
        """The mean of raw frames, without cosmic rays. Only one frame is in memory at a time.

        A median or a trimmed mean would be biased where a pixel counts only a few electrons.
        """
        if (given := next(frames, None)) is None:
            raise ValueError(f"{kind} holds no frame")
        first, total, highest, count = self._frame(given, kind), np.zeros(self.shape), -np.inf, 0
        for frame in itertools.chain([first], (self._frame(each, kind) for each in frames)):
            values = frame.readings
            if frame.kind != first.kind:
                raise ValueError(f"the {kind} frames mix {first.kind} and {frame.kind} frames")
            if kind == "flat":  # Twilight flats differ in brightness.
                values = values if self.bias is None else values - self.bias
                values = values / max(np.nanmean(values), 1e-30)
            elif _exposures_differ(frame.exposure, first.exposure):
                times = f"{first.exposure:g} s and {frame.exposure:g} s"
                raise ValueError(f"the {kind} frames mix exposures of {times}: keep one of them")
            total, highest, count = total + values, np.maximum(highest, values), count + 1
        if kind == "flat" and self.bias is None:
            self.notes.append(
                "no bias was given, so any in the flats makes them correct too little"
            )
        others = (total - highest) / max(count - 1, 1)
        is_hit = highest - others > COSMIC_RAY * np.sqrt(np.nanmean((highest - others) ** 2))
        mean = np.where(is_hit & (count > 2), others, total / count)
        return dataclasses.replace(first, readings=mean.astype(first.readings.dtype))

    def _gains(self, flat: np.ndarray) -> np.ndarray:
        """Each colour keeps its mean level, whatever the colour of the flat's light."""
        colours = self.colours.reshape(flat.shape)
        is_lit = np.isfinite(flat) & (flat > 0)
        if is_lit.mean() < 0.25:
            raise ValueError("flat must be positive: it is a picture of an evenly lit field")
        counts = np.bincount(colours[is_lit], minlength=colours.max() + 1).clip(1)
        means = (np.bincount(colours[is_lit], flat[is_lit], len(counts)) / counts)[colours]
        gains = np.full(flat.shape, np.nan, np.float32)
        return np.divide(means, flat, gains, where=is_lit & (flat > MIN_FLAT * means))


def _exposures_differ(first: float | None, second: float | None) -> bool:
    """False if either is unknown."""
    return bool(first and second and not math.isclose(first, second, rel_tol=SAME_EXPOSURE))


def _level_and_sigma(values: np.ndarray) -> np.ndarray:
    """The median of a frame, and the robust standard deviation about it."""
    median = guides.median(values)
    return np.array([median, guides.robust_deviation(values[::3, ::3] - median)])
