"""Restoring through any operator, with the network as a denoiser: plug and play.

Half-quadratic splitting alternates, for a level s that falls from round to round,

    x = argmin Σ (A x − readings)² / σ² + COUPLING ‖x − z‖² / s²,        z = denoise(x, s).

Two terms let ten rounds go further: momentum on z, and a share of ADMM's dual variable, which is
what the denoiser last removed.
"""

from dataclasses import dataclass

import numpy as np

from lpdip.methods.pretrained.canvas import View
from lpdip.methods.pretrained.plain import Denoiser, local_mean
from lpdip.methods.protocol import Report, Tile
from lpdip.operators import Identity
from lpdip_kernels import Array, Kernels

ROUNDS = 10
COUPLING, MOMENTUM, MEMORY = 0.2, 0.5, 0.4
FIRST_LEVEL, LAST_LEVEL = 0.6, 0.1  # of the readings' contrast; the last adds to the noise
LEAST_NOISE = 0.002  # of that contrast: exact readings would amplify any error in the operator
ITERATIONS = 12  # of conjugate gradients in a round, each of which starts from the last


@dataclass(frozen=True, eq=False)
class Splitting:
    """Restores any tile. `contrast` is the standard deviation of the whole frame's readings."""

    denoiser: Denoiser
    contrast: float

    def __call__(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        xp, is_local = kernels.xp, tile.operator.reach is not None
        signal = local_mean(tile) if is_local else tile.readings
        variance = tile.variance(signal) * tile.correlation[0] ** 2
        trust = tile.present / (variance + (LEAST_NOISE * self.contrast) ** 2)
        norm = tile.operator.norm(kernels, tile.image_shape)
        noise = float(tile.present.sum() / (trust.sum() + 1e-30)) / norm**2
        last = noise + (LAST_LEVEL * self.contrast) ** 2
        levels = np.geomspace(max(last, (FIRST_LEVEL * self.contrast) ** 2), last, ROUNDS).tolist()

        solve = _DataStep(tile, trust)
        change = zeros = xp.zeros(tile.image_shape, np.float32)
        image, ones = tile.backprojected(signal) / norm**2 if is_local else zeros, zeros + 1
        before, dual = image, zeros
        for done, level in enumerate(levels):
            start, before = image + MOMENTUM * (image - before) - dual, image
            change = solve(start, COUPLING / level, change)
            fitted = start + change + dual
            noisy = Tile(fitted, ones, ones * level**0.5, zeros, Identity(), kernels)
            # Flipping from round to round keeps the network's own errors from adding up.
            image = self.denoiser.denoised(noisy, View(0, done & 1, done >> 1 & 1))
            dual = MEMORY * levels[1] / levels[0] * (fitted - image)
            report(done + 1, ROUNDS, lambda image=image: image)  # type: ignore[misc]
        return image


class _DataStep:
    """Solves `(Aᵀ trust A + pull) change = Aᵀ trust (readings − A image)`."""

    def __init__(self, tile: Tile, trust: Array) -> None:
        kernels, self.tile, self.trust = tile.kernels, tile, trust
        self.image = kernels.xp.empty(tile.image_shape, np.float32)
        self.readings = kernels.xp.empty_like(tile.readings)
        self.forward = tile.operator.bind_forward(kernels, self.readings, self.image)
        self.adjoint = tile.operator.bind_adjoint(kernels, self.image, self.readings)

    def __call__(self, image: Array, pull: float, change: Array) -> Array:
        wanted = self.tile.backprojected(self.trust * self.tile.residual(image))
        residual = wanted - self._normal(change, pull)
        direction, size = residual, _inner(residual, residual)
        for _ in range(ITERATIONS):
            product = self._normal(direction, pull)
            step = size / (_inner(direction, product) or 1)
            change, residual = change + step * direction, residual - step * product
            size, before = _inner(residual, residual), size
            direction = residual + size / (before or 1) * direction
        return change

    def _normal(self, image: Array, pull: float) -> Array:
        self.image[...] = image
        self.forward()
        self.readings *= self.trust
        self.adjoint()
        return self.image + pull * image


def _inner(first: Array, second: Array) -> float:
    return float((first * second).sum(dtype=float))
