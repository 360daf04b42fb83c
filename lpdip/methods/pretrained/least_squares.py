"""Fitting an image to the readings of any operator, by conjugate gradients."""

from typing import Any

import numpy as np

from lpdip.methods.protocol import Tile
from lpdip_kernels import Array
from lpdip_kernels.formulas import ZERO
from lpdip_kernels.jit import formula

ITERATIONS = 12  # in each solve, which starts from the last one's change


class LeastSquares:
    """Minimises `Σ trust (A (image + change) − readings)² + pull ‖change‖²` over the change.

    The sums are float32, so `trust` should be of about the size of `1 / ‖A‖²`.
    """

    def __init__(self, tile: Tile, trust: Array) -> None:
        kernels, operator, size = tile.kernels, tile.operator, int(np.prod(tile.image_shape))
        self.change, self.direction, residual, product, terms = (
            kernels.xp.zeros(tile.image_shape, np.float32) for _ in range(5)
        )
        self.pull, norm, last_norm, curvature = kernels.xp.zeros((4, 1), np.float32)
        readings = kernels.xp.empty_like(tile.readings)

        def normal(target: float) -> list[Any]:
            """`product = Aᵀ trust (A direction − target × readings)`."""
            return [
                operator.bind_forward(kernels, readings, self.direction),
                kernels.each(_weigh, readings.size, readings, trust, tile.readings, target),
                operator.bind_adjoint(kernels, product, readings),
            ]

        vectors = self.change, self.direction, residual, product, terms
        self._start = kernels.graph(
            [
                *normal(1.0),
                kernels.each(_start, size, *vectors, self.pull),
                kernels.reduce(norm, terms),
            ]
        )
        self._iterate = kernels.graph(
            [
                *normal(0.0),
                kernels.each(_curve, size, product, terms, self.direction, self.pull),
                kernels.reduce(curvature, terms),
                kernels.each(_descend, size, *vectors, norm, curvature),
                kernels.reduce(last_norm, norm),
                kernels.reduce(norm, terms),
                kernels.each(_turn, size, self.direction, residual, norm, last_norm),
            ]
        )

    def __call__(self, image: Array, pull: float) -> Array:
        """`image + change`."""
        self.pull.fill(pull)
        self.direction[...] = image + self.change
        self._start()
        for _ in range(ITERATIONS):
            self._iterate()
        return image + self.change


@formula
def _weigh(i: int, values: Any, trust: Any, readings: Any, target: Any) -> None:
    values[i] = trust[i] * (values[i] - target * readings[i])


@formula
def _start(
    i: int, change: Any, direction: Any, residual: Any, product: Any, terms: Any, pull: Any
) -> None:
    direction[i] = residual[i] = -product[i] - pull[0] * change[i]
    terms[i] = residual[i] * residual[i]


@formula
def _curve(i: int, product: Any, terms: Any, direction: Any, pull: Any) -> None:
    product[i] += pull[0] * direction[i]
    terms[i] = product[i] * direction[i]


@formula
def _descend(
    i: int,
    change: Any,
    direction: Any,
    residual: Any,
    product: Any,
    terms: Any,
    norm: Any,
    curvature: Any,
) -> None:
    step = norm[0] / curvature[0] if curvature[0] > ZERO else ZERO
    change[i] += step * direction[i]
    residual[i] -= step * product[i]
    terms[i] = residual[i] * residual[i]


@formula
def _turn(i: int, direction: Any, residual: Any, norm: Any, last_norm: Any) -> None:
    direction[i] = (
        residual[i] + (norm[0] / last_norm[0] if last_norm[0] > ZERO else ZERO) * direction[i]
    )
