"""`lpdip denoise`."""

import dataclasses
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import lpdip
from lpdip import checks
from lpdip.cli import batch
from lpdip.cli.options import DEPTHS, check_units
from lpdip.cli.parts import Numbers, Parts
from lpdip.io import Picture, fits, read_pictures, write_pictures
from lpdip.io.files import suffix_of
from lpdip.io.formats import FORMATS, JPEG, READABLE, TIFF, check_pictures


@dataclasses.dataclass(frozen=True)
class Denoise:
    """The fields are the command's options of the same names."""

    alpha: float | None
    p: float | None
    spacing: Numbers
    skew: Numbers
    channel_axis: str | None
    tol: float | None
    depth: str | None
    device: str

    def suffix_for(self, source: Path) -> str:
        suffix = suffix_of(source).removesuffix(".fz")
        if FORMATS.get(suffix, JPEG) is not JPEG:
            return suffix
        return ".tif" if READABLE.get(suffix) is TIFF else ".png"

    def __call__(
        self,
        source: Path,
        target: Path,
        software: Callable[[], str],
        report: Callable[[float], None],
    ) -> str:
        pictures = read_images(source)
        check_pictures(target, pictures)
        check_units("--alpha", self.alpha, pictures[0].white)
        results, chosen, guessed = [], [], False
        for index, picture in enumerate(pictures):
            parts = Parts.of(picture.opaque(), self.channel_axis, self.spacing, self.skew)
            result, found = self._denoised(picture, parts, _share(report, index, len(pictures)))
            results.append(result.but(metadata=result.metadata.but(software=software())))
            chosen, guessed = chosen + found, guessed or parts.guessed_depth
        write_pictures(target, results, DEPTHS[self.depth])

        alphas, ps = zip(*chosen, strict=True)
        remarks = [f"alpha {_span(alphas, 4)}, p {_span(ps, 3)}"] * (self.alpha is None)
        return "; ".join(remarks + ["as a volume: --spacing 1,1 keeps planes apart"] * guessed)

    def _denoised(
        self, picture: Picture, parts: Parts, report: Callable[[float], None]
    ) -> tuple[Picture, list[tuple[Any, float]]]:
        """The result, and the alpha and p of each part."""
        stored_as = picture.pixels.dtype
        dtype = np.result_type(stored_as, np.float32)
        checks.require_memory(picture.pixels.size * dtype.itemsize, "the result")
        result = picture.but(pixels=picture.pixels.astype(dtype), stored_as=stored_as)
        views, chosen = parts.views(result.opaque().pixels), []
        for index, view in enumerate(views):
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
                callback=_share(report, index, len(views)),
            )
            chosen.append((info.alpha, info.p))
        return result, chosen


def _share(report: Callable[[float], None], index: int, count: int) -> Callable[[float], None]:
    """The progress of one of `count` equal pieces, reported as that of the whole."""
    return lambda fraction: report((index + fraction) / count)


def _span(values: tuple[float, ...], digits: int) -> str:
    least, most = (f"{value:.{digits}g}" for value in (min(values), max(values)))
    return least if least == most else f"{least} to {most}"


def read_images(path: Path) -> list[Picture]:
    """A file's upright pictures, of finite values, if it is not known to be a mosaic."""
    pictures = [picture.upright() for picture in read_pictures(path)]
    header = pictures[0].metadata.header
    if header is not None and not pictures[0].has_channels and fits.named_pattern(header):
        raise ValueError(f"{path} is a mosaic, by its header: `lpdip demosaic` denoises it")
    for picture in pictures:
        checks.require_finite(picture.pixels, str(path))
    return pictures


def run(options: Namespace) -> int:
    job = Denoise(*(getattr(options, field.name) for field in dataclasses.fields(Denoise)))
    return batch.run(job, options, READABLE)
