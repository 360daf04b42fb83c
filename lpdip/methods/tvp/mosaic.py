"""The data term of a mosaic, with the first guess and the last step that go with it."""

import math
from typing import Any

import numpy as np
from numpy import float32

from lpdip.observation import Tile
from lpdip.sensor import CFA
from lpdip.sensor.local_colour import local_colour
from lpdip.sensor.reading import bands_of, bind_read, reading
from lpdip.smoothing import gaussian, smoothed
from lpdip.tv.planes import as_planes
from lpdip.tv.pointwise import weighted_square
from lpdip.tv.primal_dual import Fidelity, Primal, advance, descended, distance, sums
from lpdip_kernels import Array, Launch
from lpdip_kernels.jit import formula

WINDOW, WIDEST_WINDOW = 1.6, 6.0  # standard deviations, for three filters one pixel wide, and any
TINY = float32(1e-12)


def window_for(cfa: CFA) -> np.ndarray:
    """Gaussian taps, wide enough to take in every colour of this array."""
    sites = cfa.indices((64, 64))
    changes = np.mean([np.diff(sites, axis=0) != 0, np.diff(sites, axis=1).T != 0])
    deviation = WINDOW * math.sqrt(max(cfa.bands / 4, 1))
    return gaussian(deviation / max(changes, deviation / WIDEST_WINDOW))


def first_guess(tile: Tile, window: np.ndarray) -> Array:
    """The local colour, with each pixel's own row and column left out.

    Shot noise is judged from it. A noise level that followed the pixel's own reading would give
    low readings more weight than high ones, and darken the image.
    """
    taps = window.copy()
    taps[len(taps) // 2] = 0
    return local_colour(tile.kernels, tile.readings, tile.responses, taps)


@formula
def _step(
    i: int,
    u: Any,
    u_bar: Any,
    divergence: Any,
    tau: Any,
    rho: Any,
    theta: Any,
    readings: Any,
    spread: Any,
    responses: Any,
    n: int,
    *bands: int,
) -> None:
    # One reading a pixel says nothing across its response, so the proximal map moves along it.
    misfit, length = readings[i], spread[i] / tau[0] + TINY
    for k in range(len(bands)):
        at = k * n + i
        misfit -= responses[at] * descended(u, divergence, tau, at)
        length += responses[at] * responses[at]
    move = misfit / length
    for k in range(len(bands)):
        at = k * n + i
        advance(u, u_bar, at, descended(u, divergence, tau, at) + move * responses[at], rho, theta)


@formula
def _misfit(
    i: int, out: Any, n: int, u: Any, readings: Any, spread: Any, responses: Any, *bands: int
) -> None:
    misfit = readings[i]
    for k in range(len(bands)):
        misfit -= responses[k * n + i] * u[k * n + i]
    out[i] = weighted_square(misfit, spread[i])


@formula
def _recolour(i: int, image: Any, fitted: Any, mean: Any, responses: Any, *bands: int) -> None:
    """Add `fitted − mean` to a pixel, less the grey that cancels its effect on the reading."""
    first, count, to_grey = len(bands) * i, len(bands), TINY
    for band in range(count):
        to_grey += responses[first + band]
    grey = (reading(responses, fitted, i, count) - reading(responses, mean, i, count)) / to_grey
    for at in range(first, first + count):
        image[at] += fitted[at] - mean[at] - grey


class Mosaicked:
    """`f = ½ Σ (⟨response, image⟩ − readings)² / spread`, with `spread` as in `Pointwise`."""

    share = 1.0

    def __init__(self, tile: Tile, spread: Array, window: np.ndarray) -> None:
        self.tile, self.kernels, self.spread, self.window = tile, tile.kernels, spread, window
        self.responses = as_planes(self.kernels, np.moveaxis(tile.responses, -1, 0))

    def bind_step(self, primal: Primal, rho: float, theta: float) -> Launch:
        n, given = self.spread.size, (self.tile.readings, self.spread, self.responses)
        bands = bands_of(self.tile.responses)
        return self.kernels.each(_step, n, *primal, rho, theta, *given, n, *bands)

    def measure(self, primal: Primal, tau: float) -> Fidelity:
        given = self.tile.readings, self.spread, self.responses, *bands_of(self.tile.responses)
        [value] = sums(self.kernels, 1, _misfit, self.spread.size, primal.u_bar, *given)
        return Fidelity(value / 2, distance(self.kernels, primal.u, primal.u_bar) / tau)

    def predicted(self, image: Array) -> Array:
        out = self.kernels.xp.empty_like(self.tile.readings)
        bind_read(self.kernels, out, self.tile.responses, image)()
        return out

    def recolour(self, image: Array) -> Array:
        """Move an image's local mean to the local colour of the readings it predicts, in place.

        On a slope, total variation does not charge for a faint lattice in the luminance. The
        minimiser hides some chrominance in one, which would turn stars grey. This trades the
        lattice back, so no predicted reading changes.
        """
        kernels, responses, xp = self.kernels, self.tile.responses, self.kernels.xp
        mean = smoothed(kernels, image, self.window)
        mean /= smoothed(kernels, xp.ones_like(image), self.window)
        fitted = local_colour(kernels, self.predicted(image), responses, self.window, mean)
        bands = bands_of(responses)
        kernels.each(_recolour, self.spread.size, image, fitted, mean, responses, *bands)()
        return image
