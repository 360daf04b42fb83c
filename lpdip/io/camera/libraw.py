"""Reading makers' own raw formats, through rawpy."""

import contextlib
import io
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import ExifTags, Image, JpegImagePlugin

from lpdip.io import exif
from lpdip.io.camera.frame import NOT_A_GRID, Frame, as_gains, crop_within, white_above
from lpdip.io.colour import SRGB_TO_XYZ
from lpdip.io.files import Refused, require
from lpdip.io.levels import subtract_black
from lpdip.io.limits import check_claim
from lpdip.io.picture import Metadata
from lpdip.sensor import CFA

PERIOD = 48  # A multiple of the side of every filter pattern that LibRaw knows.
ORIENTATION_OF_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)  # The EXIF orientation for each LibRaw `flip`.
PANASONIC_FORMAT = 0x2D  # The number of Panasonic's RawFormat tag.
# The place where a TIFF structure starts. ORF and RW2 files are TIFF with other first bytes, and a
# CR3 file holds a small TIFF in its box CMT1.
TIFF_START = re.compile(rb"\A(?=IIU\0|IIR[OS]|MMOR|II\*\0|MM\0\*)|CMT1")


def read(path: Path, black: np.ndarray | None, white: float | None) -> Frame:
    # OpenMP keeps a pool for each thread that uses it, and a process forked from that thread hangs
    # on the pool. So LibRaw runs in a thread of its own, which then ends.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_read, path, black, white).result()


def _rawpy() -> Any:
    return require("rawpy", "reading a camera raw file")


def _read(path: Path, black: np.ndarray | None, white: float | None) -> Frame:
    with _rawpy().RawPy() as raw:
        # Given a file object, rawpy would free its bytes before the preview is read.
        raw.open_file(str(path))
        check_claim((raw.sizes.raw_height, raw.sizes.raw_width), bytes_per_pixel=10)
        sizes = raw.sizes
        if raw.raw_image_visible.shape[:2] != (sizes.height, sizes.width):
            raise Refused(NOT_A_GRID)
        is_mosaic = raw.raw_type == _rawpy().RawType.Flat and raw.num_colors > 1
        directory = _first_directory(path)
        orientation = ORIENTATION_OF_FLIP[sizes.flip & 7]
        metadata = Metadata(_tags(path, raw, directory), orientation=orientation)

        if is_mosaic:
            readings, planes, highest_black = _mosaic(raw, path, directory, black)
        else:
            readings, highest_black = _every_plane(raw, black)
            planes = None
        span = white_above(_white_level(raw) if white is None else white, highest_black)
        top = sizes.crop_top_margin - sizes.top_margin
        left = sizes.crop_left_margin - sizes.left_margin
        crop = crop_within(readings.shape[:2], (top, left), (sizes.crop_height, sizes.crop_width))
        from_srgb, daylight, as_shot = np.ones((1, 1)), np.ones(1), None
        if (count := raw.num_colors if is_mosaic else readings.shape[2]) > 1:
            daylight, as_shot = _balances(raw, count)
            from_srgb = _from_srgb(raw, count)
    if _has_second_frame(path):
        warnings.warn(f"{path.name} holds several frames; only the first is read", stacklevel=2)
    return Frame(
        readings, planes, span, crop, from_srgb, daylight, as_shot, metadata, sizes.pixel_aspect
    )


def _mosaic(
    raw: Any, path: Path, directory: dict[int, Any], black: np.ndarray | None
) -> tuple[np.ndarray, Any, float]:
    """The readings, the tile of their planes, and the highest black level."""
    # rawpy's own raw_pattern counts from the masked border, and misreads X-Trans there.
    rows, columns = np.indices((PERIOD, PERIOD))
    sizes = raw.sizes
    sites = np.vectorize(raw.raw_color)(rows + sizes.top_margin, columns + sizes.left_margin)
    # With three colours, LibRaw numbers the second green 3.
    planes = sites if raw.num_colors == 4 else np.where(sites == 3, 1, sites)
    is_flattened = black is None and _is_phase_one(path)
    stored = _phase_one(raw, planes) if is_flattened else raw.raw_image_visible
    black = np.array(raw.black_level_per_channel)[sites] if black is None else black
    readings = subtract_black(stored, black)
    if _zero_is_bad(directory):
        readings[stored == 0] = np.nan
    return readings, planes, black.max()


def _every_plane(raw: Any, black: np.ndarray | None) -> tuple[np.ndarray, float]:
    """The readings of a monochrome or demosaiced file, and the highest black level."""
    stored, count = np.atleast_3d(raw.raw_image_visible), raw.num_colors
    has_two_greens = count == 4 and raw.color_desc == b"RGBG"  # Pixel shift gives these.
    if count not in (1, 3) and not has_two_greens:
        raise Refused(f"has {count} colours at each pixel, which lpdip does not handle")
    tiles = np.reshape(raw.black_level_per_channel, (4, 1, 1)) if black is None else [black] * 4
    parts = [subtract_black(stored[..., plane], tiles[plane]) for plane in range(count)]
    if has_two_greens:
        parts[1] = (parts[1] + parts.pop()) / 2
    return np.dstack(parts), np.max(tiles[:count])


def _is_phase_one(path: Path) -> bool:
    with open(path, "rb") as file:
        start = file.read(32)
    return b"IIII" in start or b"MMMM" in start


