"""Restoring through any operator, with the network as a denoiser: plug and play.

Half-quadratic splitting alternates, for a level s that falls from round to round,

    x = argmin Σ (A x − readings)² / σ² + COUPLING ‖x − z‖² / s²,        z = denoise(x, s).

Ten rounds go further with a share, `MEMORY`, of ADMM's dual variable, which is what the denoiser
last removed.
"""

from dataclasses import dataclass

import numpy as np

from lpdip.methods.pretrained.canvas import View
from lpdip.methods.pretrained.holes import local_mean
from lpdip.methods.pretrained.least_squares import LeastSquares
from lpdip.methods.pretrained.plain import Denoiser
from lpdip.methods.protocol import Report, Tile
from lpdip.operators import Identity
from lpdip_kernels import Array, Kernels

ROUNDS = 10
COUPLING, MEMORY = 0.22, 0.5
FIRST_LEVEL, LAST_LEVEL = 0.6, 0.05  # of the readings' contrast; the last adds to the noise
LEAST_NOISE = 0.002  # of that contrast: exact readings would amplify any error in the operator


def flipped(rounds_done: int) -> View:
    """Flipping from round to round keeps the network's own errors from adding up."""
    return View(0, rounds_done & 1, rounds_done >> 1 & 1)


def variance_and_trust(tile: Tile, signal: Array, contrast: float) -> tuple[Array, Array]:
    """Each reading's variance as white noise, and its weight in the fit."""
    variance = tile.variance(signal) * tile.correlation[0] ** 2
    return variance, tile.present / (variance + (LEAST_NOISE * contrast) ** 2)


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
        _, trust = variance_and_trust(tile, signal, self.contrast)
        norm = tile.operator.norm(kernels, tile.image_shape)
        noise = float(tile.present.sum() / (trust.sum() + 1e-30)) / norm**2
        last = noise + (LAST_LEVEL * self.contrast) ** 2
        levels = np.geomspace(max(last, (FIRST_LEVEL * self.contrast) ** 2), last, ROUNDS).tolist()

        solve = LeastSquares(tile, trust * np.float32(noise))
        zeros = xp.zeros(tile.image_shape, np.float32)
        image, ones = tile.backprojected(signal) / norm**2 if is_local else zeros, zeros + 1
        dual = zeros
        for done, level in enumerate(levels):
            fitted = solve(image - dual, COUPLING * noise / level) + dual
            noisy = Tile(fitted, ones, ones * level**0.5, zeros, Identity(), kernels)
            image = self.denoiser.denoised(noisy, flipped(done))
            dual = MEMORY * levels[1] / levels[0] * (fitted - image)
            report(done + 1, ROUNDS, lambda image=image: image)  # type: ignore[misc]
        return image
