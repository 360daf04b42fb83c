"""Self-ensembling: the mean of the network's results for flips and transposes of a tile.

Each of those eight orientations is a `View`. `Ensemble` restores a mosaic, from one view or more.
`AveragingRunner` does the averaging for every other kind of image.

References
----------
Timofte, Rothe and Van Gool, "Seven ways to improve example-based single image super resolution",
CVPR 2016, which calls it enhanced prediction.
"""

import functools
from dataclasses import dataclass
from operator import xor

import numpy as np

from lpdip.methods.pretrained.canvas import Runner, View
from lpdip.methods.pretrained.holes import without_holes
from lpdip.methods.protocol import Evidence, Report, Tile
from lpdip_kernels import Array, Kernels

# The bits say whether to transpose, flip the rows, and flip the columns. The first differ the most.
VIEWS = [View(*map(int, bits)) for bits in ("000", "111", "010", "101", "011", "100", "001", "110")]


@dataclass(frozen=True, eq=False)
class AveragingRunner(Runner):
    """For all but mosaics: each pass of the network becomes the mean of so many `views`.

    The transposed views run on `fitted`, whose weights may have been fitted to the image. That
    keeps nearly all that a fit gains, and hedges against one that does harm.
    """

    views: int
    fitted: Runner

    def add_result(
        self,
        image: Array,
        evidence: Evidence,
        correlation: tuple[float, float],
        view: View,
        kernels: Kernels,
    ) -> None:
        total = kernels.xp.zeros_like(image)
        # In this order the canvas is planned only twice, as the transposed views come last.
        for other in sorted(VIEWS[: self.views]):
            add_result = self.fitted.add_result if other.transposed else super().add_result
            add_result(total, evidence, correlation, View(*map(xor, view, other)), kernels)
        image += total / self.views


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Restores a mosaic's tile. `parity` is the row and column of the array's reddest sites.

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
        # Correlated noise is described to the network as stronger white noise.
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
