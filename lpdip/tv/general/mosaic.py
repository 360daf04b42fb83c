"""The data term of a mosaic for `primal_dual`, with which the method `TVp` demosaics.

Each pixel has one reading y of its colour u, through a filter with the response w. The term is
`½ Σ (⟨w, u⟩ − y)² / variance`, and its proximal map moves a colour z along w alone:

    prox(z) = z + w (y − ⟨w, z⟩) / (‖w‖² + variance / τ)

In the kernels, `i` is one of `n` pixels, and u and w are (planes, n) in opponent colours.
"""

from typing import Any

import numpy as np

from lpdip.sensor.reading import bands_of
from lpdip.tv.general.primal_dual import (
    Fidelity,
    Primal,
    advance,
    descended,
    distance,
    sums,
    weighted_square,
)
from lpdip.tv.planes import as_planes
from lpdip_kernels import Array, Kernels, Launch
from lpdip_kernels.jit import formula

TINY = np.float32(1e-12)  # It keeps a pixel with no response from dividing by zero.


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
    variance: Any,
    responses: Any,
    n: int,
    *bands: int,
) -> None:
    """One primal step, by the proximal map above."""
    misfit, denominator = readings[i], variance[i] / tau[0] + TINY
    for k in range(len(bands)):
        at = k * n + i
        misfit -= responses[at] * descended(u, divergence, tau, at)
        denominator += responses[at] * responses[at]
    move = misfit / denominator
    for k in range(len(bands)):
        at = k * n + i
        advance(u, u_bar, at, descended(u, divergence, tau, at) + move * responses[at], rho, theta)


@formula
def _misfit(
    i: int, out: Any, n: int, u: Any, readings: Any, variance: Any, responses: Any, *bands: int
) -> None:
    misfit = readings[i]
    for k in range(len(bands)):
        misfit -= responses[k * n + i] * u[k * n + i]
    out[i] = weighted_square(misfit, variance[i])


class Mosaicked:
    """The `DataTerm` whose misfit is `⟨responses, image⟩ − readings`, with the bands last."""

    step_fraction = 1.0

    def __init__(
        self, kernels: Kernels, readings: Array, variance: Array, responses: Array
    ) -> None:
        self.kernels, self.readings, self.variance = kernels, readings, variance
        self.responses = as_planes(kernels, np.moveaxis(responses, -1, 0))
        self.bands = bands_of(responses)

    def bind_step(self, primal: Primal, rho: float, theta: float) -> Launch:
        n, readings, variance = self.readings.size, self.readings, self.variance
        return self.kernels.each(
            _step, n, *primal, rho, theta, readings, variance, self.responses, n, *self.bands
        )

    def measure(self, primal: Primal, tau: float) -> Fidelity:
        n, u, readings, variance = self.readings.size, primal.u_bar, self.readings, self.variance
        [value] = sums(
            self.kernels, 1, _misfit, n, u, readings, variance, self.responses, *self.bands
        )
        return Fidelity(value / 2, distance(self.kernels, primal.u, primal.u_bar) / tau)
