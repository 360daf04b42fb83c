"""What the commands on plain images share."""

from collections.abc import Callable
from pathlib import Path

from lpdip.io import Picture, fits, read_pictures
from lpdip.io.files import suffix_of
from lpdip.io.formats import FORMATS, JPEG, READABLE, TIFF
from lpdip.io.geometry import Crop, cropped


def read_images(path: Path, crop: list[int] | None = None) -> list[Picture]:
    """A file's upright pictures, if it is not known to be a mosaic."""
    pictures = [picture.upright() for picture in read_pictures(path)]
    header = pictures[0].metadata.header
    if header is not None and not pictures[0].has_channels and fits.named_pattern(header):
        raise ValueError(f"{path} is a mosaic, by its header: `lpdip demosaic` denoises it")
    return [cropped(picture, Crop(*crop)) for picture in pictures] if crop else pictures


def suffix_for(source: Path) -> str:
    """The source's own, unless that format loses detail or cannot be written."""
    suffix = suffix_of(source).removesuffix(".fz")
    if FORMATS.get(suffix, JPEG) is not JPEG:
        return suffix
    return ".tif" if READABLE.get(suffix) is TIFF else ".png"


def part_of(report: Callable[[float], None], index: int, count: int) -> Callable[[float], None]:
    """The progress of one of `count` equal pieces, reported as that of the whole."""
    return lambda fraction: report((index + fraction) / count)
