"""FITS, through astropy. Rows stay in their stored order, so a header's coordinates stay true.

A file is a sequence of *units* (HDUs), each a header and its data. Those after the first are
*extensions*. A header is a list of *cards* of 80 characters, each with a key and a value.
"""

import contextlib
import gzip
import re
import unicodedata
import warnings
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from lpdip.io import geotiff, wcs
from lpdip.io.colour import camera_name
from lpdip.io.files import Refused, require
from lpdip.io.limits import check_claim
from lpdip.io.picture import Metadata, Picture, white_of
from lpdip.io.stacks import Stack
from lpdip.sensor import CFA
from lpdip_kernels.files import open_output

# Capture programs name a filter pattern, and its offset on the sensor, by any of these keys.
PATTERN_KEYS = ("BAYERPAT", "COLORTYP")
X_OFFSET_KEYS = ("XBAYROFF", "BAYOFFX", "XBAYOFF")
Y_OFFSET_KEYS = ("YBAYROFF", "BAYOFFY", "YBAYOFF")
MOSAIC_KEYS = (*PATTERN_KEYS, *X_OFFSET_KEYS, *Y_OFFSET_KEYS, "BAYER", "CFAIMAGE", "MOSAIC")
# These describe the old file's bytes or values.
STORAGE_KEYS = ("BZERO", "BSCALE", "BLANK", "CHECKSUM", "DATASUM", "DATAMIN", "DATAMAX", "INHERIT")
PROGRAM_KEYS = ("PROGRAM", "SWCREATE")
FRAME_KEYS = ("IMAGETYP", "FRAME", "FRAMETYP", "OBSTYPE")
# Tried in this order. A flat's own dark plays the part of a bias.
FRAME_TYPES = {
    "bias": "bias|offset|zero|dark.?flat|flat.?dark",
    "dark": "dark",
    "flat": "flat",
    "light": "light|object|science",
}
# The keys that stacking programs read, by the names of their EXIF tags.
EXIF_KEYS = {
    "ISOSpeedRatings": "ISOSPEED",
    "FocalLength": "FOCALLEN",
    "FNumber": "FOCRATIO",
    "LensModel": "TELESCOP",
    "Artist": "OBSERVER",
}
# The values of CTYPE (an axis's kind) for time and for a spectrum,
# as the standard and its forerunners spell them.
TIMES = re.compile("TIME|UTC|TAI|TT|TDB|M?JD", re.IGNORECASE)
SPECTRA = re.compile(
    "FREQ|ENER|WAV|AWAV|LAMBDA|V(RAD|OPT|ELO)|FELO|ZOPT|BETA|STOKES", re.IGNORECASE
)
CARD = 80  # The characters of a card.
BLOCK = 2880 * 512  # This many bytes are read at a time. FITS's own records have 2880.


@contextlib.contextmanager
def _astropy() -> Iterator[Any]:
    """`astropy.io.fits`, silent on the harmless ways that capture programs bend the standard."""
    fits = require("astropy.io.fits", "a FITS file")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", require("astropy.utils.exceptions", "FITS").AstropyWarning)
        yield fits


