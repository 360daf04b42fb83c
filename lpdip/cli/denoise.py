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
from lpdip.cli.options import DEPTHS, Settings, StatedNoise, check_units, method_of
from lpdip.cli.parts import Numbers, Parts
from lpdip.cli.pictures import (
    on_step,
    part_of,
    read_images,
    readings_and_room,
    result_of,
    suffix_for,
)
from lpdip.io import MosaicFile, Picture, write_pictures
from lpdip.io.files import suffix_of
from lpdip.io.formats import CAMERA_SUFFIXES, READABLE, check_pictures
from lpdip.io.geometry import Crop
from lpdip.methods import DEFAULT_METHOD, as_method
from lpdip.methods.protocol import Method

Report = Callable[[float], None]
MOST_REMARKS = 4  # one for each channel, but not for each time point
TV_OPTIONS = ("alpha", "p", "skew", "tol")


@dataclasses.dataclass(frozen=True)
class Denoise:
    """The fields are the command's options of the same names. With no `method`, it is TV_p."""

    method: Method | None
    noise: StatedNoise
    alpha: float | None
    p: float | None
    spacing: Numbers
    skew: Numbers
    channel_axis: str | None
    tol: float | None
    strength: float | list[float]
    keep_hot_pixels: bool
    crop: list[int] | None
    depth: str | None
    seed: int
    device: str
    tile: int | None
    linear: bool
    balance: list[float] | None

    suffix_for = staticmethod(suffix_for)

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
        results, guessed = [], False
        for index, picture in enumerate(pictures):
            parts = Parts.of(picture.opaque(), self.channel_axis, self.spacing, self.skew)
            result, said = self._denoised(picture, parts, part_of(report, index, len(pictures)))
            results.append(result_of(picture, result.pixels, software()))
            remarks, guessed = remarks + said, guessed or parts.guessed_depth
        del pictures, picture  # writing may need their room
        write_pictures(target, results, DEPTHS[self.depth])
        remarks = list(filter(None, remarks))
        remarks[MOST_REMARKS:] = ["..."] * (len(remarks) > MOST_REMARKS)
        apart = "--spacing 1,1" if self.method is None else "--spacing 1,1 with --method"
        return "; ".join(remarks + [f"as a volume: {apart} keeps planes apart"] * guessed)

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

        method = self.method or as_method("tvp")
        given = self.strength, self.keep_hot_pixels, self.seed, self.device, self.tile
        crop = Crop(*self.crop) if self.crop else None
        job = Demosaic(
            Settings(method, *given), self.noise, reader, crop, self.linear, DEPTHS[self.depth]
        )
        return job.develop(file, target, software, report, None if self.method else by_tv)

    def _denoised(
        self, picture: Picture, parts: Parts, report: Report
    ) -> tuple[Picture, list[str]]:
        """The result, and a remark on what was chosen for each part."""
        readings, result = readings_and_room(picture)
        views, outs = (parts.views(each.opaque().pixels) for each in (readings, result))
        remarks = []
        for index, (view, out) in enumerate(zip(views, outs, strict=True)):
            advance = part_of(report, index, len(views))
            if self.method is None or view.ndim - (parts.channel_axis is not None) < 2:
                out[...] = view
                remarks.append(self._by_tv(out, parts, picture.is_rgb, advance))
            else:
                remarks.append(self._by_method(view, out, parts, advance))
        return result, remarks

    def _noise(self, view: np.ndarray, axis: int | None) -> tuple[lpdip.Noise, str]:
        estimate = functools.partial(lpdip.estimate_noise, view, channel_axis=axis)
        return self.noise.completed(1 if axis is None else view.shape[axis], estimate)

    def _by_method(self, view: np.ndarray, out: np.ndarray, parts: Parts, report: Report) -> str:
        assert self.method is not None
        axis = parts.channel_axis
        if axis is None:
            view, out, axis = view[..., None], out[..., None], -1
        noise, remark = self._noise(view, axis)
        lpdip.denoise(
            view,
            method=self.method,
            sigma=noise,
            strength=self.strength,
            keep_defects=self.keep_hot_pixels,
            channel_axis=axis,
            rng=self.seed,
            device=self.device,
            tile=self.tile,
            callback=on_step(report),
            out=out,
        )
        return remark

    def _by_tv(self, view: np.ndarray, parts: Parts, is_rgb: bool, report: Report) -> str:
        is_stated = self.noise != StatedNoise(None, None)
        view[...], info = lpdip.denoise_tvp(
            view,
            self.alpha,
            self.p,
            spacing=parts.spacing,
            skew=self.skew,
            channel_axis=parts.channel_axis,
            tol=self.tol,
            device=self.device,
            full_output=True,
            callback=report,
            colour=None if is_rgb else False,
            sigma=self._noise(view, parts.channel_axis)[0] if is_stated else None,
        )
        alphas = " for luminance and ".join(f"{alpha:.4g}" for alpha in np.ravel(info.alpha))
        chosen = f"alpha {alphas}{' for chrominance' * np.ndim(info.alpha)}, p {info.p:.3g}"
        return chosen if self.alpha is None else ""


def _method(options: Namespace) -> Method | None:
    """None for TV_p, which its own options imply."""
    implied = [name for name in TV_OPTIONS if getattr(options, name) is not None]
    # Another method takes only the number of axes from --spacing.
    usual = "tvp" if implied or options.spacing is not None else DEFAULT_METHOD
    if (options.method or usual).strip().lower() != "tvp":
        if implied:
            raise ValueError(f"--{implied[0]} is for the method tvp, not {options.method}")
        return method_of(options)
    unused = {"strength": 1, "steps": None, "weights": None, "tile": None}
    unused |= {"sigma": None, "gain": None} if options.alpha is not None else {}
    for name, default in unused.items():
        if getattr(options, name) != default:
            raise ValueError(f"--{name} does not apply here: TV_p's strength is --alpha")
    return None


def run(options: Namespace) -> int:
    given: dict[str, Any] = vars(options) | {
        "method": _method(options),
        "noise": StatedNoise(options.sigma, options.gain),
    }
    job = Denoise(*(given[field.name] for field in dataclasses.fields(Denoise)))
    return batch.run(job, options, READABLE, otherwise=CAMERA_SUFFIXES)
