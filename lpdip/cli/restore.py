"""`lpdip restore`."""

import dataclasses
import functools
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np

import lpdip
from lpdip.cli import batch, values
from lpdip.cli.options import DEPTHS, StatedNoise, check_units, method_of
from lpdip.cli.pictures import part_of, read_images, suffix_for
from lpdip.io import Picture, read_picture, write_pictures
from lpdip.io.formats import READABLE, check_pictures
from lpdip.io.geometry import regridded
from lpdip.methods.protocol import Method
from lpdip.operators import Blur, Downsample, Operator


@dataclasses.dataclass(frozen=True)
class Restore:
    operator: Operator
    method: Method
    noise: StatedNoise
    strength: float | list[float]
    keep_defects: bool
    crop: list[int] | None
    depth: str | None
    seed: int
    device: str
    tile: int | None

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
            pixels, said = self._restored(picture, part_of(report, index, len(pictures)))
            metadata = regridded(picture.metadata, factor=self.operator.stride)
            metadata = metadata.but(software=software())
            results.append(
                picture.but(pixels=pixels, stored_as=picture.pixels.dtype, metadata=metadata)
            )
            remarks += said
        write_pictures(target, results, DEPTHS[self.depth])
        return remarks[0] if len(remarks) == 1 else ""

    def _restored(
        self, picture: Picture, report: Callable[[float], None]
    ) -> tuple[np.ndarray, list[str]]:
        """Red, green and blue are restored together, and any other channels apart."""
        if len(picture.size) < 2:
            raise ValueError(f"an image needs rows and columns, not the shape {picture.size}")
        pixels = picture.pixels.reshape(*picture.size, picture.channels)
        count, stride = picture.channels - picture.has_alpha, self.operator.stride
        groups = np.split(pixels[..., :count], 1 if picture.is_rgb else count, axis=-1)
        results, remarks = [], []
        for index, group in enumerate(groups):
            estimate = functools.partial(lpdip.estimate_noise, group, channel_axis=-1)
            noise, remark = self.noise.completed(group.shape[-1], estimate)
            advance = part_of(report, index, len(groups))
            restored = lpdip.restore(
                group,
                self.operator,
                method=self.method,
                sigma=noise,
                strength=self.strength,
                keep_defects=self.keep_defects,
                channel_axis=-1,
                rng=self.seed,
                device=self.device,
                tile=self.tile,
                callback=lambda step, advance=advance: advance(step.fraction),
            )
            results.append(restored)
            remarks.append(remark)
        opacity = pixels[..., count:].repeat(stride, -3).repeat(stride, -2)
        result = np.concatenate([*results, opacity], axis=-1, dtype=results[0].dtype)
        return result if picture.has_channels else result[..., 0], remarks


def _blur(text: str) -> Blur:
    """A Gaussian's standard deviation, or a picture of a point of light."""
    if not Path(text).is_file():
        try:
            return Blur.gaussian(values.positive(text))
        except ArgumentTypeError as error:
            raise ValueError(f"--blur takes a file or a number of pixels: {error}") from None
    picture = read_picture(text).upright().opaque()
    kernel = picture.pixels.mean(axis=-1) if picture.has_channels else picture.pixels
    if not (total := kernel.sum(dtype=float)) > 0:
        raise ValueError(f"{text} is no point spread function: its values add up to {total:g}")
    return Blur(kernel / total)


def run(options: Namespace) -> int:
    job = Restore(
        _blur(options.blur) if options.blur else Downsample(options.enlarge),
        method_of(options),
        StatedNoise(options.sigma, options.gain),
        options.strength,
        options.keep_hot_pixels,
        options.crop,
        options.depth,
        options.seed,
        options.device,
        options.tile,
    )
    return batch.run(job, options, READABLE)
