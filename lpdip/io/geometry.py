"""Cropping and enlarging a picture, so that its calibration and sky coordinates stay true."""

import dataclasses
from typing import NamedTuple

import numpy as np

from lpdip.io.picture import Metadata, Picture, Resolution

# FITS keys that are lengths of a pixel, on the sky or on the sensor.
PIXEL_SIZES = ("CDELT1", "CDELT2", "CD1_1", "CD1_2", "CD2_1", "CD2_2", "XPIXSZ", "YPIXSZ")


class Crop(NamedTuple):
    """A rectangle, counted from the top left of the upright picture."""

    x: int
    y: int
    width: int
    height: int

    def within(self, shape: tuple[int, ...], orientation: int = 1) -> tuple[slice, slice]:
        """The rows and columns of pixels that are stored with this `shape` and `orientation`."""
        spans, metadata = [], Metadata(orientation=orientation)
        for places in np.broadcast_arrays(*np.ogrid[: shape[0], : shape[1]]):
            upright = Picture(places, metadata=metadata).upright().pixels
            if self.y + self.height > len(upright) or self.x + self.width > upright.shape[1]:
                raise ValueError(
                    f"the crop {','.join(map(str, self))} does not lie within the picture, "
                    f"which is {upright.shape[1]} wide and {len(upright)} high"
                )
            ends = (
                upright[self.y, self.x],
                upright[self.y + self.height - 1, self.x + self.width - 1],
            )
            spans.append(slice(int(min(ends)), int(max(ends)) + 1))
        return spans[0], spans[1]


def cropped(picture: Picture, crop: Crop) -> Picture:
    if len(picture.size) < 2:
        raise ValueError(f"a crop needs rows and columns, not the shape {picture.size}")
    rows, columns = crop.within(picture.size[-2:], picture.metadata.orientation)
    pixels = picture.pixels[(..., rows, columns, *[slice(None)] * picture.has_channels)]
    return picture.but(
        pixels=pixels, metadata=regridded(picture.metadata, rows.start, columns.start)
    )


def regridded(metadata: Metadata, top: int = 0, left: int = 0, factor: int = 1) -> Metadata:
    """The metadata of a picture that starts at another pixel, or has `factor` times as many."""
    header, stack, resolution = metadata.header, metadata.stack, metadata.resolution
    if header is not None:
        header = header.copy()
        numbers = {key for key, value in header.items() if isinstance(value, int | float)}
        for key, start in (("CRPIX1", left), ("CRPIX2", top)):
            if key in numbers:  # counted from 1, at the middle of a pixel
                header[key] = factor * (header[key] - start - 0.5) + 0.5
        for key in numbers if factor > 1 else ():
            kind, *powers = key.split("_")
            if key in PIXEL_SIZES:
                header[key] /= factor
            elif kind in ("A", "B", "AP", "BP") and len(powers) == 2:  # SIP's distortion, in pixels
                header[key] *= float(factor) ** (1 - sum(map(int, powers)))
    voxel = {axis: size / factor if axis in "XY" else size for axis, size in stack.voxel.items()}
    if resolution:
        resolution = Resolution(
            factor * resolution.across, factor * resolution.down, resolution.unit
        )
    stack = dataclasses.replace(stack, voxel=voxel)
    return metadata.but(header=header, stack=stack, resolution=resolution)
