"""Filling in a plain image that lacks many scattered readings, by plug and play.

One pass gives a start. Rounds of ADMM then gain over 1 dB on it, since they show the network whole
images, which it knows far better. This is `splitting` for a diagonal operator: the fit to the
readings is in closed form, and each pixel can have its own level.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lpdip.methods.pretrained.holes import local_mean
from lpdip.methods.pretrained.plain import Denoiser
from lpdip.methods.pretrained.splitting import LAST_LEVEL, ROUNDS, flipped, variance_and_trust
from lpdip.methods.protocol import Report, Tile
from lpdip_kernels import Array, Kernels

COUPLING, FIRST_LEVEL = 0.8, 0.4  # as in `splitting`
MOST_SCATTERED = 0.02  # the share of the readings that one pass may fill in


def needs_rounds(samples: Sequence[Tile]) -> bool:
    """Whether many missing readings lie among others. A blank border or a wide hole does not."""

    # A lone gap has four edges.
    edges = sum(
        float(abs(tile.kernels.xp.diff(tile.present, axis=axis)).sum())
        for tile in samples
        for axis in (0, 1)
    )
    return edges / 4 > MOST_SCATTERED * sum(tile.present.size for tile in samples)


@dataclass(frozen=True, eq=False)
class Inpainting:
    """`contrast` is the standard deviation of the whole frame's readings."""

    denoiser: Denoiser
    contrast: float

    def __call__(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        xp, image = kernels.xp, self.denoiser(tile, kernels, rng, report)
        variance, trust = variance_and_trust(tile, local_mean(tile), self.contrast)
        last = variance + (LAST_LEVEL * self.contrast) ** 2
        level = xp.maximum(last, np.float32(FIRST_LEVEL * self.contrast) ** 2)
        fall = (last / level) ** np.float32(1 / (ROUNDS - 1))
        dual = zeros = xp.zeros_like(image)
        for done in range(ROUNDS):
            fitted = image + trust / (trust + COUPLING / level) * (tile.readings - image + dual)
            noisy = Tile(fitted, zeros + 1, xp.sqrt(level), zeros, tile.operator, kernels)
            image = self.denoiser.denoised(noisy, flipped(done))
            dual, level = fall * (fitted - image), fall * level
            report(done + 1, ROUNDS, lambda image=image: image)  # type: ignore[misc]
        return image
