"""TIFF images and stacks, through tifffile."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from lpdip.io import exif
from lpdip.io.files import Refused
from lpdip.io.limits import check_claim
from lpdip.io.picture import Picture
from lpdip_kernels.host import thread_count

IMAGEJ_CALIBRATION = ("spacing", "unit", "finterval")


def read(path: Path) -> Picture:
    with tifffile.TiffFile(path) as tiff:
        parts = _full_size_series(tiff)
        page, axes, shape = parts[0].keyframe, parts[0].axes, parts[0].shape
        meaning = _photometric(page)
        channel = next((axes.index(name) for name in "SC" if name in axes), None)
        size = tuple(length for axis, length in enumerate(shape) if axis != channel)
        channels = 1 if channel is None else shape[channel]
        check_claim((len(parts), *size) if parts[1:] else size, channels * page.dtype.itemsize)
        _check_whole(tiff, parts)
        arrays = [part.asarray(maxworkers=thread_count()) for part in parts]
        arrays = arrays if channel is None else [np.moveaxis(a, channel, -1) for a in arrays]
        pixels = np.stack(arrays) if parts[1:] else arrays[0]
        metadata = exif.of_tiff(path).but(profile=page.iccprofile, calibration=_calibration(tiff))
        known = pixels.dtype.kind in "bu" and page.bitspersample <= 16
        white = 2**page.bitspersample - 1 if known else None
        if meaning == PHOTOMETRIC.PALETTE:
            return Picture(page.colormap.T[pixels], True, False, 65535, None, metadata)
        if meaning == PHOTOMETRIC.MINISWHITE and white:
            pixels = pixels ^ pixels.dtype.type(white)
        last = page.extrasamples[-1] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED
        alpha, premultiplied = last != EXTRASAMPLE.UNSPECIFIED, last == EXTRASAMPLE.ASSOCALPHA
        return Picture(pixels, channel is not None, alpha, white, None, metadata, premultiplied)


def _full_size_series(tiff: tifffile.TiffFile) -> list[Any]:
    """The main image. A stack that was saved a page at a time has one series a page."""
    series = [part for part in tiff.series if not part.keyframe.is_reduced] or tiff.series
    if not series:
        raise ValueError("no image found")
    alike = [s for s in series if (s.shape, s.dtype) == (series[0].shape, series[0].dtype)]
    if len(alike) < len(series):
        message = f"{tiff.filename} holds images of different sizes; only the first size is read"
        warnings.warn(message, stacklevel=2)
    return alike


def _photometric(page: Any) -> int:
    meaning = page.tags.valueof("PhotometricInterpretation", PHOTOMETRIC.MINISBLACK)
    if meaning == PHOTOMETRIC.PALETTE and page.parent.is_imagej:
        return PHOTOMETRIC.MINISBLACK  # ImageJ's palette is only a way to display the values
    decoded_as_rgb = meaning == PHOTOMETRIC.YCBCR and page.compression == tifffile.COMPRESSION.JPEG
    if meaning > PHOTOMETRIC.PALETTE and meaning != PHOTOMETRIC.CFA and not decoded_as_rgb:
        name = "CMYK" if meaning == PHOTOMETRIC.SEPARATED else PHOTOMETRIC(meaning).name
        raise Refused(f"is {name}: convert it to RGB first")
    return meaning


def _check_whole(tiff: tifffile.TiffFile, parts: list[Any]) -> None:
    """tifffile only logs the pages that a truncated file has lost, and reads the rest."""
    file, last = tiff.filehandle, parts[-1].pages[-1]
    file.seek(tiff.pages.next_page_offset or file.size)
    dangling = any(file.read(tiff.tiff.offsetsize))
    ends = map(sum, zip(last.dataoffsets, last.databytecounts, strict=False))
    if dangling or max(ends, default=0) > file.size:
        raise EOFError("its data runs past the end of the file")


def _calibration(tiff: tifffile.TiffFile) -> dict[str, Any]:
    page = tiff.pages.first
    found: dict[str, Any] = {}
    if "XResolution" in page.tags and min(page.resolution) > 0:
        found = {"resolution": page.resolution, "resolutionunit": page.resolutionunit}
    if imagej := tiff.imagej_metadata:
        kept = {name: imagej[name] for name in IMAGEJ_CALIBRATION if name in imagej}
        found["metadata"] = kept | {"axes": tiff.series[0].axes}
    return found


def write(path: Path, picture: Picture) -> None:
    pixels, metadata = picture.pixels, picture.metadata
    if pixels.ndim < 2:
        raise ValueError("a TIFF file cannot hold a 1-D signal: use NPY")
    options = dict(metadata.calibration)
    axes = options.pop("metadata", {}).get("axes", "")
    colours = picture.channels - picture.has_alpha
    imagej = len(axes) == pixels.ndim and pixels.dtype.char in "BHhf" and "S" not in axes
    if imagej:
        options.update(metadata.calibration, imagej=True)
        pixels = np.moveaxis(pixels, -1, axes.index("C")) if "C" in axes else pixels
    else:
        options["photometric"] = "rgb" if colours == 3 else "minisblack"
        if len(picture.size) == 2:
            options["metadata"] = None  # or photo managers would show the shape as a caption
        if picture.has_channels:
            unnamed = colours - (3 if colours == 3 else 1)
            alpha = "assocalpha" if picture.premultiplied else "unassalpha"
            extras = ["unspecified"] * unnamed + [alpha] * picture.has_alpha
            options.update(planarconfig="contig", extrasamples=extras)
    tifffile.imwrite(
        path,
        pixels,
        byteorder="<",
        iccprofile=metadata.profile,
        software=metadata.software,
        extratags=exif.tiff_tags(metadata),
        **options,
    )
    exif.append_to_tiff(path, metadata)
