"""Fitting values to the types that a file can hold, without wrap-around or silent loss."""

import warnings

import numpy as np
from numpy.typing import DTypeLike

from lpdip import checks
from lpdip.io.picture import Picture
from lpdip.strips import for_each_strip

# Each usual white, and how far above it noise, ringing and highlights may take floats.
FLOAT_WHITES = {1: 3, 255: 384, 65535: 98304}
INTEGER_WHITES = {255: 255, 65535: 65535}


def full_scale(picture: Picture) -> float | None:
    """The picture's white: as its file says, or else the least of 1, 255 and 65535 that fits."""
    if picture.white is not None:
        return picture.white
    whites = FLOAT_WHITES if picture.pixels.dtype.kind == "f" else INTEGER_WHITES
    return next((white for white, most in whites.items() if _fits(picture.pixels, most)), None)


def _fits(pixels: np.ndarray, most: float) -> bool:
    """Whether all are at most `most`, but for a few hot pixels and glints."""
    above = _count_above(pixels, most)
    few = min(pixels.size // 16, max(100, pixels.size // 10_000))
    # Spots on an empty ground are the image itself.
    return above == 0 or (above <= few and _count_above(pixels, 0) > 2 * above)


def _count_above(pixels: np.ndarray, level: float) -> int:
    level = np.float64(level)  # or NumPy would cast it to the pixels' type, which may not hold it
    return sum(for_each_strip(lambda rows: int(np.count_nonzero(pixels[rows] > level)), pixels))


def fit(picture: Picture, types: tuple[str, ...] | None, dtype: DTypeLike | None) -> Picture:
    """`picture` as `dtype`, or as the best of `types` (None for any).

    Values keep their units, except that white moves to the top of an integer type that is not
    the natural one for it: 0 to 1 becomes 0 to 65535, 16 bits become 8, and so do 4.
    """
    pixels, white = picture.pixels, picture.white
    own = np.dtype(picture.stored_as or pixels.dtype).newbyteorder("=")
    if picture.stored_as and own == np.uint16 and white == 255 and _fits(pixels, FLOAT_WHITES[255]):
        own = np.dtype(np.uint8)  # only the readings, through clear filters, needed more
    target = own if dtype is None else np.dtype(dtype)
    shallow = own == np.uint8 and white is not None and white < 255
    if (target.kind == "f" or (target == own and not shallow)) and (
        not types or target.name in types
    ):
        return picture.but(pixels=_converted(pixels, target, 1), stored_as=None)
    if (white := full_scale(picture)) is None:
        raise ValueError("the values exceed 16 bits: write floats, to a TIFF, NPY or FITS file")
    natural = np.dtype("uint8" if 1 < white <= 255 or own.kind == "b" or shallow else "uint16")
    if dtype is None:
        target = natural if types is None or natural.name in types else np.dtype(types[0])
    if picture.white is None and (lost := _count_above(pixels, FLOAT_WHITES[int(white)])):
        warnings.warn(
            f"white was taken to be {white}, and {lost} value(s) far above it were clipped; "
            "floats in a TIFF, NPY or FITS file would keep them",
            stacklevel=2,
        )
    top = np.iinfo(target.name).max if target != natural or white == 1 or shallow else white
    return picture.but(pixels=_converted(pixels, target, top / white), white=top, stored_as=None)


def _converted(pixels: np.ndarray, dtype: np.dtype, scale: float) -> np.ndarray:
    if dtype.kind == "f" or (pixels.dtype == dtype and scale == 1):
        return pixels.astype(dtype, copy=False)
    if dtype.kind == "b":
        return pixels > 0.5
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    slack = 0.02 * (high - low)  # ringing at a black or white edge is not worth a warning
    # The top of a 64-bit type rounds up as a float, and would wrap.
    top = high if dtype.itemsize < 8 else np.nextafter(float(high), 0)
    precision = np.result_type(pixels.dtype, dtype, np.float32)
    result = np.empty(pixels.shape, dtype)

    @np.errstate(over="ignore")
    def convert(rows: slice) -> int:
        """Returns how many values were well out of range."""
        values, lost = np.multiply(pixels[rows], scale, dtype=precision), 0
        least, most = np.rint(values, out=values).min(), values.max()
        if not (np.isfinite(least) and np.isfinite(most)):
            checks.require_finite(pixels, "an image written as integers")
        if least < low or most > top:
            lost = int(np.count_nonzero((values < low - slack) | (values > high + slack)))
            values.clip(low, top, out=values)
        result[rows] = values
        return lost

    lost = sum(for_each_strip(convert, pixels))
    if lost > 0.01 * pixels.size:
        warnings.warn(
            f"{lost / pixels.size:.0%} of the values were clipped to fit {dtype}; "
            "floats in a TIFF, NPY or FITS file would keep them",
            stacklevel=2,
        )
    return result
