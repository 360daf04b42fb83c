"""What the commands on plain images share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lpdip import checks
from lpdip.io import Picture, fits, geotiff, ome_zarr, read_pictures
from lpdip.io.files import is_store, reading, suffix_of
from lpdip.io.formats import CAMERA_SUFFIXES, FORMATS, JPEG, READABLE, TIFF
from lpdip.io.geometry import Crop, cropped, regridded
from lpdip.pipeline.frames import Frames, is_stored
from lpdip.pipeline.sampling import planes_of

MOST_REMARKS = 6  # Enough for each channel and the notes, but not for each time point.


def read_images(path: Path, crop: list[int] | None = None) -> list[Picture]:
    """A file's upright pictures, if it is not known to be a mosaic."""
    if crop and is_store(path):  # The whole may not fit in memory.
        with reading(path, "Zarr"):
            array, whole = ome_zarr.opened(path)
        part, (rows, columns) = cropped(whole, Crop(*crop)), Crop(*crop).within(array.shape[-2:])
        checks.require_memory(part.pixels.nbytes, "the crop")
        with reading(path, "Zarr"):
            return [Picture.of_stack(array[..., rows, columns], part.metadata.stack)]
    pictures = [picture.upright() for picture in read_pictures(path)]
    header = pictures[0].metadata.header
    if header is not None and not pictures[0].has_channels and fits.named_pattern(header):
        raise ValueError(f"{path} is a mosaic, by its header: `lpdip demosaic` denoises it")
    return [cropped(picture, Crop(*crop)) for picture in pictures] if crop else pictures


def empty_floats(picture: Picture) -> Picture:
    """A picture of the same shape for a result, whose pixels are unset but for any opacity."""
    dtype = np.result_type(picture.pixels, np.float32)
    checks.require_memory(picture.pixels.size * dtype.itemsize, "the result")
    pixels = np.empty(picture.pixels.shape, dtype)
    if picture.has_alpha:
        pixels[..., -1] = picture.pixels[..., -1]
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
    row_axis = len(source.size) - 2

    def enlarged(mask: np.ndarray) -> np.ndarray:
        return mask if factor == 1 else mask.repeat(factor, row_axis).repeat(factor, row_axis + 1)

    filled = None
    if (no_data := geotiff.gaps(source)) is not None:
        pixels[enlarged(no_data)] = np.nan
    elif source.pixels.dtype.kind == "f" and (missing := _missing_floats(source)).any():
        # If the result is huge there too, those readings were the data, and no fill value.
        filled = enlarged(missing) & is_ordinary(pixels)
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


def suffix_for(source: Path) -> str:
    """The source's own, unless that format loses detail or cannot be written."""
    suffix = ".zarr" if is_store(source) else suffix_of(source).removesuffix(".fz")
    if FORMATS.get(suffix, JPEG) is not JPEG:
        return suffix
    if suffix in READABLE and READABLE[suffix].module == "microscopes":
        return ".ome.tif"
    return ".tif" if READABLE.get(suffix) is TIFF or suffix in CAMERA_SUFFIXES else ".png"


def sample_of(view: Any) -> np.ndarray:
    """Enough of a part to measure its noise on, if it is in a store and has its channels last."""
    return planes_of(Frames(view, view.ndim - 1)) if is_stored(view) else view


def on_step(report: Callable[[float], None]) -> Callable[[Any], None]:
    """The `callback` of `demosaic` and `restore`."""
    return lambda step: report(step.fraction)


def part_of(report: Callable[[float], None], index: int, count: int) -> Callable[[float], None]:
    """The progress of one of `count` equal pieces, reported as that of the whole."""
    return lambda fraction: report((index + fraction) / count)


def summary(remarks: list[str]) -> str:
    """The first few that differ."""
    distinct = list(dict.fromkeys(filter(None, remarks)))
    return "; ".join(
        distinct if len(distinct) <= MOST_REMARKS else [*distinct[:MOST_REMARKS], "..."]
    )
