"""From a camera's own colours to sRGB."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from lpdip.strips import for_each_strip

# From linear sRGB to CIE XYZ, with a D65 white.
SRGB_TO_XYZ = np.array(
    [
        [0.4124564, 0.3575761, 0.1804375],
        [0.2126729, 0.7151522, 0.0721750],
        [0.0193339, 0.1191920, 0.9503041],
    ]
)
# Denoising leaves a saturated area a little below the saturation level. Between these two fractions
# of that level, a value passes gradually from counting as measured to counting as clipped.
NEARLY_CLIPPED, CLIPPED = 0.94, 0.98


@dataclass(frozen=True, eq=False)
class Camera:
    """How a raw file's colours are to be read.

    Attributes
    ----------
    white : float
        The full-scale reading, after the black level is subtracted.
    saturation : float or ndarray
        The fraction of `white` at which the sensor clips, or at which each colour does.
    balance : ndarray
        The gains of red, green and blue that make the scene's light neutral. The least is 1.
    daylight : ndarray
        The gains that make daylight neutral.
    to_srgb : ndarray
        The 3×3 matrix from balanced colours to linear sRGB. A monochrome camera has one colour,
        so its matrix and its gains each hold a single 1.
    pixel_aspect : float
        A pixel's width over its height.
    crop : (slice, slice) or None
        The rows and columns of the camera's own picture, if the readings are not yet cut to them.
    dng_tags : dict
        The corrections and colour tags of a DNG that a raw developer is still to apply.
    is_float : bool
        Whether the readings were stored as floats, as those of a merged bracket are.
    byte_order : str
        "<" or ">". The tables in `dng_tags` are valid only in a file of this order.

    Examples
    --------
    >>> gains = np.array([2.0, 1.0, 1.6])
    >>> camera = Camera(1000, 1.0, gains, gains, np.eye(3))
    >>> camera.develop(np.float32([[[90, 180, 112.5]]]), linear=True).round(2)
    array([[[0.18, 0.18, 0.18]]], dtype=float32)
    """

    white: float
    saturation: float | np.ndarray
    balance: np.ndarray
    daylight: np.ndarray
    to_srgb: np.ndarray
    pixel_aspect: float = 1.0
    _: KW_ONLY
    crop: tuple[slice, slice] | None = None
    dng_tags: dict[str, tuple] = field(default_factory=dict, repr=False)
    is_float: bool = False
    byte_order: Any = "<"

    def develop(
        self, rgb: np.ndarray, linear: bool = False, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Demosaiced readings as sRGB from 0 to 1, with no brightening and white highlights.

        With `linear`, there is no curve, and only what the sensor clipped is clipped.
        """
        # The gains are repeated for a whole row, as NumPy broadcasts slowly over an axis of three.
        gains = np.tile((self.balance / self.white).astype(np.float32), (rgb.shape[1], 1))
        matrix = self.to_srgb.T.astype(np.float32)
        ceilings = self.saturation * self.balance
        first_to_clip, ceiling = int(ceilings.argmin()), float(ceilings.min())

        def develop_strip(strip: np.ndarray) -> np.ndarray:
            balanced = strip * gains
            if balanced.max() > NEARLY_CLIPPED * ceiling:
                clipped = _clippedness(balanced / ceiling)
                # Where one colour clips early, the other two still lead the highlight up to white.
                level = (
                    np.median(balanced, -1, keepdims=True).clip(ceiling, 1) if ceiling < 1 else 1
                )
                change = clipped * (level - balanced)
                # A linear result is whitened only where the first colour to clip has clipped.
                balanced += clipped[..., first_to_clip, None] * change if linear else change
            return balanced @ matrix if linear else srgb_curve((balanced @ matrix).clip(0, 1))

        return _by_strips(develop_strip, rgb, out)

    def normalise(self, rgb: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Unbalanced colours divided by `white`, with whatever the sensor clipped at exactly 1.

        A raw developer repairs a highlight only if it finds it at the white level.
        """
        saturation = np.full(rgb.shape[1:], self.saturation, np.float32)

        def normalise_strip(strip: np.ndarray) -> np.ndarray:
            values = strip / np.float32(self.white)
            return values + _clippedness(values / saturation) * (1 - values)

        return _by_strips(normalise_strip, rgb, out)


def camera_name(exif: dict[str, Any]) -> str:
    """The make and the model, with the make said once."""
    make, model = (str(exif.get(name, "")) for name in ("Make", "Model"))
    # Five letters of the make are enough to match "NIKON CORPORATION" with "NIKON D850".
    return model if model.lower().startswith(make.lower()[:5]) else f"{make} {model}".strip()


def _clippedness(fraction: np.ndarray) -> np.ndarray:
    """How surely a value at this `fraction` of saturation is clipped, from 0 to 1."""
    return ((fraction - NEARLY_CLIPPED) / (CLIPPED - NEARLY_CLIPPED)).clip(0, 1)


def _by_strips(
    function: Callable[[np.ndarray], np.ndarray], image: np.ndarray, out: np.ndarray | None
) -> np.ndarray:
    out = np.empty(image.shape, np.float32) if out is None else out

    def convert(rows: slice) -> None:
        out[rows] = function(image[rows])

    for_each_strip(convert, image)
    return out


def srgb_curve(linear: np.ndarray) -> np.ndarray:
    """The sRGB encoding of linear values from 0 to 1, with the constants of IEC 61966-2-1."""
    power = np.exp(np.log(np.maximum(linear, 0.0031308)) / 2.4)  # Twice as fast as `**`.
    return np.minimum(12.92 * linear, 1.055 * power - 0.055)


def square_pixels(image: np.ndarray, aspect: float) -> np.ndarray:
    """`image` stretched by linear interpolation, and never shrunk, until its pixels are square."""
    if abs(aspect - 1) < 0.005:
        return image
    axis, stretch = (1, aspect) if aspect > 1 else (0, 1 / aspect)
    return interpolated(image, np.arange(int(image.shape[axis] * stretch + 0.5)) / stretch, axis)


def interpolated(image: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    """`image` at fractional `positions` along `axis`, by linear interpolation."""
    before, after = (image.take(positions.astype(int) + step, axis, mode="clip") for step in (0, 1))
    other_axes = [each for each in range(image.ndim) if each != axis]
    weight = np.expand_dims((positions % 1).astype(np.float32), other_axes)
    return before + weight * (after - before)
