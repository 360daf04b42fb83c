"""`lpdip denoise`."""

import dataclasses
import functools
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import lpdip
from lpdip.cli import batch
from lpdip.cli.demosaic import Demosaic, Reader
from lpdip.cli.errors import error_target, write_errors
from lpdip.cli.options import DEPTHS, Settings, StatedNoise, check_units, method_of, notes_of
from lpdip.cli.parts import Numbers, Parts
from lpdip.cli.pictures import (
    as_floats,
    empty_floats,
    on_step,
    part_of,
    read_images,
    result_of,
    sample_of,
    suffix_for,
    summary,
)
from lpdip.io import MosaicFile, Picture, write_pictures
from lpdip.io.files import suffix_of
from lpdip.io.formats import CAMERA_SUFFIXES, READABLE, check_pictures
from lpdip.io.geometry import Crop
from lpdip.methods import as_method
from lpdip.pipeline.info import Info
from lpdip.pipeline.restore import RGBA

Report = Callable[[float], None]
TV_OPTIONS = ("alpha", "p", "skew", "tol")


@dataclasses.dataclass(frozen=True)
class Denoise:
    """The fields are the command's options. `by_alpha` says that it calls `denoise_tvp`."""

    settings: Settings
    by_alpha: bool
    noise: StatedNoise
    alpha: float | None
    p: float | None
    spacing: Numbers
    skew: Numbers
    channel_axis: str | None
    tol: float | None
    time: bool
    crop: list[int] | None
    depth: str | None
    linear: bool
    balance: list[float] | None
    error: Path | None

    suffix_for = staticmethod(suffix_for)
    factor = 1

    def __call__(
        self, source: Path, target: Path, software: Callable[[], str], report: Report
    ) -> str:
        if suffix_of(source) in CAMERA_SUFFIXES:
            return self._camera_file(source, target, software, report)
        if self.linear or self.balance:
            raise ValueError(
                f"--linear and --balance are for camera raw files, and {source} is not"
            )
        pictures = read_images(source, self.crop)
        check_pictures(target, pictures)
        check_units("--alpha", self.alpha, pictures[0].white)
        check_units("--sigma", self.noise.sigma, pictures[0].white)
        remarks: list[str] = []
        results, errors = [], []
        for index, picture in enumerate(pictures):
            result, error, said = self._denoised(picture, part_of(report, index, len(pictures)))
            results.append(result_of(picture, result, software()))
            errors += [] if error is None else [result_of(picture, error, software())]
            remarks += said
        del pictures, picture  # Writing may need their room.
        if self.error:
            write_errors(self.error, errors)
        write_pictures(target, results, DEPTHS[self.depth])
        return summary(remarks)

    def _camera_file(
        self, source: Path, target: Path, software: Callable[[], str], report: Report
    ) -> str:
        """A monochrome or already demosaiced one is developed as `lpdip demosaic` does it."""
        reader = Reader(None, None, None, self.balance, None, "")
        if (file := reader.any_kind(source)).is_mosaic:
            raise ValueError(f"{source} is a camera's mosaic: `lpdip demosaic` denoises it")
        check_units("--alpha", self.alpha, file.white)

        def by_tv(part: MosaicFile) -> np.ndarray:
            picture = Picture.of(part.raw.copy())
            parts = Parts.of(picture, self.channel_axis, self.spacing, self.skew)
            self._by_tv(picture.pixels, parts, picture.is_rgb, report)
            return picture.pixels

        crop, depth = Crop(*self.crop) if self.crop else None, DEPTHS[self.depth]
        job = Demosaic(self.settings, self.noise, reader, crop, self.linear, depth, self.error)
        return job.develop(file, target, software, report, by_tv if self.by_alpha else None)

    def partings(self, picture: Picture) -> list[Parts]:
        """How to divide a picture without alpha. Volumes in time are divided in both ways."""
        options = picture, self.channel_axis, self.spacing, self.skew
        if not self.time or ("T" not in picture.axes and Parts.of(*options).guessed_depth):
            return [Parts.of(*options)]
        if "T" not in picture.axes:
            raise ValueError(f"--time needs time points, and the file's axes are {picture.axes}")
        ways = (True, False) if "Z" in picture.squeezed().axes else (True,)
        return [Parts.of(*options, time=time) for time in ways]

    def _denoised(
        self, picture: Picture, report: Report
    ) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
        """The mean of each parting's pixels, that of their errors if asked for, and remarks."""
        partings = self.partings(picture.opaque())
        found = [
            self._in_parts(picture, parts, part_of(report, index, len(partings)))
            for index, parts in enumerate(partings)
        ]
        result, error, remarks = found[0]
        for other, other_error, _ in found[1:]:
            result, error = (
                (result + other) / 2,
                None if error is None else (error + other_error) / 2,
            )
        if partings[0].guessed_depth and not self.time:
            apart = "--spacing 1,1" if self.by_alpha else "--spacing 1,1 with --method"
            remarks.insert(0, f"as a volume: {apart} keeps planes apart")
        return result, error, remarks

    def _in_parts(
        self, picture: Picture, parts: Parts, report: Report
    ) -> tuple[np.ndarray, Any, list[str]]:
        readings = as_floats(picture) if picture.metadata.geo else picture
        result = empty_floats(picture)
        error = result.but(pixels=np.zeros_like(result.pixels)) if self.error else result
        views = [parts.views(each.opaque().pixels) for each in (readings, result, error)]
        remarks = []
        for index, (view, out, errors) in enumerate(zip(*views, strict=True)):
            advance = part_of(report, index, len(views[0]))
            if len(views[0]) > 1 and np.isnan(view.flat[0]) and np.isnan(view).all():
                out[...] = errors[...] = np.nan  # An empty time point or band stays empty.
            elif self.by_alpha or view.ndim - (parts.channel_axis is not None) < 2:
                if self.error:
                    raise ValueError("--error is for images, and not for one-dimensional signals")
                out[...] = view
                remarks.append(self._by_tv(out, parts, picture.is_rgb, advance))
            else:
                info, said = self.restore_part(view, out, parts, advance)
                remarks += said
                if self.error:
                    errors[...] = info.error
        return result.pixels, error.pixels if self.error else None, remarks

    def _noise(self, view: np.ndarray, axis: int | None) -> tuple[lpdip.Noise | None, str]:
        """What the options state of it, completed by an estimate; or None if they state nothing."""
        if self.noise == StatedNoise(None, None):
            return None, ""
        estimate = functools.partial(lpdip.estimate_noise, sample_of(view), channel_axis=axis)
        return self.noise.completed(1 if axis is None else view.shape[axis], estimate)

    def restore_part(
        self, view: np.ndarray, out: np.ndarray, parts: Parts, report: Report, executor: Any = None
    ) -> tuple[Info, list[str]]:
        """Denoise one of the `parts` into `out`, and remark on it."""
        axis, spacing, is_grey = parts.channel_axis, parts.spacing_of(view), False
        if axis is None and view.shape[-1] <= RGBA:  # Its columns would be taken for channels.
            view, out, axis, is_grey = view[..., None], out[..., None], -1, True
        noise, remark = self._noise(view, axis)
        _, info = lpdip.denoise(
            view,
            sigma=noise,
            channel_axis=axis,
            spacing=spacing,
            callback=on_step(report),
            executor=executor,
            out=out,
            full_output=True,
            **vars(self.settings),
        )
        if noise is None:
            verb = "measured" if np.max(self.settings.strength) <= 1 else "used"
            remark = self.noise.remark(info.noise, verb)
        remarks = [remark, *notes_of(info, self.settings)]
        return info.mapped(lambda error: error[..., 0]) if is_grey else info, remarks

    def stored_parts(self, picture: Picture) -> Parts | None:
        """How to divide a stored picture, or None if these options need it whole."""
        parts, *others = self.partings(picture)
        return None if others or self.by_alpha or self.error or self.channel_axis else parts

    def restore_stored(
        self, view: Any, out: Any, report: Report, picture: Picture, index: int, executor: Any
    ) -> tuple[Info, list[str]]:
        parts = dataclasses.replace(self.partings(picture)[0], channel_axis=-1)
        return self.restore_part(view, out, parts, report, executor)

    def _by_tv(self, view: np.ndarray, parts: Parts, is_rgb: bool, report: Report) -> str:
        view[...], info = lpdip.denoise_tvp(
            view,
            self.alpha,
            self.p,
            spacing=parts.spacing,
            skew=self.skew,
            channel_axis=parts.channel_axis,
            tol=self.tol,
            device=self.settings.device,
            full_output=True,
            callback=report,
            colour=None if is_rgb else False,
            sigma=self._noise(view, parts.channel_axis)[0],
        )
        alphas = " for luminance and ".join(f"{alpha:.4g}" for alpha in np.ravel(info.alpha))
        chosen = f"alpha {alphas}{' for chrominance' * np.ndim(info.alpha)}, p {info.p:.3g}"
        return chosen if self.alpha is None else ""


def _is_by_alpha(options: Namespace) -> bool:
    """Whether an option of `denoise_tvp` is given. A method takes --spacing too."""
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
    return True


def run(options: Namespace) -> int:
    by_alpha = _is_by_alpha(options)
    method = as_method("tvp") if by_alpha else method_of(options)
    given: dict[str, Any] = vars(options) | {
        "settings": Settings.of(method, options),
        "by_alpha": by_alpha,
        "noise": StatedNoise(options.sigma, options.gain),
        "error": error_target(options, None if by_alpha else method),
    }
    job = Denoise(*(given[field.name] for field in dataclasses.fields(Denoise)))
    return batch.run(job, options, READABLE, otherwise=CAMERA_SUFFIXES)
