"""Reading makers' own raw formats, through rawpy."""

import contextlib
import io
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin

from lpdip.io import exif
from lpdip.io.camera.frame import (
    NOT_A_GRID,
    Frame,
    as_gains,
    crop_within,
    white_above,
)
from lpdip.io.colour import SRGB_TO_XYZ
from lpdip.io.files import Refused, require
from lpdip.io.levels import subtract_black
from lpdip.io.limits import check_claim
from lpdip.io.picture import Metadata
from lpdip.sensor import CFA

PERIOD = 48  # a multiple of the side of every pattern that LibRaw knows
ORIENTATION_OF_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)
PANASONIC_FORMAT = 0x2D  # a tag
# ORF and RW2 are TIFF under another mark, and CR3 holds a small TIFF in its box CMT1.
OWN_TIFF = re.compile(rb"\A(?=IIU\0|IIR[OS]|MMOR|II\*\0|MM\0\*)|CMT1")


def read(path: Path, black: np.ndarray | None, white: float | None) -> Frame:
    # OpenMP keeps a pool for each thread that uses it, and a fork of that thread waits on the pool
    # for ever. So LibRaw gets a thread that ends.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_read, path, black, white).result()


def _rawpy() -> Any:
    return require("rawpy", "reading a camera raw file")


def _read(path: Path, black: np.ndarray | None, white: float | None) -> Frame:
    with _rawpy().RawPy() as raw:
        # By name: given a file object, rawpy frees its bytes too early for the preview.
        raw.open_file(str(path))
        check_claim((raw.sizes.raw_height, raw.sizes.raw_width), 10)
        sizes = raw.sizes
        if raw.raw_image_visible.shape[:2] != (sizes.height, sizes.width):
            raise Refused(NOT_A_GRID)
        is_mosaic = raw.raw_type == _rawpy().RawType.Flat and raw.num_colors > 1
        directory = _first_directory(path)
        metadata = Metadata(
            _tags(path, raw, directory), orientation=ORIENTATION_OF_FLIP[sizes.flip & 7]
        )

        if is_mosaic:
            readings, planes, highest = _mosaic(raw, path, directory, black)
        else:
            (readings, highest), planes = _every_plane(raw, black), None
        span = white_above(_white_level(raw) if white is None else white, highest)
        origin = (
            sizes.crop_top_margin - sizes.top_margin,
            sizes.crop_left_margin - sizes.left_margin,
        )
        crop = crop_within(readings.shape[:2], origin, (sizes.crop_height, sizes.crop_width))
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
    (rows, columns), sizes = np.indices((PERIOD, PERIOD)), raw.sizes
    sites = np.vectorize(raw.raw_color)(rows + sizes.top_margin, columns + sizes.left_margin)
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
    has_two_greens = count == 4 and raw.color_desc == b"RGBG"  # as from pixel shift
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
    """Its blacks and flat field are applied only in developing, which leaves each reading there."""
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
        if found := OWN_TIFF.search(start):
            tiff, tags = start[found.end() :], Image.Exif()
            tags.load((b"II*\0" if tiff[:2] == b"II" else b"MM\0*") + tiff[4:])
            return dict(tags)
    return {}


def _zero_is_bad(tags: dict[int, Any]) -> bool:
    """Panasonic's files, and so some of Leica's, have dead pixels as zero, except in format 5."""
    theirs = PANASONIC_FORMAT in tags or str(tags.get(ExifTags.Base.Make)).startswith("Panasonic")
    return theirs and tags.get(PANASONIC_FORMAT) != 5


def _has_second_frame(path: Path) -> bool:
    rawpy = _rawpy()
    with contextlib.suppress(rawpy.LibRawError), rawpy.RawPy() as raw:
        raw.open_file(str(path))
        raw.set_unpack_params(shot_select=1)
        raw.unpack()
        return True
    return False


def _white_level(raw: Any) -> float:
    """The sensor's own limit, where the file gives one that is a little below its format's."""
    own = min(raw.camera_white_level_per_channel or [0])
    made_up = abs(own - raw.white_level / 1.07) < 1  # by LibRaw, for any Nikon
    return own if raw.white_level / 2 < own < raw.white_level and not made_up else raw.white_level


def _balances(raw: Any, count: int) -> tuple[np.ndarray, np.ndarray | None]:
    """The gains for daylight, and the camera's own."""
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
    own = raw.color_matrix
    if own[0, 0] > 0.125 or (count == 4 and own.any()):  # LibRaw too prefers the file's own
        return np.linalg.pinv(own[:, :count].astype(float))
    if raw.rgb_xyz_matrix.any():  # from LibRaw's table of cameras
        return raw.rgb_xyz_matrix[:count] @ SRGB_TO_XYZ
    if count == 4:
        raise Refused("has four filter colours, but no matrix that says what they are")
    return np.linalg.inv(_hidden_matrix(raw))


def _hidden_matrix(raw: Any) -> np.ndarray:
    """For some cameras LibRaw has a matrix that it does not show, so develop a test pattern."""
    spaces, black = _rawpy().ColorSpace, max(raw.black_level_per_channel)
    low, high = (int(black + share * (raw.white_level - black)) for share in (0.35, 0.45))
    raw.raw_image[:] = np.random.default_rng(0).integers(low, high + 1, raw.raw_image.shape, "u2")
    plain = {"half_size": True, "user_wb": [1] * 4, "gamma": (1, 1), "no_auto_bright": True}
    own, srgb = (
        raw.postprocess(output_color=space, output_bps=16, **plain)[:16].reshape(-1, 3)
        for space in (spaces.raw, spaces.sRGB)
    )
    return np.linalg.lstsq(own.astype(float), srgb.astype(float))[0].T


def _tags(path: Path, raw: Any, directory: dict[int, Any]) -> dict[str, Any]:
    """EXIF from LibRaw, then from the preview, then from the file itself if it is a TIFF."""
    shot, lens = raw.other, raw.lens
    known = {
        "ISOSpeedRatings": min(round(shot.iso_speed), 65535),
        "ExposureTime": shot.shutter_speed,
        "FNumber": round(shot.aperture, 1),
        "FocalLength": round(shot.focal_length, 1),
        "DateTimeOriginal": shot.timestamp.year > 1970 and f"{shot.timestamp:%Y:%m:%d %H:%M:%S}",
        "Artist": shot.artist.strip(),
        **{
            name: str(directory.get(ExifTags.Base[name], "")).strip("\0 ")
            for name in ("Make", "Model")
        },
        "LensMake": lens.make,
        "LensModel": lens.model,
    }
    tags = {name: value for name, value in known.items() if value}
    with contextlib.suppress(Exception):  # most formats have just one of the two
        preview = JpegImagePlugin.JpegImageFile(io.BytesIO(raw.extract_thumb().data))
        tags |= exif.parse(preview.getexif()).exif
    with contextlib.suppress(Exception):
        tags |= exif.of_tiff(path).exif
    return tags
