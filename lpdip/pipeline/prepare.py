"""From a caller's readings to the observation that every method sees.

Whatever is the sensor's and not the scene's is measured here, once, on the whole frame. A frame
that needs no correction is not copied. Each correction, and each doubt, leaves a note.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from lpdip import checks
from lpdip.observation import Observation
from lpdip.operators import Operator
from lpdip.pipeline.units import Units, fill_value, in_working_units, white_level
from lpdip.sensor import CFA, Noise, as_noise, clipping, estimate_noise, sample
from lpdip.sensor.cfa import ONE_FILTER
from lpdip.sensor.faults.balance import guessed_gains
from lpdip.sensor.faults.banding import column_offsets, row_offsets
from lpdip.sensor.faults.defects import defect_places
from lpdip.sensor.faults.greens import green_gains
from lpdip.sensor.faults.optics import fall_anywhere, is_blurred_by_optics
from lpdip.sensor.noise import BY_COLOUR, UNLIMITED
from lpdip.strips import for_each_strip, strips
from lpdip_kernels import Array, Kernels

NOISELESS_DEFECT = 0.1  # Of white. Where there is no noise, defects are judged against this.
DOUBTFUL = 0.2  # The relative error of a noise estimate beyond which the caller is told.
NOWHERE = np.empty((2, 0), int)

NO_NOISE = (
    "No noise was found, so none was removed. If you see some, give its standard deviation as "
    "sigma (--sigma), in the image's units."
)
UNSURE_OF_NOISE = (
    "The noise is hard to tell from this image's texture, so the estimate errs low. If too much "
    "is left, try a strength (--strength) above 1, or give sigma."
)
IN_DOUBT = "{} were kept, since nothing shows that they are a sensor's and not the picture's."


class Prepared(NamedTuple):
    observation: Observation
    units: Units  # the way back to the caller's
    hidden: np.ndarray  # (2, count): a mosaic's defects that the result is to show all the same
    notes: list[str]  # what was corrected or is in doubt, as sentences

    def show_kept_defects(
        self, image: Array, raw: Array, operator: Operator, home: Kernels
    ) -> None:
        """Make the pixels of a mosaic's image agree with the readings that were `hidden`."""
        if (cfa := operator.cfa) is None or not operator.pointwise or not self.hidden.size:
            return
        responses = cfa.filters[cfa.indices_at(*self.hidden)]
        inverses = responses / (responses**2).sum(axis=1, keepdims=True).clip(1e-300)
        index = tuple(map(home.asarray, self.hidden))
        missing = raw[index] - sample(image[index], home.asarray(responses))
        image[index] += (missing[:, None] * home.asarray(inverses)).astype(image.dtype)


def measured_noise(frames: Array, operator: Operator, sigma: Any) -> Noise:
    """The caller's `sigma`, or else an estimate from a stack of frames, for each colour."""
    cfa, axis = operator.cfa, operator.colour_axis
    colours = cfa or (1 if axis is None else frames.shape[1:][axis])
    if sigma is None:
        readings = frames[0] if len(frames) == 1 else frames
        is_blurred = operator.kernel is not None
        sigma = estimate_noise(readings, cfa, channel_axis=axis, assume_noise=is_blurred)
    return as_noise(sigma, colours)


def prepare(
    raw: Array,
    operator: Operator,
    noise: Noise,
    gains: np.ndarray | None,
    keep_defects: bool,
    correct: bool = True,
) -> Prepared:
    """`gains` are the channels of the scene's grey. A mosaic's are guessed, if not given."""
    frame, cfa, hidden, notes = _CopyOnWrite(raw), operator.cfa, NOWHERE, _doubts(noise)
    with checks.kernels_beside(raw) as home:
        if correct and operator.reach is not None:  # A user's readings need not be pixels.
            for index in np.ndindex(raw.shape[: operator.axes - 2]):
                plane = _CopyOnWrite(raw[index], frame, index)
                hidden = _correct(plane, operator, noise, gains, keep_defects, home)
                notes += plane.notes
        if cfa is not None:
            gains = guessed_gains(frame.values, cfa, noise, home) if gains is None else gains
        if cfa is not None or gains is None:
            return Prepared(*in_working_units(frame.values, operator, noise, gains), hidden, notes)
        return Prepared(*_balanced(frame.writable(), operator, noise, gains, home), hidden, notes)


def _doubts(noise: Noise) -> list[str]:
    """Only an estimate has an uncertainty."""
    if noise.uncertainty is None:
        return []
    if noise.is_zero:
        return [NO_NOISE]
    return [UNSURE_OF_NOISE] if noise.uncertainty > DOUBTFUL else []


def _correct(
    frame: "_CopyOnWrite",
    operator: Operator,
    noise: Noise,
    gains: np.ndarray | None,
    keep_defects: bool,
    home: Kernels,
) -> np.ndarray:
    """Remove the sensor's faults from one plane, and return the defects that are to show."""
    cfa = operator.cfa
    if noise.limits[0] > -np.inf or (cfa is None and noise.limits[1] < np.inf):
        _unclip(frame, cfa, noise)
    hidden = _hide_defects(frame, operator, noise, gains, keep_defects, home)
    if cfa is not None:
        _remove_patterns(frame, ..., cfa, noise, home)
    elif (channels := frame.given.shape[2]) != 3:  # A colour image's rows are not the sensor's.
        for channel in range(channels):
            _remove_patterns(frame, (..., channel), None, noise.of_channel(channel), home)
    return hidden


