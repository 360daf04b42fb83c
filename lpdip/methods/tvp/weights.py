"""The weights of `TVp`: as the caller states them, or from the readings and their noise.

A plain image's are those of `denoise_tvp`, which minimise an estimate of the error. That estimate
says little of what an operator does not pass, so other readings get theirs from constants. Those
were fitted on training photographs, by tv_weights.py and tv_rule.py in bench/quality.
"""

import math
from dataclasses import dataclass

import numpy as np

from lpdip import checks
from lpdip.observation import Observation, Tile
from lpdip.sensor import Noise
from lpdip.smoothing import gaussian, smoothed
from lpdip.tv.learning import automatic
from lpdip.tv.learning.risk import Region
from lpdip_kernels import Array, Kernels

MOSAIC_LUMINANCE = 0.65
MOSAIC_CHROMINANCE = 1.05
MOSAIC_P = 1.5
BANDS_EXPONENT = 0.25  # Beyond three bands, each reading sees less of the luminance.

# Through any other operator of norm 1, the luminance's weight is
#     STRENGTH × (noise / USUAL_NOISE) ** NOISE_EXPONENT × passed ** PASSED_EXPONENT,
# where `passed` is the fraction of white noise that the adjoint lets through. The noise is relative
# to the readings' interquartile range, and not to white, which few of them may come near.
STRENGTH = 0.62
USUAL_NOISE = 0.06
NOISE_EXPONENT = 0.58
PASSED_EXPONENT = 0.78
CHROMINANCE_RATIO = 1.5  # The chrominance's weight over the luminance's.
DENSITY_EXPONENT = 0.6  # The weights fall as this power of the fraction of readings present.
DENSITY_WINDOW = 3.0  # A Gaussian's deviation, in readings.
ROUNDING_NOISE = 5e-4  # Of white. Readings said to be exact seldom are, and deblurring amplifies.

MIN_WEIGHT = 1e-3  # It smooths nothing, but the solver still fills the gaps.
DEPTH_SPACINGS = 0.5, 1, 3, 1000  # Tried where none is given. The last keeps the slices apart.
PROBE_SIDE = {2: 128, 3: 48}  # In readings, by the number of axes.
CONTRAST_SAMPLES = 1 << 14
NOISE_IQR = 1.35  # The interquartile range of Gaussian noise, in standard deviations.


@dataclass(frozen=True, eq=False)
class Regulariser:
    """`luminance TV_p(L) + chrominance Σ TV_p(C)`, and how much each reading counts against it."""

    luminance: float
    chrominance: float
    p: float
    spacing: np.ndarray  # along each spatial axis, in units of a pixel's width
    colour: bool = True  # Otherwise the planes are the channels themselves.
    noise_floor: float = 0.0  # the least standard deviation that a reading is taken to have
    even_noise: float = 0.0  # if it is not zero, about the standard deviation of every reading
    by_density: bool = False  # whether to smooth less where readings are sparse

    def alphas(self, channels: int) -> np.ndarray:
        """The weight of each plane."""
        return np.array([self.luminance] + [self.chrominance] * (channels - 1))

    def misfit_scale(self, tile: Tile, signal: Array) -> Array:
        """What divides each reading's squared misfit, given an estimate of the readings.

        The solver calls it a variance, but it is a standard deviation, because TV's best strength
        grows about in proportion to that.
        """
        xp, operator = tile.kernels.xp, tile.operator
        scale = xp.sqrt(tile.variance(signal)).clip(self.noise_floor, None)
        if self.by_density and not tile.present.min():
            density, taps = tile.present.mean(), gaussian(DENSITY_WINDOW)
            if operator.reach is not None:  # Otherwise the readings may lie on no grid.
                density = smoothed(tile.kernels, tile.present, taps, "symmetric", operator.axes - 2)
            scale *= density**DENSITY_EXPONENT
        return xp.where(tile.present > 0, scale, np.float32("inf"))


def stated(
    observation: Observation, luminance: float | None, chrominance: float | None, p: float | None
) -> Regulariser:
    """The caller's weights, of which one at least is given."""
    # A mosaic's weights are for filters whose largest response is 1, and any other's are for the
    # operator as the caller gave it.
    unit, usual_p = (1.0, MOSAIC_P) if observation.is_mosaic else (observation.response, 2.0)
    luminance, chrominance = luminance or MOSAIC_LUMINANCE, chrominance or MOSAIC_CHROMINANCE
    return Regulariser(luminance / unit, chrominance / unit, p or usual_p, _spacing(observation))


