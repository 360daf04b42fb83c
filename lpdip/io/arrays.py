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
        old = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        shape, _, dtype = header(file)
        if dtype.kind not in "buif" or not shape:
            raise Refused(f"holds {dtype} of shape {shape}, not an array of real numbers")
        colour = len(shape) > 2 and shape[-1] in (1, 3, 4)
        check_claim(shape[: len(shape) - colour], dtype.itemsize * (shape[-1] if colour else 1))
        file.seek(0)
        pixels = npy.read_array(file, allow_pickle=False)
        if file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
            warnings.warn(f"{path} holds several arrays; only the first is read", stacklevel=2)
    return Picture(pixels, colour, white=white_of(dtype))


def write(path: Path, picture: Picture) -> None:
    with open_output(path) as file:
        np.save(file, picture.pixels, allow_pickle=False)


def read_dump(path: Path, shape: tuple[int, int], dtype: DTypeLike) -> Picture:
    dtype = np.dtype(dtype)
    check_claim(shape, dtype.itemsize)
    found, needed = path.stat().st_size, math.prod(shape) * dtype.itemsize
    if found != needed:
        raise Refused(
            f"has {found:,} bytes, but {shape[0]} rows of {shape[1]} {dtype.name} values "
            f"take {needed:,}"
        )
    return Picture(np.fromfile(path, dtype).reshape(shape), white=white_of(dtype))
