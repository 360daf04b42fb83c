"""`lpdip restore`."""

import dataclasses
import functools
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import lpdip
from lpdip import checks
from lpdip.cli import batch
from lpdip.cli.blurs import BlurChoice
from lpdip.cli.errors import error_target, write_errors
from lpdip.cli.options import DEPTHS, Settings, StatedNoise, check_units, method_of, notes_of
from lpdip.cli.parts import Parts
from lpdip.cli.pictures import (
    as_floats,
    on_step,
    part_of,
    read_images,
    result_of,
    sample_of,
    suffix_for,
    summary,
)
from lpdip.io import Picture, write_pictures
from lpdip.io.formats import READABLE, check_pictures, format_to_write
from lpdip.io.geometry import plane_of
from lpdip.operators import Downsample
from lpdip.pipeline.info import Info

Report = Callable[[float], None]

OVERSHOOT = 0.02  # Of full scale. Clipping this much loses only ringing and noise.


@dataclasses.dataclass(frozen=True)
class Restore:
    """It undoes a `blur`, or else enlarges by `factor`."""

    blur: BlurChoice | None
    factor: int
    voxel: list[float] | None
    settings: Settings
    noise: StatedNoise
    crop: list[int] | None
    depth: str | None
    error: Path | None

    suffix_for = staticmethod(suffix_for)

    def __call__(
        self, source: Path, target: Path, software: Callable[[], str], report: Report
    ) -> str:
        pictures = read_images(source, self.crop)
        check_pictures(target, pictures)
        check_units("--sigma", self.noise.sigma, pictures[0].white)
        results, errors, remarks = [], [], []
        for index, picture in enumerate(pictures):
            pixels, error, said = self._restored(picture, part_of(report, index, len(pictures)))
            results.append(result_of(picture, pixels, software(), self.factor))
            errors += [result_of(picture, error, software(), self.factor)] if self.error else []
            remarks += said
        if self.error:
            write_errors(self.error, errors)
        dtype, types = DEPTHS[self.depth], format_to_write(target).types
        if self.blur and not dtype and any(map(_overflows, results)):
            dtype = "float32" if not types or "float32" in types else None
            outcome = "written as floats" if dtype else "clipped: a TIFF would keep them"
            remarks.insert(0, f"the peaks outgrew the input's type, and were {outcome}")
        write_pictures(target, results, dtype)
        return summary(remarks)

    def _restored(self, picture: Picture, report: Report) -> tuple[np.ndarray, Any, list[str]]:
        """The pixels, their standard errors if those are asked for, and remarks."""
        picture, factor, rows = as_floats(picture), self.factor, len(picture.size) - 2
        large = (*picture.size[:rows], *(factor * side for side in plane_of(picture)))
        checks.require_pixel_limit(large, "the result")
        checks.require_memory(picture.pixels.nbytes * factor**2, "the result")
        result = picture.but(pixels=picture.pixels.repeat(factor, rows).repeat(factor, rows + 1))
        error = result.but(pixels=np.zeros_like(result.pixels)) if self.error else result
        parts, remarks = Parts.of(picture.opaque(), None, None, None), []
        views = [parts.views(each.opaque().pixels) for each in (picture, result, error)]
        for index, arrays in enumerate(zip(*views, strict=True)):
            view, out, errors = (a[..., None] if parts.channel_axis is None else a for a in arrays)
            advance = part_of(report, index, len(views[0]))
            info, said = self.restore_part(view, out, advance, picture.opaque(), index)
            remarks += said
            if self.error:
                errors[...] = info.error
        return result.pixels, error.pixels, remarks

    def restore_part(
        self,
        view: np.ndarray,
        out: np.ndarray,
        report: Report,
        picture: Picture,
        index: int,
        executor: Any = None,
    ) -> tuple[Info, list[str]]:
        """Restore a picture's part number `index` into `out`. Both have their channels last."""
        if self.voxel:
            voxel = dict(zip("XYZ", self.voxel[::-1], strict=False))
            stack = dataclasses.replace(picture.metadata.stack, voxel=voxel, unit="µm")
            picture = picture.but(metadata=picture.metadata.but(stack=stack))
        channel = index % picture.channels
        operator = self.blur.over(view, picture, channel) if self.blur else Downsample(self.factor)
        if operator.axes >= view.ndim:
            raise ValueError(f"{operator} is for volumes, and the file's axes are {picture.axes}")
        spacing = picture.metadata.stack.spacing("ZYX") if operator.axes == 3 else None
        noise, remark = None, ""
        if self.noise != StatedNoise(None, None):
            estimate = functools.partial(lpdip.estimate_noise, sample_of(view), channel_axis=-1)
            noise, remark = self.noise.completed(view.shape[-1], estimate)
        _, info = lpdip.restore(
            view,
            operator,
            sigma=noise,
            channel_axis=-1,
            spacing=spacing,
            callback=on_step(report),
            executor=executor,
            out=out,
            full_output=True,
            **vars(self.settings),
        )
        remark = remark if noise else self.noise.remark(info.noise, "measured")
        return info, [remark, *notes_of(info, self.settings)]

    restore_stored = restore_part

    def stored_parts(self, picture: Picture) -> Parts | None:
        """How to divide a picture that stays in its store, or None if it must be read whole."""
        return None if self.error else Parts.of(picture, None, None, None)


def _overflows(result: Picture) -> bool:
    """Whether sharpened counts exceed the type that they came in. A photograph clips at white."""
    dtype: np.dtype[Any] = np.dtype(result.stored_as)
    return (
        dtype.kind in "iu"
        and not result.is_rgb
        and np.nanmax(result.pixels) > (1 + OVERSHOOT) * np.iinfo(dtype).max
    )


def run(options: Namespace) -> int:
    method = method_of(options)
    job = Restore(
        BlurChoice.of(options),
        options.enlarge or 1,
        options.voxel,
        Settings.of(method, options),
        StatedNoise(options.sigma, options.gain),
        options.crop,
        options.depth,
        error_target(options, method),
    )
    return batch.run(job, options, READABLE)
