"""The step after every method: its result is repaired, and `strength` says what noise stays.

What a method takes away is the residual of the readings. An image that explains just that
residual is added back: its luminance is even grain, and its chrominance the colour that the
method took away.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lpdip import checks
from lpdip.observation import Tile
from lpdip.pipeline.repairs import repair
from lpdip.sensor import CFA, Noise
from lpdip.sensor.local_colour import local_colour
from lpdip.smoothing import gaussian, smoothed
from lpdip_kernels import Array

MOST_STRENGTH = 10  # A larger number is more likely a percentage.
NARROW = (0.25, 0.5, 0.25)  # On a Bayer array, this window is bilinear interpolation.
WIDE = 1.0  # The wide window's standard deviation, in spacings of the rarest filter.
ROUNDS = 8  # Of Landweber's iteration. More would amplify the noise that a blur does not pass.


@dataclass(frozen=True)
class Strength:
    """The fractions of the noise to remove. Above 1, they multiply the noise instead."""

    luminance: float = 1.0
    chrominance: float = 1.0

    @classmethod
    def of(cls, strength: Any) -> Strength:
        if np.shape(strength) not in ((), (1,), (2,)):
            raise ValueError(f"strength must be one number or two, not {strength!r}")
        pair = [checks.real_number(value, "strength") for value in np.broadcast_to(strength, 2)]
        if not all(0 <= value <= MOST_STRENGTH for value in pair):
            raise ValueError(f"strength must be from 0 to {MOST_STRENGTH}, not {strength}")
        return cls(*pair)

    @property
    def kept(self) -> tuple[float, float]:
        """The fractions of the noise that stay, in luminance and in chrominance."""
        return max(1 - self.luminance, 0), max(1 - self.chrominance, 0)

    def applied_to(self, noise: Noise) -> Noise:
        """The noise that the method is told of."""
        grey, colour = max(self.luminance, 1), max(self.chrominance, 1)
        if grey == colour == 1:
            return noise
        noise = dataclasses.replace(noise, sigma=noise.sigma * grey, gain=noise.gain * grey**2)
        if grey == colour:
            return noise
        correlation = noise.correlation[0], noise.correlation[1] * colour / grey
        return dataclasses.replace(noise, correlation=correlation, autocorrelation=None)

    def give_back(self, image: Array, removed: Array) -> None:
        """Add to `image` the part of what was `removed` from it that is to stay."""
        colour = _chrominance(removed)
        image += self.kept[0] * (removed - colour) + self.kept[1] * colour

    def reach(self, cfa: CFA | None) -> int:
        """The context, in pixels, that finishing needs beyond the method's."""
        return 0 if cfa is None or not any(self.kept) else 2 * (len(_wide_window(cfa)) // 2) + 1


@dataclass(frozen=True)
class Finish:
    """What is done to a method's result for a tile. `correct` allows its repairs."""

    strength: Strength = Strength()
    correct: bool = True
    is_learned: bool = False  # As the method says of itself.

    def __call__(self, image: Array, tile: Tile) -> Array:
        """Finish `image` in place."""
        if self.correct:
            repair(image, tile, self.is_learned)
        if not any(self.strength.kept):
            return image
        if tile.responses is None:
            self.strength.give_back(image, _least_norm_change(image, tile))
            return image
        grain, colour = self.strength.kept
        if colour:
            image += colour * _lost_colour(image, tile)
        image += grain * _in_grey(tile.residual(image), tile.responses)
        return image


def _chrominance(image: Array) -> Array:
    return image - image.mean(axis=-1, keepdims=True)


def _least_norm_change(image: Array, tile: Tile) -> Array:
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
