"""Demosaicing under a TV_p prior on luminance and chrominance, with no network."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from lpdip import checks
from lpdip.methods.local_colour import LocalColour, window_for
from lpdip.methods.protocol import Layout, Mosaic, Report, Restorer, Tile
from lpdip.tv.checks import checked_number, checked_p
from lpdip.tv.iteration import rates
from lpdip_kernels import Array, Kernels
from lpdip_kernels.tv_contract import TVBatch

# Luminance and two chrominances, as orthonormal rows.
BASIS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])

ROUND = 8  # iterations at one step size
# A pixel moves about one step an iteration. Long ones settle the stars, and short ones the rest.
FIRST_STEP, LAST_STEP = 16.0, 0.04


@dataclass(frozen=True)
class TVp:
    """Demosaic and denoise under a TV_p prior, with no network.

    It minimises, over luminance L and chrominances C1 and C2,

        Σ (predicted − reading)² / σ + luminance TV_p(L) + chrominance (TV_p(C1) + TV_p(C2))

    where σ is each reading's noise, and then restores the local mean colour. Readings without
    noise are constraints. The defaults were learned from photographs.

    Parameters
    ----------
    luminance, chrominance : float
        The weights. Larger ones smooth more.
    p : float
        The norm of the gradient, from 1 to `numpy.inf`. 1, 2 and infinity are the quickest.
    steps : int
        Primal-dual iterations.

    Examples
    --------
    >>> import lpdip
    >>> raw = lpdip.mosaic(np.ones((16, 16, 3)) * [0.8, 0.5, 0.2], "RGGB")
    >>> lpdip.demosaic(raw, "RGGB", TVp(p=2), sigma=0)[8, 8].round(2)
    array([0.8, 0.5, 0.2])
    """

    luminance: float = 0.74
    chrominance: float = 1.08
    p: float = 1.5
    steps: int = 64

    def __post_init__(self) -> None:
        for name in ("luminance", "chrominance"):
            if not 0 < checked_number(getattr(self, name), name) < np.inf:
                raise ValueError(f"{name} must be positive and finite, not {getattr(self, name)}")
        checked_p(self.p)
        checks.whole_number(self.steps, "steps")

    def layout(self, mosaic: Mosaic) -> Layout:
        # A reading is felt one pixel further each iteration, so tiles join exactly.
        margin = self.steps + 1 + len(window_for(mosaic.cfa))
        return Layout(side=1024, margin=margin, bytes_per_pixel=200)

    def prepare(
        self, mosaic: Mosaic, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Restorer:
        return functools.partial(_restore, self, window_for(mosaic.cfa))


def _restore(
    method: TVp,
    window: list[float],
    tile: Tile,
    kernels: Kernels,
    rng: np.random.Generator,
    report: Report,
) -> Array:
    from lpdip_kernels.tv_mosaic import mosaic_refit

    xp, zeros = kernels.xp, functools.partial(kernels.tv.zeros, dtype=np.float32)
    batch = TVBatch(
        targets=zeros((3, *tile.shape)),
        source=kernels.asarray(np.arange(3), np.int64),
        p=np.full(3, float(method.p)),
        weights=zeros((3, 2)),
        rates=zeros((3, 4)),
        u=zeros((3, *tile.shape)),
        dual=zeros((3, 2, *tile.shape)),
    )
    sites = zeros((5, *tile.shape))
    responses = xp.moveaxis(tile.responses, -1, 0)
    local = LocalColour(responses, window, kernels)
    sites[:3] = xp.stack(_mixed(BASIS, responses))
    sites[3], squares = tile.readings, (sites[:3] ** 2).sum(axis=0) + 1e-12
    grey = local.blur(tile.readings) / local.blur(responses.sum(axis=0)).clip(1e-12, None)
    batch.u[...] = xp.stack(_mixed(BASIS, local.improve([grey] * 3, tile.readings)))
    sigma = xp.sqrt(tile.variance((batch.u * sites[:3]).sum(axis=0)))

    def image() -> Array:
        rgb = _mixed(BASIS.T, batch.u)
        return xp.stack(_with_local_colour(rgb, local), axis=-1)

    refit = mosaic_refit(kernels, batch, sites)
    iterate = functools.cache(lambda length: kernels.tv.iterate(batch, length, refit))
    alphas = np.outer([method.luminance, method.chrominance, method.chrominance], [1.0, 1.0])
    rounds = range(0, method.steps, ROUND)
    for done, step in zip(
        rounds, np.geomspace(LAST_STEP, FIRST_STEP, len(rounds))[::-1].tolist(), strict=True
    ):
        # At τ = 1 the iteration takes half of v − u, so everything that moves u is doubled.
        batch.weights[...] = kernels.asarray(step * alphas, np.float32)
        batch.rates[...] = kernels.asarray(
            rates(np.ones(3), step * alphas, 0) * [1, 1, 2, 1], np.float32
        )
        sites[4] = 2 / (squares + sigma / step)
        length = min(ROUND, method.steps - done)
        iterate(length + length % 2)()
        report(done + length, method.steps, image)
    return image()


def _with_local_colour(rgb: list[Array], local: LocalColour) -> list[Array]:
    """`rgb`, its local mean moved to the colour that best explains its own readings there.

    On a slope, total variation does not charge for a faint lattice in the luminance. The minimiser
    hides some chrominance in one, which would turn stars grey.
    """
    coverage = local.blur(np.ones_like(rgb[0]))
    means = [local.blur(plane) / coverage for plane in rgb]
    best = local.improve(means, sum(local.responses[k] * rgb[k] for k in range(3)))
    return [rgb[k] + (best[k] - means[k]) for k in range(3)]


def _mixed(matrix: np.ndarray, planes: Array) -> list[Array]:
    return [a * planes[0] + b * planes[1] + c * planes[2] for a, b, c in matrix.tolist()]
