"""Reading TIFF images and stacks, through tifffile: plain, OME, ImageJ, LSM and GeoTIFF.

A file is a chain of *pages*, each one plane. tifffile groups the pages of one image or stack into a
*series*, whose `keyframe` is the page with the tags that they share.
"""

import dataclasses
import warnings
from collections.abc import Hashable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from lpdip.io import exif, geotiff, imagej, ome
from lpdip.io.files import Refused
from lpdip.io.limits import check_claim
from lpdip.io.picture import Picture, Resolution, white_of
from lpdip.io.stacks import Origin, Stack, voxel_of
from lpdip.io.tiff_writer import write
from lpdip_kernels.host import thread_count

__all__ = ["read", "write"]

# In these kinds of file, a palette only says how to display the values, which are measurements.
MICROSCOPES = ("ome", "imagej", "lsm", "stk")


def read(path: Path) -> list[Picture]:
    """The file's full-size images. Those of one shape and kind are stacked along an axis R."""
    # Micro-Manager's files are OME too, and are read as such. With `is_uniform`, tifffile would
    # look at three pages and assume that all the others are like them.
    with tifffile.TiffFile(path, is_mmstack=False, is_uniform=False) as tiff:
        _check_chain(tiff)
        if tiff.is_ome:  # Check now, before tifffile lists every plane that the XML claims.
            ome.check_claims(tiff.ome_metadata or "")
        series = _full_size_series(tiff)
        _check_whole(tiff, series)
        groups: dict[Hashable, list[tuple[Any, Stack]]] = {}
        for part, stack in zip(series, _stacks(tiff, series), strict=True):
            page = part.keyframe
            place = repr((stack.voxel, _resolution(page), geotiff.of_page(page)))
            key = part.shape, part.dtype, stack.axes, page.photometric, place
            groups.setdefault(key, []).append((part, stack))
        pictures = [_picture(*zip(*group, strict=True)) for group in groups.values()]
        return [_with_gdal_masks(pictures[0], tiff, path), *pictures[1:]]


def _with_gdal_masks(picture: Picture, tiff: tifffile.TiffFile, path: Path) -> Picture:
    """`picture` with the missing pixels that GDAL records outside the image's own page.

    A mask may be in a separate page or a ".msk" file, and a no-data value in an ".aux.xml" file.
    """
    notes = Path(f"{path}.aux.xml")
    if notes.is_file() and (text := ElementTree.parse(notes).findtext("PAMRasterBand/NoDataValue")):
        geo = picture.metadata.geo | {geotiff.NO_DATA: text}
        picture = picture.but(metadata=picture.metadata.but(geo=geo))
    masks = [x.asarray() for x in tiff.series if x.keyframe.is_mask and not x.keyframe.is_reduced]
    if (sidecar := Path(f"{path}.msk")).is_file():
        masks.append(tifffile.imread(sidecar))
    for mask in masks:
        if mask.shape != picture.size:
            warnings.warn(
                f"{path}: a mask of another shape, {mask.shape}, is left out", stacklevel=2
            )
            continue
        picture = geotiff.masked(picture, (mask[..., None] if picture.has_channels else mask) == 0)
    return picture


def _full_size_series(tiff: tifffile.TiffFile) -> list[Any]:
    """The file's series, without thumbnails, masks and the reduced levels of a pyramid."""
    series = []
    for part in tiff.series:
        # Among plain pages, tifffile takes any image of half the size for a pyramid's level.
        others = [x for x in part.levels[1:] if part.kind == "generic" and not x.keyframe.is_subifd]
        series += [each for each in (part, *others) if not each.keyframe.is_reduced]
    if not (series := [part for part in series or tiff.series if not part.keyframe.is_mask]):
        raise ValueError("no image found")
    return series


def _check_chain(tiff: tifffile.TiffFile) -> None:
    """Raise unless the last page that tifffile found ends the chain of pages.

    Each page points to the next. tifffile stops silently at a pointer that is invalid or loops.
    """
    file = tiff.filehandle
    file.seek(tiff.pages.next_page_offset or file.size)
    if any(file.read(tiff.tiff.offsetsize)):
        raise EOFError("its chain of pages is broken")


def _check_whole(tiff: tifffile.TiffFile, series: list[Any]) -> None:
    """Raise if pages or data are missing. tifffile would skip them, or read zeros."""
    file = tiff.filehandle
    for part in series:
        pages = list(part.pages) if part.kind == "ome" else [part.pages[-1]]
        if lost := sum(page is None for page in pages):
            raise Refused(
                f"lacks {lost} of the {len(pages)} planes that it describes: "
                "the other files of its set are missing, or it was not finished"
            )
        ends = map(sum, zip(pages[-1].dataoffsets, pages[-1].databytecounts, strict=False))
        if pages[-1].parent is tiff and max(ends, default=0) > file.size:
            raise EOFError("its data runs past the end of the file")


