"""The EXIF tags that stay true of a restored image. Location and serial numbers are left out."""

import contextlib
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, TiffImagePlugin, TiffTags

from lpdip.io.picture import Metadata

MAIN_TAGS = ("Make", "Model", "DateTime", "Artist", "Copyright")  # all are text
PHOTO_TAGS = (
    "ExposureTime",
    "FNumber",
    "ExposureProgram",
    "ISOSpeedRatings",
    "DateTimeOriginal",
    "DateTimeDigitized",
    "OffsetTimeOriginal",
    "SubsecTimeOriginal",
    "ExposureBiasValue",
    "SubjectDistance",
    "MeteringMode",
    "Flash",
    "FocalLength",
    "FocalLengthIn35mmFilm",
    "LensMake",
    "LensModel",
)
VERSION = b"0232"  # of the standard, which requires this tag; OffsetTimeOriginal came with 2.31
TAG: Any = ExifTags.Base
HEADER = b"II*\0\x08\0\0\0"  # little-endian, with the first directory at byte 8


def parse(exif: Image.Exif) -> Metadata:
    found = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    return _metadata({ExifTags.TAGS.get(code): _from_pillow(found[code]) for code in found})


def of_page(page: Any) -> Metadata:
    """From a page that tifffile has open."""
    photo = page.tags.valueof("ExifTag")
    # A raw file may keep any of them in its main directory.
    names = *MAIN_TAGS, *PHOTO_TAGS, "Orientation", "Software"
    main = {name: page.tags.valueof(TAG[name]) for name in names}
    found = main | (photo if isinstance(photo, dict) else {})
    for name in ("ExposureTime", "FNumber", "ExposureBiasValue", "SubjectDistance", "FocalLength"):
        if isinstance(fraction := found.get(name), tuple):
            found[name] = fraction[0] / fraction[1] if fraction[1] else None
    return _metadata(found)


def of_tiff(path: Path) -> Metadata:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        return of_page(tiff.pages.first)


def recorded_white(software: Any, level: Any) -> int | None:
    """A WhiteLevel tag, if we wrote it. Other programs copy a raw file's to unrelated values."""
    return level if str(software).startswith("lpdip") and isinstance(level, int) else None


def _metadata(found: Mapping[Any, Any]) -> Metadata:
    tags = {name: _plain(found.get(name)) for name in (*MAIN_TAGS, *PHOTO_TAGS)}
    space = _plain(found.get("ColorSpace"))
    return Metadata(
        exif={name: value for name, value in tags.items() if value is not None},
        orientation=int(turn) if (turn := found.get("Orientation", 1)) in range(1, 9) else 1,
        colour={"ColorSpace": space} if isinstance(space, int) else {},
        creator=str(_plain(found.get("Software")) or ""),
    )


def _from_pillow(value: Any) -> Any:
    if isinstance(value, TiffImagePlugin.IFDRational):
        return float(value) if value.denominator else None
    if isinstance(value, str):  # Pillow reads text as Latin-1, but most programs write UTF-8
        with contextlib.suppress(UnicodeError):
            return value.encode("latin-1").decode()
    return value


def _plain(value: Any) -> str | int | float | None:
    """A tag's value as a built-in type, or None if it is blank."""
    if isinstance(value, tuple):
        return _plain(value[0]) if value else None
    if isinstance(value, str):
        return value.strip("\0 ") or None
    return value if isinstance(value, int | float) else None


def _encoded(metadata: Metadata, names: tuple[str, ...]) -> dict[int, Any]:
    """Tags by number, for Pillow and tifffile."""
    known = metadata.exif | metadata.colour
    tags = {TAG[name].value: known[name] for name in names if known.get(name) is not None}
    return {
        code: v.encode(errors="replace") if isinstance(v, str) else v for code, v in tags.items()
    }


def _photo_tags(metadata: Metadata) -> dict[int, Any]:
    tags = _encoded(metadata, (*PHOTO_TAGS, "ColorSpace"))
    return tags and tags | {TAG.ExifVersion: VERSION}


def _directory(tags: dict[int, Any], header: bytes, offset: int) -> bytes:
    """With the standard's types. `Image.Exif` guesses them, and writes "ƒ/1.8" as "?/1.8"."""
    directory = TiffImagePlugin.ImageFileDirectory_v2(header)
    for code, value in tags.items():
        if isinstance(value, bytes):
            directory.tagtype[code] = (
                TiffTags.UNDEFINED if code == TAG.ExifVersion else TiffTags.ASCII
            )
        elif isinstance(value, float):
            signed = code == TAG.ExposureBiasValue
            directory.tagtype[code] = TiffTags.SIGNED_RATIONAL if signed else TiffTags.RATIONAL
        directory[code] = value
    return directory.tobytes(offset)


def block(metadata: Metadata, white: int | None = None) -> bytes:
    """The tags as the small TIFF file that PNG, JPEG and WebP embed."""
    main = _encoded(metadata, MAIN_TAGS) | {TAG.Software: metadata.software.encode()}
    if white:
        main[TAG.WhiteLevel] = white
    if not (photo := _photo_tags(metadata)):
        return b"Exif\0\0" + HEADER + _directory(main, HEADER, len(HEADER))
    after = len(HEADER) + len(_directory(main | {ExifTags.IFD.Exif: 0}, HEADER, len(HEADER)))
    first = _directory(main | {ExifTags.IFD.Exif: after}, HEADER, len(HEADER))
    return b"Exif\0\0" + HEADER + first + _directory(photo, HEADER, after)


def tiff_tags(metadata: Metadata) -> list[tuple]:
    """The `extratags` of `tifffile.imwrite`. `append_to_tiff` completes the file."""
    main = _encoded(metadata, MAIN_TAGS)
    tags: list[tuple] = [(code, "s", 0, text, True) for code, text in main.items()]
    if _photo_tags(metadata):
        # tifffile writes this pointer only by name, and finds it only if it is inside the file.
        tags.append(("ExifTag", "I", 1, 8, True))
    return tags


def append_to_tiff(path: Path, metadata: Metadata) -> None:
    """Add the EXIF directory, which tifffile does not write, and point to it."""
    import tifffile

    if not (photo := _photo_tags(metadata)):
        return
    with tifffile.TiffFile(path, mode="r+") as tiff:
        file = tiff.filehandle
        file.seek(0)
        header, offset = file.read(16 if tiff.is_bigtiff else 8), file.size + file.size % 2
        if offset < 2**32:  # the reach of the pointer
            file.seek(offset)
            file.write(_directory(photo, header, offset))
            # Not by `overwrite`, which in some releases writes where the pointer points.
            file.seek(tiff.pages.first.tags["ExifTag"].offset + 4 + tiff.tiff.offsetsize)
            file.write(struct.pack(f"{tiff.byteorder}I", offset))
