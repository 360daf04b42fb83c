"""`lpdip merge`."""

import contextlib
import dataclasses
import functools
from argparse import Namespace
from pathlib import Path
from typing import Any, SupportsFloat

import numpy as np

from lpdip import __version__, estimate_noise
from lpdip.cli import cluster, paths
from lpdip.cli.demosaic import DUMP_SUFFIXES, Reader
from lpdip.cli.options import DEPTHS, Settings, StatedNoise, check_units, method_of
from lpdip.cli.pictures import result_of
from lpdip.io import MosaicFile, Picture, fits, read_picture, write_picture
from lpdip.io.files import reading, suffix_of
from lpdip.io.formats import CAMERA_SUFFIXES, FITS, FORMATS, READABLE, check_pictures
from lpdip.io.picture import Metadata
from lpdip.merging.frames import Frame, Source, Unusable, open_frames
from lpdip.merging.sensor import Sensor
from lpdip.pipeline.demosaic import checked_gains
from lpdip.pipeline.job import Job
from lpdip.pipeline.merge import merged
from lpdip.sensor import Noise

JPEG_SUFFIXES = {".jpg", ".jpeg"}


def run(options: Namespace) -> int:
    reader, target, dtype = Reader.of(options), Path(options.output), DEPTHS[options.depth]
    masters = [path for path in (options.dark, options.flat) if path]
    files = _lights(options, masters)
    paths.check_target(target, [*files, *masters], options.overwrite)
    if options.reference is not None and options.reference >= len(files):
        raise ValueError(f"--reference counts from 0, and there are {len(files)} frames")
    # Absolute, because a cluster's workers have folders of their own.
    sources = [Source(str(p), functools.partial(_frame, reader, p.absolute())) for p in files]
    opening = open_frames(sources, options.reference)
    frame = opening.held[0][1]
    file = frame.file
    if isinstance(file, MosaicFile):
        file.check_output(target, dtype)
    else:
        check_pictures(target, [file])
    check_units("--sigma", options.sigma, file.white)

    dark, flat = (path and _frame(reader, path).readings for path in (options.dark, options.flat))
    if dark is not None and dark.dtype.kind == "f" and file.white and np.nanmax(dark) <= 1:
        dark = dark * (file.white if frame.readings.dtype.kind in "iu" else 1)  # as Siril saves it
    stated = StatedNoise(options.sigma, options.gain)
    sensor = Sensor(frame, dark, flat, functools.partial(_noise, stated))
    balance = file.multipliers if isinstance(file, MosaicFile) else None
    gains = checked_gains(balance, frame.cfa) if frame.cfa and balance is not None else None
    settings = vars(Settings.of(method_of(options), options))
    address = options.scheduler
    with cluster.connect(address) if address else contextlib.nullcontext() as executor:
        job = Job.checked(**settings, callback=None, progress=True, executor=executor, gains=gains)
        image, used = merged(job, opening, sensor, len(files))

    metadata = _recording(file.metadata, used, target)
    paths.check_target(target, files, options.overwrite)  # it may have appeared since
    if isinstance(file, MosaicFile):
        dataclasses.replace(file, metadata=metadata).write(
            target, image, options.linear, dtype, True
        )
    else:
        result = result_of(file.but(metadata=metadata), image, metadata.software)
        write_picture(target, result, dtype)
    print(f"{target}  ({len(used)} of {len(files)} frames)")
    return int(len(used) < len(files))


def _lights(options: Namespace, masters: list[Path]) -> list[Path]:
    """Without the masters, or the JPEG that a camera saves beside each raw file."""
    suffixes = DUMP_SUFFIXES if options.size else {*CAMERA_SUFFIXES, *READABLE}
    files, known = paths.expand(options.inputs, suffixes)[0], paths.identities(masters)
    raws = {path.with_suffix("") for path in files if suffix_of(path) in CAMERA_SUFFIXES}
    twins = {p for p in files if suffix_of(p) in JPEG_SUFFIXES and p.with_suffix("") in raws}
    return [path for path in files if path not in twins and not paths.identities([path]) & known]


def _read(reader: Reader, path: Path) -> MosaicFile | Picture:
    of_mosaics = reader.array, reader.size, reader.black, reader.white, reader.balance
    is_raw = suffix_of(path) in {*CAMERA_SUFFIXES, *DUMP_SUFFIXES}
    if is_raw or any(option is not None for option in of_mosaics):
        return reader.any_kind(path)
    picture = read_picture(path).opaque().squeezed()
    if len(picture.size) != 2:
        raise Unusable(f"{path} is not one frame: its shape is {picture.pixels.shape}")
    header = picture.metadata.header
    if header is None or picture.has_channels or not fits.named_pattern(header):
        return picture.upright()
    with reading(path, "FITS"):
        cfa = fits.filter_array(header, picture.pixels.shape)
    return MosaicFile(picture.pixels, cfa, None, picture.metadata, picture.white)


def _frame(reader: Reader, path: Path) -> Frame:
    file = _read(reader, path)
    header, exif = file.metadata.header or {}, file.metadata.exif
    stated = header.get("EXPTIME"), header.get("EXPOSURE"), exif.get("ExposureTime")
    exposure = next((float(each) for each in stated if isinstance(each, SupportsFloat)), None)
    if isinstance(file, MosaicFile):
        return Frame(file.raw, file.cfa, file.noise, exposure, file=file)
    return Frame(file.pixels, exposure=exposure, file=file)


def _noise(stated: StatedNoise, frame: Frame) -> Noise:
    axis = Sensor.channel_axis(frame.readings)
    estimate = functools.partial(
        estimate_noise, frame.readings, frame.cfa, channel_axis=axis, known=frame.noise
    )
    colours = frame.cfa or (frame.readings.shape[2] if axis else 1)
    return stated.completed(colours, estimate, frame.noise)[0]


def _recording(metadata: Metadata, used: dict[str, Any], target: Path) -> Metadata:
    if FORMATS.get(suffix_of(target)) is FITS:
        metadata = metadata.but(header=fits.of_stack(metadata.header, used))
    return metadata.but(software=f"lpdip {__version__} merge")