def _stacks(tiff: tifffile.TiffFile, series: list[Any]) -> list[Stack]:
    """What the file's description says of each series."""
    kind = series[0].kind
    fields: list[dict[str, Any]] = [{}] * len(series)
    origins = [Origin(kind)] * len(series)
    # tifffile labels a last axis of length 1 as unknown (Q). It is a single sample (S).
    axes = [part.axes.upper().replace("YXQ", "YXS") for part in series]
    if kind == "ome":
        xml = tiff.ome_metadata or ""
        found, absent = ome.describe(xml, series)
        origins = [Origin(kind, description=xml, images=(number,)) for number, _ in found]
        fields = [calibration for _, calibration in found]
        if absent:
            message = f"{tiff.filename} describes {absent} more image(s), in files that are missing"
            warnings.warn(message, stacklevel=2)
    elif kind == "imagej":
        entries = tiff.imagej_metadata or {}
        origins = [Origin(kind, description=entries)]
        fields = [imagej.describe(entries, _resolution(series[0].keyframe))]
    elif kind == "lsm":
        fields = [_lsm_calibration(tiff.lsm_metadata or {})] * len(series)
    elif kind == "shaped" and len(notes := tiff.shaped_metadata or ()) == len(tiff.series):
        numbers = {id(part): number for number, part in enumerate(tiff.series)}
        origins = [Origin(kind, description=notes, images=(numbers[id(x)],)) for x in series]
    elif kind == "generic" and (tiff.is_ome or tiff.is_imagej):
        # The pages may be channels or times, so they are not taken for a volume.
        axes = [letters.replace("I", "R") for letters in axes]
        warnings.warn(
            f"{tiff.filename} does not hold the stack that it describes, and may be only a part: "
            "its pages are read as separate images",
            stacklevel=2,
        )
    return [
        Stack(letters, origin=origin, **known)
        for letters, origin, known in zip(axes, origins, fields, strict=True)
    ]


def _lsm_calibration(info: dict[str, Any]) -> dict[str, Any]:
    sizes = {axis: (float(info.get(f"VoxelSize{axis}", 0)), "m") for axis in "XYZ"}
    names = tuple(info.get("ChannelColors", {}).get("ColorNames", ()))
    return voxel_of(sizes) | {"interval": info.get("TimeIntervall") or None, "channel_names": names}


def _picture(parts: tuple[Any, ...], stacks: tuple[Stack, ...]) -> Picture:
    """One picture from series that are alike, with any palette or inverted grey undone."""
    page, stack = parts[0].keyframe, stacks[0]
    photometric = _photometric(page, stack)
    pixels = _pixels(parts, stack)
    axes = f"R{stack.axes}" if len(parts) > 1 else stack.axes
    has_white = pixels.dtype.kind in "bu" and page.bitspersample <= 16
    white = 2**page.bitspersample - 1 if has_white else None
    extras = page.extrasamples if stack.channel == "S" else ()
    last = extras[-1] if extras else EXTRASAMPLE.UNSPECIFIED
    geo = geotiff.of_page(page)
    if page.compression == tifffile.COMPRESSION.LERC and np.isnan(pixels).any():
        geo.setdefault(geotiff.NO_DATA, "nan")  # LERC's masks declare those pixels missing.
    alpha, premultiplied = last != EXTRASAMPLE.UNSPECIFIED, last == EXTRASAMPLE.ASSOCALPHA
    if photometric == PHOTOMETRIC.PALETTE:
        if stack.channel:
            raise Refused("has a palette and further samples: convert it to RGB first")
        pixels, axes, photometric = _expanded(pixels, parts), f"{axes}S", PHOTOMETRIC.RGB
        white = white_of(pixels.dtype)
        geo.pop(geotiff.NO_DATA, None)  # That value was an index into the palette.
    elif photometric == PHOTOMETRIC.MINISWHITE and white:
        greys = pixels[..., : pixels.shape[-1] - len(extras)]
        greys ^= pixels.dtype.type(white)
        photometric = PHOTOMETRIC.MINISBLACK
    if white and (level := exif.recorded_white(page.software, page.tags.valueof("WhiteLevel"))):
        white = min(level, white)

    options = _options(page, stack, photometric)
    images = tuple(number for each in stacks for number in each.origin.images)
    origin = dataclasses.replace(
        stack.origin, shape=pixels.shape, white=white, images=images, options=options
    )
    stack = dataclasses.replace(stack, axes=axes, origin=origin)
    metadata = exif.of_page(page).but(
        profile=page.iccprofile, resolution=_resolution(page), stack=stack, geo=geo
    )
    return Picture(pixels, bool(stack.channel), alpha, white, None, metadata, premultiplied)


