"""The value of --blur, which can depend on each picture: on its voxels, its optics or its stars."""

from argparse import ArgumentTypeError, Namespace
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lpdip.cli import values
from lpdip.io import Picture, read_picture
from lpdip.io.optics import optics_of
from lpdip.operators import Blur

OPTICS = ("na", "wavelength", "index")
# The blur is measured on stars or beads, or computed from a widefield microscope's optics.
POINTS, WIDEFIELD = "points", "widefield"
MEASURED_PIXELS = 2**25  # In a larger image, points are sought only in the middle.


@dataclass(frozen=True)
class BlurChoice:
    """`source` is a Gaussian, a picture of a point of light, or a word for how to find the blur."""

    source: Blur | Picture | str
    optics: dict[str, float]  # Those that the options give. The wavelength is in micrometres.

    @classmethod
    def of(cls, options: Namespace) -> "BlurChoice | None":
        optics = {name: value for name in OPTICS if (value := vars(options).get(name))}
        word = (options.blur or "").strip().lower()
        if optics and word != WIDEFIELD:
            raise ValueError("--na, --wavelength and --index are for --blur widefield")
        if "wavelength" in optics:
            if not 100 < optics["wavelength"] < 3000:
                raise ValueError(f"--wavelength is in nanometres, not {options.wavelength:g}")
            optics["wavelength"] /= 1000
        if word in (POINTS, WIDEFIELD):
            return cls(word, optics)
        if word and Path(options.blur).is_file():
            return cls(read_picture(options.blur).upright().opaque().squeezed(), {})
        try:
            return cls(Blur.gaussian(values.positive(word)), {}) if word else None
        except ArgumentTypeError as error:
            raise ValueError(
                f"--blur takes a file or a number of pixels, {POINTS} or {WIDEFIELD}: {error}"
            ) from None

    def for_mosaics(self) -> Blur:
        if isinstance(self.source, str):
            raise ValueError(f"--blur {self.source} is for `lpdip restore`: demosaic first")
        return self.source if isinstance(self.source, Blur) else _measured(self.source, {}, None)

    def over(self, view: np.ndarray, picture: Picture, channel: int) -> Blur:
        """The blur of a `view` of the picture's `channel`: a plane or a volume, channels last."""
        if isinstance(self.source, Blur):
            return self.source
        voxel = _voxel(picture)
        if isinstance(self.source, Picture):
            # With a channel for each of the image's, the point gives each its own blur.
            is_paired = self.source.channels == picture.channels and not picture.is_rgb
            return _measured(self.source, voxel, channel if is_paired else None)
        if self.source == POINTS:
            # This is half the side of a central square that holds that many pixels in all slices.
            half = int((MEASURED_PIXELS / np.prod(view.shape[:-3])) ** 0.5) // 2
            middle = (slice(max(n // 2 - half, 0), n // 2 + half) for n in view.shape[-3:-1])
            part = view[(*[slice(None)] * (view.ndim - 3), *middle, slice(None))]
            return Blur.from_points(part, channel_axis=-1)
        optics = self.optics
        if len(optics) < len(OPTICS):
            optics = optics_of(picture, channel) | optics
        if missing := [f"--{name}" for name in OPTICS if name not in optics]:
            raise ValueError(f"the file does not describe its optics: give {', '.join(missing)}")
        axes = "ZYX" if view.ndim == 4 and view.shape[0] > 1 else "YX"
        if not set(axes) <= set(voxel):
            raise ValueError(
                f"--blur widefield needs the voxel size along {axes}, which the file does not "
                "give: add --voxel, in micrometres"
            )
        return Blur.widefield(**optics, voxel=[voxel[axis] for axis in axes])


def _voxel(picture: Picture) -> dict[str, float]:
    """The voxel's size in micrometres, along the axes for which the file gives it."""
    stack = picture.metadata.stack
    return stack.voxel if stack.unit == "µm" else {}


def _measured(point: Picture, voxel: dict[str, float], channel: int | None) -> Blur:
    """The blur that a picture of a `point` of light shows, resampled to an image's `voxel`.

    It is from one `channel` of that picture, or if that is None, from the mean of its channels.
    """
    kernel, own = point.pixels, _voxel(point)
    if point.has_channels:
        kernel = kernel.mean(axis=-1) if channel is None else kernel[..., channel]
    axes = "ZYX"[-kernel.ndim :]
    return Blur.measured(
        kernel, [own[a] / voxel[a] if a in own and a in voxel else 1 for a in axes]
    )
