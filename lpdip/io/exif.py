"""The EXIF tags that stay true of a restored image. Location and serial numbers are left out."""

import struct
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, TiffImagePlugin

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
    "MeteringMode",
    "Flash",
    "FocalLength",
    "FocalLengthIn35mmFilm",
    "LensMake",
    "LensModel",
)

# tifffile does not write a pointer to an EXIF directory, so this neighbour holds its place.
PLACEHOLDER = ExifTags.IFD.Exif + 1


def parse(exif: Image.Exif) -> Metadata:
    found = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    tags = {name: _plain(found.get(ExifTags.Base[name])) for name in MAIN_TAGS + PHOTO_TAGS}
    return Metadata(
        exif={name: value for name, value in tags.items() if value is not None},
        orientation=found.get(ExifTags.Base.Orientation, 1),
    )


def of_tiff(path: Path) -> Metadata:
    exif = Image.Exif()
    with open(path, "rb") as file:
        exif.load_from_fp(file)
        return parse(exif)


def _plain(value: Any) -> str | int | float | None:
    """A tag's value as a built-in type, or None if it is blank."""
    if isinstance(value, tuple):
        return _plain(value[0]) if value else None
    if isinstance(value, str):
        # Pillow reads text as Latin-1, but cameras and editors write UTF-8.
        return value.encode("latin-1", "replace").decode(errors="replace").strip("\0 ") or None
    if isinstance(value, TiffImagePlugin.IFDRational):
        return float(value) if value.denominator else None
    return value if isinstance(value, int | float) else None


def _encoded(metadata: Metadata, names: tuple[str, ...]) -> dict[int, Any]:
    """Tags by number, for Pillow and tifffile."""
    tags: dict[int, Any] = {}
    for name in names:
        value = metadata.exif.get(name)
        if isinstance(value, str):
            tags[ExifTags.Base[name]] = value.encode()
        elif value is not None:
            tags[ExifTags.Base[name]] = value
    return tags


def _directory(tags: dict[int, Any], header: bytes, offset: int) -> bytes:
    directory = TiffImagePlugin.ImageFileDirectory_v2(header)
    for code, value in tags.items():
        if isinstance(value, bytes):
            directory.tagtype[code] = 2  # text
        elif isinstance(value, float):
            directory.tagtype[code] = 10 if code == ExifTags.Base.ExposureBiasValue else 5
        directory[code] = value
    return directory.tobytes(offset)


def block(metadata: Metadata) -> bytes:
    """The tags as the small TIFF file that PNG and JPEG embed."""
    header = b"II*\0" + struct.pack("<I", 8)
    main = _encoded(metadata, MAIN_TAGS) | {ExifTags.Base.Software: metadata.software.encode()}
    photo = _encoded(metadata, PHOTO_TAGS)
    if not photo:
        return header + _directory(main, header, 8)
    after = 8 + len(_directory(main | {ExifTags.IFD.Exif: 2**16}, header, 8))
    pointer = {ExifTags.IFD.Exif: after}
    return header + _directory(main | pointer, header, 8) + _directory(photo, header, after)


def tiff_tags(metadata: Metadata) -> list[tuple]:
    """The `extratags` of `tifffile.imwrite`. `append_to_tiff` completes the file."""
    main = _encoded(metadata, MAIN_TAGS)
    tags: list[tuple] = [(int(code), "s", 0, text, True) for code, text in main.items()]
    if _encoded(metadata, PHOTO_TAGS):
        tags.append((PLACEHOLDER, "I", 1, 0, True))
    return tags


def append_to_tiff(path: Path, metadata: Metadata) -> None:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        placeholder, big = tiff.pages.first.tags.get(PLACEHOLDER), tiff.is_bigtiff
    if placeholder is None:
        return
    with open(path, "r+b") as file:
        header = file.read(16 if big else 8)
        end = file.seek(0, 2)
        offset = file.seek(end + end % 2)
        file.write(_directory(_encoded(metadata, PHOTO_TAGS), header, offset))
        file.seek(placeholder.offset)
        entry = ("<HHQQ", 16) if big else ("<HHII", 4)
        file.write(struct.pack(entry[0], ExifTags.IFD.Exif, entry[1], 1, offset))