def _pixels(parts: tuple[Any, ...], stack: Stack) -> np.ndarray:
    """The pixels, with channels last, and with a new first axis if there are several `parts`."""
    first, several = parts[0], len(parts) > 1
    channel = stack.axes.index(stack.channel) if stack.channel else None
    size = tuple(length for axis, length in enumerate(first.shape) if axis != channel)
    channels = 1 if channel is None else first.shape[channel]
    check_claim((len(parts), *size) if several else size, channels * first.dtype.itemsize)
    if first.dtype.kind not in "buif":
        raise Refused(f"holds {first.dtype}, not real numbers")
    arrays = [part.asarray(maxworkers=thread_count()) for part in parts]
    if arrays[0].shape != first.shape:
        raise EOFError("its pages do not fill the stack that it describes")
    if first.keyframe.compression == tifffile.COMPRESSION.LERC and first.dtype.kind == "f":
        for part, array in zip(parts, arrays, strict=True):
            _restore_lerc_gaps(part, array)
    arrays = arrays if channel is None else [np.moveaxis(each, channel, -1) for each in arrays]
    return np.stack(arrays) if several else arrays[0]


def _restore_lerc_gaps(part: Any, array: np.ndarray) -> None:
    """Put NaN back in `array`. LERC keeps it as a mask in each block, which tifffile drops."""
    key = part.keyframe
    for page, planes in zip(part.pages, array.reshape(-1, *key.shaped), strict=True):
        blocks = page.parent.filehandle.read_segments(page.dataoffsets, page.databytecounts)
        for data, index in blocks:
            valid = imagecodecs.lerc_decode(data, masks=True)[1] if data else None
            if valid is not None:
                _, (sample, depth, top, left, _), shape = key.decode(None, index)
                block = planes[sample, depth, top : top + shape[1], left : left + shape[2]]
                # One mask serves all the samples of a pixel, or else each has its own.
                valid = np.moveaxis(valid.reshape(-1, *valid.shape[-2:]), 0, -1)
                np.copyto(block, np.nan, where=~valid[: len(block), : block.shape[1]])


def _expanded(indices: np.ndarray, parts: tuple[Any, ...]) -> np.ndarray:
    """The RGB colours of `indices`, each page's from that page's own palette."""
    palettes = np.array([page.aspage().colormap.T for part in parts for page in part.pages])
    if palettes.max() <= 255:  # TIFF's palettes have 16 bits, but some old programs wrote 8.
        palettes = palettes.astype(np.uint8)
    pages = indices.reshape(len(palettes), -1).astype(np.uint16)
    return palettes[np.arange(len(palettes))[:, None], pages].reshape(*indices.shape, 3)


def _photometric(page: Any, stack: Stack) -> int:
    """The PhotometricInterpretation of the decoded pixels. Raises for CMYK, Lab and the like."""
    photometric = page.tags.valueof("PhotometricInterpretation", PHOTOMETRIC.MINISBLACK)
    if stack.origin.kind in MICROSCOPES and stack.channel != "S":
        return PHOTOMETRIC.MINISBLACK  # An inverted palette does not change the values.
    if photometric == PHOTOMETRIC.YCBCR and page.compression == tifffile.COMPRESSION.JPEG:
        return PHOTOMETRIC.RGB  # The JPEG decoder converts it.
    if photometric == PHOTOMETRIC.CFA:
        return PHOTOMETRIC.MINISBLACK
    if photometric > PHOTOMETRIC.PALETTE:
        name = "CMYK" if photometric == PHOTOMETRIC.SEPARATED else PHOTOMETRIC(photometric).name
        raise Refused(f"is {name}: convert it to RGB first")
    return photometric


def _options(page: Any, stack: Stack, photometric: int) -> dict[str, Any]:
    """The arguments of `TiffWriter.write` with which a result is displayed as this page is."""
    options: dict[str, Any] = {"photometric": photometric}
    if stack.channel == "S" and page.extrasamples:
        options["extrasamples"] = page.extrasamples
    if stack.origin.kind == "imagej" and stack.channel != "S":
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            options["photometric"] = PHOTOMETRIC.MINISWHITE
        elif np.shape(page.colormap) == (3, 256):
            options["colormap"] = page.colormap
    return options


def _resolution(page: Any) -> Resolution | None:
    fractions = [page.tags.valueof(f"{axis}Resolution") for axis in "XY"]
    if not all(isinstance(each, tuple) and len(each) == 2 and min(each) > 0 for each in fractions):
        return None
    across, down = (numerator / denominator for numerator, denominator in fractions)
    return Resolution(across, down, int(page.resolutionunit) or 1)
