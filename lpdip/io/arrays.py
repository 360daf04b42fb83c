"""NPY files, and sensor dumps with no header."""

import math
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from lpdip.io.files import Refused
from lpdip.io.limits import check_claim
from lpdip.io.picture import Picture, white_of
from lpdip_kernels.files import open_output


def read(path: Path) -> Picture:
    npy = np.lib.format
    with open(path, "rb") as file:
        is_version_1 = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.kind not in "buif" or not shape:
            raise Refused(f"holds {dtype} of shape {shape}, not an array of real numbers")
        has_channels = len(shape) > 2 and shape[-1] in (1, 3, 4)
        size, channels = (shape[:-1], shape[-1]) if has_channels else (shape, 1)
        check_claim(size, channels * dtype.itemsize)
        file.seek(0)
        pixels = npy.read_array(file, allow_pickle=False)
        if file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
            warnings.warn(f"{path} holds several arrays; only the first is read", stacklevel=2)
    return Picture(pixels, has_channels, white=white_of(dtype))


def write(path: Path, picture: Picture) -> None:
    with open_output(path) as file:
        np.save(file, picture.pixels, allow_pickle=False)


def read_dump(path: Path, shape: tuple[int, int], dtype: DTypeLike) -> Picture:
    """A file of nothing but pixels, row by row. Its length must match `shape` and `dtype`."""
    dtype = np.dtype(dtype)
    check_claim(shape, dtype.itemsize)
    found, needed = path.stat().st_size, math.prod(shape) * dtype.itemsize
    if found != needed:
        raise Refused(
            f"has {found:,} bytes, but {shape[0]} rows of {shape[1]} {dtype.name} values "
            f"take {needed:,}"
        )
    return Picture(np.fromfile(path, dtype).reshape(shape), white=white_of(dtype))
