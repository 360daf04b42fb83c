"""The formats, by suffix, and what each can hold."""

import dataclasses
import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lpdip.io.files import is_store, require, suffix_of
from lpdip.io.picture import Picture

CAMERA_SUFFIXES = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".iiq", ".k25"),
    *(".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2"),
    *(".rwl", ".sr2", ".srf", ".srw", ".x3f", ".arq", ".bay", ".cap", ".dcs", ".gpr", ".mdc"),
    *(".ori", ".ptx", ".pxn", ".rdc", ".sti"),
}


@dataclasses.dataclass(frozen=True)
class Format:
    """A file format, and the limits on what can be written in it."""

    name: str
    module: str  # The module of this package that has read(path) and write(path, picture).
    types: tuple[str, ...] | None = None  # The types of pixel that it holds, or None for any.
    channels: tuple[int, ...] | None = None  # Those of a 2-D image, or None if it holds any array.
    for_data: bool = False  # Whether results stay floats, whatever the input's type was.
    package: str | None = None  # An optional package that writing needs.
    longest_side: int | None = None
    animates: bool = False

    @property
    def codec(self) -> Any:
        return importlib.import_module(f"lpdip.io.{self.module}")


INTEGERS = ("uint8", "uint16")
FITS_TYPES = ("float32", "float64", "uint8", "int16", "uint16", "int32", "uint32", "int64")
FITS = Format("FITS", "fits", FITS_TYPES, for_data=True, package="astropy")
PNG = Format("PNG", "photo", INTEGERS, (1, 2, 3, 4), animates=True)
JPEG = Format("JPEG", "photo", ("uint8",), (1, 3), longest_side=65500)
TIFF = Format("TIFF", "tiff")
PNM = Format("PNM", "netpbm", INTEGERS, (1, 3), package="netpbmfile", animates=True)
ZARR = Format("Zarr", "ome_zarr", package="zarr")
FORMATS = {
    ".zarr": ZARR,
    ".png": PNG,
    **dict.fromkeys((".tif", ".tiff", ".btf", ".tf2", ".tf8"), TIFF),
    **dict.fromkeys((".jpg", ".jpeg"), JPEG),
    ".webp": Format("WebP", "photo", ("uint8",), (1, 3, 4), longest_side=16383, animates=True),
    ".pgm": dataclasses.replace(PNM, name="PGM", channels=(1,)),
    ".ppm": dataclasses.replace(PNM, name="PPM", channels=(3,)),
    ".pnm": PNM,
    ".npy": Format("NPY", "arrays", for_data=True),
    **dict.fromkeys((".fits", ".fit", ".fts", ".fits.gz", ".fit.gz", ".fts.gz"), FITS),
}
READABLE = FORMATS | {
    **dict.fromkeys((".fits.fz", ".fit.fz", ".fts.fz"), FITS),
    **dict.fromkeys((".lsm", ".stk"), TIFF),
    **{f".{name.lower()}": Format(name, "microscopes") for name in ("CZI", "ND2", "LIF")},
    **dict.fromkeys((".heic", ".heif", ".hif"), Format("HEIC", "photo")),
    **dict.fromkeys((".jfif", ".mpo"), JPEG),
    **{".apng": PNG, ".pbm": PNM, ".gif": Format("GIF", "photo"), ".bmp": Format("BMP", "photo")},
}


def format_to_read(path: Path) -> Format:
    suffix = ".zarr" if is_store(path) else suffix_of(path)
    if suffix in CAMERA_SUFFIXES:
        raise ValueError(f"{path} is a camera raw file: use `lpdip demosaic`, or read_camera")
    if suffix not in READABLE:
        path.stat()  # A mistyped name is the likelier cause, so report a missing file first.
        raise ValueError(f"{path} has no suffix that lpdip reads: {' '.join(READABLE)}, camera raw")
    return READABLE[suffix]


def format_to_write(path: Path, dtype: DTypeLike | None = None) -> Format:
    """The format of `path`, checked to be installed and to hold `dtype`."""
    found = FORMATS.get(suffix_of(path))
    if found is None:
        raise ValueError(f"{path.name} has no suffix that lpdip writes: {' '.join(FORMATS)}")
    if dtype is not None and found.types and np.dtype(dtype).name not in found.types:
        raise ValueError(f"a {found.name} file cannot hold {np.dtype(dtype)}: use TIFF")
    if found.package:
        require(found.package, f"writing {found.name}")
    return found


def check_shape(path: Path, size: tuple[int, ...], channels: int) -> None:
    """Refuse a shape that the format of `path` cannot hold."""
    found = format_to_write(path)
    if found.channels and len(size) != 2:
        raise ValueError(f"a {found.name} file cannot hold {len(size)}-D data: use TIFF or NPY")
    if found.channels and channels not in found.channels:
        raise ValueError(f"a {found.name} file cannot hold {channels} channel(s): use PNG or TIFF")
    if found.longest_side and max(size) > found.longest_side:
        raise ValueError(
            f"a {found.name} file is at most {found.longest_side} pixels a side: use PNG or TIFF"
        )


def check_pictures(path: Path, pictures: Sequence[Picture]) -> None:
    """Refuse what the format of `path` cannot hold, or would take for something else."""
    found, first = format_to_write(path), pictures[0].squeezed()
    if pictures[1:] and found is not TIFF:
        raise ValueError(f"a {found.name} file cannot hold images of different sizes: use TIFF")
    if found.channels and first.channels in (2, 4) and not first.has_alpha:
        raise ValueError(f"a {found.name} file would take the last channel for opacity: use TIFF")
    if found is ZARR:
        found.codec.arranged(pictures[0])  # This raises if OME-Zarr cannot hold the axes.
    animated = found.animates and first.metadata.stack.durations is not None
    frame_size = first.size[1:] if animated and len(first.size) == 3 else first.size
    check_shape(path, frame_size, first.channels)
