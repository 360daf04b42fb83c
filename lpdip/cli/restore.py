"""`lpdip restore`: deblur or enlarge plain images, and denoise them in the same solve."""

import dataclasses
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lpdip import checks
from lpdip.cli import batch
from lpdip.cli.blurs import BlurChoice
from lpdip.cli.options import Settings, method_of
from lpdip.cli.parts import Parts
from lpdip.cli.picture_job import Part, PictureJob, Restored
from lpdip.cli.pictures import as_floats, enlarged_shape, overflows
from lpdip.cli.task import Report
from lpdip.io import Picture
from lpdip.io.formats import READABLE, format_to_write
from lpdip.io.geometry import plane_of
from lpdip.operators import Downsample, Operator


@dataclasses.dataclass(frozen=True)
class Restore(PictureJob):
    """Undoes a `blur`, or else enlarges by `factor`."""

    blur: BlurChoice | None
    voxel: list[float] | None  # From --voxel: [Z,] Y and X in micrometres, in place of the file's.

    def restored(self, picture: Picture, report: Report) -> Restored:
        plane_of(picture)  # This raises unless the last axes are rows and columns.
        size = enlarged_shape(picture, self.factor)[: len(picture.size)]
        checks.require_pixel_limit(size, "the result")
        return self.restored_in_parts(as_floats(picture), Parts.of(picture.opaque()), report)

    def stored_parts(self, picture: Picture) -> Parts | None:
        return Parts.of(picture)

    def model_of(self, part: Part, readings: Any) -> tuple[Operator, list[float] | None]:
        picture, stack = part.picture, part.picture.metadata.stack
        if self.voxel:
            voxel = dict(zip("XYZ", self.voxel[::-1], strict=False))
            stack = dataclasses.replace(stack, voxel=voxel, unit="µm")
            picture = picture.but(metadata=picture.metadata.but(stack=stack))
        operator: Operator = Downsample(self.factor)
        if self.blur:
            channel = part.number % picture.channels  # Channels are the last axis of the parts.
            operator = self.blur.over(readings, picture, channel)
        if operator.axes >= readings.ndim:
            raise ValueError(f"{operator} is for volumes, and the file's axes are {picture.axes}")
        return operator, stack.spacing("ZYX") if operator.axes == 3 else None

    def stored_type(self, dtype: np.dtype) -> DTypeLike:
        """Deblurred peaks may outgrow any integers, and a store's type is fixed at its start."""
        return np.float32 if self.blur and dtype.kind in "iu" else super().stored_type(dtype)

    def output_type(self, target: Path, results: list[Picture]) -> tuple[str | None, str]:
        if self.settings.dtype or not self.blur or not any(map(overflows, results)):
            return self.settings.dtype, ""
        types, remark = format_to_write(target).types, "the peaks outgrew the input's type"
        if types and "float32" not in types:
            return None, f"{remark}, and were clipped: a TIFF would keep them"
        return "float32", f"{remark}, and were written as floats"


def run(options: Namespace) -> int:
    settings = Settings.of(options, method_of(options))
    job = Restore(settings, BlurChoice.of(options), options.voxel, factor=options.enlarge or 1)
    return batch.run(job, options, READABLE)
