"""The data term `½ Σ (u − y)² / variance` for `primal_dual`: denoising with a weight per sample.

An infinite variance marks a missing reading y. The proximal map acts on each channel by itself:

    prox(z) = z + (y − z) τ / (τ + variance)

The solver's u holds *planes*, which may be opponent colours, so the kernels convert each pixel to
channels and back. In them, `i` is one of `n` pixels.
"""

import math
from typing import Any

import numpy as np

from lpdip.sensor.opponent import opponent_basis
from lpdip.sensor.reading import bands_of
from lpdip.tv.general.primal_dual import Fidelity, Primal, advance, descended, sums, weighted_square
from lpdip.tv.planes import as_planes, pixel_of, to_channel, to_plane
from lpdip.tv.pyramid import filled
from lpdip_kernels import Array, Kernels, Launch
from lpdip_kernels.formulas import INFINITY, ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import like, put, repeated, select


@formula
def _step(
    i: int,
    n: int,
    u: Any,
    u_bar: Any,
    divergence: Any,
    tau: Any,
    rho: Any,
    theta: Any,
    readings: Any,
    variance: Any,
    basis: Any,
    *bands: int,
) -> None:
    planes = channels = repeated(descended(u, divergence, tau, i), bands)
    for k in range(1, len(bands)):
        planes = put(planes, k, descended(u, divergence, tau, k * n + i))
    for j in range(len(bands)):
        value, at = to_channel(basis, j, planes), j * n + i
        value += (readings[at] - value) * (tau[0] / (tau[0] + variance[at]))
        channels = put(channels, j, value)
    for k in range(len(bands)):
        advance(u, u_bar, k * n + i, to_plane(basis, k, channels), rho, theta)


@formula
def _terms(
    i: int,
    out: Any,
    n: int,
    u: Any,
    new: Any,
    readings: Any,
    variance: Any,
    basis: Any,
    *bands: int,
) -> None:
    """Write a pixel's parts of the three sums that `measure` needs.

    They are 2 f; `τ² variance r²` where there is a reading; and `τ² r²` where there is none. Here r
    is the residual `(u − new) / τ`. At a reading, the curvature of f limits r's part of the gap to
    `variance r² / 2`.
    """
    before, after = pixel_of(u, i, n, bands), pixel_of(new, i, n, bands)
    value = cost = rest = like(before[0], ZERO)
    for j in range(len(bands)):
        at, channel = j * n + i, to_channel(basis, j, after)
        misfit, change = channel - readings[at], channel - to_channel(basis, j, before)
        value += weighted_square(misfit, variance[at])
        cost += select(variance[at] < INFINITY, variance[at], ZERO) * change * change
        rest += select(variance[at] < INFINITY, ZERO, change * change)
    out[i], out[n + i], out[2 * n + i] = value, cost, rest


class Pointwise:
    """The `DataTerm` whose misfit is `image − readings`, over arrays of (channels, *shape).

    With `colour` the solver's planes are opponent colours, and otherwise the channels.
    """

    step_fraction = 1.0

    def __init__(self, kernels: Kernels, readings: Array, variance: Array, colour: bool) -> None:
        self.kernels, self.readings, self.variance = kernels, readings, variance
        # Channels that stay apart are as one long channel.
        self.basis = kernels.asarray(opponent_basis(len(readings) if colour else 1), readings.dtype)
        self.pixels = readings.size // len(self.basis)

    def start(self) -> Array:
        """The readings as planes, with their gaps filled."""
        image = filled(self.readings, (self.variance < np.inf).astype(self.readings.dtype))
        return as_planes(self.kernels, image) if len(self.basis) > 1 else image

    def bind_step(self, primal: Primal, rho: float, theta: float) -> Launch:
        n, readings, variance, basis = self.pixels, self.readings, self.variance, self.basis
        return self.kernels.each(
            _step, n, n, *primal, rho, theta, readings, variance, basis, *bands_of(basis)
        )

    def measure(self, primal: Primal, tau: float) -> Fidelity:
        n, readings, variance, basis = self.pixels, self.readings, self.variance, self.basis
        u, new, bands = primal.u, primal.u_bar, bands_of(basis)
        value, cost, rest = sums(
            self.kernels, 3, _terms, n, u, new, readings, variance, basis, *bands
        )
        return Fidelity(value / 2, math.sqrt(rest) / tau, cost / (2 * tau * tau))
