"""The EXIF tags that stay true of a restored image. Location and serial numbers are left out."""

import contextlib
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, TiffImagePlugin, TiffTags

from lpdip.io.picture import Metadata

# TIFF keeps tags in *directories*. These tags, which are all text, are in a file's first directory.
MAIN_TAGS = ("Make", "Model", "DateTime", "Artist", "Copyright")
# These are in the EXIF directory, to which a tag of the first directory points.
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
VERSION = b"0232"  # EXIF requires its version to be stated. OffsetTimeOriginal came with 2.31.
TAG: Any = ExifTags.Base
HEADER = b"II*\0\x08\0\0\0"  # A little-endian TIFF header, with the first directory at byte 8.
BIG_HEADER = b"II+\0\x08\0\0\0" + bytes(8)  # A little-endian BigTIFF header.


def parse(exif: Image.Exif) -> Metadata:
    """The metadata among tags that Pillow has read."""
    found = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    return _metadata({ExifTags.TAGS.get(code): _from_pillow(found[code]) for code in found})


def of_page(page: Any) -> Metadata:
    """The metadata of a page that tifffile has open."""
    photo = page.tags.valueof("ExifTag")
    # A raw file may keep any of the tags in its main directory.
    names = *MAIN_TAGS, *PHOTO_TAGS, "Orientation", "Software"
    main = {name: page.tags.valueof(TAG[name]) for name in names}
    found = main | (photo if isinstance(photo, dict) else {})
    for name in ("ExposureTime", "FNumber", "ExposureBiasValue", "SubjectDistance", "FocalLength"):
        if isinstance(fraction := found.get(name), tuple):
            found[name] = fraction[0] / fraction[1] if fraction[1] else None
    return _metadata(found)


def recorded_white(software: Any, level: Any) -> int | None:
    """The WhiteLevel tag `level`, if lpdip wrote the file.

    Other programs copy that tag from a raw file into images to which it no longer applies.
    """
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
    """The named tags that `metadata` has, by number and with text as UTF-8, ready to be written."""
    known = metadata.exif | metadata.colour
    tags = {TAG[name].value: known[name] for name in names if known.get(name) is not None}
    texts = {code: value for code, value in tags.items() if isinstance(value, str)}
    return tags | {code: text.encode(errors="replace") for code, text in texts.items()}


def _photo_tags(metadata: Metadata) -> dict[int, Any]:
    """The tags of the EXIF directory, or none if it would hold nothing but its version."""
    tags = _encoded(metadata, (*PHOTO_TAGS, "ColorSpace"))
    return tags and tags | {TAG.ExifVersion: VERSION}


def _directory(tags: dict[int, Any], header: bytes, offset: int) -> bytes:
    """`tags` as the bytes of a directory that will lie at `offset`, in a file with this `header`.

    Each tag gets the type that the standard gives it. `Image.Exif` would guess the types, and write
    "ƒ/1.8" as "?/1.8".
    """
    directory = TiffImagePlugin.ImageFileDirectory_v2(header)
    for code, value in tags.items():
        if isinstance(value, bytes):
            is_text = code != TAG.ExifVersion
            directory.tagtype[code] = TiffTags.ASCII if is_text else TiffTags.UNDEFINED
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
    # The EXIF directory follows the first one, whose length a draft with a dummy pointer gives.
    draft = _directory(main | {ExifTags.IFD.Exif: 0}, HEADER, len(HEADER))
    photo_offset = len(HEADER) + len(draft)
    first = _directory(main | {ExifTags.IFD.Exif: photo_offset}, HEADER, len(HEADER))
    return b"Exif\0\0" + HEADER + first + _directory(photo, HEADER, photo_offset)


def tiff_tags(metadata: Metadata) -> list[tuple]:
    """The `extratags` of `tifffile.imwrite`. `finish_tiff` must then complete the file."""
    main = _encoded(metadata, MAIN_TAGS)
    tags: list[tuple] = [(code, "s", 0, text, True) for code, text in main.items()]
    if photo := _photo_tags(metadata):
        # tifffile cannot write the EXIF directory, so a tag of zeros reserves room for it, enough
        # for BigTIFF's longer entries. The room precedes the pixels, so a 32-bit pointer reaches it
        # in a file of any size. tifffile accepts this tag only by name, and not by number.
        room = bytes(len(_directory(photo, BIG_HEADER, 0)))
        tags.append(("ExifTag", "B", len(room), room, True))
    return tags


def finish_tiff(path: Path, metadata: Metadata) -> None:
    """Write the EXIF directory into the room that `tiff_tags` reserved, and point to it."""
    import tifffile

    if not (photo := _photo_tags(metadata)):
        return
    with tifffile.TiffFile(path, mode="r+") as tiff:
        file, tag = tiff.filehandle, tiff.pages.first.tags["ExifTag"]
        file.seek(0)
        header = file.read(len(BIG_HEADER if tiff.is_bigtiff else HEADER))
        file.seek(tag.valueoffset)
        file.write(_directory(photo, header, tag.valueoffset))
        # A tag's entry is its number, type, count and value. The value is already the offset of the
        # room, so a type of LONG and a count of 1 make the tag a pointer. `tag.overwrite` would, in
        # some releases, write at that offset instead.
        layout = tiff.byteorder + ("HHQ" if tiff.is_bigtiff else "HHI")
        file.seek(tag.offset)
        file.write(struct.pack(layout, tag.code, TiffTags.LONG, 1))