def read(path: Path) -> Picture:
    """The first image, with NaN at its bad pixels, and the tables that its coordinates need."""
    with _astropy() as fits, _opened(path) as file, fits.open(file, memmap=False) as units:
        unit = next((u for u in units if u.is_image and u.header.get("NAXIS")), None)
        if unit is None:
            raise Refused("holds no image")
        header = _printable(unit.header)
        if unit is not units[0]:
            header.extend(_printable(units[0].header), unique=True)
        colour = len(unit.shape) == 3 and unit.shape[0] == 3
        size, channels = (unit.shape[1:], 3) if colour else (unit.shape, 1)
        # BITPIX is a value's bits, negative for floats. Twice its bytes allow for a converted copy.
        check_claim(size, 2 * channels * abs(header["BITPIX"]) // 8)
        pixels = _with_blanks(unit.data, header)
        tables = [u for u in units if u is not unit and wcs.refers_to(header, u.name)]
        used = [unit, *tables]
        if (mask := next((u for u in units if _is_mask(u, unit)), None)) is not None:
            pixels, used = np.where(mask.data, np.float32("nan"), pixels), [*used, mask]
        others = [f"{n} {u.name}".strip() for n, u in enumerate(units) if u not in used and u.size]
        tables = [(table.data, wcs.without(table.header, STORAGE_KEYS)) for table in tables]
        if others:
            warnings.warn(
                f"{path.name}: only its first image is read, and not extension {', '.join(others)}",
                stacklevel=2,
            )
        _check_sums(file, unit.fileinfo(), path)
        last = units[-1].fileinfo()
        file.seek(last["datLoc"] + last["datSpan"])
        if file.read(8) == b"XTENSION":  # astropy passes over a header that it cannot read.
            warnings.warn(f"{path.name}: a damaged extension at its end is left out", stacklevel=2)
        while file.read(BLOCK):  # gzip checks its CRC only at the end.
            pass
    if pixels.ndim > 2 and max(pixels.shape[:-2]) == 1:
        pixels = pixels.reshape(pixels.shape[-2:])
    pixels = np.moveaxis(pixels, 0, -1) if colour else pixels
    stack = Stack(_axes(header, pixels.ndim, colour))
    ours = [line for line in header.get("HISTORY", ()) if line.startswith("lpdip ")] or [""]
    metadata = Metadata(header=header, stack=stack, creator=ours[-1], tables=tuple(tables))
    return Picture(pixels, colour, white=white_of(pixels.dtype), metadata=metadata)


def _is_mask(extension: Any, image: Any) -> bool:
    """Whether it is a mask as astropy's CCDData writes one: bytes that are 1 at bad pixels.

    Other pipelines give that name to flags, or to a map that is 1 at the many good pixels.
    """
    if extension.name != "MASK" or not extension.is_image or extension.shape != image.shape:
        return False
    data = extension.data
    return (
        extension is not image and data.dtype == np.uint8 and data.max() <= 1 and data.mean() < 0.5
    )


def _axes(header: Any, count: int, colour: bool) -> str:
    """A cube's planes are times or channels if the header says so, and otherwise unknown."""
    letters = ""
    for number in range(count, 2, -1):
        kind = str(header.get(f"CTYPE{number}", "")).strip()
        letters += "T" if TIMES.match(kind) else "E" if SPECTRA.match(kind) else "Q"
    if not letters.strip("Q"):
        return ""
    return "CYX" if colour else f"{letters}YX"


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with open(path, "rb") as file:
        yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file


def _check_sums(file: Any, where: dict[str, Any], path: Path) -> None:
    """Check a unit's DATASUM, which covers its data, and CHECKSUM, which covers its header too.

    The stored bytes are summed here: astropy sums a header as it would write it, and so fails sound
    files. `where` gives the offsets of the header and the data, and the data's length.
    """
    file.seek(where["hdrLoc"])
    stored = file.read(where["datLoc"] - where["hdrLoc"])
    cards = (stored[start : start + CARD] for start in range(0, len(stored), CARD))
    found = (re.match(rb"(DATASUM |CHECKSUM)= +'? *(\w+)", card) for card in cards)
    sums = {match[1].strip(): match[2] for match in found if match}
    if not sums:
        return
    lengths = (min(BLOCK, where["datSpan"] - start) for start in range(0, where["datSpan"], BLOCK))
    data = sum(_sum_of_words(file.read(length)) for length in lengths)
    modulus = 2**32 - 1  # The standard adds in ones' complement.
    whole_fails = b"CHECKSUM" in sums and (data + _sum_of_words(stored)) % modulus
    data_fails = (data - int(sums[b"DATASUM"])) % modulus if b"DATASUM" in sums else whole_fails
    if data_fails:
        raise Refused("fails its checksum: it is damaged, or was changed and its sums were not")
    if whole_fails:
        warnings.warn(f"{path.name}: its header has changed since its checksum", stacklevel=2)


def _sum_of_words(data: bytes) -> int:
    return int(np.frombuffer(data + bytes(-len(data) % 4), ">u4").sum(dtype=np.uint64))


def _printable(header: Any) -> Any:
    """A copy that can be written: astropy reads cards, as with a tab, that it then refuses."""
    with _astropy() as fits:
        result = fits.Header()
        for card in header.cards:
            text = _ascii(card._image or card.image)  # Reading `image` would verify the card.
            try:
                cards = [fits.Card.fromstring(text)]
                cards[0].verify("silentfix+ignore")
                str(cards[0])
            except (ValueError, fits.VerifyError):
                rest = " ".join(text[CARD:].split())
                cards = [fits.Card.fromstring(text[:CARD]), fits.Card("COMMENT", rest)]
            for part in cards:
                result.append(part, useblanks=False, end=True)
        return result


def _ascii(text: str) -> str:
    """Accents are dropped, and control characters become spaces."""
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return re.sub(r"[^ -~]", " ", "".join(letters).encode("ascii", "replace").decode())


def _with_blanks(pixels: np.ndarray, header: Any) -> np.ndarray:
    """`pixels` with NaN for the header's BLANK value. astropy does this only for signed images."""
    if pixels.dtype.kind in "iu" and isinstance(header.get("BLANK"), int):
        blank = pixels == header["BLANK"] + header.get("BZERO", 0)
        if blank.any():
            return np.where(blank, np.float32("nan"), pixels)
    return pixels


def frame_type(header: Any) -> str | None:
    """The kind of frame, if the header says: "light", "dark", "flat" or "bias"."""
    for text in (str(header.get(key, "")).lower() for key in FRAME_KEYS):
        for kind, words in FRAME_TYPES.items():
            if re.search(words, text):
                return kind
    return None


def named_pattern(header: Any) -> str | None:
    """The pattern's letters, where the header has them."""
    spellings = (header.get(key) for key in PATTERN_KEYS)
    for letters in (text.strip().upper() for text in spellings if isinstance(text, str)):
        if len(letters) in (4, 36) and set(letters) <= set("RGBCMYW"):
            return letters
    return None


def is_mosaic(picture: Picture) -> bool:
    """Whether `picture` has one channel, and a FITS header that names a filter array."""
    header = picture.metadata.header
    return header is not None and not picture.has_channels and bool(named_pattern(header))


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
    return wcs.without(header, MOSAIC_KEYS)


def of_camera(picture: Picture) -> Picture:
    """A camera's picture as stacking programs expect it: never turned, and bottom row first."""
    header = _of_exif(picture.metadata.exif, "BOTTOM-UP")
    header.extend(picture.metadata.header or [])
    metadata = picture.metadata.but(header=header, orientation=1)
    return picture.but(pixels=picture.pixels[::-1], metadata=metadata)


def _of_exif(tags: dict[str, Any], row_order: str) -> Any:
    """A header from EXIF tags. An exposure, date or camera that they lack gets an empty card."""
    date = None
    with contextlib.suppress(KeyError, ValueError):
        taken = str(tags.get("DateTimeOriginal") or tags["DateTime"])
        date = datetime.strptime(taken, "%Y:%m:%d %H:%M:%S")
        date -= datetime.strptime(str(tags["OffsetTimeOriginal"]), "%z").utcoffset() or timedelta()
    values = {
        "ROWORDER": row_order,
        "INSTRUME": camera_name(tags) or None,
        "EXPTIME": tags.get("ExposureTime"),
        "DATE-OBS": date and date.isoformat(),
    } | {key: tags[name] for name, key in EXIF_KEYS.items() if name in tags}
    with _astropy() as fits:
        return fits.Header({k: _ascii(v) if isinstance(v, str) else v for k, v in values.items()})


def of_stack(header: Any, exposures: dict[str, float | None]) -> Any:
    """A header, or a new one, that records the frames of a stack and their seconds of exposure."""
    with _astropy() as fits:
        header = fits.Header(header or [], copy=True)
        header["NCOMBINE"] = header["STACKCNT"] = len(exposures), "frames merged"
        if None not in exposures.values():
            total = sum(filter(None, exposures.values()))
            header["LIVETIME"] = header["TOTALEXP"] = total, "[s] total exposure"
        for name in exposures:
            header.add_history(_ascii(f"merged {name}"))
    return header


def write(path: Path, picture: Picture) -> None:
    pixels = np.moveaxis(picture.pixels, -1, 0) if picture.has_channels else picture.pixels
    with _astropy() as fits:
        header, tags = picture.metadata.header, picture.metadata.exif
        header = fits.Header(header or (_of_exif(tags, "TOP-DOWN") if tags else []))
        header = wcs.without(header, STORAGE_KEYS)
        # Siril takes floats for 0 to 1, without looking, in a file that names it as its maker.
        for key in PROGRAM_KEYS:
            if "siril" in (maker := str(header.get(key))).lower():
                header.add_history(f"{key} was {maker}")
                header[key] = "lpdip"
        header.add_history(_ascii(picture.metadata.software))
        # Given our byte order, astropy would swap the caller's own array, and then swap it back.
        stored = pixels.dtype if pixels.dtype.kind == "u" else pixels.dtype.newbyteorder(">")
        unit = fits.PrimaryHDU(np.ascontiguousarray(pixels, stored), header)
        if pixels.dtype.kind in "iu" and (blank := picture.metadata.geo.get(geotiff.NO_DATA)):
            unit.header["BLANK"] = int(float(blank)) - int(unit.header.get("BZERO", 0))
        units = fits.HDUList(unit)
        for data, cards in picture.metadata.tables:
            units.append((fits.BinTableHDU if data.dtype.names else fits.ImageHDU)(data, cards))
        with open_output(path) as file, _compressing(file, path) as stream:
            units.writeto(stream, output_verify="silentfix+ignore")


def _compressing(file: Any, path: Path) -> Any:
    """`file`, through gzip if `path` asks. It records no name or date, so the bytes never vary."""
    if path.suffix.lower() != ".gz":
        return contextlib.nullcontext(file)
    return gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0)
