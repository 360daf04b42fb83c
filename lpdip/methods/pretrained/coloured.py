"""Denoising an image whose noise is spatially correlated, or coloured, in three passes.

The network knows white noise best. So after a first pass, plug and play takes over, with the
data step

    x = argmin (x − readings)ᵀ C⁻¹ (x − readings) + COUPLING ‖x − z‖² / s².

Here z is the network's last result, and s the noise level that it is told of next. Both terms are
in units of each reading's standard deviation. The noise's covariance `C` is then a small matrix
over the channels at each frequency, and the step is a Wiener filter. It takes the readings at
frequencies where their noise is weak, and z where it is strong.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from lpdip.methods.pretrained.canvas import View
from lpdip.methods.pretrained.holes import without_holes
from lpdip.methods.pretrained.plain import Denoiser
from lpdip.methods.pretrained.splitting import Rounds, plug_and_play
from lpdip.methods.protocol import Report, Tile
from lpdip.sensor.autocorrelation import power_spectrum
from lpdip_kernels import Array, Kernels

# Above 1/4, the noise that the step lets through at any frequency is below the denoiser's s².
COUPLING = 0.28
# The noise that the first pass is told of, and each round's s, in units of the equivalent white
# noise. The first errs high, as the rounds bring back detail but leave blotches. These were chosen
# on simulated developments of the training photographs.
FIRST_DEVIATION = 1.2
DEVIATIONS = (0.6, 0.3)
RADIUS = 16  # Of the Wiener filters, in pixels.
TINY_VARIANCE = 1e-14  # In working units. It stands in for none, as a divisor.


@dataclass(frozen=True, eq=False)
class ColouredNoiseDenoiser:
    """Restores a plain tile of two axes."""

    denoiser: Denoiser
    lags: np.ndarray  # the noise's autocorrelation

    def __call__(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        tile = tile.plain()
        # `correlation` is the equivalent white noise of luma and of chroma, in deviations.
        luma, chroma = (FIRST_DEVIATION * factor for factor in tile.correlation)
        louder = dataclasses.replace(tile, correlation=(luma, chroma))
        flipped = View(flip_rows=1, flip_columns=1)
        start = self.denoiser.denoised(without_holes(louder), flipped)
        variance = tile.variance(start) + np.float32(TINY_VARIANCE)
        deviation = kernels.xp.sqrt(variance)
        spectrum = power_spectrum(self.lags, (2 * RADIUS + 1,) * 2)
        powers = [(factor * tile.correlation[0]) ** 2 for factor in DEVIATIONS]
        filters = (wiener_taps(spectrum, power / COUPLING) for power in powers)

        def data_step(prior: Array, _: Array) -> Array:
            residual = tile.present * (tile.readings - prior) / deviation
            return prior + deviation * convolved(residual, next(filters), kernels)

        variances = [power * variance for power in powers]
        half_quadratic = Rounds(dual_weight=0)
        return plug_and_play(
            self.denoiser, data_step, start, variances, half_quadratic, kernels, report
        )


def wiener_taps(spectrum: np.ndarray, signal: float) -> np.ndarray:
    """(channels, channels, rows, columns): the filter for a white `signal` power under noise."""
    response = np.linalg.inv(np.eye(spectrum.shape[2]) + spectrum / signal)
    taps = np.fft.irfft2(response, (len(spectrum),) * 2, axes=(0, 1))
    return np.fft.fftshift(taps, axes=(0, 1)).transpose(2, 3, 0, 1)


def convolved(image: Array, taps: np.ndarray, kernels: Kernels) -> Array:
    """(height, width, channels), mirrored at its edges. Taps of one channel filter each alone."""
    from scipy.fft import next_fast_len  # It is slow to import.

    xp, (height, width), reach = kernels.xp, image.shape[:2], taps.shape[2] - 1
    planes = xp.pad(xp.moveaxis(image, 2, 0), ((0, 0), *[(reach // 2,) * 2] * 2), "symmetric")
    size = [next_fast_len(length, real=True) for length in planes.shape[1:]]
    waves, response = (xp.fft.rfft2(a, size) for a in (planes, kernels.asarray(taps, np.float32)))
    waves = response[0] * waves if len(taps) == 1 else (response * waves).sum(axis=1)
    filtered = xp.fft.irfft2(waves, size)[:, reach : reach + height, reach : reach + width]
    return kernels.asarray(xp.moveaxis(filtered, 0, 2), np.float32)
