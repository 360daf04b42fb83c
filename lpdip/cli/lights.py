"""The files of `lpdip merge`: which are lights, darks, flats and biases, and how each is read."""

import functools
import re
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, SupportsFloat

from lpdip.cli import paths
from lpdip.cli.demosaic import DUMP_SUFFIXES, Reader
from lpdip.cli.pictures import as_floats
from lpdip.io import MosaicFile, Picture, fits, geometry, read_picture
from lpdip.io.files import reading, suffix_of
from lpdip.io.formats import CAMERA_SUFFIXES, READABLE
from lpdip.merging.frames import FrameRecord, FrameSource, InputFrame, NotALight

JPEG_SUFFIXES = {".jpg", ".jpeg"}
OUR_RESULT = re.compile(r"lpdip \S+ (merge|job)")  # How a restored file names its creator.


def found(options: Namespace) -> tuple[list[FrameSource], tuple[Any, ...], list[Path]]:
    """The lights; the dark, flat and bias, each as a master or an iterator; and all their files."""
    read = functools.partial(_frame, Reader.of(options), options.crop)
    suffixes = DUMP_SUFFIXES if options.size else {*CAMERA_SUFFIXES, *READABLE}
    masters, others = list[Any](), list[Path]()
    for path in (options.dark, options.flat, options.bias):
        others += (files := _files([str(path)], suffixes) if path else [])
        masters.append(path and (read(path) if path.is_file() else map(read, files)))
    known = paths.identities(others)
    files = [p for p in _files(options.inputs, suffixes) if not paths.identities([p]) & known]
    # Whoever gives nothing but earlier results, such as the stacks of several nights, means them.
    takes_results = all(_is_result(read, path) for path in files)
    # The paths are absolute, because a cluster's workers have folders of their own.
    loads = (functools.partial(_light, read, takes_results, path.absolute()) for path in files)
    sources = [FrameSource(FrameRecord(n, str(files[n])), load) for n, load in enumerate(loads)]
    return sources, tuple(masters), files + others


def reference_number(option: str | None, sources: Sequence[FrameSource]) -> int | str | None:
    """The value of --reference as `merge` takes it."""
    if option is None or option.lower() == "best":
        return option and "best"
    if option.isdecimal() and int(option) < len(sources):
        return int(option)
    names, wanted = [Path(source.record.name) for source in sources], Path(option).resolve()
    numbers = [
        n for n, p in enumerate(names) if option in (p.name, p.stem) or p.resolve() == wanted
    ]
    if len(numbers) != 1:
        choices = f"a number from 0 to {len(sources) - 1}, the name of one frame, or best"
        raise ValueError(f"--reference must be {choices}; {option!r} names {len(numbers)} frames")
    return numbers[0]


def _files(words: Sequence[str], suffixes: set[str]) -> list[Path]:
    """Without the JPEG that a camera saves beside each raw file."""
    files = paths.expand(words, suffixes)[0]
    raws = {path.with_suffix("") for path in files if suffix_of(path) in CAMERA_SUFFIXES}
    return [p for p in files if suffix_of(p) not in JPEG_SUFFIXES or p.with_suffix("") not in raws]


def _is_result(read: Any, path: Path) -> bool:
    try:
        return bool(OUR_RESULT.match(read(path).file.metadata.creator))
    except (ValueError, OSError):
        return False


def _light(read: Any, takes_results: bool, path: Path) -> InputFrame:
    frame = read(path)
    if frame.kind not in (None, "light"):
        raise NotALight(f"it is a {frame.kind}, by its header")
    if OUR_RESULT.match(frame.file.metadata.creator) and not takes_results:
        raise NotALight("it is an earlier result of lpdip's")
    return frame


def _frame(reader: Reader, crop: list[int] | None, path: Path) -> InputFrame:
    file = _read(reader, path)
    header, exif = file.metadata.header or {}, file.metadata.exif
    stated = header.get("EXPTIME"), header.get("EXPOSURE"), exif.get("ExposureTime")
    exposure = next((float(each) for each in stated if isinstance(each, SupportsFloat)), None)
    kind = fits.frame_type(header)
    if isinstance(file, MosaicFile):
        file = file.cropped(geometry.Crop(*crop)) if crop else file
        return InputFrame(
            file.raw, file.cfa, file.noise, exposure, None, kind, file.multipliers, file
        )
    file = geometry.cropped(file, geometry.Crop(*crop)) if crop else file
    pixels = as_floats(file).pixels if file.metadata.geo else file.pixels
    return InputFrame(pixels, exposure=exposure, kind=kind, file=file)


def _read(reader: Reader, path: Path) -> MosaicFile | Picture:
    of_mosaics = reader.array, reader.size, reader.black, reader.white, reader.balance
    is_raw = suffix_of(path) in {*CAMERA_SUFFIXES, *DUMP_SUFFIXES}
    if is_raw or any(option is not None for option in of_mosaics):
        return reader.any_kind(path)
    picture = read_picture(path).opaque().squeezed()
    if len(picture.size) != 2:
        raise ValueError(f"{path} is not one frame: its shape is {picture.pixels.shape}")
    header = picture.metadata.header
    if header is None or picture.has_channels or not fits.named_pattern(header):
        return picture.upright()
    with reading(path, "FITS"):
        cfa = fits.filter_array(header, picture.pixels.shape)
    return MosaicFile(picture.pixels, cfa, None, picture.metadata, picture.white)
