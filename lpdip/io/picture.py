"""An image with what its file says about it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lpdip.io.stacks import Origin, Stack
from lpdip.strips import strips

# How to turn each EXIF orientation upright: whether to transpose first, and then the step down the
# rows and across the columns, where -1 flips. Orientation 1 is upright already.
TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
RGB = 2  # TIFF's PhotometricInterpretation for red, green and blue.


class Resolution(NamedTuple):
    """The number of pixels per unit of length, along each axis.

    `unit` is TIFF's ResolutionUnit: 1 for none, 2 for the inch and 3 for the centimetre.
    """

    across: float
    down: float
    unit: int = 2

    @property
    def dpi(self) -> tuple[float, float] | None:
        """Pixels per inch, across and down, or None if there is no unit."""
        per_inch = {2: 1, 3: 2.54}.get(self.unit)
        return (self.across * per_inch, self.down * per_inch) if per_inch else None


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
        The program that an output file names as its maker.
    stack : Stack
        The axes, voxel size and channel names.
    colour : dict
        Other statements of the colour space than a profile: PNG's chunks, and EXIF's ColorSpace.
    geo : dict
        A GeoTIFF's tags, by number.
    creator : str
        The program that the input file names as its maker. For FITS it is set only if it is lpdip.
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
        """A copy with these fields changed."""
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
        """A picture of `pixels`, with a guess at what their last axis means.

        If `metadata` names the axes, it decides. Otherwise a last axis of length 2, 3 or 4, after
        the rows and columns, is taken for grey with alpha, RGB or RGBA.
        """
        metadata = metadata or Metadata()
        samples = pixels.shape[-1] if pixels.ndim > 2 else 0
        has_channels, has_alpha = samples in (2, 3, 4), samples in (2, 4)
        if len((stack := metadata.stack).axes) == pixels.ndim:
            has_channels = bool(stack.channel)
            has_alpha = has_alpha and stack.channel == "S"
            if has_alpha and stack.origin.shape[-1:] == (samples,):
                # These are the source file's samples. TIFF's ExtraSamples is 0 unless one is alpha.
                extra_samples = stack.origin.options.get("extrasamples", ())
                has_alpha = len(extra_samples) > 0 and extra_samples[-1] != 0
        return cls(pixels, has_channels, has_alpha, white_of(pixels.dtype), metadata=metadata)

    @classmethod
    def of_stack(cls, pixels: np.ndarray, stack: Stack) -> Picture:
        """A picture of `pixels`, whose axes `stack` names in order. Channels are moved last."""
        if stack.channel:
            pixels = np.moveaxis(pixels, stack.axes.index(stack.channel), -1)
        origin = dataclasses.replace(stack.origin, shape=pixels.shape)
        metadata = Metadata(stack=dataclasses.replace(stack, origin=origin))
        return cls(pixels, bool(stack.channel), white=white_of(pixels.dtype), metadata=metadata)

    def but(self, **changes: Any) -> Picture:
        """A copy with these fields changed. The pixels are not copied."""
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
        """A letter for each axis of `pixels`.

        Y and X are the rows and columns, S is a pixel's samples (as in RGB), C is separate channels
        (as from a microscope), and Q is an axis of unknown meaning. `Stack` has the rest.
        """
        stack = self.metadata.stack
        letters = stack.axes.replace(stack.channel, "", 1)
        if len(letters) != len(self.size):  # The file does not name these axes.
            letters = "YX".rjust(len(self.size), "Q")[-len(self.size) :]
        return letters + (stack.channel or "S") if self.has_channels else letters

    @property
    def is_rgb(self) -> bool:
        """Whether the channels are red, green and blue. A microscope's or satellite's are not."""
        if self.channels - self.has_alpha != 3 or self.axes[-1] != "S":
            return False
        stack = self.metadata.stack
        return not stack.channel or stack.origin.options.get("photometric", RGB) == RGB

    @property
    def origin(self) -> Origin:
        """The source file's description, or an empty one if the shape has changed since."""
        origin = self.metadata.stack.origin
        return origin if origin.shape == self.pixels.shape else Origin()

    @property
    def unusual_white(self) -> int | None:
        """`white` if it is below the top of the pixels' type, as 4095 is in 16 bits; else None."""
        top = white_of(self.pixels.dtype)
        return round(self.white) if top and self.white and 1 <= self.white < top else None

    def stored(self) -> tuple[np.ndarray, str]:
        """The pixels and their axes, with any channel axis C moved back where the file had it."""
        if self.axes[-1] != "C" or len(self.metadata.stack.axes) != self.pixels.ndim:
            return self.pixels, self.axes
        axes = self.metadata.stack.axes
        return np.moveaxis(self.pixels, -1, axes.index("C")), axes

    def squeezed(self) -> Picture:
        """This picture without any axis of length 1, except rows and columns."""
        shape, axes = self.pixels.shape, self.axes
        lone = [axis for axis, name in enumerate(axes) if shape[axis] == 1 and name not in "YX"]
        if not lone:
            return self
        kept = "".join(name for axis, name in enumerate(axes) if axis not in lone)
        metadata = self.metadata.but(stack=dataclasses.replace(self.metadata.stack, axes=kept))
        pixels = self.pixels.squeeze(tuple(lone))
        return self.but(pixels=pixels, has_channels=self.channels > 1, metadata=metadata)

    def opaque(self) -> Picture:
        """This picture without its alpha channel."""
        if not self.has_alpha:
            return self
        grey = self.channels == 2
        pixels = self.pixels[..., 0] if grey else self.pixels[..., :-1]
        return self.but(pixels=pixels, has_channels=not grey, has_alpha=False)

    def straight(self) -> Picture:
        """This picture with straight alpha: premultiplied colours are divided by their opacity."""
        if not (self.has_alpha and self.premultiplied):
            return self
        pixels = self.pixels.astype(np.float32)
        white = self.white or 1
        colours, opacity = pixels[..., :-1], pixels[..., -1:] / white
        np.divide(colours, opacity, out=colours, where=opacity > 0).clip(0, white, out=colours)
        stored_as = self.stored_as or self.pixels.dtype
        return self.but(pixels=pixels, stored_as=stored_as, premultiplied=False)

    def upright(self) -> Picture:
        """This picture turned as its orientation says, without a copy."""
        if self.metadata.orientation not in TURNS:
            return self
        transpose, down, across = TURNS[self.metadata.orientation]
        y_axis = len(self.size) - 2
        pixels = self.pixels.swapaxes(y_axis, y_axis + 1) if transpose else self.pixels
        steps = (*[slice(None)] * y_axis, slice(None, None, down), slice(None, None, across))
        stack, resolution = self.metadata.stack, self.metadata.resolution
        if transpose:
            swap = {"X": "Y", "Y": "X"}
            voxel = {swap.get(axis, axis): size for axis, size in stack.voxel.items()}
            stack = dataclasses.replace(stack, voxel=voxel, origin=Origin())
            if resolution:
                resolution = Resolution(resolution.down, resolution.across, resolution.unit)
        metadata = self.metadata.but(orientation=1, stack=stack, resolution=resolution)
        return self.but(pixels=pixels[steps], metadata=metadata)


def contiguous(pixels: np.ndarray) -> np.ndarray:
    """`pixels` in C order and the machine's byte order.

    Up to four channels are copied one at a time, since NumPy is slow along a short last axis.
    """
    dtype = pixels.dtype.newbyteorder("=")
    if pixels.flags.c_contiguous or pixels.ndim < 3 or pixels.shape[-1] > 4:
        return pixels.astype(dtype, order="C", copy=False)
    result = np.empty(pixels.shape, dtype)
    for rows in strips(pixels.shape):
        for channel in range(pixels.shape[-1]):
            result[rows, ..., channel] = pixels[rows, ..., channel]
    return result


def white_of(dtype: np.dtype) -> int | None:
    """Full scale for bool, uint8 and uint16, whose whole range images use; None for others."""
    return {"b1": 1, "u1": 255, "u2": 65535}.get(dtype.str[1:])
