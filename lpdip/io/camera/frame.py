"""What a decoder finds in a camera raw file."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from lpdip.io.camera.opcodes import Opcode
from lpdip.io.files import Refused
from lpdip.io.picture import Metadata

NOT_A_GRID = "is from a sensor with a diagonal grid, which lpdip does not handle"


@dataclass(frozen=True, eq=False)
class Frame:
    """The active area of a sensor. A *plane* is one of its three or four filter colours.

    A monochrome or already demosaiced frame has one or three planes at every pixel, on a last axis.
    """

    readings: np.ndarray  # float32, less black, and NaN where the file declares them bad.
    planes: np.ndarray | None  # In a mosaic, the plane of each site of the repeating tile.
    white: float  # The white level, less black.
    crop: tuple[slice, slice]  # The rows and columns of the picture that the camera shows.
    from_srgb: np.ndarray  # Each plane's response to linear sRGB, at any scale.
    daylight: np.ndarray  # The gain of each plane that makes daylight neutral.
    as_shot: np.ndarray | None  # The gains of the camera's white balance, if the file has them.
    metadata: Metadata
    pixel_aspect: float = 1.0
    noise_profile: np.ndarray | None = None  # The variance's slope and intercept, with white at 1.
    opcodes: list[Opcode] = field(default_factory=list)  # Corrections that are yet to be applied.
    dng_tags: dict[str, tuple] = field(default_factory=dict)  # These go into a DNG of the result.
    is_float: bool = False
    byte_order: str = "<"  # The byte order of the numbers inside `dng_tags`.


def white_above(white: float, black: float) -> float:
    """The white level less the black level. Raises unless it is positive."""
    if not white > black:
        raise Refused(f"has a white level of {white:g}, not above its black of {black:g}")
    return float(white - black)


def as_gains(values: np.ndarray) -> np.ndarray | None:
    """`values` scaled so that the least is 1, or None unless all are finite and positive."""
    gains = np.array(values, float)
    return gains / gains.min() if gains.size and np.all(np.isfinite(gains) & (gains > 0)) else None


def crop_within(
    shape: tuple[int, ...], origin: Iterable[float], size: Iterable[float]
) -> tuple[slice, slice]:
    """A crop's rows and columns. An axis on which it is empty, or lies outside, stays whole."""
    starts = [max(round(start), 0) for start in origin]
    rows, columns = (
        slice(start, min(start + round(length), whole))
        if length >= 1 and start < whole
        else slice(0, whole)
        for whole, start, length in zip(shape, starts, size, strict=True)
    )
    return rows, columns
