"""A plain image's way through a command: from its file to floats, and back to a result.

A *gap* is a missing pixel: NaN, a GeoTIFF's no-data value, or a huge fill value. The methods fill
gaps in, and the result records where they were, so that its file can mark them again.
"""

from pathlib import Path
from typing import Any

import numpy as np

from lpdip import checks
from lpdip.io import Picture, fits, geotiff, ome_zarr, read_pictures
from lpdip.io.files import is_store, reading
from lpdip.io.geometry import Crop, cropped, regridded

OVERSHOOT = 0.02  # Clipping this fraction of full scale loses only ringing and noise.


def read_images(path: Path, crop: Crop | None = None) -> list[Picture]:
    """A file's upright pictures. Raises if it is known to be a mosaic."""
    if crop and is_store(path):  # The whole may not fit in memory.
        with reading(path, "Zarr"):
            array, whole = ome_zarr.opened(path)
        part, (rows, columns) = cropped(whole, crop), crop.within(array.shape[-2:])
        checks.require_memory(part.pixels.nbytes, "the crop")
        with reading(path, "Zarr"):
            return [Picture.of_stack(array[..., rows, columns], part.metadata.stack)]
    pictures = [picture.upright() for picture in read_pictures(path)]
    if fits.is_mosaic(pictures[0]):
        raise ValueError(f"{path} is a mosaic, by its header: `lpdip demosaic` denoises it")
    return [cropped(picture, crop) for picture in pictures] if crop else pictures


def enlarged_shape(picture: Picture, factor: int) -> tuple[int, ...]:
    """The shape of its pixels with `factor` times as many rows and columns."""
    sides = zip(picture.axes, picture.pixels.shape, strict=True)
    return tuple(factor * side if axis in "YX" else side for axis, side in sides)


def _enlarged(values: np.ndarray, picture: Picture, factor: int) -> np.ndarray:
    """`values`, which lie on the picture's grid, with each repeated `factor` times both ways."""
    row_axis = len(picture.size) - 2
    return values if factor == 1 else values.repeat(factor, row_axis).repeat(factor, row_axis + 1)


def empty_floats(picture: Picture, factor: int = 1) -> Picture:
    """A picture for a result, `factor` times as dense. Its pixels are unset but for any opacity."""
    dtype = np.result_type(picture.pixels, np.float32)
    checks.require_memory(picture.pixels.size * factor**2 * dtype.itemsize, "the result")
    pixels = np.empty(enlarged_shape(picture, factor), dtype)
    if picture.has_alpha:
        pixels[..., -1] = _enlarged(picture.pixels[..., -1], picture, factor)
    return picture.but(pixels=pixels)


def as_floats(picture: Picture) -> Picture:
    """A copy to work on, with NaN wherever a GeoTIFF has no data."""
    pixels = empty_floats(picture).pixels
    pixels[...] = picture.pixels
    if (missing := geotiff.gaps(picture)) is not None:
        pixels[missing] = np.nan
    if picture.metadata.geo and picture.has_alpha and not picture.premultiplied:
        pixels[pixels[..., -1] == 0, :-1] = np.nan  # GDAL takes a band of opacity for the mask.
    return picture.but(pixels=pixels)


def result_of(source: Picture, pixels: np.ndarray, software: str, factor: int = 1) -> Picture:
    """Restored `pixels`, `factor` times as dense, with the source's type, metadata and gaps."""
    filled = None
    if (no_data := geotiff.gaps(source)) is not None:
        pixels[_enlarged(no_data, source, factor)] = np.nan
    elif source.pixels.dtype.kind == "f" and (missing := _missing_floats(source)).any():
        # If the result is huge there too, those readings were the data, and no fill value.
        filled = _enlarged(missing, source, factor) & is_ordinary(pixels)
    result = regridded(source, pixels, factor=factor)
    metadata = result.metadata.but(software=software)
    stored_as = source.stored_as or source.pixels.dtype
    return result.but(stored_as=stored_as, metadata=metadata, filled=filled)


def _missing_floats(picture: Picture) -> np.ndarray:
    """Fill values; and NaN in FITS, GeoTIFF and OME-Zarr. Elsewhere, NaN asks to be filled in."""
    missing, metadata = ~is_ordinary(picture.pixels), picture.metadata
    if metadata.header is not None or metadata.geo or metadata.stack.origin.kind == "zarr":
        return missing
    return missing & np.isfinite(picture.pixels)


def is_ordinary(pixels: np.ndarray) -> np.ndarray:
    """Neither NaN, nor infinite, nor as large as a fill value."""
    limit = np.float32(checks.LEAST_FILL_VALUE)
    return (pixels > -limit) & (pixels < limit)


def overflows(result: Picture) -> bool:
    """Whether restored counts exceed the type that they came in. A photograph clips at white."""
    dtype: np.dtype[Any] = np.dtype(result.stored_as)
    if dtype.kind not in "iu" or result.is_rgb:
        return False
    return np.nanmax(result.pixels) > (1 + OVERSHOOT) * np.iinfo(dtype).max
