"""The files of `lpdip merge`: which are lights, darks, flats and biases, and how each is read.

In astronomers' terms, *lights* are the frames of the subject, and the others calibrate them. A
*master* is one frame that was combined from many darks, flats or biases.
"""

import functools
import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, SupportsFloat

from lpdip.cli import paths
from lpdip.cli.demosaic import DUMP_SUFFIXES, Reader
from lpdip.cli.pictures import as_floats
from lpdip.io import MosaicFile, Picture, fits, read_picture
from lpdip.io.files import reading, suffix_of
from lpdip.io.formats import CAMERA_SUFFIXES, READABLE
from lpdip.io.geometry import Crop, cropped
from lpdip.merging.frames import FrameRecord, FrameSource, InputFrame, NotALight

OUR_RESULT = re.compile(r"lpdip \S+ (merge|job)")  # How a restored file names its creator.

FrameReader = Callable[[Path], InputFrame]


def frames_of(
    options: Namespace, crop: Crop | None
) -> tuple[list[FrameSource], tuple[Any, ...], list[Path]]:
    """The lights; the dark, flat and bias, each as a master or an iterator; and all their files."""
    read = functools.partial(_frame, Reader.of(options), crop)
    suffixes = DUMP_SUFFIXES if options.size else {*CAMERA_SUFFIXES, *READABLE}
    masters, others = list[Any](), list[Path]()
    for path in (options.dark, options.flat, options.bias):
        files = _files([str(path)], suffixes) if path else []
        masters.append(path and (read(path) if path.is_file() else map(read, files)))
        others += files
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
    """The files that `words` name, without the JPEG that a camera saves beside each raw file."""
    files = paths.expand(words, suffixes)[0]
    raws = {path.with_suffix("") for path in files if suffix_of(path) in CAMERA_SUFFIXES}
    return [path for path in files if not paths.is_twin_jpeg(path, raws)]


def _is_result(read: FrameReader, path: Path) -> bool:
    """Whether the file is an earlier result of lpdip's."""
    try:
        return bool(OUR_RESULT.match(read(path).file.metadata.creator))
    except (ValueError, OSError):
        return False


def _light(read: FrameReader, takes_results: bool, path: Path) -> InputFrame:
    frame = read(path)
    if frame.kind not in (None, "light"):
        raise NotALight(f"it is a {frame.kind}, by its header")
    if OUR_RESULT.match(frame.file.metadata.creator) and not takes_results:
        raise NotALight("it is an earlier result of lpdip's")
    return frame


def _frame(reader: Reader, crop: Crop | None, path: Path) -> InputFrame:
    file = _read(reader, path)
    header, exif = file.metadata.header or {}, file.metadata.exif
    stated = header.get("EXPTIME"), header.get("EXPOSURE"), exif.get("ExposureTime")
    exposure = next((float(each) for each in stated if isinstance(each, SupportsFloat)), None)
    kind = fits.frame_type(header)
    if isinstance(file, MosaicFile):
        file = file.cropped(crop) if crop else file
        return InputFrame(
            file.raw, file.cfa, file.noise, exposure, None, kind, file.multipliers, file
        )
    file = cropped(file, crop) if crop else file
    pixels = as_floats(file).pixels if file.metadata.geo else file.pixels
    return InputFrame(pixels, exposure=exposure, kind=kind, file=file)


def _read(reader: Reader, path: Path) -> MosaicFile | Picture:
    """A mosaic if the suffix, an option or a FITS header says so, and otherwise a plain image."""
    if suffix_of(path) in CAMERA_SUFFIXES | DUMP_SUFFIXES or reader != Reader():
        return reader.read(path)
    picture = read_picture(path).opaque().squeezed()
    if len(picture.size) != 2:
        raise ValueError(f"{path} is not one frame: its shape is {picture.pixels.shape}")
    if not fits.is_mosaic(picture):
        return picture.upright()
    with reading(path, "FITS"):
        cfa = fits.filter_array(picture.metadata.header, picture.pixels.shape)
    return MosaicFile(picture.pixels, cfa, None, picture.metadata, picture.white)
