"""Fitting values to the types that a file can hold, without wrap-around or silent loss."""

import warnings

import numpy as np
from numpy.typing import DTypeLike

from lpdip import checks
from lpdip.io.picture import Picture
from lpdip_kernels.host import in_threads

# Each usual white, and how far above it noise, ringing and highlights may take floats.
FLOAT_WHITES = {1: 3, 255: 384, 65535: 98304}
INTEGER_WHITES = {255: 255, 65535: 65535}
STRIP_VALUES = 2**17  # converted at a time, so that a large image is never copied as floats


def full_scale(picture: Picture) -> float | None:
    """The picture's white: as its file says, or else the least of 1, 255 and 65535 that fits."""
    if picture.white is not None:
        return picture.white
    whites = FLOAT_WHITES if picture.pixels.dtype.kind == "f" else INTEGER_WHITES
    brightest = float(np.nanmax(picture.pixels))
    return next((white for white, most in whites.items() if brightest <= most), None)


def fit(picture: Picture, types: tuple[str, ...] | None, dtype: DTypeLike | None) -> Picture:
    """`picture` as `dtype`, or as the best of `types` (None for any).

    Values keep their units, except that white moves to the top of an integer type that is not
    the natural one for it: 0 to 1 becomes 0 to 65535, and 16 bits become 8.
    """
    own = np.dtype(picture.stored_as or picture.pixels.dtype).newbyteorder("=")
    target = own if dtype is None else np.dtype(dtype)
    if (target.kind == "f" or target == own) and (types is None or target.name in types):
        return picture.but(pixels=_converted(picture.pixels, target, 1), stored_as=None)
    white = full_scale(picture)
    if white is None:
        raise ValueError("the values exceed 16 bits: write floats, to a TIFF, NPY or FITS file")
    natural = np.dtype("uint8" if 1 < white <= 255 or own.kind == "b" else "uint16")
    if dtype is None:
        target = natural if types is None or natural.name in types else np.dtype(types[0])
    if target != natural or white == 1:
        top = np.iinfo(target.name).max
        scale, white = top / white, top
    else:
        scale = 1
    pixels = _converted(picture.pixels, target, scale)
    return picture.but(pixels=pixels, white=white, stored_as=None)


def _converted(pixels: np.ndarray, dtype: np.dtype, scale: float) -> np.ndarray:
    if dtype.kind in "fb" or (pixels.dtype == dtype and scale == 1):
        return pixels.astype(dtype, copy=False)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    slack = 0.02 * (high - low)  # ringing at a black or white edge is not worth a warning
    # The top of a 64-bit type rounds up as a float, and would wrap.
    top = high if dtype.itemsize < 8 else np.nextafter(float(high), 0)
    precision = np.result_type(pixels.dtype, dtype, np.float32)
    result, step = np.empty(pixels.shape, dtype), max(1, STRIP_VALUES // pixels[0].size)

    @np.errstate(over="ignore")
    def convert(start: int) -> int:
        """Returns how many values were well out of range."""
        values, lost = np.multiply(pixels[start : start + step], scale, dtype=precision), 0
        least, most = np.rint(values, out=values).min(), values.max()
        if not (np.isfinite(least) and np.isfinite(most)):
            checks.require_finite(pixels, "an image written as integers")
        if least < low or most > top:
            lost = int(np.count_nonzero((values < low - slack) | (values > high + slack)))
            values.clip(low, top, out=values)
        result[start : start + step] = values
        return lost

    lost = sum(in_threads(convert, range(0, len(pixels), step)))
    if lost > 0.01 * pixels.size:
        warnings.warn(
            f"{lost / pixels.size:.0%} of the values were clipped to fit {dtype}; "
            "floats in a TIFF, NPY or FITS file would keep them",
            stacklevel=2,
        )
    return result
