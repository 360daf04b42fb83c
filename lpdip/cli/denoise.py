"""`lpdip denoise`."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import lpdip
from lpdip import checks
from lpdip.cli import batch
from lpdip.cli.options import DEPTHS, check_units, with_channel_axis
from lpdip.io import Picture, fits, read_picture, write_picture
from lpdip.io.files import suffix_of
from lpdip.io.images import FORMATS, READABLE, check_shape


@dataclass(frozen=True)
class Denoise:
    options: Namespace

    def suffix_for(self, source: Path) -> str:
        suffix = suffix_of(source).removesuffix(".fz")
        return suffix if suffix in FORMATS and FORMATS[suffix].name != "JPEG" else ".png"

    def __call__(
        self,
        source: Path,
        target: Path,
        software: Callable[[], str],
        report: Callable[[float], None],
    ) -> str:
        options, picture = self.options, read_image(source)
        check_shape(target, picture.size, picture.channels)
        check_units("--alpha", options.alpha, picture.white)
        noisy, channel_axis = with_channel_axis(picture, options.channel_axis)
        pixels, info = lpdip.denoise_tvp(
            noisy,
            options.alpha,
            options.p,
            spacing=options.spacing,
            skew=options.skew,
            channel_axis=channel_axis,
            tol=options.tol,
            device=options.device,
            full_output=True,
            callback=report,
        )
        if picture.has_alpha:
            colours = pixels.reshape(*picture.size, -1)
            pixels = np.concatenate([colours, picture.pixels[..., -1:]], axis=-1)
        metadata = picture.metadata.but(software=software())
        result = picture.but(pixels=pixels, stored_as=picture.pixels.dtype, metadata=metadata)
        write_picture(target, result, DEPTHS[options.depth])
        return f"alpha {info.alpha:.4g}, p {info.p:.3g}" if options.alpha is None else ""


def read_image(path: Path) -> Picture:
    """An upright image of finite values that is not known to be a mosaic."""
    picture = read_picture(path).upright()
    header = picture.metadata.header
    if header is not None and not picture.has_channels and fits.named_pattern(header):
        raise ValueError(f"{path} is a mosaic, by its header: `lpdip demosaic` denoises it")
    checks.require_finite(picture.pixels, str(path))
    return picture


def run(options: Namespace) -> int:
    return batch.run(Denoise(options), options, READABLE)
