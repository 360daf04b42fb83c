"""Reading and writing images, in the format that the file's suffix names."""

import errno
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lpdip import checks
from lpdip.io import depth, geotiff, profiles
from lpdip.io.files import FilePath, Refused, is_store, reading
from lpdip.io.formats import FITS, ZARR, Format, check_pictures, format_to_read, format_to_write
from lpdip.io.picture import Metadata, Picture, contiguous
from lpdip_kernels.files import writing


def read_pictures(path: FilePath) -> list[Picture]:
    """Every picture in a file. There are several if it holds scenes, or images that are unlike.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_pictures(f"{folder}/a.tif", [Picture(np.ones((4, 6))), Picture(np.ones((9, 9)))])
    ...     [picture.size for picture in read_pictures(f"{folder}/a.tif")]
    [(4, 6), (9, 9)]
    """
    path = Path(path)
    file_format = format_to_read(path)
    with reading(path, file_format.name):
        contents = file_format.codec.read(path)
        if not (pictures := contents if isinstance(contents, list) else [contents]):
            raise Refused("holds no image")
    return [picture.but(pixels=contiguous(picture.pixels)) for picture in pictures]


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
    first, *others = read_pictures(path)
    if others:
        message = f"{path} holds images of {len(others) + 1} sizes or kinds; only the first is read"
        warnings.warn(message, stacklevel=2)
    return first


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
    write_pictures(path, [picture], dtype)


def write_pictures(
    path: FilePath, pictures: Sequence[Picture], dtype: DTypeLike | None = None
) -> None:
    """`write_picture` for all that `read_pictures` gives. Only TIFF holds more than one."""
    path = Path(path)
    file_format = format_to_write(path, dtype)
    check_pictures(path, pictures)
    prepared = [_prepared(picture, file_format, dtype) for picture in pictures]
    if path.is_dir() and not is_store(path):
        raise IsADirectoryError(errno.EISDIR, "Is a directory", str(path))
    with writing(path) as draft:
        file_format.codec.write(draft, *prepared)


def _prepared(picture: Picture, found: Format, dtype: DTypeLike | None) -> Picture:
    """`picture` as the format can hold it: upright, with a suitable type, alpha and profile."""
    colour = picture.channels - picture.has_alpha == 3
    profile = picture.metadata.profile
    if found.name in ("TIFF", "JPEG", "WebP"):
        profile = profiles.outside_png(picture.metadata, colour)
    # Bytes 16 to 19 of an ICC profile name its colour space, which must be that of the pixels.
    if profile and profile[16:20] != (b"RGB " if colour else b"GRAY"):
        profile = None
    picture = picture.but(metadata=picture.metadata.but(profile=profile))
    # Of the formats for viewing, only TIFF can say that colours are premultiplied.
    if found.name != "TIFF" and not found.for_data:
        picture = picture.straight()
    if found.for_data:
        picture = picture.but(stored_as=None)
    if found.channels:
        picture = picture.squeezed()
    picture = fitted(picture, found, dtype).upright()
    return picture.but(pixels=contiguous(picture.pixels))


def fitted(picture: Picture, found: Format, dtype: DTypeLike | None) -> Picture:
    """`picture` in a type that the format holds, with its missing pixels marked.

    Formats for photographs cannot mark pixels, and so keep the values that filled the gaps.
    """
    missing = geotiff.gaps(picture) if picture.pixels.dtype.kind == "f" else None
    if missing is not None:
        picture = picture.but(pixels=np.where(missing, 0, picture.pixels))
    stored = depth.fit(picture, found.types, dtype)
    # Zarr has no tag for a no-data value, so it can mark gaps only as NaN.
    can_mark = stored.pixels.dtype.kind == "f" if found is ZARR else not found.channels
    missing = picture.filled if missing is None and can_mark else missing
    return stored if missing is None else geotiff.with_gaps(stored, missing, found.for_data)


def imread(path: FilePath) -> np.ndarray:
    """The stored values of an image file: upright, channels last, at their full bit depth.

    Parameters
    ----------
    path : str or path
        A PNG, TIFF, JPEG, WebP, GIF, BMP, PGM, PPM, NPY, FITS, HEIC, CZI, ND2 or LIF file, or an
        OME-Zarr image. A palette is expanded to its colours.
        The frames of an animation, like the pages of a TIFF, are a first axis.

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
    pixels = np.atleast_1d(checks.on_host(checks.real_array(image, "image")))
    if white is not None and not 0 < white < np.inf:
        raise ValueError(f"white must be a positive number, not {white!r}")
    picture = Picture.of(pixels, metadata)
    if format_to_write(Path(path)) is FITS:  # In FITS, only three planes are taken for colour.
        picture = picture.but(has_channels=pixels.shape[2:] == (3,), has_alpha=False)
    elif pixels.shape[2:] == (1,) and format_to_write(Path(path)).channels:
        picture = picture.but(has_channels=True)
    write_picture(path, picture.but(white=white or picture.white), dtype)