def for_mosaic(observation: Observation, p: float | None) -> Regulariser:
    factor = observation.noise.correlation[0]
    luminance = MOSAIC_LUMINANCE * min(3 / observation.image_shape[-1], 1) ** BANDS_EXPONENT
    chrominance, spacing = MOSAIC_CHROMINANCE, _spacing(observation)
    return Regulariser(factor * luminance, factor * chrominance, p or MOSAIC_P, spacing)


def for_plain_image(observation: Observation, kernels: Kernels, p: float | None) -> Regulariser:
    """By Stein's estimate of the error, which also says how closely a stack's slices are tied."""

    def read(region: Region) -> tuple[Array, Array]:
        tile = observation.crop(*region[1:]).load(kernels).plain()
        values = kernels.xp.where(tile.present > 0, tile.readings, np.nan)
        sigma = kernels.xp.sqrt(tile.variance(tile.readings))
        values, sigma = (np.moveaxis(x, -1, 0)[region[0]] for x in (values, sigma))
        return kernels.asarray(values, float), kernels.asarray(sigma, float)

    *sides, channels = observation.image_shape
    spacings, colour = [_spacing(observation)], None if channels > 1 else False
    if len(sides) == 3 and observation.spacing is None:
        spacings = [np.array([depth, 1.0, 1.0]) for depth in DEPTH_SPACINGS]
    noise = Noise(*observation.typical_noise(), correlation=observation.noise.correlation)
    found = automatic.choose_parameters(
        kernels, (channels, *sides), read, noise, colour, p, spacings
    )
    rms, floor, is_even = found.noise
    weights = np.array([1, CHROMINANCE_RATIO if found.colour else 1])  # Any suit exact readings.
    if rms:
        unit = rms if is_even else rms * automatic.WEIGHT_BOOST
        weights = (np.broadcast_to(found.alpha, 2) / unit).clip(MIN_WEIGHT)
    (luminance, chrominance), even_noise = weights.tolist(), rms if is_even else 0.0
    return Regulariser(
        luminance, chrominance, found.p, found.spacing, found.colour, floor, even_noise
    )


def for_operator(observation: Observation, kernels: Kernels, p: float | None) -> Regulariser:
    """By the rule above, with the operator as it is in the middle of the frame."""
    spacing = _spacing(observation)
    probe = central_window(observation, PROBE_SIDE[len(spacing)])
    norm = probe.operator.norm(kernels, probe.image_shape)
    signs = kernels.asarray(np.random.default_rng(0).choice([-1, 1], probe.raw.shape), np.float32)
    image = kernels.xp.empty(probe.image_shape, np.float32)
    probe.operator.bind_adjoint(kernels, image, signs)()
    # Random signs stand for white noise. `passed` is a ratio of RMS values.
    passed = (math.sqrt((image * image).mean()) or 1.0) / norm

    floor = 0 if np.all(observation.noise.sigma) else ROUNDING_NOISE * norm
    sigma, contrast = noise_and_contrast(observation, floor)
    noise = sigma / contrast / USUAL_NOISE if sigma else 1
    # Each axis adds to the length of a gradient, and the rule was fitted with two.
    weight = STRENGTH * norm * passed**PASSED_EXPONENT * math.sqrt(2 / (spacing**-2).sum())
    luminance, chrominance = (
        weight * factor * (factor * noise) ** NOISE_EXPONENT
        for factor in observation.noise.correlation
    )
    chrominance *= CHROMINANCE_RATIO
    return Regulariser(luminance, chrominance, p or 2, spacing, noise_floor=floor, by_density=True)


def central_window(observation: Observation, readings: int) -> Observation:
    """A square or cube of so many readings a side. An operator with no `reach` is left whole."""
    side = readings * observation.operator.stride
    return observation.windows(side**observation.operator.axes, side)[0]


def noise_and_contrast(observation: Observation, floor: float = 0.0) -> tuple[float, float]:
    """The noise of the median reading, and the readings' interquartile range, in working units."""
    raw, noise = observation.raw, observation.noise
    picks = np.random.default_rng(0).integers(raw.size, size=CONTRAST_SAMPLES)
    with checks.array_module(raw) as xp:
        sample = checks.on_host(raw[tuple(map(xp.asarray, np.unravel_index(picks, raw.shape)))])
    sample = sample[np.isfinite(sample)].astype(float) / observation.scale
    low, median, high = np.quantile(sample if len(sample) else 0, [0.25, 0.5, 0.75])
    shading = 1.0 if noise.shading is None else float(np.median(noise.shading))
    variance = np.mean(noise.scaled(1 / observation.scale).variance(median, shading))
    sigma = max(math.sqrt(variance), floor)
    return sigma, max(float(high - low), NOISE_IQR * sigma)


def _spacing(observation: Observation) -> np.ndarray:
    spacing = np.array(observation.spacing or [1.0] * observation.operator.axes)
    return spacing / spacing[-1]
