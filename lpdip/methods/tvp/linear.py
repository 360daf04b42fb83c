"""The data term of any linear operator A, of which only `forward` and `adjoint` are known.

It has no proximal map in closed form, so it gets a dual variable q, one for each reading y:

    u' = u + τ (div(c φ) − Aᵀq)
    q' = (q + σ (A ū − y)) / (1 + σ spread)
"""

import math
from typing import Any

import numpy as np

from lpdip.observation import Tile
from lpdip.operators import Operator
from lpdip.sensor.opponent import opponent_basis
from lpdip.tv.norms import divergence, gradient
from lpdip.tv.planes import as_planes, pixel_of, to_channel, to_plane
from lpdip.tv.pointwise import weighted_square
from lpdip.tv.primal_dual import Fidelity, Primal, advance, descended, distance, sums
from lpdip_kernels import Array, Chain, Kernels, Launch
from lpdip_kernels.formulas import INFINITY, ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import put, select

PROBE_SIDE = 16
POWER_ITERATIONS, POWER_MARGIN = 20, 1.1  # the power method approaches from below


@formula
def _primal_step(
    i: int,
    u: Any,
    u_bar: Any,
    flow: Any,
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
        new = descended(u, flow, tau, at) - tau[0] * to_plane(basis, k, pull)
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


def stable_share(operator: Operator, kernels: Kernels, image_shape: tuple[int, ...]) -> float:
    """The share of its longest step that each of the two dual variables can take.

    It is 1 over the largest eigenvalue of `AᵀA / ‖A‖² + ∇ᵀ∇ / 8`, and so at least a half. A blur
    passes what the gradient does not, which brings it near 1 and saves a third of the iterations.
    """
    if operator.reach is None:  # no small part of it can stand for the whole
        return 0.5
    side = (PROBE_SIDE + 2 * operator.reach) * operator.stride
    shape = (min(image_shape[0], side), min(image_shape[1], side), 1)
    image = kernels.asarray(np.random.default_rng(0).standard_normal(shape), np.float32)
    readings = kernels.xp.empty(operator.readings_shape(shape), np.float32)
    back, squared_norm = kernels.xp.empty_like(image), operator.norm(kernels, shape) ** 2
    there_and_back = Chain(
        [
            operator.bind_forward(kernels, readings, image),
            operator.bind_adjoint(kernels, back, readings),
        ]
    )
    for _ in range(POWER_ITERATIONS):
        there_and_back()
        plane = image[..., 0]
        plane[...] = back[..., 0] / squared_norm - divergence(gradient(plane)) / 8
        plane /= (largest := math.sqrt((plane * plane).sum())) or 1
    return 1 / min(max(POWER_MARGIN * largest, 1), 2)


class Linear:
    """`f = ½ Σ (A image − readings)² / spread`, with `spread` as in `Pointwise`."""

    def __init__(self, tile: Tile, spread: Array, share: float) -> None:
        kernels, xp = tile.kernels, tile.kernels.xp
        self.tile, self.spread, self.share = tile, spread, share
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
