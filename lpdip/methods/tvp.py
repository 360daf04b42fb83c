"""Demosaicing under a TV_p prior on luminance and chrominance, with no network."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from lpdip import checks
from lpdip.methods.protocol import Layout, Mosaic, Report, Restorer, Tile
from lpdip.tv.checks import checked_number, checked_p
from lpdip.tv.iteration import rates
from lpdip_kernels import Array, Kernels
from lpdip_kernels.tv_contract import TVBatch

# Luminance and two chrominances, as orthonormal rows.
BASIS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
ROUND = 16  # iterations between reports
WINDOW_REACH = 2
PRIMAL_STEP = 0.06  # in working units; it bears on speed alone


@dataclass(frozen=True)
class TVp:
    """doc"""

    luminance: float = 0.5
    chrominance: float = 1.5
    p: float = 2.0
    steps: int = 64

    def __post_init__(self) -> None:
        for name in ("luminance", "chrominance"):
            if not 0 < checked_number(getattr(self, name), name) < np.inf:
                raise ValueError(f"{name} must be positive and finite, not {getattr(self, name)}")
        checked_p(self.p)
        checks.whole_number(self.steps, "steps")

    def layout(self, mosaic: Mosaic) -> Layout:
        # A reading is felt one pixel further each iteration, so tiles join exactly.
        return Layout(side=1536, margin=self.steps + 2 + WINDOW_REACH, bytes_per_pixel=140)

    def prepare(
        self, mosaic: Mosaic, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Restorer:
        return self._restore

    def _restore(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        from lpdip_kernels.tv_mosaic import mosaic_refit

        xp = kernels.xp
        alphas = np.array([self.luminance, self.chrominance, self.chrominance], float)
        # At a constant τ = 1 the iteration takes half of v − u, so the weights and k are doubled.
        weights = np.outer(PRIMAL_STEP * alphas, [1, 1])
        table = rates(np.ones(3), weights, 0) * [1, 1, 2, 1]
        batch = TVBatch(
            targets=kernels.tv.zeros((3, *tile.shape), np.float32),
            source=kernels.asarray(np.arange(3), np.int64),
            p=np.full(3, float(self.p)),
            weights=kernels.asarray(weights, np.float32),
            rates=kernels.asarray(table, np.float32),
            u=kernels.tv.zeros((3, *tile.shape), np.float32),
            dual=kernels.tv.zeros((3, 2, *tile.shape), np.float32),
        )

        sites = xp.empty((5, *tile.shape), np.float32)
        sites[:3], sites[3] = (
            xp.stack(_mixed(BASIS, xp.moveaxis(tile.responses, -1, 0))),
            tile.readings,
        )
        grey = _window_sums(tile.readings, xp) / _window_sums(sites[0], xp).clip(1e-12, None)
        sigma = xp.sqrt(tile.variance(grey * sites[0]))
        sites[4] = 2 / ((sites[:3] ** 2).sum(axis=0) + sigma / PRIMAL_STEP + 1e-12)
        batch.u[0] = grey
        refit = mosaic_refit(kernels, batch, sites, kernels.asarray(weights[:, 0] / 2, np.float32))

        def image() -> Array:
            return xp.stack(_mixed(BASIS.T, batch.u), axis=-1)

        iterate = functools.cache(lambda length: kernels.tv.iterate(batch, length, refit))
        for done in range(0, self.steps, ROUND):
            length = min(ROUND, self.steps - done)
            iterate(length + length % 2)()
            report(done + length, self.steps, image)
        return image()


def _mixed(matrix: np.ndarray, planes: Array) -> list[Array]:
    return [a * planes[0] + b * planes[1] + c * planes[2] for a, b, c in matrix.tolist()]


def _window_sums(values: Array, xp: Any) -> Array:
    for _ in range(2):
        padded = xp.pad(values, ((WINDOW_REACH, WINDOW_REACH), (0, 0)))
        values = sum(padded[i : i + len(values)] for i in range(2 * WINDOW_REACH + 1)).T
    return values
