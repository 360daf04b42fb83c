"""`lpdip demosaic`: restore colour images from camera raw files, FITS files or bare mosaics."""

import functools
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lpdip.cli import batch, console
from lpdip.cli.blurs import BlurChoice
from lpdip.cli.errors import write_developed_errors
from lpdip.cli.options import ArrayChoice, Settings, check_units, method_of
from lpdip.cli.task import Report, Software
from lpdip.cli.values import DUMP_TYPES
from lpdip.io import MosaicFile, read_camera, read_mosaic
from lpdip.io.files import suffix_of
from lpdip.io.formats import CAMERA_SUFFIXES, FITS, FORMATS, READABLE
from lpdip.operators import Blur
from lpdip.pipeline.demosaic import demosaic
from lpdip.pipeline.info import Info
from lpdip.pipeline.restore import restore

# The JPEG that a camera saves beside each raw file is not a mosaic.
COLOUR_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".mpo", ".webp", ".ppm", ".gif", ".apng"}
MOSAIC_SUFFIXES = {*CAMERA_SUFFIXES, *READABLE} - COLOUR_SUFFIXES
DUMP_SUFFIXES = {".raw", ".bin", ".dat"}


@dataclass(frozen=True)
class Reader:
    """The options that describe a sensor, with which its files are read."""

    array: ArrayChoice | None = None
    black: float | list[float] | None = None
    white: float | None = None
    balance: list[float] | None = None
    size: tuple[int, int] | None = None  # The height and width of a dump with no header.
    dump_type: str = DUMP_TYPES["uint16"]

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

    def read(self, source: Path) -> MosaicFile:
        """A mosaic with its filter array, or a monochrome or already demosaiced camera file."""
        suffix = suffix_of(source)
        if suffix in DUMP_SUFFIXES - CAMERA_SUFFIXES and not self.size:
            raise ValueError(f"{source} has no header: give its --size, such as 1920x1080")
        with console.native_errors_hidden():
            if suffix in CAMERA_SUFFIXES and not (self.array or self.size):
                return read_camera(source, self.black, self.white, balance=self.balance)
            cfa = self.array.cfa if self.array else None
            file = read_mosaic(
                source, cfa, self.black, self.white, self.size, self.dump_type, balance=self.balance
            )
        if self.array:
            return replace(file, cfa=self.array.over(file.raw.shape))
        if file.cfa is None:
            raise ValueError(f"{source} does not name its filter array: give --cfa, such as RGGB")
        return file


@dataclass(frozen=True)
class Demosaic:
    """The command's `FileJob`."""

    settings: Settings
    reader: Reader
    blur: Blur | None = None

    def suffix_for(self, source: Path) -> str:
        suffix = suffix_of(source).removesuffix(".fz")
        return suffix if suffix in (".png", ".npy") or FORMATS.get(suffix) is FITS else ".tif"

    def __call__(self, source: Path, target: Path, software: Software, report: Report) -> str:
        return self.develop(self.reader.read(source), target, software, report)

    def develop(
        self,
        file: MosaicFile,
        target: Path,
        software: Software,
        report: Report,
        denoiser: Callable[[MosaicFile], np.ndarray] | None = None,
    ) -> str:
        """Restore and write a file that has been read. A `denoiser` replaces the method."""
        settings = self.settings
        self._cropped(file).check_output(target, settings.dtype)
        check_units("--sigma", settings.noise.sigma, file.white)
        # The noise is measured on the whole frame, so that a crop is a true preview.
        estimate = functools.partial(file.estimate_noise, assume_noise=self.blur is not None)
        noise, remark = settings.noise.completed(file.cfa or file.bands, estimate, file.noise)
        fills_defects = settings.keywords["correct"] and not settings.keywords["keep_defects"]
        if file.camera and fills_defects and not np.any(noise.variance(file.white)):
            file.mark_hot_pixels()  # With no noise to judge them by, `demosaic` would keep them.
        metadata = file.metadata.but(software=software())
        file = self._cropped(replace(file, noise=noise, metadata=metadata))

        rgb, info = (denoiser(file), None) if denoiser else self._restored(file, report)
        if info and settings.error and info.error is not None:
            error = info.error.reshape(rgb.shape)
            write_developed_errors(settings.error, file, rgb, error, target, settings.linear)
        remarks = [remark, *(settings.notes_of(info) if info else ())]
        file.write(target, rgb, settings.linear, settings.dtype, overwrite_rgb=True)
        is_float = file.camera and file.camera.is_float and not settings.dtype
        if is_float and suffix_of(target) == ".dng":
            remarks.append("in floats: RawTherapee 5.9 needs --depth 16")
        return "; ".join(filter(None, remarks))

    def _restored(self, file: MosaicFile, report: Report) -> tuple[np.ndarray, Info]:
        keywords: dict[str, Any] = self.settings.keywords | {
            "sigma": file.noise,
            "balance": file.multipliers,
            "callback": lambda step: report(step.fraction),
            "full_output": True,
        }
        if file.cfa is not None:
            return demosaic(file.raw, file.cfa, blur=self.blur, **keywords)
        image, info = restore(np.atleast_3d(file.raw), self.blur, channel_axis=2, **keywords)
        return image.reshape(file.raw.shape), info

    def _cropped(self, file: MosaicFile) -> MosaicFile:
        return file.cropped(self.settings.crop) if self.settings.crop else file


def run(options: Namespace) -> int:
    settings, reader = Settings.of(options, method_of(options)), Reader.of(options)
    blur = BlurChoice.of(options)
    job = Demosaic(settings, reader, blur.for_mosaics() if blur else None)
    return batch.run(job, options, DUMP_SUFFIXES if options.size else MOSAIC_SUFFIXES)
