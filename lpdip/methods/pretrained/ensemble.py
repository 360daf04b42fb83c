"""Restoring a mosaic's tile as the mean of the network's results for its flips and turns."""

import functools
from dataclasses import dataclass

import numpy as np

from lpdip.methods.pretrained.canvas import Runner, View
from lpdip.methods.pretrained.holes import without_holes
from lpdip.methods.protocol import Evidence, Report, Tile
from lpdip_kernels import Array, Kernels

# The first few differ the most.
VIEWS = [View(*map(int, bits)) for bits in ("000", "111", "010", "101", "011", "100", "001", "110")]


@dataclass(frozen=True, eq=False)
class Ensemble:
    """`parity` is the row and column of the array's reddest sites.

    The network expects those at even places. The parity is that of the whole mosaic, so that every
    tile is cut on the same grid.
    """

    runner: Runner
    views: int
    parity: tuple[int, int]

    def __call__(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        tile = without_holes(tile)
        sigma, gain = tile.sigma, tile.gain
        if (correlation := tile.correlation[0]) != 1:
            sigma, gain = sigma * correlation, gain * correlation**2
        evidence = Evidence(tile.readings, tile.present, sigma, gain, tile.responses)
        top, left = self.parity
        total = kernels.xp.zeros(tile.image_shape, np.float32)
        for done, view in enumerate(sorted(VIEWS[: self.views]), 1):
            view = view._replace(top=top ^ view.flip_rows, left=left ^ view.flip_columns)
            self.runner.add_result(total, evidence, (1, 1), view, kernels)
            report(done, self.views, functools.partial(total.__truediv__, done))
        return total if self.views == 1 else total / self.views
