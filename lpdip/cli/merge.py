"""`lpdip merge`: align and merge the frames of a night or a burst, and report on each frame."""

import csv
import dataclasses
import functools
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lpdip import __version__, estimate_noise
from lpdip.cli import cluster, lights, paths
from lpdip.cli.errors import write_developed_errors, write_errors
from lpdip.cli.options import Settings, StatedNoise, check_units, method_of
from lpdip.cli.pictures import result_of
from lpdip.io import MosaicFile, Picture, fits, write_picture
from lpdip.io.files import suffix_of
from lpdip.io.formats import FITS, FORMATS, check_pictures
from lpdip.merging.frames import FrameRecord, InputFrame
from lpdip.merging.stack import Stacker, SummedFrames
from lpdip.pipeline.job import Job
from lpdip.pipeline.merge import merged
from lpdip.sensor import Noise

SOFTWARE = f"lpdip {__version__} merge"
MAX_ROWS = 20  # With more frames, the table shows only the reference and those left out.


def run(options: Namespace) -> int:
    target, settings = Path(options.output), Settings.of(options, method_of(options))
    sources, masters, files = lights.frames_of(options, settings.crop)
    outputs = [target, *filter(None, [options.table, settings.error])]
    for path in outputs:
        paths.check_target(path, files, options.overwrite)
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise ValueError("--table names the same file as --output or --error")

    def check(frame: InputFrame) -> None:
        check_units("--sigma", options.sigma, frame.file.white)
        if isinstance(frame.file, MosaicFile):
            frame.file.check_output(target, settings.dtype)
        else:
            check_pictures(target, [frame.file])

    sigma = functools.partial(_noise, settings.noise)
    stacker = Stacker(masters, sigma, options.sigma is not None, check)
    reference = lights.reference_number(options.reference, sources)
    with cluster.connect(options.scheduler) as client:
        job = Job.checked(**settings.keywords, callback=None, progress=True, executor=client)
        image, info, stack = merged(job, stacker, sources, reference)

    for path in outputs:
        paths.check_target(path, files, options.overwrite)  # It may have appeared since.
    records = [each for each in stack.records if each.status != "not a light"]
    used = {each.name: each.exposure for each in records if not each.reason}
    file = stack.reference.file
    file = dataclasses.replace(file, metadata=file.metadata.but(software=SOFTWARE))
    if settings.error and (error := info.error) is not None:
        if isinstance(file, MosaicFile):
            write_developed_errors(settings.error, file, image, error, target, settings.linear)
        else:
            write_errors(settings.error, [file.but(pixels=error)])
    remark = _write(target, image, file, stack, used, settings)
    if options.table:
        _write_table(options.table, stack.records)
    _print_table(records)
    # The first notes are on the calibration and on each frame left out, and were shown as warnings.
    warned = len(stack.sensor.calibration.notes) + len(stack.records) - stack.used
    remarks = "".join(f"; {note}" for note in settings.notes_of(info)[warned:])
    print(f"{target}  ({len(used)} of {len(records)} frames{remarks}{remark})")
    most_are_used = 2 * len(used) > len(records)
    return 0 if most_are_used and all(each.status != "failed" for each in records) else 1


def _noise(stated: StatedNoise, frame: InputFrame) -> Noise:
    """A frame's noise, with whatever the options do not state measured on it."""
    axis = -1 if frame.readings.ndim == 3 else None
    estimate = functools.partial(
        estimate_noise, frame.readings, frame.cfa, channel_axis=axis, known=frame.noise
    )
    colours = frame.cfa or (frame.readings.shape[2] if axis else 1)
    return stated.completed(colours, estimate, frame.noise)[0]


def _write(
    target: Path, image: np.ndarray, file: Any, stack: SummedFrames, used: dict, settings: Settings
) -> str:
    """Write `image` like the reference's `file`, and return a remark on it.

    `file` is a `MosaicFile` or a `Picture`. `used` gives the exposure of each frame, by its name.
    """
    found, dtype, metadata = FORMATS.get(suffix_of(target)), settings.dtype, file.metadata
    if found is FITS:
        metadata = metadata.but(header=fits.of_stack(metadata.header, used))
    is_8_bit = dtype == "uint8" or bool(found and found.types == ("uint8",))
    # A sky that came in 8 bits has been stretched already.
    if is_8_bit and stack.is_sky and stack.reference.readings.itemsize > 1 and not settings.linear:
        picture = Picture(_stretched(image, stack), image.ndim == 3, white=1, metadata=metadata)
        write_picture(target, picture.squeezed(), dtype)
        return "; stretched to be seen in 8 bits, so keep a FITS or TIFF file for further work"
    if isinstance(file, MosaicFile):
        file = dataclasses.replace(file, metadata=metadata)
        file.write(target, image, settings.linear, dtype, overwrite_rgb=True)
    else:
        # The result is missing only where the reference is, and no other frame was read.
        is_read = np.moveaxis(stack.sums.precision > 0, 0, 2).reshape(image.shape)
        source = file.but(pixels=np.where(is_read, image, file.pixels), metadata=metadata)
        source = source.but(stored_as=file.stored_as or file.pixels.dtype)
        write_picture(target, result_of(source, image, SOFTWARE), dtype)
    return ""


def _stretched(image: np.ndarray, stack: SummedFrames) -> np.ndarray:
    """From 0 to 1 by asinh, with a dark grey sky, and linear up to about the plain stack's noise.

    The curve is that of Lupton et al., "Preparing red-green-blue images from CCD data", 2004.
    """
    precision = stack.sums.precision[:, ::5, ::5]
    noise = stack.sensor.unit / np.sqrt(np.median(precision[precision > 0]))
    heights = np.arcsinh((image - np.median(image[::5, ::5], axis=(0, 1))) / noise + 0.7)
    return (heights / max(np.quantile(heights, 0.999), 3)).clip(0, 1)


def _print_table(records: Sequence[FrameRecord]) -> None:
    print("frame  signal   noise  sharpness  weight  rejected  status     name")
    for each in records:
        if len(records) <= MAX_ROWS or each.status != "used":
            ratios = f"{each.signal:8.2f}{each.noise:8.2f}{each.sharpness:11.2f}"
            numbers = f"{each.number:5}{ratios}{each.weight:8.2f}{each.rejected:10.1%}"
            name = "".join(letter if letter.isprintable() else "?" for letter in each.name)
            print(numbers.replace("nan%", "   -").replace("nan", "  -"), f" {each.status:10}", name)


def _write_table(path: Path, records: Sequence[FrameRecord]) -> None:
    def cell(value: object) -> object:
        if isinstance(value, str):  # A spreadsheet would take some names for formulas.
            return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
        if isinstance(value, float):
            return None if np.isnan(value) else round(value, 4)
        return value

    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([FrameRecord._fields, *(map(cell, each) for each in records)])
