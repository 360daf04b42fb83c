"""The weights of `TVp`: as the caller states them, or from the operator and the noise.

The constants were fitted on training photographs, by tv_weights.py and tv_rule.py in bench/quality.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lpdip import checks
from lpdip.observation import Observation, Tile
from lpdip.operators import Identity, Operator
from lpdip.smoothing import gaussian, smoothed
from lpdip.tv.learning.automatic import DENSITY_EXPONENT
from lpdip_kernels import Array, Kernels


class Rule(NamedTuple):
    strength: float
    exponent: float


MOSAIC_LUMINANCE, MOSAIC_CHROMINANCE = 0.65, 1.05
BANDS_EXPONENT = 0.25  # beyond three bands, each reading sees less of the luminance

# For an operator of norm 1, the luminance's weight is `strength (noise / USUAL_NOISE) ** exponent`,
# times a power of the share of white noise that its adjoint lets through. The noise is relative to
# the contrast of most readings, and not to white, which in a night sky only a few stars reach.
POINTWISE, MIXING = Rule(strength=0.84, exponent=0.3), Rule(strength=0.62, exponent=0.58)
USUAL_NOISE, PASSED_EXPONENT, CHROMINANCE_RATIO = 0.06, 0.78, 1.5
DENSITY_WINDOW = 3.0  # in readings
# Readings said to be exact seldom are, and their rounding would be amplified.
LEAST_NOISE = 5e-4
PROBE_SIDE, SAMPLES = 128, 1 << 14  # in readings
NOISE_CONTRAST = 1.35  # the contrast of Gaussian noise, in deviations


@dataclass(frozen=True)
class Weights:
    luminance: float
    chrominance: float
    least_noise: float = 0.0
    by_density: bool = False  # smooth less where readings are sparse

    def of_planes(self, tile: Tile) -> np.ndarray:
        """The solver's weights c."""
        alphas = [self.luminance] + [self.chrominance] * (tile.image_shape[2] - 1)
        return np.outer(alphas, [0.5, 0.5])

    def spread(self, tile: Tile, signal: Array) -> Array:
        """What divides each reading's squared misfit, given an estimate of the readings."""
        xp = tile.kernels.xp
        spread = xp.sqrt(tile.variance(signal) + self.least_noise**2)
        if self.by_density and not tile.present.all():
            spread *= _density(tile) ** DENSITY_EXPONENT
        return xp.where(tile.present > 0, spread, np.float32("inf"))


def choose_weights(
    observation: Observation, kernels: Kernels, luminance: float | None, chrominance: float | None
) -> Weights:
    operator, is_mosaic = observation.operator, observation.cfa is not None
    if luminance or chrominance:
        # A mosaic's weights are for filters whose largest response is 1, and any other's are for
        # the operator as the caller gave it.
        unit = 1.0 if is_mosaic else observation.response
        stated = luminance or MOSAIC_LUMINANCE, chrominance or MOSAIC_CHROMINANCE
        return Weights(stated[0] / unit, stated[1] / unit)
    luma, chroma = observation.noise.correlation
    if is_mosaic:
        fewer = min(3 / observation.image_shape[2], 1) ** BANDS_EXPONENT
        return Weights(luma * MOSAIC_LUMINANCE * fewer, luma * MOSAIC_CHROMINANCE)

    shape = observation.image_shape
    if operator.reach is not None:  # it is the same all over the image, so a part will do
        shape = (*(min(side, PROBE_SIDE * operator.stride) for side in shape[:2]), 1)
    norm = operator.norm(kernels, shape)
    passed = _passed_noise(operator, kernels, shape) / norm
    strength, exponent = rule = POINTWISE if isinstance(operator, Identity) else MIXING
    least = 0 if rule is POINTWISE or np.all(observation.noise.sigma) else LEAST_NOISE * norm
    sigma, contrast = noise_and_contrast(observation, least)
    noise = sigma / contrast if sigma else USUAL_NOISE  # exact readings leave the weight free
    alpha = strength * norm * passed**PASSED_EXPONENT * (noise / USUAL_NOISE) ** exponent
    luma, chroma = luma ** (1 + exponent), chroma ** (1 + exponent)
    return Weights(alpha * luma, CHROMINANCE_RATIO * alpha * chroma, least, by_density=True)


def noise_and_contrast(observation: Observation, least: float = 0.0) -> tuple[float, float]:
    """The noise of the median reading, and the readings' interquartile range, in working units."""
    raw, noise = observation.raw, observation.noise
    places = np.unravel_index(np.random.default_rng(0).integers(raw.size, size=SAMPLES), raw.shape)
    with checks.array_module(raw) as xp:
        sample = checks.on_host(raw[tuple(map(xp.asarray, places))]).astype(float)
    sample = sample[np.isfinite(sample)] / observation.scale
    low, median, high = np.quantile(sample if len(sample) else 0, [0.25, 0.5, 0.75])
    shading = 1.0 if noise.shading is None else float(np.median(noise.shading))
    variance = np.mean(noise.scaled(1 / observation.scale).variance(median, shading))
    sigma = math.sqrt(variance + least**2)
    return sigma, max(float(high - low), NOISE_CONTRAST * sigma)


def _density(tile: Tile) -> Array:
    """The share of the readings around each one that are present."""
    if tile.operator.reach is None:  # their layout is unknown
        return tile.present.mean()
    return smoothed(tile.kernels, tile.present, gaussian(DENSITY_WINDOW), "symmetric")


def _passed_noise(operator: Operator, kernels: Kernels, shape: tuple[int, ...]) -> float:
    """The RMS of the adjoint of random signs."""
    signs = np.random.default_rng(0).choice([-1, 1], operator.readings_shape(shape))
    image = kernels.xp.empty(shape, np.float32)
    operator.bind_adjoint(kernels, image, kernels.asarray(signs, np.float32))()
    return math.sqrt((image * image).mean()) or 1.0
