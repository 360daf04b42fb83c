"""The work on one file that `lpdip denoise` and `lpdip restore` share.

A file holds one or more pictures, and a picture is divided into *parts*: the planes or volumes that
are restored separately, such as its time points and channels. `lpdip.restore` is called on each.
"""

import abc
import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import lpdip
from lpdip.cli import pictures
from lpdip.cli.errors import write_errors
from lpdip.cli.options import Settings, check_units
from lpdip.cli.parts import Parts
from lpdip.cli.task import Report, Software, with_progress
from lpdip.io import Picture, write_pictures
from lpdip.io.files import is_store, suffix_of
from lpdip.io.formats import CAMERA_SUFFIXES, FORMATS, JPEG, READABLE, TIFF, check_pictures
from lpdip.operators import Operator
from lpdip.pipeline.frames import BLOCK_VALUES, Frames, is_stored
from lpdip.pipeline.sampling import planes_of
from lpdip.strips import strips

MOST_REMARKS = 6  # Enough for each channel and the notes, but not for each time point.

# A picture's restored pixels, their standard errors if --error asks for them, and remarks.
Restored = tuple[np.ndarray, np.ndarray | None, list[str]]


@dataclass(frozen=True)
class Part:
    """One plane or volume to restore. Its arrays may be views of a Zarr store."""

    picture: Picture  # The whole, without alpha.
    parts: Parts  # How the whole is divided.
    number: int  # Which of those parts this is.
    readings: Any
    out: Any
    errors: np.ndarray | None = None  # This receives the standard errors, if they are wanted.

    @property
    def is_one_of_several(self) -> bool:
        return any(self.picture.pixels.shape[axis] > 1 for axis in self.parts.apart)

    def is_empty(self) -> bool:
        """Whether every reading is NaN. The first rules most parts out at no cost."""
        keys = [(slice(0, 1),) * self.readings.ndim, *_slabs(self.readings)]
        return all(np.isnan(self.readings[key]).all() for key in keys)

    def leave_empty(self) -> None:
        for array in (self.out,) if self.errors is None else (self.out, self.errors):
            for key in _slabs(array):
                array[key] = np.full([part.stop - part.start for part in key], np.nan, np.float32)


