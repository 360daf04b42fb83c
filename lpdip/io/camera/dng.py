"""Reading a DNG, through tifffile.

LibRaw is not used, since it loses floats, larger filter patterns, detailed black levels and
opcodes.
"""

import contextlib
import itertools
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from lpdip.io import exif
from lpdip.io.camera import calibration, opcodes
from lpdip.io.camera.frame import NOT_A_GRID, Frame, crop_within, white_above
from lpdip.io.camera.tags import CALIBRATION, OVER_ACTIVE_AREA, RENDERING, Tags
from lpdip.io.files import Refused
from lpdip.io.levels import subtract_black
from lpdip.io.limits import check_claim
from lpdip_kernels.host import thread_count

NEWEST = (1, 7, 1, 0)  # The newest version of DNG that this module follows.
GOPRO_VC5 = 9  # The Compression code of GoPro's GPR files.


def is_dng(path: Path) -> bool:
    """Whether the file's contents are a DNG. Whatever tifffile cannot open is left to LibRaw."""
    with contextlib.suppress(Exception), open(path, "rb") as file:
        if file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):  # TIFF or BigTIFF.
            with tifffile.TiffFile(path) as tiff:
                return "DNGVersion" in tiff.pages.first.tags
    return False


def read(path: Path, black: np.ndarray | None, white: float | None) -> Frame:
    with tifffile.TiffFile(path) as tiff:
        page = _raw_page(tiff)
        tags = Tags(page)
        planes = _planes(tags) if page.photometric == tifffile.PHOTOMETRIC.CFA else None
        on_stored, on_linear, deferred = _opcodes(tags, path)
        stored = _decode(page, tags, on_stored, planes)
        is_float = page.dtype.kind == "f"
        whites = tags.numbers("WhiteLevel", 1 if is_float else 2**page.bitspersample - 1)
        whites = whites if white is None else np.array([white])
        readings, span = _levelled(stored, tags, black, whites)

        count = readings.shape[2] if planes is None else planes.max() + 1
        from_srgb = np.ones((1, 1)) if count == 1 else calibration.from_srgb(tags, count)
        carried = tags.entries(RENDERING + OVER_ACTIVE_AREA)
        if from_srgb is None:
            if count > 3:
                raise Refused("has four filter colours, but no matrix that says what they are")
            message = f"{path.name} has no colour matrix: its filters are taken as sRGB"
            warnings.warn(message, stacklevel=2)
            from_srgb = np.eye(3)
        elif count == 3:
            carried |= tags.entries(CALIBRATION)
        carried.pop("OpcodeList3", None)
        if deferred:
            carried["OpcodeList3"] = (tifffile.DATATYPE.UNDEFINED, None, opcodes.pack(deferred))
        origin, size = (tags.numbers(f"DefaultCrop{name}", (0, 0)) for name in ("Origin", "Size"))
        scale = tags.numbers("DefaultScale", (1, 1))
        profile = tags.numbers("NoiseProfile")
        has_profile = profile.size in (2, 2 * count) and np.all((profile >= 0) & (profile < 1))
        return Frame(
            readings,
            planes,
            white=span,
            crop=crop_within(readings.shape[:2], origin[::-1], size[::-1]),
            from_srgb=from_srgb,
            daylight=1 / from_srgb.sum(axis=1),
            as_shot=calibration.as_shot(tags, count),
            # The colour space in the EXIF tags is only the preview's.
            metadata=exif.of_page(tiff.pages.first).but(colour={}),
            pixel_aspect=scale[0] / scale[1] if scale.all() else 1.0,
            noise_profile=profile.reshape(-1, 2) if has_profile else None,
            opcodes=on_linear,
            dng_tags=carried,
            is_float=is_float,
            byte_order=tiff.byteorder,
        )


def _raw_page(tiff: tifffile.TiffFile) -> Any:
    """The page of the sensor's readings: the first mosaic, or else the first linear raw image."""
    version = tuple(Tags(tiff.pages.first).data("DNGBackwardVersion"))
    if version > NEWEST:
        raise Refused(f"needs DNG {'.'.join(map(str, version))}, which is newer than lpdip knows")
    pages: list[Any] = [part for page in tiff.pages for part in (page, *(page.pages or ()))]
    full = [page for page in pages if not page.subfiletype]
    if not full:
        raise EOFError("it has only a preview")
    for kind in (tifffile.PHOTOMETRIC.CFA, tifffile.PHOTOMETRIC.LINEAR_RAW):
        if frames := [page for page in full if page.photometric == kind]:
            break
    else:
        raise Refused("holds a finished image, and no readings of a sensor")
    if (samples := frames[0].samplesperpixel) not in (1, 3 if kind.name == "LINEAR_RAW" else 1):
        raise Refused(f"has {samples} colours at each pixel, which lpdip does not handle")
    if len(frames) > 1:
        message = f"{tiff.filename} holds {len(frames)} frames; only the first is read"
        warnings.warn(message, stacklevel=2)
    return frames[0]


