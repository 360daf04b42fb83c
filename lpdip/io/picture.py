"""An image with what its file says about it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lpdip.io.stacks import Origin, Stack
from lpdip.strips import strips

# EXIF orientation: whether to transpose, and then the step along rows and along columns.
TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


RGB = 2  # as TIFF numbers the meanings of samples


class Resolution(NamedTuple):
    """Pixels a unit, which is as TIFF numbers it: 1 for none, 2 for inches, 3 for centimetres."""

    across: float
    down: float
    unit: int = 2

    @property
    def dpi(self) -> tuple[float, float] | None:
        inch = {2: 1, 3: 2.54}.get(self.unit)
        return (self.across * inch, self.down * inch) if inch else None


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
    resolution : Resolution or None
        The pixels to an inch or a centimetre.
    orientation : int
        The EXIF orientation that makes the pixels upright.
    software : str
        What the output names as its maker.
    stack : Stack
        The axes, voxel size and channel names.
    colour : dict
        What names the colour space besides a profile: PNG's chunks, and EXIF's ColorSpace.
    geo : dict
        A GeoTIFF's tags, by number.
    creator : str
        The program that the source names as its maker; in FITS, only if that is lpdip.
    tables : tuple
        The data and header of each FITS extension that the header's coordinates refer to.
    """

    exif: dict[str, Any] = field(default_factory=dict)
    profile: bytes | None = field(default=None, repr=False)
    header: Any = field(default=None, repr=False)
    resolution: Resolution | None = None
    orientation: int = 1
    software: str = "lpdip"
    stack: Stack = field(default_factory=Stack)
    colour: dict[str, Any] = field(default_factory=dict)
    geo: dict[int, Any] = field(default_factory=dict)
    creator: str = ""
    tables: tuple[Any, ...] = field(default=(), repr=False)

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
    filled : ndarray or None
        Where `pixels` were made up for missing readings. A file that can mark them does so.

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
    filled: np.ndarray | None = field(default=None, repr=False)

    @classmethod
    def of(cls, pixels: np.ndarray, metadata: Metadata | None = None) -> Picture:
        """Unless `metadata` names the axes, a last one of 2 to 4 is grey and alpha, RGB or RGBA."""
        metadata, last = metadata or Metadata(), pixels.shape[-1] if pixels.ndim > 2 else 0
        channels, alpha = 2 <= last <= 4, last in (2, 4)
        if len(metadata.stack.axes) == pixels.ndim:
            channels, alpha = bool(metadata.stack.channel), alpha and metadata.stack.channel == "S"
            if (origin := metadata.stack.origin).shape[-1:] == (last,):  # the same file's samples
                alpha = alpha and any(origin.options.get("extrasamples", ())[-1:])
        return cls(pixels, channels, alpha, white_of(pixels.dtype), None, metadata)

    @classmethod
    def of_stack(cls, pixels: np.ndarray, stack: Stack) -> Picture:
        """From pixels whose axes are in the order that `stack` names, channels and all."""
        if stack.channel:
            pixels = np.moveaxis(pixels, stack.axes.index(stack.channel), -1)
        stack = dataclasses.replace(
            stack, origin=dataclasses.replace(stack.origin, shape=pixels.shape)
        )
        white, metadata = white_of(pixels.dtype), Metadata(stack=stack)
        return cls(pixels, bool(stack.channel), white=white, metadata=metadata)

    def but(self, **changes: Any) -> Picture:
        return dataclasses.replace(self, **changes)

    @property
    def size(self) -> tuple[int, ...]:
        """The shape without the channels."""
        return self.pixels.shape[: self.pixels.ndim - self.has_channels]

    @property
    def channels(self) -> int:
        return self.pixels.shape[-1] if self.has_channels else 1

    @property
    def axes(self) -> str:
        """A letter for each axis of `pixels`, as `Stack` explains them."""
        stack = self.metadata.stack
        named, count = stack.axes.replace(stack.channel, "", 1), len(self.size)
        letters = named if len(named) == count else ("Q" * count + "YX")[-count:]
        return letters + (stack.channel or "S") * self.has_channels

    @property
    def is_rgb(self) -> bool:
        """Three channels of a microscope or a satellite are not red, green and blue."""
        if self.channels - self.has_alpha != 3 or self.axes[-1] != "S":
            return False
        stack = self.metadata.stack
        return not stack.channel or stack.origin.options.get("photometric", RGB) == RGB

    @property
    def origin(self) -> Origin:
        """The source's own description, unless the shape has changed since."""
        origin = self.metadata.stack.origin
        return origin if origin.shape == self.pixels.shape else Origin()

    @property
    def unusual_white(self) -> int | None:
        """White, where the type of the pixels would suggest another: 4095 in 16 bits."""
        top = white_of(self.pixels.dtype)
        return round(self.white) if top and self.white and 1 <= self.white < top else None

    def stored(self) -> tuple[np.ndarray, str]:
        """The pixels and their axes, with an axis C back where the file had it."""
        if self.axes[-1] != "C" or len(self.metadata.stack.axes) != self.pixels.ndim:
            return self.pixels, self.axes
        axes = self.metadata.stack.axes
        return np.moveaxis(self.pixels, -1, axes.index("C")), axes

    def squeezed(self) -> Picture:
        """This picture without a lone channel, or any other axis of length 1 but Y and X."""
        shape, axes = self.pixels.shape, self.axes
        lone = tuple(
            axis for axis, name in enumerate(axes) if shape[axis] == 1 and name not in "YX"
        )
        if not lone:
            return self
        left = "".join(name for axis, name in enumerate(axes) if axis not in lone)
        metadata = self.metadata.but(stack=dataclasses.replace(self.metadata.stack, axes=left))
        pixels = self.pixels.squeeze(lone)
        return self.but(pixels=pixels, has_channels=self.channels > 1, metadata=metadata)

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
        if self.metadata.orientation not in TURNS:
            return self
        transpose, down, across = TURNS[self.metadata.orientation]
        rows = len(self.size) - 2
        pixels = self.pixels.swapaxes(rows, rows + 1) if transpose else self.pixels
        steps = (*[slice(None)] * rows, slice(None, None, down), slice(None, None, across))
        stack, resolution = self.metadata.stack, self.metadata.resolution
        if transpose:
            swap = {"X": "Y", "Y": "X"}
            voxel = {swap.get(axis, axis): size for axis, size in stack.voxel.items()}
            stack = dataclasses.replace(stack, voxel=voxel, origin=Origin())
            resolution = resolution and Resolution(*resolution[1::-1], resolution.unit)
        metadata = self.metadata.but(orientation=1, stack=stack, resolution=resolution)
        return self.but(pixels=pixels[steps], metadata=metadata)


def contiguous(pixels: np.ndarray) -> np.ndarray:
    """In C order and the machine's byte order. NumPy alone is slow along a short last axis."""
    dtype = pixels.dtype.newbyteorder("=")
    if pixels.flags.c_contiguous or pixels.ndim < 3 or pixels.shape[-1] > 4:
        return pixels.astype(dtype, order="C", copy=False)
    result = np.empty(pixels.shape, dtype)
    for rows in strips(pixels.shape):
        for channel in range(pixels.shape[-1]):
            result[rows, ..., channel] = pixels[rows, ..., channel]
    return result


def white_of(dtype: np.dtype) -> int | None:
    """Full scale, for the types whose whole range images use."""
    return {"b1": 1, "u1": 255, "u2": 65535}.get(dtype.str[1:])
