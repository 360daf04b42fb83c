"""Fitting values to the types that a file can hold, without wrap-around or silent loss."""

import warnings

import numpy as np
from numpy.typing import DTypeLike

from lpdip import checks
from lpdip.io.picture import Picture
from lpdip.strips import for_each_strip

# The usual whites, each with the highest value that an image with that white may hold. Noise,
# ringing and highlights take floats above their white.
FLOAT_WHITES = {1: 3, 255: 384, 65535: 98304}
INTEGER_WHITES = {255: 255, 65535: 65535}


def full_scale(picture: Picture) -> float | None:
    """The picture's white: as its file says, or else the least of 1, 255 and 65535 that fits."""
    if picture.white is not None:
        return picture.white
    whites = FLOAT_WHITES if picture.pixels.dtype.kind == "f" else INTEGER_WHITES
    return next((white for white, limit in whites.items() if _fits(picture.pixels, limit)), None)


def _fits(pixels: np.ndarray, limit: float) -> bool:
    """Whether no value exceeds `limit`, apart from a few hot pixels and glints."""
    above = _count_above(pixels, limit)
    # A few is 100 values or 0.01% of them, whichever is more, but never over a sixteenth.
    few = min(pixels.size // 16, max(100, pixels.size // 10_000))
    # If the high values are half of all that is not black, they are the subject and not outliers.
    return above == 0 or (above <= few and _count_above(pixels, 0) > 2 * above)


def _count_above(pixels: np.ndarray, level: float) -> int:
    level = np.float64(level)  # NumPy would cast a Python float to the pixels' type, and overflow.
    return sum(for_each_strip(lambda rows: int(np.count_nonzero(pixels[rows] > level)), pixels))


def fit(picture: Picture, types: tuple[str, ...] | None, dtype: DTypeLike | None) -> Picture:
    """`picture` converted to `dtype`, or if that is None, to the best of `types` (None for any).

    Values keep their units where the type suits them. Otherwise they are scaled so that white is
    the top of the integer type. For example, floats from 0 to 1 become 0 to 65535, 16-bit values
    become 8-bit for a JPEG, and 4-bit values are stretched to 8 bits.
    """
    pixels, white = picture.pixels, picture.white
    source = np.dtype(picture.stored_as or pixels.dtype).newbyteorder("=")
    # An 8-bit scene's mosaic needs 16 bits if clear filters read above white. Its result does not.
    was_widened = picture.stored_as and source == np.uint16 and white == 255
    if was_widened and _fits(pixels, FLOAT_WHITES[255]):
        source = np.dtype(np.uint8)
    target = source if dtype is None else np.dtype(dtype)
    low_depth = source == np.uint8 and white is not None and white < 255
    keeps_units = target.kind == "f" or (target == source and not low_depth)
    if keeps_units and (not types or target.name in types):
        return picture.but(pixels=_converted(pixels, target, 1), stored_as=None)
    if (white := full_scale(picture)) is None:
        raise ValueError("the values exceed 16 bits: write floats, to a TIFF, NPY or FITS file")
    natural = np.dtype("uint8" if 1 < white <= 255 or source.kind == "b" or low_depth else "uint16")
    if dtype is None:
        target = natural if types is None or natural.name in types else np.dtype(types[0])
    if picture.white is None and (lost := _count_above(pixels, FLOAT_WHITES[int(white)])):
        warnings.warn(
            f"white was taken to be {white}, and {lost} value(s) far above it were clipped; "
            "floats in a TIFF, NPY or FITS file would keep them",
            stacklevel=2,
        )
    top = np.iinfo(target.name).max if target != natural or white == 1 or low_depth else white
    return picture.but(pixels=_converted(pixels, target, top / white), white=top, stored_as=None)


def _converted(pixels: np.ndarray, dtype: np.dtype, scale: float) -> np.ndarray:
    """`pixels` as `dtype`. For integers they are multiplied by `scale`, rounded and clipped."""
    if dtype.kind == "f" or (pixels.dtype == dtype and scale == 1):
        return pixels.astype(dtype, copy=False)
    if dtype.kind == "b":
        return pixels > 0.5
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    slack = 0.02 * (high - low)  # Ringing at a black or white edge is not worth a warning.
    # The top of a 64-bit type rounds up as a float, and would wrap.
    top = high if dtype.itemsize < 8 else np.nextafter(float(high), 0)
    precision = np.result_type(pixels.dtype, dtype, np.float32)
    result = np.empty(pixels.shape, dtype)

    @np.errstate(over="ignore")
    def convert(rows: slice) -> int:
        """Convert one strip, and return how many of its values were well out of range."""
        lost = 0
        values = np.multiply(pixels[rows], scale, dtype=precision)
        np.rint(values, out=values)
        least, most = values.min(), values.max()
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
