"""A GeoTIFF's place on the Earth, and the value that marks its missing pixels."""

from typing import Any

import numpy as np

from lpdip import checks
from lpdip.io.picture import Picture

SCALE, TIE_POINTS, MATRIX, KEYS, NO_DATA, RPC = 33550, 33922, 34264, 34735, 42113, 50844
# The type of each tag. The unnamed ones are the keys' values, and GDAL's notes.
TYPES = {KEYS: "H"} | dict.fromkeys((SCALE, TIE_POINTS, MATRIX, RPC, 34736), "d")
TYPES |= dict.fromkeys((NO_DATA, 34737, 42112), "s")
PIXEL_IS_POINT = (1025, 0, 1, 2)  # a key: places count from a pixel's middle, not its corner
# The no-data value is text, so floats match it to within these relative errors.
TOLERANCE = 4 * 2.0**-23  # as GDAL allows
HUGE_TOLERANCE = 1e-5  # The limits of a type are often written with only six digits.


def of_page(page: Any) -> dict[int, Any]:
    found = {tag.code: tag.value for tag in page.tags if tag.code in TYPES}
    return {
        code: value if TYPES[code] == "s" else np.ravel(value).tolist()
        for code, value in found.items()
    }


def tiff_tags(geo: dict[int, Any]) -> list[tuple]:
    """The `extratags` of `tifffile.imwrite`."""
    values = {code: v.encode() if isinstance(v, str) else v for code, v in geo.items()}
    return [(code, TYPES[code], len(value), value, True) for code, value in values.items()]


def regridded(geo: dict[int, Any], top: int, left: int, factor: int) -> dict[int, Any]:
    """For a picture that starts at another pixel, or has `factor` times as many."""
    keys = geo.get(KEYS, ())
    half = 0.5 * any(tuple(keys[k : k + 4]) == PIXEL_IS_POINT for k in range(4, len(keys), 4))
    start = np.array([left, top]) + half / factor - half  # the old place of the new (0, 0)
    moved = {code: np.array(geo[code]) for code in (SCALE, TIE_POINTS, MATRIX, RPC) if code in geo}
    for code, values in moved.items():
        if code == SCALE:
            values[:2] /= factor
        elif code == TIE_POINTS:
            places = values.reshape(-1, 6)[:, :2]
            places[:] = factor * (places - start)
        elif code == MATRIX:
            matrix = values.reshape(4, 4)
            matrix[:, 3] += matrix[:, :2] @ start
            matrix[:, :2] /= factor
        else:  # the offsets and scales of rows and columns, which count from a pixel's middle
            values[2:4] = factor * (values[2:4] - (top, left) + 0.5) - 0.5
            values[7:9] *= factor
    return geo | {code: values.tolist() for code, values in moved.items()}


@np.errstate(over="ignore")
def gaps(picture: Picture) -> np.ndarray | None:
    """Where the pixels are missing, or None if the file has no value for that."""
    pixels, text = picture.pixels, picture.metadata.geo.get(NO_DATA, "")
    try:
        value = float(text.replace(",", "."))  # some programs write their locale's decimal comma
    except ValueError:
        return None
    if pixels.dtype.kind != "f":
        return pixels == value
    tolerance = HUGE_TOLERANCE if abs(value) > checks.LEAST_FILL_VALUE else TOLERANCE
    low, high = sorted((value * (1 - tolerance), value * (1 + tolerance)))
    return np.isnan(pixels) | ((low <= pixels) & (pixels <= high))


def masked(picture: Picture, missing: np.ndarray) -> Picture:
    """As floats with NaN at `missing`, for a file that keeps a mask apart from its pixels."""
    if not missing.any():
        return picture
    pixels, metadata = np.where(missing, np.float32("nan"), picture.pixels), picture.metadata
    metadata = metadata.but(geo={NO_DATA: "nan"} | metadata.geo)
    return picture.but(pixels=pixels, stored_as=picture.pixels.dtype, metadata=metadata)


@np.errstate(over="ignore")
def with_gaps(picture: Picture, missing: np.ndarray, as_nan: bool) -> Picture:
    """With the no-data value, or the nearest that the type holds, at `missing` and nowhere else.

    Floats get NaN if there is no such value, or if `as_nan`.
    """
    pixels, geo = picture.pixels, picture.metadata.geo
    as_nan = as_nan and pixels.dtype.kind == "f"
    value = np.nan if as_nan else float(geo.get(NO_DATA, "nan").replace(",", "."))
    if pixels.dtype.kind in "iu":
        limits = np.iinfo(pixels.dtype)
        if np.isnan(value):  # any will do, so valid zeros, as among photon counts, are spared
            value = limits.max if np.any((pixels == limits.min) & ~missing) else limits.min
        value = int(np.clip(value, limits.min, limits.max))
        pixels = np.where(pixels == value, value + (1 if value < limits.max else -1), pixels)
        geo = geo | {NO_DATA: str(value)}
    pixels = np.where(missing, pixels.dtype.type(value), pixels)
    return picture.but(pixels=pixels, metadata=picture.metadata.but(geo=geo))
