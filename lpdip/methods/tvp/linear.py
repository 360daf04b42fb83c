"""The data term of any linear operator A, of which only `forward` and `adjoint` are known.

It has no proximal map in closed form, so it gets a dual variable q, one for each reading y:

    u' = u + τ (div(c φ) − Aᵀq)
    q' = (q + σ (A ū − y)) / (1 + σ spread)
"""

from typing import Any

import numpy as np

from lpdip.observation import Tile
from lpdip.sensor.opponent import opponent_basis
from lpdip.tv.planes import as_planes, pixel_of, to_channel, to_plane
from lpdip.tv.pointwise import weighted_square
from lpdip.tv.primal_dual import Fidelity, Primal, advance, descended, distance, sums
from lpdip_kernels import Array, Chain, Launch
from lpdip_kernels.formulas import INFINITY, ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import put, select


@formula
def _primal_step(
    i: int,
    u: Any,
    u_bar: Any,
    divergence: Any,
    tau: Any,
    rho: Any,
    theta: Any,
    image: Any,
    basis: Any,
    n: int,
    *bands: int,
) -> None:
    """`image`, which has its channels last, comes in as Aᵀq and leaves as ū."""
    pull = planes = pixel_of(image, len(bands) * i, 1, bands)
    for k in range(len(bands)):
        at = k * n + i
        new = descended(u, divergence, tau, at) - tau[0] * to_plane(basis, k, pull)
        advance(u, u_bar, at, new, rho, theta)
        planes = put(planes, k, u_bar[at])
    for j in range(len(bands)):
        image[len(bands) * i + j] = to_channel(basis, j, planes)


@formula
def _dual_step(
    i: int, q: Any, predicted: Any, readings: Any, spread: Any, tau: Any, sigma_tau: Any, rho: Any
) -> None:
    inverse_sigma = tau[0] / sigma_tau
    new = (inverse_sigma * q[i] + predicted[i] - readings[i]) / (inverse_sigma + spread[i])
    q[i] += rho * (new - q[i])


@formula
def _terms(i: int, out: Any, n: int, q: Any, predicted: Any, readings: Any, spread: Any) -> None:
    """2 f, and twice the slack of q, which at the minimum is the misfit over the spread."""
    misfit = predicted[i] - readings[i]
    slack = weighted_square(misfit - spread[i] * q[i], spread[i])
    slack = select(spread[i] > ZERO, slack, abs(q[i] * misfit))  # about what a constraint costs
    out[i], out[n + i] = (
        weighted_square(misfit, spread[i]),
        select(spread[i] < INFINITY, slack, ZERO),
    )


class Linear:
    """`f = ½ Σ (A image − readings)² / spread`, with `spread` as in `Pointwise`."""

    share = 0.5

    def __init__(self, tile: Tile, spread: Array) -> None:
        kernels, xp = tile.kernels, tile.kernels.xp
        self.tile, self.spread = tile, spread
        self.norm = tile.operator.norm(kernels, tile.image_shape)
        self.q, self.predicted = xp.zeros_like(tile.readings), xp.empty_like(tile.readings)
        self.image = xp.zeros(tile.image_shape, np.float32)
        self.forward = tile.operator.bind_forward(kernels, self.predicted, self.image)
        self.adjoint = tile.operator.bind_adjoint(kernels, self.image, self.q)

    def start(self) -> Array:
        """The best flat grey, and one step of Landweber's iteration from there."""
        tile = self.tile
        flat = tile.predicted(tile.kernels.xp.ones(1, np.float32))
        grey = float((flat * tile.readings).sum()) / (float((flat * flat).sum()) + 1e-3)
        image = grey + tile.backprojected(tile.readings - grey * flat) / self.norm**2
        return as_planes(tile.kernels, np.moveaxis(image, -1, 0))

    def bind_step(self, primal: Primal, rho: float, theta: float) -> Launch:
        kernels, bands, n = self.tile.kernels, len(primal.u), primal.u[0].size
        given = self.image, kernels.asarray(opponent_basis(bands), np.float32), n, *[0] * bands
        step = kernels.each(_primal_step, n, *primal, rho, theta, *given)
        arrays = self.q, self.predicted, self.tile.readings, self.spread, primal.tau
        dual_step = kernels.each(_dual_step, self.q.size, *arrays, self.share / self.norm**2, rho)
        return Chain([step, self.forward, dual_step, self.adjoint])

    def measure(self, primal: Primal, tau: float) -> Fidelity:
        kernels, arrays = self.tile.kernels, (self.predicted, self.tile.readings, self.spread)
        value, slack = sums(kernels, 2, _terms, self.q.size, self.q, *arrays)
        residual = distance(kernels, primal.u, primal.u_bar) / tau
        return Fidelity(value / 2, residual, slack=slack / 2)
