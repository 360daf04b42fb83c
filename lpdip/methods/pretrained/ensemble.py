"""Restoring a mosaic's tile as the mean of the network's results for its flips and turns."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from lpdip.methods.pretrained.canvas import Evidence, View, canvas_for
from lpdip.methods.pretrained.model import Weights
from lpdip.methods.protocol import Report, Tile
from lpdip_kernels import Array, Kernels

# The first few differ the most.
VIEWS = [View(*map(int, bits)) for bits in ("000", "111", "010", "101", "011", "100", "001", "110")]


@dataclass(frozen=True, eq=False)
class Ensemble:
    """`parity` is the row and column of the array's reddest sites.

    The network expects those at even places. The parity is that of the whole mosaic, so that every
    tile is cut on the same grid.
    """

    weights: Weights
    views: int
    parity: tuple[int, int]

    def __call__(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        sigma, gain = tile.sigma, tile.gain
        if (correlation := tile.correlation[0]) != 1:
            sigma, gain = sigma * correlation, gain * correlation**2
        evidence = Evidence(tile.readings, tile.present, sigma, gain, tile.responses)
        top, left = self.parity
        views = [
            view._replace(top=top ^ view.flip_rows, left=left ^ view.flip_columns)
            for view in sorted(VIEWS[: self.views])
        ]
        height = tile.shape[0] + max(view.top for view in views)
        width = tile.shape[1] + max(view.left for view in views)
        total, done = kernels.xp.zeros(tile.image_shape, np.float32), 0
        for transposed, alike in itertools.groupby(views, lambda view: view.transposed):
            rows, columns = (width, height) if transposed else (height, width)
            with canvas_for(self.weights, rows, columns, 1, kernels) as canvas:
                for view in alike:
                    canvas.add_result(total, evidence, view)
                    done += 1
                    report(done, self.views, functools.partial(total.__truediv__, done))
            del canvas  # so that two never hold their memory at once
        return total if done == 1 else total / done