class _CopyOnWrite:
    """The caller's readings, until the first correction. All corrections share one copy."""

    def __init__(self, given: Array, whole: "_CopyOnWrite | None" = None, index: Any = ()) -> None:
        self.given = self.values = given
        self.whole, self.index, self.notes = whole, index, list[str]()

    def writable(self) -> Array:
        if self.whole is not None:
            self.values = self.whole.writable()[self.index]
        elif self.values is self.given:
            self.values = self.given.astype(checks.result_type(self.given), order="C")
        return self.values


def _hide_defects(
    frame: _CopyOnWrite,
    operator: Operator,
    noise: Noise,
    gains: np.ndarray | None,
    keep_defects: bool,
    home: Kernels,
) -> np.ndarray:
    """Mark them as missing, and return the places of those that the result is to show."""
    raw, cfa, white = frame.given, operator.cfa, 0.0
    # With no noise to judge by, every reading is kept. But a defect would make a mosaic ring, so it
    # is hidden from the method all the same.
    is_kept = keep_defects or noise.is_zero
    if is_kept and (cfa is None or not operator.pointwise):
        return NOWHERE
    if noise.is_zero:
        white = white_level(raw, operator.normalised()[0], noise.offset, home)
        noise = Noise(NOISELESS_DEFECT * white)
    if cfa is not None and gains is not None:
        cfa = cfa.with_filters(cfa.filters * gains)
    if not (defects := defect_places(raw, cfa, noise, home)).size:
        return NOWHERE
    places = tuple(map(home.asarray, defects))
    values = frame.writable()
    suspects = values[places]
    values[places] = np.nan
    if cfa is None and not (
        fall_anywhere(values, defects, home.to_host(suspects))
        and is_blurred_by_optics(values, noise)
    ):
        values[places] = suspects
        frame.notes.append(IN_DOUBT.format("Lone pixels that stand far out"))
        return NOWHERE
    if not is_kept:
        frame.notes.append("Hot, cold or dead pixels were filled in.")
        return NOWHERE
    is_reading = abs(home.to_host(suspects).astype(float)) < fill_value(white)
    return defects[:, is_reading]


def _balanced(
    raw: Array, operator: Operator, noise: Noise, gains: np.ndarray, home: Kernels
) -> tuple[Observation, Units]:
    """Divide a plain image by `gains`, in place. A mosaic's gains go into its responses instead."""
    raw /= home.asarray(np.tile(gains, (raw.shape[-2], 1)), raw.dtype)
    levels = {name: getattr(noise, name) / gains for name in BY_COLOUR}
    noise = dataclasses.replace(noise, **levels, limits=UNLIMITED)
    observation, units = in_working_units(raw, operator, noise)
    return observation, Units(gains[:, None] * units.matrix, gains * units.black)


def _remove_patterns(
    frame: _CopyOnWrite, plane: Any, cfa: CFA | None, noise: Noise, home: Kernels
) -> None:
    """Unequal greens, and offsets of rows or columns, from the 2-D `frame.values[plane]`."""
    if cfa and (factors := green_gains(frame.values[plane], cfa, noise, home)) is not None:
        raw, offsets = frame.writable()[plane], np.broadcast_to(noise.offset, len(cfa.filters))
        for row, column in np.argwhere(factors != 1):
            green, offset = raw[row::2, column::2], float(offsets[cfa.tile[row, column]])
            green += float(factors[row, column] - 1) * (green - offset)
        frame.notes.append("The two greens of the filter array differed, and were made equal.")
    for name, measure, shape in (
        ("rows", row_offsets, (-1, 1)),
        ("columns", column_offsets, (1, -1)),
    ):
        if (found := measure(frame.values[plane], cfa or ONE_FILTER, noise, home)) is None:
            continue
        if cfa is None and not is_blurred_by_optics(frame.values[plane][..., None], noise):
            frame.notes.append(IN_DOUBT.format(f"Offsets of whole {name}"))
            continue
        raw = frame.writable()[plane]
        offsets = home.xp.broadcast_to(home.asarray(found.reshape(shape), raw.dtype), raw.shape)
        for rows in strips(raw.shape):  # A saturated reading has no offset.
            raw[rows] -= offsets[rows] * (raw[rows] < np.float64(noise.limits[1]))
        frame.notes.append(f"Banding was removed: offsets of whole {name}.")


def _unclip(frame: _CopyOnWrite, cfa: CFA | None, noise: Noise) -> None:
    raw, out, changed = frame.given, frame.writable(), []

    def in_strip(rows: slice) -> None:
        wider = slice(max(rows.start - clipping.REACH, 0), rows.stop + clipping.REACH)
        part, local = raw[wider], noise.crop(raw.shape, wider, slice(None))
        if cfa is None:
            result = clipping.unclip(part, local, channel_axis=-1)
        else:
            result = clipping.unclip(part, local, cfa[wider])
        out[rows] = result[rows.start - wider.start : rows.stop - wider.start]
        changed.append(result is not part)

    for_each_strip(in_strip, raw, 2**20)
    if any(changed) and not noise.is_zero:
        frame.notes.append("Noise had been clipped, and the bias from that was removed.")
