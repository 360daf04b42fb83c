"""Reading and writing images, in the format that the file's suffix names."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lpdip import checks
from lpdip.io import depth
from lpdip.io.files import FilePath, reading, require, suffix_of
from lpdip.io.picture import Metadata, Picture, contiguous
from lpdip_kernels.files import writing

CAMERA_SUFFIXES = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".iiq", ".k25"),
    *(".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2"),
    *(".rwl", ".sr2", ".srf", ".srw", ".x3f"),
}


@dataclass(frozen=True)
class Format:
    name: str
    module: str  # in this package, with read(path) and write(path, picture)
    types: tuple[str, ...] | None = None  # None for any
    channels: tuple[int, ...] | None = None  # of a single 2-D image; None for any array
    for_data: bool = False  # results stay floats, whatever the input's type was
    package: str | None = None  # that writing needs
    longest_side: int | None = None

    @property
    def codec(self) -> Any:
        return importlib.import_module(f"lpdip.io.{self.module}")


INTEGERS = ("uint8", "uint16")
FITS_TYPES = ("float32", "float64", "uint8", "int16", "uint16", "int32", "uint32", "int64")
FITS = Format("FITS", "fits", FITS_TYPES, for_data=True, package="astropy")
FORMATS = {
    ".png": Format("PNG", "png", INTEGERS, (1, 2, 3, 4), package="imagecodecs"),
    **dict.fromkeys((".tif", ".tiff"), Format("TIFF", "tiff")),
    **dict.fromkeys(
        (".jpg", ".jpeg"), Format("JPEG", "photo", ("uint8",), (1, 3), longest_side=65500)
    ),
    ".webp": Format("WebP", "photo", ("uint8",), (1, 3, 4), longest_side=16383),
    ".pgm": Format("PGM", "netpbm", INTEGERS, (1,)),
    ".ppm": Format("PPM", "netpbm", INTEGERS, (3,)),
    ".npy": Format("NPY", "arrays", for_data=True),
    **dict.fromkeys((".fits", ".fit", ".fts", ".fits.gz", ".fit.gz"), FITS),
}
READABLE = FORMATS | {".fits.fz": FITS, ".fit.fz": FITS}


def format_to_read(path: Path) -> Format:
    suffix = suffix_of(path)
    if suffix in CAMERA_SUFFIXES:
        raise ValueError(f"{path} is a camera raw file: use `lpdip demosaic`, or read_mosaic")
    if suffix not in READABLE:
        path.stat()  # a mistyped name is the likelier cause
        raise ValueError(f"{path} has no suffix that lpdip reads: {' '.join(FORMATS)}, camera raw")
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


def read_picture(path: FilePath) -> Picture:
    """The pixels of an image file as they are stored, with their meaning and metadata.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     imwrite(f"{folder}/a.tif", np.zeros((4, 6, 4), np.uint16))
    ...     picture = read_picture(f"{folder}/a.tif")
    >>> picture.size, picture.has_alpha, picture.white
    ((4, 6), True, 65535)
    """
    path = Path(path)
    found = format_to_read(path)
    with reading(path, found.name):
        picture = found.codec.read(path)
    return picture.but(pixels=contiguous(picture.pixels))


def write_picture(path: FilePath, picture: Picture, dtype: DTypeLike | None = None) -> None:
    """Write `picture` upright and atomically, with as much metadata as the format holds.

    Examples
    --------
    >>> import tempfile
    >>> picture = Picture(np.ones((4, 6)), metadata=Metadata(exif={"Model": "Pinhole"}))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_picture(f"{folder}/a.tif", picture)
    ...     read_picture(f"{folder}/a.tif").metadata.exif
    {'Model': 'Pinhole'}
    """
    path = Path(path)
    found = format_to_write(path, dtype)
    check_shape(path, picture.size, picture.channels)
    space = b"RGB " if picture.channels - picture.has_alpha == 3 else b"GRAY"
    if picture.metadata.profile and picture.metadata.profile[16:20] != space:
        picture = picture.but(metadata=picture.metadata.but(profile=None))
    if found.channels:  # of the image formats, only TIFF can say that colours are premultiplied
        picture = picture.straight()
    if found.for_data:
        picture = picture.but(stored_as=None)
    picture = depth.fit(picture, found.types, dtype).upright()
    with writing(path) as draft:
        found.codec.write(draft, picture.but(pixels=contiguous(picture.pixels)))


def imread(path: FilePath) -> np.ndarray:
    """The stored values of an image file: upright, channels last, at their full bit depth.

    Parameters
    ----------
    path : str or path
        A PNG, TIFF, JPEG, WebP, PGM, PPM, NPY or FITS file. A palette is expanded to its colours.

    Raises
    ------
    ValueError
        If the file is corrupt, too large, or CMYK.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     imwrite(f"{folder}/a.tif", np.full((1, 1, 3), 4095, np.uint16))
    ...     imread(f"{folder}/a.tif")
    array([[[4095, 4095, 4095]]], dtype=uint16)
    """
    return contiguous(read_picture(path).upright().pixels)


def imwrite(
    path: FilePath,
    image: ArrayLike,
    dtype: DTypeLike | None = None,
    white: float | None = None,
    metadata: Metadata | None = None,
) -> None:
    """Write an array to an image file, atomically. An existing file is replaced.

    Parameters
    ----------
    path : str or path
        Its suffix chooses the format. TIFF and NPY keep every type as it is.
    image : array_like
        Channels last.
    dtype : dtype, optional
        The type to store. Integers are rounded and clipped, and never wrap around.
    white : float, optional
        The value of full scale, which matters where the type must change. For floats the default
        is the least of 1, 255 and 65535 that fits. Values up to 1 are stored as 0 to 65535.
    metadata : Metadata, optional
        From `read_picture` or `read_mosaic`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     imwrite(f"{folder}/a.tif", [[-0.01, 0.2, 1.01]], np.uint8)
    ...     imread(f"{folder}/a.tif")
    array([[  0,  51, 255]], dtype=uint8)
    """
    pixels = checks.real_array(image, "image")
    pixels = np.atleast_1d(pixels if isinstance(pixels, np.ndarray) else pixels.get())
    if white is not None and not 0 < white < np.inf:
        raise ValueError(f"white must be a positive number, not {white!r}")
    if pixels.shape[2:] == (1,) and format_to_write(Path(path)).channels:
        pixels = pixels[..., 0]
    picture = Picture.of(pixels, metadata)
    if format_to_write(Path(path)) is FITS:  # which tells colour from a cube by its three planes
        picture = picture.but(has_channels=pixels.shape[2:] == (3,), has_alpha=False)
    write_picture(path, picture.but(white=white or picture.white), dtype)
