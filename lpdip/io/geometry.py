"""Cropping and enlarging a picture, so that its calibration and coordinates stay true."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from lpdip.io import geotiff, ome_zarr, wcs
from lpdip.io.picture import TURNS, Picture, Resolution
from lpdip.io.stacks import Origin


class Crop(NamedTuple):
    """A rectangle, counted from the top left of the upright picture."""

    x: int
    y: int
    width: int
    height: int

    def within(self, shape: tuple[int, ...], orientation: int = 1) -> tuple[slice, slice]:
        """The rectangle's rows and columns in pixels stored with this `shape` and `orientation`."""
        transpose, down, across = TURNS.get(orientation, (False, 1, 1))
        height, width = shape[::-1] if transpose else shape
        below, right = height - self.y - self.height, width - self.x - self.width
        if min(below, right) < 0:
            raise ValueError(
                f"the crop {','.join(map(str, self))} does not lie within the picture, "
                f"which is {width} wide and {height} high"
            )
        top = self.y if down > 0 else below
        left = self.x if across > 0 else right
        rows, columns = slice(top, top + self.height), slice(left, left + self.width)
        return (columns, rows) if transpose else (rows, columns)


def cropped(picture: Picture, crop: Crop) -> Picture:
    rows, columns = crop.within(plane_of(picture), picture.metadata.orientation)
    whole = picture.pixels
    pixels = whole[..., rows, columns, :] if picture.has_channels else whole[..., rows, columns]
    return regridded(picture, pixels, rows.start, columns.start)


def plane_of(picture: Picture) -> tuple[int, ...]:
    """The height and width. Raises unless they are the last axes, apart from the channels."""
    if not picture.axes[: len(picture.size)].endswith("YX"):
        raise ValueError(f"the last axes must be rows and columns (YX), not {picture.axes}")
    return picture.size[-2:]


def regridded(
    picture: Picture, pixels: np.ndarray, top: int = 0, left: int = 0, factor: int = 1
) -> Picture:
    """`picture` with new `pixels`, and its metadata moved to their grid.

    The new grid starts at (`top`, `left`) of the old one, and is `factor` times as dense.
    """
    if pixels.shape == picture.pixels.shape:
        return picture.but(pixels=pixels)
    old, grid = picture.metadata, (top, left, factor)
    voxel = {axis: size / (factor if axis in "XY" else 1) for axis, size in old.stack.voxel.items()}
    description = _description(picture.origin, *grid)
    origin = dataclasses.replace(picture.origin, shape=pixels.shape, description=description)
    dots = old.resolution
    metadata = old.but(
        header=old.header and wcs.regridded(old.header, *grid),
        tables=tuple(wcs.regridded_table(data, cards, *grid) for data, cards in old.tables),
        stack=dataclasses.replace(old.stack, voxel=voxel, origin=origin),
        resolution=dots and Resolution(factor * dots.across, factor * dots.down, dots.unit),
        geo=geotiff.regridded(old.geo, *grid),
    )
    if factor > 1 and old.header and wcs.is_per_pixel(old.header):
        pixels = pixels / factor**2  # An old pixel's flux is divided among the new ones.
    return picture.but(pixels=pixels, metadata=metadata)


def _description(origin: Origin, top: int, left: int, factor: int) -> Any:
    """The source file's description for the new grid, without any regions drawn on the old."""
    if origin.kind == "ome":
        from lpdip.io import ome

        return ome.regridded(origin.description, factor)
    if origin.kind == "zarr":
        return ome_zarr.regridded(origin.description, top, left, factor)
    if origin.kind != "imagej":
        return origin.description
    entries = {k: v for k, v in origin.description.items() if k not in ("ROI", "Overlays")}
    starts = {"xorigin": left, "yorigin": top}
    return entries | {k: factor * (entries[k] - starts[k]) for k in starts if k in entries}
