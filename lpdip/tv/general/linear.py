"""The data term `½ Σ (A u − y)² / variance` for `primal_dual`, with any linear operator A.

The method `TVp` uses it to deblur or enlarge. Only A's `forward` and `adjoint` are known, so the
term has no proximal map in closed form. It gets a dual variable q instead, one for each reading y.
In `primal_dual`'s symbols, a step is

    u' = u + τ (div(c φ) − Aᵀq)
    q' = (q + σ (A ū − y)) / (1 + σ variance)
"""

from typing import Any

import numpy as np

from lpdip.operators.protocol import Operator, Shape, power_iteration
from lpdip.sensor.opponent import opponent_basis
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
from lpdip.tv.norms import divergence, gradient
from lpdip.tv.planes import pixel_of, to_channel, to_plane
from lpdip_kernels import Array, Chain, Kernels, Launch
from lpdip_kernels.formulas import INFINITY, ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import put, select

POWER_MARGIN = 1.1  # The power method approaches an eigenvalue from below.


@formula
def _primal_step(
    i: int,
    u: Any,
    u_bar: Any,
    div: Any,
    tau: Any,
    rho: Any,
    theta: Any,
    image: Any,
    basis: Any,
    n: int,
    *bands: int,
) -> None:
    """`image`, which has its channels last, comes in as Aᵀq and leaves as ū."""
    backprojected = planes = pixel_of(image, len(bands) * i, 1, bands)
    for k in range(len(bands)):
        at = k * n + i
        new = descended(u, div, tau, at) - tau[0] * to_plane(basis, k, backprojected)
        advance(u, u_bar, at, new, rho, theta)
        planes = put(planes, k, u_bar[at])
    for j in range(len(bands)):
        image[len(bands) * i + j] = to_channel(basis, j, planes)


@formula
def _dual_step(
    i: int, q: Any, predicted: Any, readings: Any, variance: Any, tau: Any, sigma_tau: Any, rho: Any
) -> None:
    inverse_sigma = tau[0] / sigma_tau
    new = (inverse_sigma * q[i] + predicted[i] - readings[i]) / (inverse_sigma + variance[i])
    q[i] += rho * (new - q[i])


@formula
def _terms(i: int, out: Any, n: int, q: Any, predicted: Any, readings: Any, variance: Any) -> None:
    """Write a reading's part of 2 f, and of twice q's part of the duality gap.

    The latter is `(misfit − variance q)² / variance`, which is 0 at the minimum.
    """
    misfit = predicted[i] - readings[i]
    slack = weighted_square(misfit - variance[i] * q[i], variance[i])
    slack = select(variance[i] > ZERO, slack, abs(q[i] * misfit))  # about what a constraint costs
    out[i] = weighted_square(misfit, variance[i])
    out[n + i] = select(variance[i] < INFINITY, slack, ZERO)


def stable_fraction(
    kernels: Kernels, operator: Operator, shape: Shape, weights: np.ndarray
) -> float:
    """The fraction of its longest step that each of the two dual variables can take.

    It is 1 over the largest eigenvalue of `AᵀA / ‖A‖² + ∇ᵀ∇ / ‖∇‖²`, and so at least a half. A blur
    passes what the gradient does not, which brings it near 1 and saves a third of the iterations.
    `shape` is that of a small image for the operator, and `weights` are the gradient's, by axis.
    """
    if operator.reach is None:  # No small image can stand for the whole.
        return 0.5
    image = kernels.asarray(np.random.default_rng(0).standard_normal(shape), np.float32)
    readings = kernels.xp.empty(operator.readings_shape(shape), np.float32)
    normal, squared_norm = kernels.xp.empty_like(image), operator.norm(kernels, shape) ** 2
    forward = operator.bind_forward(kernels, readings, image)
    adjoint = operator.bind_adjoint(kernels, normal, readings)
    weights = np.append(weights, 0) / (2 * np.linalg.norm(weights))  # The channels have no weight.

    def apply() -> None:
        forward()
        adjoint()
        image[...] = normal / squared_norm - divergence(gradient(image, weights), weights)

    return 1 / min(max(POWER_MARGIN * power_iteration(apply, image), 1), 2)


class Linear:
    """The `DataTerm` whose misfit is `A image − readings`."""

    def __init__(
        self,
        kernels: Kernels,
        readings: Array,
        variance: Array,
        operator: Operator,
        fraction: float,
    ) -> None:
        """`fraction` is the `stable_fraction` of the operator."""
        self.kernels, self.readings, self.variance = kernels, readings, variance
        self.image = kernels.xp.zeros(operator.image_shape(readings.shape), np.float32)
        self.norm, self.step_fraction = operator.norm(kernels, self.image.shape), fraction
        self.q, self.predicted = kernels.xp.zeros_like(readings), kernels.xp.empty_like(readings)
        self.forward = operator.bind_forward(kernels, self.predicted, self.image)
        self.adjoint = operator.bind_adjoint(kernels, self.image, self.q)

    def bind_step(self, primal: Primal, rho: float, theta: float) -> Launch:
        kernels, q, image, n = self.kernels, self.q, self.image, primal.u[0].size
        basis = kernels.asarray(opponent_basis(len(primal.u)), np.float32)
        step = kernels.each(_primal_step, n, *primal, rho, theta, image, basis, n, *bands_of(basis))
        predicted, readings, variance = self.predicted, self.readings, self.variance
        sigma_tau, tau = self.step_fraction / self.norm**2, primal.tau
        dual_step = kernels.each(
            _dual_step, q.size, q, predicted, readings, variance, tau, sigma_tau, rho
        )
        return Chain([step, self.forward, dual_step, self.adjoint])

    def measure(self, primal: Primal, tau: float) -> Fidelity:
        kernels, q, readings, variance = self.kernels, self.q, self.readings, self.variance
        value, slack = sums(kernels, 2, _terms, q.size, q, self.predicted, readings, variance)
        residual = distance(kernels, primal.u, primal.u_bar) / tau
        return Fidelity(value / 2, residual, slack=slack / 2)
