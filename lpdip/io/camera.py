"""Camera raw files, through rawpy. LibRaw decodes the readings, and does nothing to them."""

import contextlib
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import JpegImagePlugin

from lpdip.io import exif
from lpdip.io.colour import CLIPPED, SRGB_TO_XYZ, Camera
from lpdip.io.files import Refused, require
from lpdip.io.levels import subtract_black
from lpdip.io.limits import check_claim
from lpdip.io.picture import Metadata
from lpdip.sensor import CFA

PERIOD = 48  # a multiple of the side of every pattern that LibRaw knows
STRIDE = 5  # prime to the period, so that a sample meets every site
ORIENTATION_OF_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)


def read(
    path: Path, black: np.ndarray | None, white: float | None
) -> tuple[np.ndarray, CFA, Camera, Metadata]:
    """The visible readings less black, as float32, and what is needed to develop them."""
    rawpy = require("rawpy", "reading a camera raw file")
    # By name: given a file object, rawpy frees its bytes too early for the preview.
    with rawpy.imread(str(path)) as raw:
        check_claim((raw.sizes.raw_height, raw.sizes.raw_width), 6)
        if raw.raw_type != rawpy.RawType.Flat or raw.num_colors < 3:
            raise Refused("is not a colour mosaic: it is monochrome, or already demosaiced")
        sizes = raw.sizes
        if raw.raw_image_visible.shape != (sizes.height, sizes.width):
            raise Refused("is from a sensor with a diagonal grid, which lpdip does not handle")
        # rawpy's own raw_pattern counts from the masked border, and misreads X-Trans there.
        rows, columns = np.indices((PERIOD, PERIOD))
        sites = np.vectorize(raw.raw_color)(rows + sizes.top_margin, columns + sizes.left_margin)
        black = np.array(raw.black_level_per_channel)[sites] if black is None else black
        readings = subtract_black(raw.raw_image_visible, black)
        top = _white_level(raw) if white is None else white
        if top <= black.max():
            raise Refused(f"has a white level of {top:g}, not above its black of {black.max():g}")
        span = float(top - black.max())
        colours = sites if raw.num_colors == 4 else np.where(sites == 3, 1, sites)
        metadata = Metadata(_tags(path, raw), orientation=ORIENTATION_OF_FLIP[sizes.flip & 7])
        responses, balance, daylight, to_srgb = _colours(raw)
        saturation = _saturation(readings, colours, span)
        if raw.num_colors == 4:
            _whiten_highlights(readings, CFA(responses[colours]), saturation * span)
        camera = Camera(span, saturation, balance, daylight, to_srgb, sizes.pixel_aspect)
    return readings, CFA(responses[colours]).shortest(), camera, metadata


def _white_level(raw: Any) -> float:
    """The sensor's own limit, where the file gives one that is a little below its format's."""
    own = min(raw.camera_white_level_per_channel or [0])
    return own if raw.white_level / 2 < own < raw.white_level else raw.white_level


def _saturation(readings: np.ndarray, colours: np.ndarray, white: float) -> float:
    """Many sensors clip below their stated white. Then every colour peaks at the same level."""
    rows, columns = STRIDE * np.array(np.nonzero(readings[::STRIDE, ::STRIDE] > 0.75 * white))
    peaks = np.zeros(colours.max() + 1, np.float32)
    np.maximum.at(peaks, colours[rows % PERIOD, columns % PERIOD], readings[rows, columns])
    return min(float(peaks.min()) / white, 1.0) if peaks.min() > 0.99 * peaks.max() else 1.0


def _whiten_highlights(readings: np.ndarray, cfa: CFA, saturation: float) -> None:
    """Beside a saturated reading, cap the others at what white gives.

    Three filters are capped after denoising. Four cannot be, since by then they are mixed.
    """
    from scipy import ndimage

    near = ndimage.maximum_filter(readings >= CLIPPED * saturation, 3)
    of_white = (saturation * cfa.filters.sum(axis=1)).astype(np.float32)
    np.minimum(readings, of_white[cfa.indices(readings.shape)], out=readings, where=near)


def _colours(raw: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each filter's response to three primaries, their two balances, and their matrix to sRGB."""
    count = raw.num_colors
    daylight = _gains(raw.daylight_whitebalance[:count], np.ones(count))
    balance = _gains(raw.camera_whitebalance[:count], daylight)
    own = raw.color_matrix  # LibRaw too prefers the file's own, where it is plausible
    if own[0, 0] > 0.125 or (count == 4 and own.any()):
        from_srgb = np.linalg.pinv(own[:, :count].astype(float))
    elif raw.rgb_xyz_matrix.any():  # from LibRaw's table of cameras
        from_srgb = raw.rgb_xyz_matrix[:count] @ SRGB_TO_XYZ
    elif count == 3:
        from_srgb = np.linalg.inv(_hidden_matrix(raw))
    else:
        raise Refused("has four filter colours, but no matrix that says what they are")
    from_srgb = from_srgb / from_srgb.sum(axis=1, keepdims=True)
    if count == 3:
        return np.eye(3), balance, daylight, np.linalg.inv(from_srgb)
    # Four filters are four mixtures of three primaries: here, of balanced sRGB itself.
    return from_srgb / balance[:, None], np.ones(3), np.ones(3), np.eye(3)


def _hidden_matrix(raw: Any) -> np.ndarray:
    """For some cameras LibRaw has a matrix that it does not show, so develop a test pattern."""
    spaces, black = require("rawpy", "a colour matrix").ColorSpace, max(raw.black_level_per_channel)
    low, high = (int(black + share * (raw.white_level - black)) for share in (0.35, 0.45))
    raw.raw_image[:] = np.random.default_rng(0).integers(low, high + 1, raw.raw_image.shape, "u2")
    plain = {"half_size": True, "user_wb": [1] * 4, "gamma": (1, 1), "no_auto_bright": True}
    own, srgb = (
        raw.postprocess(output_color=space, output_bps=16, **plain)[:16].reshape(-1, 3)
        for space in (spaces.raw, spaces.sRGB)
    )
    return np.linalg.lstsq(own.astype(float), srgb.astype(float))[0].T


def _gains(values: list[float], otherwise: np.ndarray) -> np.ndarray:
    gains = np.array(values, float)
    return gains / gains.min() if np.all(np.isfinite(gains) & (gains > 0)) else otherwise


def _tags(path: Path, raw: Any) -> dict[str, Any]:
    """EXIF from LibRaw, then from the preview, then from the file itself if it is a TIFF."""
    shot, lens = raw.other, raw.lens
    known = {
        "ISOSpeedRatings": min(round(shot.iso_speed), 65535),
        "ExposureTime": shot.shutter_speed,
        "FNumber": round(shot.aperture, 1),
        "FocalLength": round(shot.focal_length, 1),
        "DateTimeOriginal": shot.timestamp.year > 1970 and f"{shot.timestamp:%Y:%m:%d %H:%M:%S}",
        "Artist": shot.artist.strip(),
        "LensMake": lens.make,
        "LensModel": lens.model,
    }
    tags = {name: value for name, value in known.items() if value}
    with contextlib.suppress(Exception):  # most formats have just one of the two
        preview = JpegImagePlugin.JpegImageFile(io.BytesIO(raw.extract_thumb().data))
        tags |= exif.parse(preview.getexif()).exif
    with contextlib.suppress(Exception):
        tags |= exif.of_tiff(path).exif
    return {name: value for name, value in tags.items() if value or name not in known}
