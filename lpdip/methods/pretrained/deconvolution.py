"""Undoing a blur with the network as the prior: `splitting`, with the readings' own likelihood.

The loop runs on an image whose noise is stabilised, by the generalised Anscombe transform

    a = 2 x / (1 + √(1 + c x)),        x = a + c a² / 4,

where the variance of a reading of x is `1 + c x` times that of black. Below black, a is x. With
photons, the prior then holds dark pixels firmly and bright ones loosely, as their noise does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lpdip.methods.blurred.floor import (
    NARROW,
    TINY,
    UNBOUNDED,
    darkness_of,
    mean_and_floor,
    width_of,
)
from lpdip.methods.blurred.likelihood import Likelihood
from lpdip.methods.pretrained.contrast import Contrast
from lpdip.methods.pretrained.plain import Denoiser
from lpdip.methods.pretrained.splitting import Rounds, plug_and_play
from lpdip.methods.protocol import Observation, Report, Tile
from lpdip.smoothing import gaussian, smoothed
from lpdip_kernels import Array, Kernels

DARKEST = 0.06  # Of the mean reading: the light whose shot noise even black is taken to have.
# ADMM's penalty, over the prior's precision for a mean reading. Bright pixels have far less than
# that, and a larger penalty would keep them from converging.
PENALTY = 0.07
KERNEL_ERROR = 0.03  # Of what blurring once more would change. It was chosen on stars.
USUAL_COUPLING = 0.15  # The one at which the noise that a step lets in is worked out.
MOST_GAIN = 0.25  # The largest share by which local sums may change the light.
WIDEST = 12.0  # The deviation of those sums' window is the blur's width, up to so many pixels.


class Annealing(NamedTuple):
    """The first and the last s², over a reading's variance, are `factor * ratio**power`.

    The ratio is that of the readings' variance to their noise's, plus 1. The first s² takes their
    whole `Contrast`, and the last their bulk's.
    """

    length: int  # In rounds.
    first: tuple[float, float]  # The factor and the power.
    last: tuple[float, float]
    coupling: tuple[float, float]  # Its least value, and its slope in the noise let in.
    iterations: int  # Of the data step. The first round has twice as many.
    rounds: Rounds
    chroma: float = 1.0  # The prior's precision in chrominance, over that in luminance.


# These were chosen on training photographs, and on simulated cells and skies.
PLANE = Annealing(
    length=8,
    first=(25.0, 0.55),  # With a smaller factor, an empty sky's noise grows into specks.
    last=(1.4, 0.14),
    coupling=(0.11, 0.75),
    iterations=5,
    rounds=Rounds(dual_weight=0.05, returns_light=True),
)
VOLUME = Annealing(
    length=9,
    first=(2.0, 0.8),
    last=(1.0, 0.55),
    coupling=(0.05, 2.0),
    iterations=8,
    rounds=Rounds(dual_weight=0.2, smoothing=0.08, averaged=3, returns_light=True),
)
# A reading sees one colour of three, and what it adds to the prior is most likely luminance.
MOSAIC = PLANE._replace(
    length=12, first=(5.0, 0.75), last=(1.5, 0.25), coupling=(0.12, 0.0), iterations=8, chroma=4.0
)


@dataclass(frozen=True, eq=False)
class Deconvolution:
    """Restores a tile whose operator has a `kernel`. The rest describes the whole frame."""

    denoiser: Denoiser
    contrast: Contrast
    black: float  # The variance of a reading of black.
    gain: float
    noise: float  # The variance of a mean reading.
    darkness: float | None  # The lowest that no light can read, if light is not signed.

    @classmethod
    def of(
        cls,
        observation: Observation,
        samples: Sequence[Tile],
        denoiser: Denoiser,
        contrast: Contrast,
    ) -> "Deconvolution":
        sigma, _ = observation.typical_noise()
        count = sum(float(tile.present.sum()) for tile in samples)
        mean = max(sum(float(tile.readings.sum()) for tile in samples) / max(count, 1), 0)
        # Each colour has its own gain and its own black, so the gain is a mean over the light.
        lights = [tile.readings.clip(0, None) for tile in samples]
        shot = sum(float((t.gain * each).sum()) for t, each in zip(samples, lights, strict=True))
        gain = shot / (sum(float(each.sum()) for each in lights) + TINY)
        gain *= observation.noise.correlation[0] ** 2
        black = float(np.mean(sigma**2)) + gain * DARKEST * mean + contrast.model_variance
        return cls(denoiser, contrast, black, gain, black + gain * mean, darkness_of(observation))

    def __call__(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        start, floor = mean_and_floor(tile, self.darkness)
        image = self._rounds(tile, start, floor, report)
        return _with_all_light(image, floor, tile) if floor.max() > UNBOUNDED / 2 else image

    def _model_variance(self, tile: Tile, start: Array) -> Array:
        """What an inexact kernel adds to each reading's variance.

        An error in the kernel's width changes the readings as blurring them further does, so it
        matters most on stars and edges.
        """
        change = (tile.residual(start) ** 2).reshape(*tile.shape, -1)
        change = smoothed(tile.kernels, change, gaussian(NARROW), first_axis=tile.operator.axes - 2)
        return self.contrast.model_variance + KERNEL_ERROR**2 * change.reshape(tile.readings.shape)

    def _rounds(self, tile: Tile, start: Array, floor: Array, report: Report) -> Array:
        kernels, operator = tile.kernels, tile.operator
        plan = MOSAIC if operator.cfa else VOLUME if operator.axes == 3 else PLANE
        c = self.gain / self.black
        solve = Likelihood(tile, start, floor, self.noise, self._model_variance(tile, start))
        first, last = (
            factor * (1 + deviation**2 / self.noise) ** power
            for (factor, power), deviation in zip(
                (plan.first, plan.last), self.contrast, strict=True
            )
        )
        variances = (self.black * np.geomspace(first, last, plan.length)).tolist()

        def stabilised(x: Array) -> Array:
            return 2 * x / (1 + kernels.xp.sqrt(1 + c * x.clip(0, None)))

        def linear(a: Array) -> Array:
            return a + c / 4 * a.clip(0, None) ** 2

        def result(a: Array) -> Array:
            return kernels.xp.maximum(linear(a), floor)

        def step(prior: Array, variance: float) -> Array:
            # The step lets in noise of the variance `passed * s² / coupling`. The denoiser removes
            # about s², so a blur that passes a broad band needs a firmer prior.
            least, slope = plan.coupling
            passed = solve.noise_passed(USUAL_COUPLING * self.black / variance)
            precision = (least + slope * passed) / variance
            rho = precision / (1 + c / 2 * prior.clip(0, None)) ** 2
            iterations = plan.iterations * (2 if variance == variances[0] else 1)
            penalty = PENALTY * precision * self.black / self.noise
            return stabilised(solve(linear(prior), rho, penalty, iterations, plan.chroma))

        start, rounds = stabilised(start), plan.rounds
        return plug_and_play(self.denoiser, step, start, variances, rounds, kernels, report, result)


def _with_all_light(image: Array, floor: Array, tile: Tile) -> Array:
    """Scale the light above the floor, smoothly, so that local sums agree with the readings'.

    A prior shrinks faint things, and so does a mean of square roots. Sums of readings have no bias.
    """
    assert tile.operator.kernel is not None
    residual, light = tile.residual(image), image - floor
    if tile.saturated is not None:
        residual *= ~tile.saturated | (residual > 0)
    window = gaussian(min(width_of(tile.operator.kernel), WIDEST))
    missing, found = (
        smoothed(tile.kernels, tile.backprojected(each), window, first_axis=tile.operator.axes - 2)
        for each in (residual, tile.predicted(light))
    )
    return image + light * (missing / (abs(found) + np.float32(1e-12))).clip(-MOST_GAIN, MOST_GAIN)
