"""The misfit of a colour image to readings taken through a filter array."""

from typing import Any

from numpy import float32

from lpdip_kernels.contract import Array, Kernels, Launch
from lpdip_kernels.jit import formula


@formula
def _reading(pixel: int, rgb: Any, responses: Any) -> Any:
    i = 3 * pixel
    return responses[i] * rgb[i] + responses[i + 1] * rgb[i + 1] + responses[i + 2] * rgb[i + 2]


@formula
def _misfit(
    pixel: int,
    gradient: Any,
    losses: Any,
    rgb: Any,
    responses: Any,
    target: Any,
    weights: Any,
    limit: Any,
) -> None:
    residual = _reading(pixel, rgb, responses) - target[pixel]
    bounded = min(max(residual, -limit), limit)
    pull = float32(2) * weights[pixel] * bounded
    losses[pixel] = weights[pixel] * bounded * (float32(2) * residual - bounded)
    for i in range(3 * pixel, 3 * pixel + 3):
        gradient[i] = pull * responses[i]


@formula
def _move_target(
    pixel: int, target: Any, readings: Any, rgb: Any, responses: Any, alpha: Any, beta: Any
) -> None:
    old = target[pixel]
    own = _reading(pixel, rgb, responses)
    target[pixel] = old + alpha * (readings[pixel] - old) + beta * (own - old)


def misfit(
    kernels: Kernels,
    gradient: Array,
    losses: Array,
    rgb: Array,
    responses: Array,
    target: Array,
    weights: Array,
    limit: float,
) -> Launch:
    """Each pixel's `weight * (⟨response, rgb⟩ − target)²`, and its gradient in `rgb`.

    Beyond a residual of `limit` the loss goes on straight, so that a hot pixel cannot steer a fit.
    """
    arrays = gradient, losses, rgb, responses, target, weights
    return kernels.each(_misfit, target.size, *arrays, float(limit))


def move_target(
    kernels: Kernels,
    target: Array,
    readings: Array,
    rgb: Array,
    responses: Array,
    alpha: float,
    beta: float,
) -> Launch:
    """`target = (1 − α − β) target + α readings + β ⟨response, rgb⟩`."""
    arrays = target, readings, rgb, responses
    return kernels.each(_move_target, target.size, *arrays, float(alpha), float(beta))
