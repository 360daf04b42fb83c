"""The step after every method: as much agreement with the readings as `strength` asks for.

What a method takes away is the residual of the readings. An image that explains just that
residual is added back: its luminance is even grain, and its chrominance the colour that the
method pulled towards grey.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lpdip import checks
from lpdip.observation import Tile
from lpdip.pipeline import stars
from lpdip.sensor import CFA
from lpdip.sensor.local_colour import local_colour
from lpdip.smoothing import gaussian, smoothed
from lpdip_kernels import Array

NARROW = (0.25, 0.5, 0.25)  # on a Bayer array, this window is bilinear interpolation
WIDE = 1.0  # the wide window's deviation, in spacings of the rarest filter
ROUNDS = 8  # of Landweber's iteration; more would amplify the noise that a blur does not pass


@dataclass(frozen=True)
class Strength:
    """The shares of the noise to remove, from 0 to 1."""

    luminance: float = 1.0
    chrominance: float = 1.0

    @classmethod
    def of(cls, strength: Any) -> Strength:
        if np.shape(strength) not in ((), (1,), (2,)):
            raise ValueError(f"strength must be one number or two, not {strength!r}")
        shares = [checks.real_number(share, "strength") for share in np.broadcast_to(strength, 2)]
        if not all(0 <= share <= 1 for share in shares):
            raise ValueError(f"strength must be from 0 to 1, not {strength}")
        return cls(*shares)

    def give_back(self, image: Array, removed: Array) -> None:
        """Add to `image` the part of what was `removed` from it that is to stay."""
        colour = _chrominance(removed)
        image += (1 - self.luminance) * (removed - colour) + (1 - self.chrominance) * colour

    def reach(self, cfa: CFA | None) -> int:
        """The context, in pixels, that finishing needs beyond the method's."""
        return 0 if cfa is None or self == Strength() else 2 * (len(_wide_window(cfa)) // 2) + 1


def finish(image: Array, tile: Tile, strength: Strength) -> Array:
    """Finish a method's result for `tile`, in place."""
    stars.conserve_flux(image, tile)
    if strength == Strength():
        return image
    if tile.responses is None:
        strength.give_back(image, _explaining(image, tile))
        return image
    grain, colour = 1 - strength.luminance, 1 - strength.chrominance
    if colour:
        image += colour * _lost_colour(image, tile)
    image += grain * _in_grey(tile.residual(image), tile.responses)
    return image


def _chrominance(image: Array) -> Array:
    return image - image.mean(axis=2, keepdims=True)


def _explaining(image: Array, tile: Tile) -> Array:
    """The least change that explains the readings. One round finds it, unless they overlap."""
    step = tile.operator.norm(tile.kernels, tile.image_shape) ** -2
    change = tile.kernels.xp.zeros_like(image)
    for _ in range(1 if tile.operator.reach == 0 else ROUNDS):
        change += step * tile.backprojected(tile.residual(image + change))
    return change


def _lost_colour(image: Array, tile: Tile) -> Array:
    """The chrominance that would make the local means of a mosaic's image unbiased."""
    assert tile.operator.cfa is not None
    kernels, responses, wide = tile.kernels, tile.responses, _wide_window(tile.operator.cfa)
    residual = tile.residual(image)
    broad = local_colour(kernels, residual, responses, wide)
    change = local_colour(kernels, residual, responses, NARROW, broad)

    # Colour can also hide as a lattice in the luminance, which the readings do not tell from it.
    result, cover = image + change, smoothed(kernels, tile.present, wide)[..., None]
    mean = smoothed(kernels, result * tile.present[..., None], wide) / cover.clip(1e-6, None)
    return _chrominance(change + local_colour(kernels, tile.readings, responses, wide, mean) - mean)


def _in_grey(residual: Array, responses: Array) -> Array:
    """The change that explains each pixel's residual: grey, unless its filter hardly sees grey."""
    white, squares = responses.sum(axis=2), (responses * responses).sum(axis=2)
    direction = 1 + (white * white < squares / 4)[..., None] * (responses - 1)
    seen = (direction * responses).sum(axis=2)
    return direction * (residual / (seen + (seen == 0)))[..., None]


def _wide_window(cfa: CFA) -> np.ndarray:
    spacing = math.sqrt(min(max(len(cfa.filters), cfa.bands + 1), 4 * cfa.bands))
    return gaussian(WIDE * spacing)
