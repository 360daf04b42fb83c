"""`lpdip demosaic`."""

import functools
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lpdip.cli import batch, console
from lpdip.cli.blurs import BlurChoice
from lpdip.cli.errors import error_target, write_developed_errors
from lpdip.cli.options import (
    DEPTHS,
    ArrayChoice,
    Settings,
    StatedNoise,
    check_units,
    method_of,
    notes_of,
)
from lpdip.cli.pictures import on_step
from lpdip.cli.values import DUMP_TYPES
from lpdip.io import MosaicFile, read_camera, read_mosaic
from lpdip.io.files import suffix_of
from lpdip.io.formats import CAMERA_SUFFIXES, FITS, FORMATS, READABLE
from lpdip.io.geometry import Crop
from lpdip.operators import Blur
from lpdip.pipeline.demosaic import demosaic
from lpdip.pipeline.restore import restore
from lpdip.sensor import CFA

# The JPEG that a camera saves beside each raw file is not a mosaic.
COLOUR_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".mpo", ".webp", ".ppm", ".gif", ".apng"}
MOSAIC_SUFFIXES = {*CAMERA_SUFFIXES, *READABLE} - COLOUR_SUFFIXES
DUMP_SUFFIXES = {".raw", ".bin", ".dat"}


@dataclass(frozen=True)
class Reader:
    """The options that describe a sensor. It reads a mosaic by them."""

    array: ArrayChoice | None
    black: float | list[float] | None
    white: float | None
    balance: list[float] | None
    size: tuple[int, int] | None
    dump_type: str

    @classmethod
    def of(cls, options: Namespace) -> "Reader":
        if options.type and not options.size:
            raise ValueError("--type describes a dump with no header, which needs --size too")
        return cls(
            None if options.cfa is None else ArrayChoice.parse(options.cfa),
            options.black,
            options.white,
            options.balance,
            options.size,
            DUMP_TYPES[options.type or "uint16"],
        )

    def any_kind(self, source: Path) -> MosaicFile:
        """A mosaic, or else a monochrome or already demosaiced camera file."""
        if self.array or self.size or suffix_of(source) not in CAMERA_SUFFIXES:
            return self(source)[0]
        with console.native_errors_hidden():
            return read_camera(source, self.black, self.white, balance=self.balance)

    def __call__(self, source: Path) -> tuple[MosaicFile, CFA]:
        if suffix_of(source) in DUMP_SUFFIXES - CAMERA_SUFFIXES and not self.size:
            raise ValueError(f"{source} has no header: give its --size, such as 1920x1080")
        given = self.array.cfa if self.array else None
        with console.native_errors_hidden():
            file = read_mosaic(
                source,
                given,
                self.black,
                self.white,
                self.size,
                self.dump_type,
                balance=self.balance,
            )
        cfa = self.array.over(file.raw.shape) if self.array else file.cfa
        if cfa is None:
            raise ValueError(f"{source} does not name its filter array: give --cfa, such as RGGB")
        return replace(file, cfa=cfa), cfa


@dataclass(frozen=True)
class Demosaic:
    settings: Settings
    noise: StatedNoise
    read: Reader
    crop: Crop | None
    linear: bool
    dtype: str | None
    error: Path | None = None
    blur: Blur | None = None

    def suffix_for(self, source: Path) -> str:
        suffix = suffix_of(source).removesuffix(".fz")
        return suffix if suffix in (".png", ".npy") or FORMATS.get(suffix) is FITS else ".tif"

    def __call__(
        self,
        source: Path,
        target: Path,
        software: Callable[[], str],
        report: Callable[[float], None],
    ) -> str:
        return self.develop(self.read.any_kind(source), target, software, report)

    def develop(
        self,
        file: MosaicFile,
        target: Path,
        software: Callable[[], str],
        report: Callable[[float], None],
        own: Callable[[MosaicFile], np.ndarray] | None = None,
    ) -> str:
        """Restore and write a file that has been read. `own` replaces the settings' method."""
        self._part(file).check_output(target, self.dtype)
        check_units("--sigma", self.noise.sigma, file.white)
        # From the whole frame, so that a crop is a true preview.
        estimate = functools.partial(file.estimate_noise, assume_noise=self.blur is not None)
        noise, remark = self.noise.completed(file.cfa or file.bands, estimate, file.noise)
        is_kept = self.settings.keep_defects or not self.settings.correct
        if file.camera and not (is_kept or np.any(noise.variance(file.white))):
            file.mark_hot_pixels()  # with no noise to judge by, `demosaic` would keep them
        file = self._part(replace(file, noise=noise))
        options: dict[str, Any] = dict(
            vars(self.settings), sigma=file.noise, callback=on_step(report), full_output=True
        )
        if own is not None:
            rgb, info = own(file), None
        elif file.is_mosaic:
            rgb, info = file.restore(demosaic, blur=self.blur, **options)
        else:
            rgb, info = restore(
                np.atleast_3d(file.raw),
                self.blur,
                channel_axis=2,
                balance=file.multipliers,
                **options,
            )
            rgb = rgb.reshape(file.raw.shape)
        file = replace(file, metadata=file.metadata.but(software=software()))
        if info and self.error:
            error = info.error.reshape(rgb.shape)
            write_developed_errors(self.error, file, rgb, error, target, self.linear)
        remarks = [remark, *(notes_of(info, self.settings) if info else ())]
        file.write(target, rgb, self.linear, self.dtype, overwrite_rgb=True)
        if file.camera and file.camera.is_float and suffix_of(target) == ".dng" and not self.dtype:
            remarks.append("in floats: RawTherapee 5.9 needs --depth 16")
        return "; ".join(filter(None, remarks))

    def _part(self, file: MosaicFile) -> MosaicFile:
        return file.cropped(self.crop) if self.crop else file


def run(options: Namespace) -> int:
    job = Demosaic(
        Settings.of(method_of(options), options),
        StatedNoise(options.sigma, options.gain),
        Reader.of(options),
        options.crop and Crop(*options.crop),
        options.linear,
        DEPTHS[options.depth],
        error_target(options, method_of(options)),
        blur.for_mosaics() if (blur := BlurChoice.of(options)) else None,
    )
    return batch.run(job, options, DUMP_SUFFIXES if options.size else MOSAIC_SUFFIXES)
