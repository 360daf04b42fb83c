"""An image with what its file says about it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

STRIP_ROWS = 32  # copied at a time, to stay in the cache
# EXIF orientation: whether to transpose, and then the step along rows and along columns.
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


@dataclass(frozen=True, eq=False)
class Metadata:
    """What is carried from an input file to its output, where the output's format can hold it.

    Attributes
    ----------
    exif : dict
        The camera, lens, exposure, time and author, by their EXIF names.
    profile : bytes or None
        The ICC colour profile.
    header : astropy.io.fits.Header or None
        The header of a FITS file.
    calibration : dict
        The pixel size of a TIFF file, as arguments of `tifffile.imwrite`.
    orientation : int
        The EXIF orientation that makes the pixels upright.
    software : str
        What the output names as its maker.
    """

    exif: dict[str, Any] = field(default_factory=dict)
    profile: bytes | None = field(default=None, repr=False)
    header: Any = field(default=None, repr=False)
    calibration: dict[str, Any] = field(default_factory=dict)
    orientation: int = 1
    software: str = "lpdip"

    def but(self, **changes: Any) -> Metadata:
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True, eq=False)
class Picture:
    """Pixels, what their axes and values mean, and their metadata.

    Attributes
    ----------
    pixels : ndarray
        Any stack axes, then rows and columns, then the channels if there are any.
    has_channels, has_alpha : bool
        Whether the last axis holds channels, and whether the last of them is opacity.
    white : float or None
        The value of full scale, where it is known.
    stored_as : dtype or None
        The type that an image file should hold, where it differs from the pixels' own.
    premultiplied : bool
        Whether the colours are already multiplied by their opacity, as a TIFF file's may be.

    Examples
    --------
    >>> Picture.of(np.zeros((4, 6, 3), np.uint8)).white
    255
    """

    pixels: np.ndarray = field(repr=False)
    has_channels: bool = False
    has_alpha: bool = False
    white: float | None = None
    stored_as: np.dtype | None = None
    metadata: Metadata = field(default_factory=Metadata)
    premultiplied: bool = False

    @classmethod
    def of(cls, pixels: np.ndarray, metadata: Metadata | None = None) -> Picture:
        """An array whose last axis, if it has 2 to 4 entries, is grey and alpha, RGB or RGBA."""
        channels = pixels.shape[-1] if pixels.ndim > 2 else 0
        white = white_of(pixels.dtype)
        return cls(
            pixels, 2 <= channels <= 4, channels in (2, 4), white, None, metadata or Metadata()
        )

    def but(self, **changes: Any) -> Picture:
        return dataclasses.replace(self, **changes)

    @property
    def size(self) -> tuple[int, ...]:
        """The shape without the channels."""
        return self.pixels.shape[: self.pixels.ndim - self.has_channels]

    @property
    def channels(self) -> int:
        return self.pixels.shape[-1] if self.has_channels else 1

    def opaque(self) -> Picture:
        """This picture without its alpha channel."""
        if not self.has_alpha:
            return self
        grey = self.channels == 2
        pixels = self.pixels[..., 0] if grey else self.pixels[..., :-1]
        return self.but(pixels=pixels, has_channels=not grey, has_alpha=False)

    def straight(self) -> Picture:
        """This picture with colours that do not depend on their opacity."""
        if not (self.has_alpha and self.premultiplied):
            return self
        pixels, white = self.pixels.astype(np.float32), self.white or 1
        colours, opacity = pixels[..., :-1], pixels[..., -1:] / white
        np.divide(colours, opacity, out=colours, where=opacity > 0).clip(0, white, out=colours)
        stored_as = self.stored_as or self.pixels.dtype
        return self.but(pixels=pixels, stored_as=stored_as, premultiplied=False)

    def upright(self) -> Picture:
        """This picture turned as its orientation says, without a copy."""
        if self.metadata.orientation not in _TURNS:
            return self
        transpose, down, across = _TURNS[self.metadata.orientation]
        rows = len(self.size) - 2
        pixels = self.pixels.swapaxes(rows, rows + 1) if transpose else self.pixels
        steps = (*[slice(None)] * rows, slice(None, None, down), slice(None, None, across))
        return self.but(pixels=pixels[steps], metadata=self.metadata.but(orientation=1))


def contiguous(pixels: np.ndarray) -> np.ndarray:
    """In C order and the machine's byte order. NumPy alone is slow along a short last axis."""
    dtype = pixels.dtype.newbyteorder("=")
    if pixels.flags.c_contiguous or pixels.ndim < 3 or pixels.shape[-1] > 4:
        return pixels.astype(dtype, order="C", copy=False)
    if pixels.dtype == dtype and pixels.strides[-1] == pixels.itemsize:  # move whole pixels
        return pixels.view(f"V{pixels.itemsize * pixels.shape[-1]}").copy().view(dtype)
    result = np.empty(pixels.shape, dtype)
    for top in range(0, len(pixels), STRIP_ROWS):
        for channel in range(pixels.shape[-1]):
            part = np.s_[top : top + STRIP_ROWS, ..., channel]
            result[part] = pixels[part]
    return result


def white_of(dtype: np.dtype) -> int | None:
    """Full scale, for the types whose whole range images use."""
    return {"b1": 1, "u1": 255, "u2": 65535}.get(dtype.str[1:])