def _planes(tags: Tags) -> np.ndarray | None:
    """The plane of each site of the tile, from the active area's corner; None if all are alike."""
    if tags.numbers("CFALayout", 1)[0] != 1:  # Only layout 1 is a rectangular grid.
        raise Refused(NOT_A_GRID)
    tile_shape = tags.numbers("CFARepeatPatternDim", (2, 2)).astype(int)
    colours = tags.numbers("CFAPattern").reshape(tile_shape)
    order = tags.numbers("CFAPlaneColor", np.unique(colours)).tolist()
    if (count := len(np.unique(colours))) == 2:
        raise Refused("has only two filter colours, so it is not a colour mosaic")
    return np.vectorize(order.index)(colours) if count > 1 else None


def _opcodes(tags: Tags, path: Path) -> tuple[list[opcodes.Opcode], ...]:
    """The opcodes in three lists, by when they apply.

    The first is for the stored values, and the second for the linear readings. The third is not
    applied here, but passed on to a raw developer in a DNG of the result.
    """
    first, second, third = (opcodes.parse(tags.data(f"OpcodeList{n}"), n) for n in (1, 2, 3))
    for opcode in first + second:
        if not opcode.is_pointwise:
            if not opcode.is_optional:
                raise Refused(f"needs {opcode.name} on its mosaic, which lpdip cannot apply")
            warnings.warn(f"{path.name}: its optional {opcode.name} is not applied", stacklevel=2)
    # List 3 is for after demosaicing, but its opcodes before the first warp can as well come first.
    early = list(itertools.takewhile(lambda opcode: opcode.is_pointwise, third))
    first, second = ([op for op in listed if op.is_pointwise] for listed in (first, second))
    return first, second + early, third[len(early) :]


def _decode(
    page: Any, tags: Tags, on_stored: list[opcodes.Opcode], planes: np.ndarray | None
) -> np.ndarray:
    """The values of the active area, after the opcodes `on_stored` and any linearisation table."""
    # 10 bytes a sample allow for its stored value and two float32 copies.
    check_claim((page.imagelength, page.imagewidth), 10 * page.samplesperpixel)
    ends = np.add(page.dataoffsets, page.databytecounts)
    if ends.max() > page.parent.filehandle.size or not all(page.databytecounts):
        raise EOFError("some of its data is missing")
    if tags.numbers("SubTileBlockSize", 1).max() > 1:
        raise Refused("is stored in sub-tile blocks, which lpdip does not handle")
    if page.compression == GOPRO_VC5:
        raise Refused("has GoPro's own compression: convert it to DNG first")
    if page.bitspersample == 24 and page.predictor != 1:
        raise Refused("holds compressed 24-bit floats: save it with 16 or 32 bits")
    values = page.asarray(maxworkers=thread_count())
    if planes is None:
        has_samples = "S" in page.axes
        values = np.moveaxis(values, page.axes.index("S"), 2) if has_samples else values[..., None]
    # An interleaved file stores every n-th row or column together, like the fields of a video.
    for axis, name in enumerate(("RowInterleaveFactor", "ColumnInterleaveFactor")):
        if (fields := int(tags.numbers(name, 1)[0])) > 1:
            order = np.argsort(np.arange(values.shape[axis]) % fields, kind="stable")
            values = values.take(np.argsort(order), axis)
    if on_stored:
        values = values.astype(np.float32)
        opcodes.apply(on_stored, values, planes, 1)
    top, left, bottom, right = tags.numbers("ActiveArea", (0, 0, *values.shape[:2])).astype(int)
    values = values[top:bottom, left:right]
    if (table := tags.numbers("LinearizationTable").astype(np.float32)).size:
        linear = table.take(np.nan_to_num(values).astype(np.int32), mode="clip")
        values = np.where(np.isnan(values), values, linear) if on_stored else linear
    return values


def _levelled(
    stored: np.ndarray, tags: Tags, black: np.ndarray | None, whites: np.ndarray
) -> tuple[np.ndarray, float]:
    """The readings less their black level, and the white level on that scale.

    Each sample of a pixel may have its own black and white. All are scaled to the first's range.
    """
    samples = np.atleast_3d(stored)
    count = samples.shape[2]
    tiles = tags.numbers("BlackLevel", 0)
    is_tiled = tiles.size > count
    repeat = tags.numbers("BlackLevelRepeatDim", (2, 2)).astype(int) if is_tiled else (1, 1)
    tiles = np.broadcast_to(tiles.reshape(*repeat, -1), (*repeat, count))
    parts, spans = [], []
    for sample, white in enumerate(np.resize(whites, count)):
        if black is None:
            part, highest = _less_black(samples[..., sample], tags, tiles[..., sample])
        else:
            part, highest = subtract_black(samples[..., sample], black), black.max()
        spans.append(white_above(white, highest))
        if spans[-1] != spans[0]:
            part *= spans[0] / spans[-1]
        parts.append(part)
    return np.dstack(parts) if count > 1 else parts[0].reshape(stored.shape), spans[0]


def _less_black(stored: np.ndarray, tags: Tags, tile: np.ndarray) -> tuple[np.ndarray, float]:
    """One sample's readings less the tile, row and column blacks; and the highest black level."""
    readings, highest = subtract_black(stored, tile), tile
    for axis, name in enumerate(("BlackLevelDeltaV", "BlackLevelDeltaH")):
        if (deltas := tags.numbers(name)).any():
            readings -= np.expand_dims(deltas.astype(np.float32), 1 - axis)
            period = tile.shape[axis]
            largest = [deltas[start::period].max() for start in range(period)]
            highest = highest + np.expand_dims(largest, 1 - axis)
    return readings, highest.max()