def _phase_one(raw: Any, planes: np.ndarray) -> np.ndarray:
    """The corrected mosaic of a Phase One file.

    LibRaw applies its black levels and flat field only while developing it. Linear interpolation
    leaves each reading unchanged in its own channel, from which it is picked out again.
    """
    rgb = raw.postprocess(
        demosaic_algorithm=_rawpy().DemosaicAlgorithm.LINEAR,
        output_color=_rawpy().ColorSpace.raw,
        no_auto_scale=True,
        no_auto_bright=True,
        gamma=(1, 1),
        output_bps=16,
        user_flip=0,
    )
    return np.choose(CFA(np.eye(3)[planes]).indices(rgb.shape[:2]), np.moveaxis(rgb, -1, 0))


def _first_directory(path: Path) -> dict[int, Any]:
    """The main tags, for the formats that keep them near the start of the file."""
    with open(path, "rb") as file:
        start = file.read(2**16)
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        if found := TIFF_START.search(start):
            tiff, tags = start[found.end() :], Image.Exif()
            tags.load((b"II*\0" if tiff[:2] == b"II" else b"MM\0*") + tiff[4:])
            return dict(tags)
    return {}


def _zero_is_bad(tags: dict[int, Any]) -> bool:
    """Whether zero marks a dead pixel, as in Panasonic's (and some Leica) files but format 5."""
    make = str(tags.get(ExifTags.Base.Make))
    is_panasonic = PANASONIC_FORMAT in tags or make.startswith("Panasonic")
    return is_panasonic and tags.get(PANASONIC_FORMAT) != 5


def _has_second_frame(path: Path) -> bool:
    rawpy = _rawpy()
    with contextlib.suppress(rawpy.LibRawError), rawpy.RawPy() as raw:
        raw.open_file(str(path))
        raw.set_unpack_params(shot_select=1)
        raw.unpack()
        return True
    return False


def _white_level(raw: Any) -> float:
    """The level at which the camera says it clips, if plausible, or else the format's maximum."""
    maximum = raw.white_level
    stated = min(raw.camera_white_level_per_channel or [0])
    made_up = abs(stated - maximum / 1.07) < 1  # LibRaw invents this level for any Nikon.
    return stated if maximum / 2 < stated < maximum and not made_up else maximum


def _balances(raw: Any, count: int) -> tuple[np.ndarray, np.ndarray | None]:
    """The gains for daylight, and those of the camera's white balance if the file has them."""
    daylight = as_gains(raw.daylight_whitebalance[:count])
    daylight = np.ones(count) if daylight is None else daylight
    as_shot = as_gains(raw.camera_whitebalance[:count])
    if as_shot is None:
        return daylight, None
    # A multiple exposure is stored already balanced, which LibRaw shows only in developing it.
    raw.dcraw_process(half_size=True, use_camera_wb=True, output_color=_rawpy().ColorSpace.raw)
    if np.ptp(raw.auto_whitebalance[:count]) == 0:
        return daylight / as_shot, np.ones(count)
    return daylight, as_shot


def _from_srgb(raw: Any, count: int) -> np.ndarray:
    """Each plane's response to linear sRGB, from the best matrix that LibRaw has."""
    embedded = raw.color_matrix
    # LibRaw prefers the matrix in the file, and tests in the same way whether there is one.
    if embedded[0, 0] > 0.125 or (count == 4 and embedded.any()):
        return np.linalg.pinv(embedded[:, :count].astype(float))
    if raw.rgb_xyz_matrix.any():  # This is from LibRaw's table of cameras.
        return raw.rgb_xyz_matrix[:count] @ SRGB_TO_XYZ
    if count == 4:
        raise Refused("has four filter colours, but no matrix that says what they are")
    return np.linalg.inv(_hidden_matrix(raw))


def _hidden_matrix(raw: Any) -> np.ndarray:
    """The matrix to sRGB that LibRaw uses for some cameras, but does not expose.

    It is fitted by least squares to random mid-tones, developed with and without the matrix.
    """
    spaces, black = _rawpy().ColorSpace, max(raw.black_level_per_channel)
    low, high = (int(black + level * (raw.white_level - black)) for level in (0.35, 0.45))
    raw.raw_image[:] = np.random.default_rng(0).integers(low, high + 1, raw.raw_image.shape, "u2")
    plain = {"half_size": True, "user_wb": [1] * 4, "gamma": (1, 1), "no_auto_bright": True}
    native, srgb = (
        raw.postprocess(output_color=space, output_bps=16, **plain)[:16].reshape(-1, 3)
        for space in (spaces.raw, spaces.sRGB)
    )
    return np.linalg.lstsq(native.astype(float), srgb.astype(float))[0].T


def _tags(path: Path, raw: Any, directory: dict[int, Any]) -> dict[str, Any]:
    """EXIF tags from LibRaw, overridden by the preview's, and by the file's if it is a TIFF."""
    shot, lens = raw.other, raw.lens
    make, model = (directory.get(tag, "") for tag in (ExifTags.Base.Make, ExifTags.Base.Model))
    known = {
        "ISOSpeedRatings": min(round(shot.iso_speed), 65535),
        "ExposureTime": shot.shutter_speed,
        "FNumber": round(shot.aperture, 1),
        "FocalLength": round(shot.focal_length, 1),
        "DateTimeOriginal": shot.timestamp.year > 1970 and f"{shot.timestamp:%Y:%m:%d %H:%M:%S}",
        "Artist": shot.artist.strip(),
        "Make": str(make).strip("\0 "),
        "Model": str(model).strip("\0 "),
        "LensMake": lens.make,
        "LensModel": lens.model,
    }
    tags = {name: value for name, value in known.items() if value}
    with contextlib.suppress(Exception):  # Most formats have only one of these two sources.
        preview = JpegImagePlugin.JpegImageFile(io.BytesIO(raw.extract_thumb().data))
        tags |= exif.parse(preview.getexif()).exif
    with contextlib.suppress(Exception), tifffile.TiffFile(path) as tiff:
        tags |= exif.of_page(tiff.pages.first).exif
    return tags