@dataclass(frozen=True)
class PictureJob(abc.ABC):
    """A `FileJob` for plain images. A command says how to divide them, and what to undo."""

    settings: Settings
    factor: int = field(default=1, kw_only=True)  # The enlargement of the rows and columns.

    @abc.abstractmethod
    def restored(self, picture: Picture, report: Report) -> Restored:
        """Restore a picture that is in memory."""

    @abc.abstractmethod
    def stored_parts(self, picture: Picture) -> Parts | None:
        """How to divide a picture that stays in its store, or None if it must be read whole."""

    @abc.abstractmethod
    def model_of(self, part: Part, readings: Any) -> tuple[Operator | None, list[float] | None]:
        """The `operator` and `spacing` of a part, whose `readings` here have a channel axis."""

    def suffix_for(self, source: Path) -> str:
        """The source's own, unless that format loses detail or cannot be written."""
        suffix = ".zarr" if is_store(source) else suffix_of(source).removesuffix(".fz")
        if suffix in FORMATS and FORMATS[suffix] is not JPEG:
            return suffix
        if suffix in READABLE and READABLE[suffix].module == "microscopes":
            return ".ome.tif"
        return ".tif" if READABLE.get(suffix) is TIFF or suffix in CAMERA_SUFFIXES else ".png"

    def __call__(self, source: Path, target: Path, software: Software, report: Report) -> str:
        inputs = pictures.read_images(source, self.settings.crop)
        check_pictures(target, inputs)
        self.check_units(inputs[0].white)
        results, errors, remarks = [], [], []
        for picture, advance in with_progress(inputs, report):
            pixels, error, said = self.restored(picture, advance)
            results.append(pictures.result_of(picture, pixels, software(), self.factor))
            if error is not None:
                errors.append(pictures.result_of(picture, error, software(), self.factor))
            remarks += said
        del inputs, picture  # Writing may need their memory.
        if self.settings.error:
            write_errors(self.settings.error, errors)
        dtype, remark = self.output_type(target, results)
        write_pictures(target, results, dtype)
        return summary([remark, *remarks])

    def check_units(self, white: float | None) -> None:
        check_units("--sigma", self.settings.noise.sigma, white)

    def stored_type(self, dtype: np.dtype) -> DTypeLike:
        """The type of a store that is written block by block, from a store of this one."""
        return self.settings.dtype or dtype

    def output_type(self, target: Path, results: list[Picture]) -> tuple[str | None, str]:
        """The type to write, or None for the format's choice; and any remark on it."""
        return self.settings.dtype, ""

    def restored_in_parts(self, picture: Picture, parts: Parts, report: Report) -> Restored:
        result = pictures.empty_floats(picture, self.factor)
        error = result.but(pixels=np.zeros_like(result.pixels)) if self.settings.error else None
        opaque = picture.opaque()
        inputs, outputs = parts.views(opaque.pixels), parts.views(result.opaque().pixels)
        error_views = parts.views(error.opaque().pixels) if error else None
        remarks = []
        for number, advance in with_progress(range(len(inputs)), report):
            readings, out = inputs[number], outputs[number]
            errors = error_views[number] if error_views else None
            remarks += self.restore_part(
                Part(opaque, parts, number, readings, out, errors), advance
            )
        return result.pixels, error.pixels if error else None, remarks

    def restore_part(self, part: Part, report: Report, executor: Any = None) -> list[str]:
        """Fill the part's `out` and `errors`, and return remarks on its noise and corrections."""
        if part.is_one_of_several and part.is_empty():  # A time point or a band may be missing.
            part.leave_empty()
            return []
        readings, out, axis = part.readings, part.out, part.parts.channel_axis
        if axis is None:  # Without an axis of channels, a few columns would be taken for them.
            readings, out, axis = readings[..., None], out[..., None], -1
        operator, spacing = self.model_of(part, readings)
        noise, remark = self.stated_noise(readings, axis)
        _, info = lpdip.restore(
            readings,
            operator,
            sigma=noise,
            channel_axis=axis,
            spacing=spacing,
            callback=lambda step: report(step.fraction),
            executor=executor,
            out=out,
            full_output=True,
            **self.settings.keywords,
        )
        if part.errors is not None:
            part.errors[...] = info.error.reshape(part.errors.shape)
        if noise is None:
            is_scaled = np.max(self.settings.keywords["strength"]) > 1
            remark = self.settings.noise.remark(info.noise, "used" if is_scaled else "measured")
        return [remark, *self.settings.notes_of(info)]

    def stated_noise(self, readings: Any, axis: int | None) -> tuple[lpdip.Noise | None, str]:
        """What the options state, completed by an estimate, or None if nothing; and a remark."""
        stated = self.settings.noise
        if stated.sigma is None and stated.gain is None:
            return None, ""
        # A stored part may not fit in memory, so its noise is measured on some of its planes.
        sample = planes_of(Frames(readings, readings.ndim - 1)) if is_stored(readings) else readings
        estimate = functools.partial(lpdip.estimate_noise, sample, channel_axis=axis)
        return stated.completed(1 if axis is None else readings.shape[axis], estimate)


def _slabs(array: Any) -> list[tuple[slice, ...]]:
    """Keys that cut an array along its first axis, into parts that fit in memory."""
    others = [slice(0, length) for length in array.shape[1:]]
    return [(rows, *others) for rows in strips(array.shape, BLOCK_VALUES)]


def summary(remarks: list[str]) -> str:
    """The first few remarks that differ, as one line."""
    distinct = list(dict.fromkeys(filter(None, remarks)))
    if len(distinct) > MOST_REMARKS:
        distinct[MOST_REMARKS:] = ["..."]
    return "; ".join(distinct)
