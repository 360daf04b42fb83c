"""FITS, through astropy. Rows stay in their stored order, so a header's coordinates stay true."""

import contextlib
import gzip
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lpdip.io.files import Refused, require
from lpdip.io.limits import check_claim
from lpdip.io.picture import Metadata, Picture, white_of
from lpdip.sensor import CFA

PATTERN_KEYS = ("BAYERPAT", "COLORTYP")
X_OFFSET_KEYS = ("XBAYROFF", "BAYOFFX", "XBAYOFF")
Y_OFFSET_KEYS = ("YBAYROFF", "BAYOFFY", "YBAYOFF")
MOSAIC_KEYS = (*PATTERN_KEYS, *X_OFFSET_KEYS, *Y_OFFSET_KEYS, "BAYER", "CFAIMAGE", "MOSAIC")
# These describe the old file's bytes or values.
STORAGE_KEYS = ("BZERO", "BSCALE", "BLANK", "CHECKSUM", "DATASUM", "DATAMIN", "DATAMAX", "INHERIT")


@contextlib.contextmanager
def _astropy() -> Iterator[Any]:
    """`astropy.io.fits`, silent on the harmless ways that capture programs bend the standard."""
    fits = require("astropy.io.fits", "a FITS file")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", require("astropy.utils.exceptions", "FITS").AstropyWarning)
        yield fits


def read(path: Path) -> Picture:
    with _astropy() as fits, open(path, "rb") as file, fits.open(file, memmap=False) as units:
        unit = next((u for u in units if u.is_image and u.header.get("NAXIS")), None)
        if unit is None:
            raise Refused("holds no image")
        header = unit.header.copy()
        if unit is not units[0]:
            header.extend(units[0].header, unique=True)
        colour = len(unit.shape) == 3 and unit.shape[0] == 3
        check_claim(unit.shape[colour:], (3 if colour else 1) * abs(header["BITPIX"]) // 4)
        pixels = _with_blanks(unit.data, header)
    if pixels.ndim > 2 and max(pixels.shape[:-2]) == 1:
        pixels = pixels.reshape(pixels.shape[-2:])
    pixels = np.moveaxis(pixels, 0, -1) if colour else pixels
    return Picture(pixels, colour, white=white_of(pixels.dtype), metadata=Metadata(header=header))


def _with_blanks(pixels: np.ndarray, header: Any) -> np.ndarray:
    """astropy turns BLANK into NaN, except in unsigned images."""
    if pixels.dtype.kind in "iu" and isinstance(header.get("BLANK"), int):
        blank = pixels == header["BLANK"] + header.get("BZERO", 0)
        if blank.any():
            return np.where(blank, np.float32("nan"), pixels)
    return pixels


def named_pattern(header: Any) -> str | None:
    """The pattern's letters, where the header has them."""
    spellings = (header.get(key) for key in PATTERN_KEYS)
    for letters in (text.strip().upper() for text in spellings if isinstance(text, str)):
        if len(letters) in (4, 36) and set(letters) <= set("RGBCMYW"):
            return letters
    return None


def filter_array(header: Any, shape: tuple[int, ...]) -> CFA | None:
    """The array over the stored rows.

    The pattern and its offsets count from the top left of the sensor, which is the last stored
    row only if ROWORDER says BOTTOM-UP.
    """
    letters = named_pattern(header)
    if letters is None:
        return None
    side = 2 if len(letters) == 4 else 6
    cfa = CFA("/".join(letters[start : start + side] for start in range(0, side * side, side)))
    down, across = (_offset(header, keys) % side for keys in (Y_OFFSET_KEYS, X_OFFSET_KEYS))
    cfa = cfa[down:, across:]
    order = str(header.get("ROWORDER") or "TOP-DOWN").strip().upper()
    if order not in ("TOP-DOWN", "BOTTOM-UP"):
        raise Refused(f"has ROWORDER = {order!r}, not TOP-DOWN or BOTTOM-UP: give --cfa")
    return cfa.for_shape(shape)[::-1] if order == "BOTTOM-UP" else cfa


def _offset(header: Any, keys: tuple[str, ...]) -> int:
    return next((int(float(header[key])) for key in keys if header.get(key) is not None), 0)


def without_pattern(header: Any) -> Any:
    """A copy that will not make other programs demosaic the result again."""
    header = header.copy()
    for key in MOSAIC_KEYS:
        header.remove(key, ignore_missing=True, remove_all=True)
    return header


def write(path: Path, picture: Picture) -> None:
    pixels = np.moveaxis(picture.pixels, -1, 0) if picture.has_channels else picture.pixels
    with _astropy() as fits:
        header = fits.Header(picture.metadata.header or [], copy=True)
        for key in STORAGE_KEYS:
            header.remove(key, ignore_missing=True, remove_all=True)
        header.add_history(picture.metadata.software)
        # Given our byte order, astropy would swap the caller's own array, and then swap it back.
        stored = pixels.dtype if pixels.dtype.kind == "u" else pixels.dtype.newbyteorder(">")
        unit = fits.PrimaryHDU(np.ascontiguousarray(pixels, stored), header)
        with open(path, "wb") as file, _compressing(file, path) as stream:
            unit.writeto(stream, output_verify="silentfix+ignore")


def _compressing(file: Any, path: Path) -> Any:
    """With no name or date, so that the same image gives the same bytes."""
    if path.suffix.lower() != ".gz":
        return contextlib.nullcontext(file)
    return gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0)
