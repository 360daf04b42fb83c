"""`lpdip restore`."""

import dataclasses
import functools
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np

import lpdip
from lpdip import checks
from lpdip.cli import batch, values
from lpdip.cli.options import DEPTHS, Settings, StatedNoise, check_units, method_of
from lpdip.cli.parts import Parts
from lpdip.cli.pictures import as_floats, on_step, part_of, read_images, result_of, suffix_for
from lpdip.io import Picture, read_picture, write_pictures
from lpdip.io.formats import READABLE, check_pictures
from lpdip.io.geometry import plane_of
from lpdip.operators import Blur, Downsample


@dataclasses.dataclass(frozen=True)
class Restore:
    operator: Blur | Downsample
    settings: Settings
    noise: StatedNoise
    crop: list[int] | None
    depth: str | None

    suffix_for = staticmethod(suffix_for)

    def __call__(
        self,
        source: Path,
        target: Path,
        software: Callable[[], str],
        report: Callable[[float], None],
    ) -> str:
        pictures = read_images(source, self.crop)
        check_pictures(target, pictures)
        check_units("--sigma", self.noise.sigma, pictures[0].white)
        results, remarks = [], []
        for index, picture in enumerate(pictures):
            pixels, said = self._restored(as_floats(picture), part_of(report, index, len(pictures)))
            results.append(result_of(picture, pixels, software(), self.operator.stride))
            remarks += said
        write_pictures(target, results, DEPTHS[self.depth])
        return remarks[0] if len(remarks) == 1 else ""

    def _restored(
        self, picture: Picture, report: Callable[[float], None]
    ) -> tuple[np.ndarray, list[str]]:
        """The pixels, and a remark on each part's noise."""
        stride, pixels = self.operator.stride, picture.pixels
        rows = len(picture.size) - 2
        large = (*picture.size[:rows], *(stride * side for side in plane_of(picture)))
        checks.require_pixel_limit(large, "the result")
        checks.require_memory(pixels.nbytes * stride**2, "the result")
        result = picture.but(pixels=pixels.repeat(stride, rows).repeat(stride, rows + 1))
        parts, remarks = Parts.of(picture.opaque(), None, None, None), []
        sources, targets = (parts.views(each.opaque().pixels) for each in (picture, result))
        for index, (source, target) in enumerate(zip(sources, targets, strict=True)):
            if parts.channel_axis is None:
                source, target = source[..., None], target[..., None]
            estimate = functools.partial(lpdip.estimate_noise, source, channel_axis=-1)
            noise, remark = self.noise.completed(source.shape[-1], estimate)
            target[...] = lpdip.restore(
                source,
                self.operator,
                sigma=noise,
                channel_axis=-1,
                callback=on_step(part_of(report, index, len(sources))),
                **vars(self.settings),
            )
            remarks.append(remark)
        return result.pixels, remarks


def _blur(text: str) -> Blur:
    """A Gaussian's standard deviation, or a picture of a point of light."""
    if not Path(text).is_file():
        try:
            return Blur.gaussian(values.positive(text))
        except ArgumentTypeError as error:
            raise ValueError(f"--blur takes a file or a number of pixels: {error}") from None
    picture = read_picture(text).upright().opaque().squeezed()
    kernel = picture.pixels.mean(axis=-1) if picture.has_channels else picture.pixels
    if not (total := kernel.sum(dtype=float)) > 0:
        raise ValueError(f"{text} is no point spread function: its values add up to {total:g}")
    return Blur(kernel / total)


def run(options: Namespace) -> int:
    job = Restore(
        _blur(options.blur) if options.blur else Downsample(options.enlarge),
        Settings.of(method_of(options), options),
        StatedNoise(options.sigma, options.gain),
        options.crop,
        options.depth,
    )
    return batch.run(job, options, READABLE)
