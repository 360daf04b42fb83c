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
from lpdip.cli.pictures import part_of, read_images, suffix_for
from lpdip.io import Picture, write_pictures
from lpdip.io.formats import READABLE, check_pictures


@dataclasses.dataclass(frozen=True)
class Denoise:
    """The fields are the command's options of the same names."""

    alpha: float | None
    p: float | None
    spacing: Numbers
    skew: Numbers
    channel_axis: str | None
    tol: float | None
    crop: list[int] | None
    depth: str | None
    device: str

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
        check_units("--alpha", self.alpha, pictures[0].white)
        results, chosen, guessed = [], [], False
        for index, picture in enumerate(pictures):
            parts = Parts.of(picture.opaque(), self.channel_axis, self.spacing, self.skew)
            result, found = self._denoised(picture, parts, part_of(report, index, len(pictures)))
            results.append(result.but(metadata=result.metadata.but(software=software())))
            chosen, guessed = chosen + found, guessed or parts.guessed_depth
        write_pictures(target, results, DEPTHS[self.depth])

        remarks = [_described(chosen)] * (self.alpha is None)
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
                callback=part_of(report, index, len(views)),
                colour=None if picture.is_rgb else False,
            )
            chosen.append((info.alpha, info.p))
        return result, chosen


def _described(chosen: list[tuple[Any, float]]) -> str:
    alphas = [np.ravel(alpha) for alpha, _ in chosen]
    text = f"alpha {_span([alpha[0] for alpha in alphas], 4)}"
    if chrominances := [alpha[1] for alpha in alphas if len(alpha) > 1]:
        text += f" for luminance and {_span(chrominances, 4)} for chrominance"
    return f"{text}, p {_span([p for _, p in chosen], 3)}"


def _span(values: list[float], digits: int) -> str:
    least, most = (f"{value:.{digits}g}" for value in (min(values), max(values)))
    return least if least == most else f"{least} to {most}"


def run(options: Namespace) -> int:
    job = Denoise(*(getattr(options, field.name) for field in dataclasses.fields(Denoise)))
    return batch.run(job, options, READABLE)
