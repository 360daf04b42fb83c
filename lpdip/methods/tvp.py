"""Demosaicing under a TV_p prior on luminance and chrominance, with no network."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from lpdip import checks
from lpdip.methods.protocol import Layout, Observation, Report, Restorer, Tile
from lpdip.sensor import CFA
from lpdip.tv.checks import checked_p
from lpdip.tv.iteration import rates
from lpdip_kernels import Array, Kernels, Launch
from lpdip_kernels.tv_contract import TVBatch

# Luminance and two chrominances, as orthonormal rows.
BASIS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])

ROUND = 8  # iterations at one step size
# A pixel moves about one step an iteration. Long ones settle the stars, and short ones the rest.
FIRST_STEP, LAST_STEP = 16.0, 0.04
LONG_STEP = 0.3  # longer ones leave no trace of p, so they take the quickest, which is 2
WINDOW, WIDEST_WINDOW = 1.6, 6.0  # standard deviations, for filters one pixel wide and for any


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

    luminance: float = 0.71
    chrominance: float = 1.13
    p: float = 1.5
    steps: int = 64

    def __post_init__(self) -> None:
        for name in ("luminance", "chrominance"):
            checks.positive_number(getattr(self, name), name)
        checked_p(self.p)
        checks.whole_number(self.steps, "steps")

    def layout(self, mosaic: Observation) -> Layout:
        # A reading is felt one pixel further each iteration, so tiles join exactly.
        margin = self.steps + 1 + 3 * (len(_window_for(mosaic.cfa)) // 2)
        return Layout(side=1024, margin=margin, bytes_per_pixel=200)

    def prepare(
        self, mosaic: Observation, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Restorer:
        return functools.partial(_restore, self, _window_for(mosaic.cfa))


def _restore(
    method: TVp,
    window: list[float],
    tile: Tile,
    kernels: Kernels,
    rng: np.random.Generator,
    report: Report,
) -> Array:
    from lpdip_kernels.tv_mosaic import MosaicKernels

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
    mosaic = MosaicKernels(kernels, batch, tile.readings, tile.responses, BASIS, window)
    sigma, step = xp.sqrt(tile.variance(mosaic.start())), zeros((1,))
    refit = functools.partial(mosaic.refit, sigma, step)

    @functools.cache
    def iterate(length: int, p: float) -> Launch:
        return kernels.tv.iterate(replace(batch, p=np.full(3, p)), length, refit)

    def image() -> Array:
        return mosaic.rgb(mosaic.recoloured())

    alphas = np.outer([method.luminance, method.chrominance, method.chrominance], [1.0, 1.0])
    rounds = range(0, method.steps, ROUND)
    sizes = np.geomspace(LAST_STEP, FIRST_STEP, len(rounds))[::-1].tolist()
    for done, size in zip(rounds, sizes, strict=True):
        if done == rounds[-1]:  # short steps undo this where it is noise, and leave it in stars
            batch.u[...] = mosaic.recoloured()
        # At τ = 1 the iteration takes half of v − u, so everything that moves u is doubled.
        step[...], batch.weights[...] = size, kernels.asarray(size * alphas, np.float32)
        batch.rates[...] = kernels.asarray(
            rates(np.ones(3), size * alphas, 0) * [1, 1, 2, 1], np.float32
        )
        length = min(ROUND, method.steps - done)
        iterate(length + length % 2, 2.0 if size > LONG_STEP else float(method.p))()
        report(done + length, method.steps, image)
    return image()


def _window_for(cfa: CFA) -> list[float]:
    """Gaussian taps, wide enough to take in every colour of this array."""
    sites = cfa.indices((64, 64))
    changes = np.mean([np.diff(sites, axis=0) != 0, np.diff(sites, axis=1).T != 0])
    deviation = WINDOW / max(changes, WINDOW / WIDEST_WINDOW)
    radius = math.ceil(3 * deviation)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / deviation) ** 2)
    return (taps / taps.sum()).tolist()
