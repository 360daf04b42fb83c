"""A GeoTIFF's place on the Earth, and the value that marks its missing pixels."""

from typing import Any

import numpy as np

from lpdip import checks
from lpdip.io.picture import Picture

# The numbers of the tags ModelPixelScale, ModelTiepoint, ModelTransformation, GeoKeyDirectory,
# GDAL_NODATA and RPCCoefficient.
SCALE, TIE_POINTS, MATRIX, KEYS, NO_DATA, RPC = 33550, 33922, 34264, 34735, 42113, 50844
# The type of each tag, as `struct` spells it. 34736 and 34737 hold the numbers and the text to
# which the keys refer, and 42112 holds GDAL's metadata.
TYPES = {KEYS: "H"} | dict.fromkeys((SCALE, TIE_POINTS, MATRIX, RPC, 34736), "d")
TYPES |= dict.fromkeys((NO_DATA, 34737, 42112), "s")
# The entry of the key directory which says that coordinates count from a pixel's centre, and not
# from its corner: GTRasterTypeGeoKey, stored in place, with one value, RasterPixelIsPoint.
PIXEL_IS_POINT = (1025, 0, 1, 2)
# The no-data value is text, so floats match it to within these relative errors.
TOLERANCE = 4 * 2.0**-23  # Four times float32's epsilon, as GDAL allows.
HUGE_TOLERANCE = 1e-5  # The limits of a type are often written with only six digits.


def of_page(page: Any) -> dict[int, Any]:
    """The geographic tags of a page that tifffile has open, by number."""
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
    """The tags for a grid that starts at (`top`, `left`), and is `factor` times as dense."""
    keys = geo.get(KEYS, ())
    entries = (tuple(keys[k : k + 4]) for k in range(4, len(keys), 4))  # A header comes first.
    half = 0.5 if PIXEL_IS_POINT in entries else 0.0
    start = np.array([left, top]) + half / factor - half  # The new (0, 0), in old coordinates.
    moved = {code: np.array(geo[code]) for code in (SCALE, TIE_POINTS, MATRIX, RPC) if code in geo}
    for code, values in moved.items():
        if code == SCALE:
            values[:2] /= factor
        elif code == TIE_POINTS:
            places = values.reshape(-1, 6)[:, :2]  # Each point starts with its column and row.
            places[:] = factor * (places - start)
        elif code == MATRIX:
            matrix = values.reshape(4, 4)
            matrix[:, 3] += matrix[:, :2] @ start
            matrix[:, :2] /= factor
        else:  # RPC has offsets and scales for row and column, which count from pixel centres.
            values[2:4] = factor * (values[2:4] - (top, left) + 0.5) - 0.5
            values[7:9] *= factor
    return geo | {code: values.tolist() for code, values in moved.items()}


@np.errstate(over="ignore")
def gaps(picture: Picture) -> np.ndarray | None:
    """Where the pixels are missing, or None if the file declares no no-data value."""
    pixels, text = picture.pixels, picture.metadata.geo.get(NO_DATA, "")
    try:
        value = float(text.replace(",", "."))  # Some programs write a decimal comma.
    except ValueError:
        return None
    if pixels.dtype.kind != "f":
        return pixels == value
    tolerance = HUGE_TOLERANCE if abs(value) > checks.LEAST_FILL_VALUE else TOLERANCE
    low, high = sorted((value * (1 - tolerance), value * (1 + tolerance)))
    return np.isnan(pixels) | ((low <= pixels) & (pixels <= high))


def masked(picture: Picture, missing: np.ndarray) -> Picture:
    """`picture` as floats with NaN at `missing`, for a file that keeps a separate mask."""
    if not missing.any():
        return picture
    pixels, metadata = np.where(missing, np.float32("nan"), picture.pixels), picture.metadata
    metadata = metadata.but(geo={NO_DATA: "nan"} | metadata.geo)
    return picture.but(pixels=pixels, stored_as=picture.pixels.dtype, metadata=metadata)


@np.errstate(over="ignore")
def with_gaps(picture: Picture, missing: np.ndarray, as_nan: bool) -> Picture:
    """`picture` with its no-data value at `missing`, and nowhere else.

    Floats get NaN if there is no such value, or if `as_nan`. Integers get the nearest value that
    their type holds, and any valid pixel that has that value is moved by 1.
    """
    pixels, geo = picture.pixels, picture.metadata.geo
    as_nan = as_nan and pixels.dtype.kind == "f"
    value = np.nan if as_nan else float(geo.get(NO_DATA, "nan").replace(",", "."))
    if pixels.dtype.kind in "iu":
        limits = np.iinfo(pixels.dtype)
        # With no value declared, use the type's lowest, unless valid pixels have it, as the zeros
        # among photon counts do.
        if np.isnan(value):
            value = limits.max if np.any((pixels == limits.min) & ~missing) else limits.min
        value = int(np.clip(value, limits.min, limits.max))
        pixels = np.where(pixels == value, value + (1 if value < limits.max else -1), pixels)
        geo = geo | {NO_DATA: str(value)}
    pixels = np.where(missing, pixels.dtype.type(value), pixels)
    return picture.but(pixels=pixels, metadata=picture.metadata.but(geo=geo))
