"""Restoring through any operator, with the network as a denoiser: plug and play.

Half-quadratic splitting alternates a *data step* and the denoiser, for a standard deviation s
that falls from round to round:

    x = argmin Σ (A x − readings)² / σ² + COUPLING ‖x − z‖² / s²,        z = denoise(x, s).

A is the operator, σ the readings' noise, and z the denoiser's last result. `plug_and_play` is the
loop, for any data step. `Splitting` gives it one for any operator, and `Inpainting` one for gaps.

A few rounds go further with some of ADMM's dual variable, which is what the denoiser last removed.

References
----------
Venkatakrishnan, Bouman and Wohlberg, "Plug-and-play priors for model based reconstruction", 2013.
Zhang et al., "Plug-and-play image restoration with deep denoiser prior", 2021.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lpdip.methods.landweber import landweber_start
from lpdip.methods.pretrained.canvas import View
from lpdip.methods.pretrained.contrast import Contrast
from lpdip.methods.pretrained.holes import mean_reading
from lpdip.methods.pretrained.least_squares import least_squares
from lpdip.methods.pretrained.plain import Denoiser
from lpdip.methods.protocol import Report, Tile
from lpdip.smoothing import gaussian, smoothed
from lpdip_kernels import Array, Kernels

ROUNDS = 10
COUPLING = 0.22  # The prior's weight, for a denoiser that is told the true noise.
# It gains up to 1 dB in enlarging. Where readings overlap, it amplifies noise and loses up to 4.
DUAL_WEIGHT = 0.5
FIRST_DEVIATION = 0.6  # The first s, in units of the readings' whole contrast.
LAST_DEVIATION = 0.05  # The last s, in units of their bulk's, which adds to the noise.
FILLING_COUPLING = 0.8  # `COUPLING`, for filling in.
FILLING_DEVIATION = 0.4  # `FIRST_DEVIATION` likewise, as one pass has made a good start.
WINDOW = gaussian(1.5)  # About as wide as a faint star.
SIGNIFICANCE = 2.0  # In deviations of a mean of white noise over that window.

# It takes z and s², and returns the x above.
DataStep = Callable[[Array, Array], Array]


class Rounds(NamedTuple):
    """How each round of the loop leads to the next."""

    dual_weight: float  # At 0 this is half-quadratic splitting, and at 1 it is ADMM.
    # The weight of each neighbouring slice in a volume's. The network sees only within them.
    smoothing: float = 0.0
    averaged: int = 1  # The result is the mean of so many last rounds.
    # Whether the dual variable keeps all of what the denoiser removed, where that is unlike noise.
    returns_light: bool = False


def plug_and_play(
    denoiser: Denoiser,
    data_step: DataStep,
    image: Array,
    variances: Sequence[Array | float],
    rounds: Rounds,
    kernels: Kernels,
    report: Report,
    result: Callable[[Array], Array] = lambda image: image,
) -> Array:
    """From a first `image`, one round for each of the `variances`, which are s².

    They are numbers, or arrays like the image. `result` takes an image to what is returned.
    """
    dual = total = 0
    for done, variance in enumerate(variances):
        fitted = data_step(image - dual, variance) + dual
        # Another flip, and in a volume another axis, keeps the network's own errors from adding up.
        view, axis = View(0, done & 1, done >> 1 & 1), done % 3 if image.ndim == 4 else 0
        image = denoiser.denoised(Tile.of_image(fitted, variance**0.5, kernels), view, axis)
        if rounds.smoothing:
            slices = image.swapaxes(0, axis)
            flow = rounds.smoothing * (slices[1:] - slices[:-1])
            slices[:-1] += flow
            slices[1:] -= flow
        if done + 1 < len(variances):
            dual, weight = fitted - image, rounds.dual_weight
            if rounds.returns_light:
                weight += (1 - weight) * _coherent_share(dual, variance, kernels)
            dual *= weight * variances[done + 1] / variance
        if done + rounds.averaged >= len(variances):
            total = total + image / rounds.averaged
        del fitted
        report(done + 1, len(variances), functools.partial(result, image))
    return result(total)


def _coherent_share(removed: Array, variance: float, kernels: Kernels) -> Array:
    """The share of the local mean's energy that white noise of this variance does not explain."""
    mean = smoothed(kernels, removed, WINDOW, first_axis=removed.ndim - 3)
    chance = float(SIGNIFICANCE * WINDOW @ WINDOW) ** 2 * variance
    return 1 - chance / (mean * mean).clip(chance, None)


@dataclass(frozen=True, eq=False)
class Splitting:
    """Restores any tile. `contrast` is that of the whole frame."""

    denoiser: Denoiser
    contrast: Contrast

    def __call__(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        is_local = tile.operator.reach is not None
        signal = mean_reading(tile) if is_local else tile.readings
        _, precision = _variance_and_precision(tile, signal, self.contrast)
        norm = tile.operator.norm(kernels, tile.image_shape)
        # A typical reading's variance, in the image's units. It scales the precisions to about 1.
        noise = float(tile.present.sum() / (precision.sum() + 1e-30)) / norm**2
        precision *= np.float32(noise)

        def data_step(prior: Array, variance: float) -> Array:
            return least_squares(tile, precision, prior, COUPLING * noise / variance)

        start = landweber_start(tile, signal, norm)
        variances = self._variances(np.float32(noise), FIRST_DEVIATION)
        rounds = Rounds(DUAL_WEIGHT if tile.operator.reach == 0 else 0)
        return plug_and_play(self.denoiser, data_step, start, variances, rounds, kernels, report)

    def _variances(self, noise: Array, first_deviation: float) -> list[Array]:
        """The s² of each round, falling geometrically to a little above the variance `noise`."""
        last = noise + (LAST_DEVIATION * self.contrast.bulk) ** 2
        rise = ((first_deviation * self.contrast.whole) ** 2 / last).clip(1, None)
        return [last * rise**share for share in np.linspace(1, 0, ROUNDS).tolist()]


@dataclass(frozen=True, eq=False)
class Inpainting(Splitting):
    """Restores a plain tile that lacks many scattered readings.

    One pass gives a start. The rounds then gain over 1 dB on it, since they show the network whole
    images, which it knows far better. The data step is in closed form, so each value has its own s.
    """

    def __call__(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        tile = tile.plain()
        noise, precision = _variance_and_precision(tile, mean_reading(tile), self.contrast)

        def data_step(prior: Array, variance: Array) -> Array:
            weight = precision / (precision + FILLING_COUPLING / variance)
            return prior + weight * (tile.readings - prior)

        start = self.denoiser(tile, kernels, rng, report)
        variances = self._variances(noise, FILLING_DEVIATION)
        return plug_and_play(self.denoiser, data_step, start, variances, Rounds(1), kernels, report)


def _variance_and_precision(tile: Tile, signal: Array, contrast: Contrast) -> tuple[Array, Array]:
    """Each reading's variance as white noise, and its weight in the data step."""
    variance = tile.variance(signal) * tile.correlation[0] ** 2
    return variance, tile.present / (variance + contrast.model_variance)
