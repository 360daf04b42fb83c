"""The data term of an image that is read as it is, with a weight for each reading."""

import math
from typing import Any

import numpy as np

from lpdip.sensor.opponent import opponent_basis
from lpdip.tv.planes import as_channels, as_planes, pixel_of, to_channel, to_plane
from lpdip.tv.primal_dual import Fidelity, Primal, advance, descended, sums
from lpdip.tv.starts import filled
from lpdip_kernels import Array, Kernels, Launch
from lpdip_kernels.formulas import INFINITY, ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import like, put, repeated, select


@formula
def weighted_square(misfit: Any, spread: Any) -> Any:
    """A reading's part of 2 f. A constraint has none."""
    return select(spread > ZERO, misfit * misfit / spread, ZERO)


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
    spread: Any,
    basis: Any,
    *bands: int,
) -> None:
    planes = channels = repeated(descended(u, divergence, tau, i), bands)
    for k in range(1, len(bands)):
        planes = put(planes, k, descended(u, divergence, tau, k * n + i))
    for j in range(len(bands)):  # the proximal map acts on each channel by itself
        value, at = to_channel(basis, j, planes), j * n + i
        value += (readings[at] - value) * (tau[0] / (tau[0] + spread[at]))
        channels = put(channels, j, value)
    for k in range(len(bands)):
        advance(u, u_bar, k * n + i, to_plane(basis, k, channels), rho, theta)


@formula
def _terms(
    i: int, out: Any, n: int, u: Any, new: Any, readings: Any, spread: Any, basis: Any, *bands: int
) -> None:
    """2 f; and τ² times `spread r²` where there is a reading, and r² where there is none.

    At a reading, the curvature of f limits the cost of r to `spread r² / 2`.
    """
    before, after = pixel_of(u, i, n, bands), pixel_of(new, i, n, bands)
    value = cost = rest = like(before[0], ZERO)
    for j in range(len(bands)):
        at, channel = j * n + i, to_channel(basis, j, after)
        misfit, change = channel - readings[at], channel - to_channel(basis, j, before)
        value += weighted_square(misfit, spread[at])
        cost += select(spread[at] < INFINITY, spread[at], ZERO) * change * change
        rest += select(spread[at] < INFINITY, ZERO, change * change)
    out[i], out[n + i], out[2 * n + i] = value, cost, rest


class Pointwise:
    """`f = ½ Σ (image − readings)² / spread`, over arrays of (channels, *shape).

    A spread of zero makes a reading a constraint. An infinite one marks a missing reading, which
    must be zero. With `colour` the solver's planes are opponent colours, and otherwise channels.
    """

    share = 1.0

    def __init__(self, kernels: Kernels, readings: Array, spread: Array, colour: bool) -> None:
        self.kernels, self.readings, self.spread, self.colour = kernels, readings, spread, colour

    def start(self) -> Array:
        present = (self.spread < np.inf).astype(self.readings.dtype)
        image = filled(self.readings, present)
        return as_planes(self.kernels, image) if self.colour else image

    def channels(self, planes: Array) -> Array:
        return as_channels(self.kernels, planes) if self.colour else planes

    def bind_step(self, primal: Primal, rho: float, theta: float) -> Launch:
        n, given = self._arguments()
        return self.kernels.each(_step, n, n, *primal, rho, theta, *given)

    def measure(self, primal: Primal, tau: float) -> Fidelity:
        n, given = self._arguments()
        value, cost, rest = sums(self.kernels, 3, _terms, n, primal.u, primal.u_bar, *given)
        return Fidelity(value / 2, math.sqrt(rest) / tau, cost / (2 * tau * tau))

    def _arguments(self) -> tuple[int, tuple[Any, ...]]:
        """The number of pixels, and what both kernels take last."""
        bands = len(self.readings) if self.colour else 1
        basis = self.kernels.asarray(opponent_basis(bands), self.readings.dtype)
        return self.readings.size // bands, (self.readings, self.spread, basis, *[0] * bands)
