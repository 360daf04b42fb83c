"""`lpdip denoise`: denoise plain images, by one of the methods or by `lpdip.denoise_tvp`.

The second is total variation with its own options, such as --alpha. It also serves 1-D signals.
"""

import dataclasses
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import lpdip
from lpdip.cli import batch
from lpdip.cli.demosaic import Demosaic, Reader
from lpdip.cli.options import Settings, check_units, method_of
from lpdip.cli.parts import Parts
from lpdip.cli.picture_job import Part, PictureJob, Restored
from lpdip.cli.pictures import as_floats
from lpdip.cli.task import Report, Software, with_progress
from lpdip.io import MosaicFile, Picture
from lpdip.io.files import suffix_of
from lpdip.io.formats import CAMERA_SUFFIXES, READABLE
from lpdip.methods import as_method

TV_OPTIONS = ("alpha", "p", "skew", "tol")


@dataclasses.dataclass(frozen=True)
class Denoise(PictureJob):
    options: Namespace  # For those that only this command has.
    uses_tv: bool  # Whether to call `denoise_tvp`, and not a method.

    def __call__(self, source: Path, target: Path, software: Software, report: Report) -> str:
        if suffix_of(source) in CAMERA_SUFFIXES:
            return self._camera_file(source, target, software, report)
        if self.options.linear or self.options.balance:
            raise ValueError(
                f"--linear and --balance are for camera raw files, and {source} is not"
            )
        return super().__call__(source, target, software, report)

    def _camera_file(self, source: Path, target: Path, software: Software, report: Report) -> str:
        """A monochrome or already demosaiced file is developed as `lpdip demosaic` does it."""
        reader = Reader(balance=self.options.balance)
        if (file := reader.read(source)).is_mosaic:
            raise ValueError(f"{source} is a camera's mosaic: `lpdip demosaic` denoises it")
        check_units("--alpha", self.options.alpha, file.white)

        def by_tv(cropped: MosaicFile) -> np.ndarray:
            picture = Picture.of(cropped.raw.copy())
            self._denoise_by_tv(picture.pixels, self._parts(picture), picture.is_rgb, report)
            return picture.pixels

        job = Demosaic(self.settings, reader)
        return job.develop(file, target, software, report, by_tv if self.uses_tv else None)

    def check_units(self, white: float | None) -> None:
        check_units("--alpha", self.options.alpha, white)
        super().check_units(white)

    def _parts(self, picture: Picture, time: bool = False) -> Parts:
        options = self.options
        return Parts.of(picture, options.channel_axis, options.spacing, options.skew, time)

    def _divisions(self, picture: Picture) -> list[Parts]:
        """The ways to divide a picture without alpha. There are two for volumes with --time."""
        if not self.options.time:
            return [self._parts(picture)]
        if "T" not in picture.axes:
            if (parts := self._parts(picture)).guessed_depth:  # The unnamed axis may be time.
                return [parts]
            raise ValueError(f"--time needs time points, and the file's axes are {picture.axes}")
        in_time = self._parts(picture, time=True)
        return [in_time, self._parts(picture)] if "Z" in picture.squeezed().axes else [in_time]

    def restored(self, picture: Picture, report: Report) -> Restored:
        """A picture that is divided in two ways gets the mean of the two results."""
        divisions = self._divisions(picture.opaque())
        readings = as_floats(picture) if picture.metadata.geo else picture
        (pixels, error, remarks), *others = (
            self.restored_in_parts(readings, parts, advance)
            for parts, advance in with_progress(divisions, report)
        )
        for other_pixels, other_error, _ in others:
            pixels = (pixels + other_pixels) / 2
            error = None if error is None else (error + other_error) / 2
        if divisions[0].guessed_depth and not self.options.time:
            apart = "--spacing 1,1" if self.uses_tv else "--spacing 1,1 with --method"
            remarks.insert(0, f"as a volume: {apart} keeps planes apart")
        return pixels, error, remarks

    def stored_parts(self, picture: Picture) -> Parts | None:
        parts, *others = self._divisions(picture)
        return None if others or self.uses_tv or self.options.channel_axis else parts

    def model_of(self, part: Part, readings: Any) -> tuple[None, list[float] | None]:
        return None, part.parts.spacing_of(part.readings)

    def restore_part(self, part: Part, report: Report, executor: Any = None) -> list[str]:
        is_signal = part.parts.spatial_axes(part.readings) < 2
        if not (self.uses_tv or is_signal):
            return super().restore_part(part, report, executor)
        if self.settings.error:
            raise ValueError("--error is for images, and not for one-dimensional signals")
        part.out[...] = part.readings
        return [self._denoise_by_tv(part.out, part.parts, part.picture.is_rgb, report)]

    def _denoise_by_tv(self, pixels: np.ndarray, parts: Parts, is_rgb: bool, report: Report) -> str:
        """Denoise `pixels` in place. The remark gives alpha and p, if they were chosen here."""
        pixels[...], info = lpdip.denoise_tvp(
            pixels,
            self.options.alpha,
            self.options.p,
            spacing=parts.spacing,
            skew=self.options.skew,
            channel_axis=parts.channel_axis,
            tol=self.options.tol,
            device=self.options.device,
            full_output=True,
            callback=report,
            colour=None if is_rgb else False,
            sigma=self.stated_noise(pixels, parts.channel_axis)[0],
        )
        if self.options.alpha is not None:
            return ""
        alpha, *chroma = (f"{value:.4g}" for value in np.ravel(info.alpha))
        alpha += f" for luminance and {chroma[0]} for chrominance" if chroma else ""
        return f"alpha {alpha}, p {info.p:.3g}"


def _asks_for_tv(options: Namespace) -> bool:
    """Whether an option of `denoise_tvp` is given. Raises if others are given that it cannot use.

    --spacing counts only without --method, since the methods take it too.
    """
    given = [name for name in TV_OPTIONS if getattr(options, name) is not None]
    if not given and (options.spacing is None or options.method):
        return False
    if (options.method or "tvp").strip().lower() != "tvp":
        raise ValueError(f"--{given[0]} is for the method tvp, not {options.method}")
    unused = {"strength": 1, "steps": None, "weights": None, "tile": None}
    unused |= {"sigma": None, "gain": None} if options.alpha is not None else {}
    for name, default in unused.items():
        if getattr(options, name) != default:
            raise ValueError(f"--{name} does not apply here: TV_p's strength is --alpha")
    if options.error:
        raise ValueError("--error does not apply with --alpha or -p: give --method tvp alone")
    return True


def run(options: Namespace) -> int:
    uses_tv = _asks_for_tv(options)
    settings = Settings.of(options, as_method("tvp") if uses_tv else method_of(options))
    job = Denoise(settings, options, uses_tv)
    return batch.run(job, options, READABLE, otherwise=CAMERA_SUFFIXES)
