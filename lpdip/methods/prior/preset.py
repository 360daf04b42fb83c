"""The base class of `DIP` and `VDIP`: it tiles the image, and fits a network to each tile."""

import abc
import math

import numpy as np

from lpdip.methods.prior import loop
from lpdip.methods.prior.fit import NetworkFit
from lpdip.methods.prior.recipe import Architecture, Recipe
from lpdip.methods.prior.statistics import TileStats
from lpdip.methods.protocol import Layout, Observation, Report, Restorer, Tile
from lpdip.operators import Operator
from lpdip_kernels import Array, Kernels

TILE_SIDE = 768  # In pixels. It holds one of the paper's photographs whole.
MARGIN = 16  # In pixels. Neighbouring tiles' fits differ, and are blended across it.


class Preset(abc.ABC):
    """A method that fits a network to each tile, by a recipe that it settles from that tile."""

    @abc.abstractmethod
    def architecture(self, pixels: int, operator: Operator) -> Architecture:
        """The network for a tile of this size."""

    @abc.abstractmethod
    def recipe(self, statistics: TileStats) -> Recipe:
        """The parts, with every default chosen."""

    def layout(self, observation: Observation) -> Layout:
        network = self.architecture(math.prod(observation.shape), observation.operator)
        # The bytes a pixel that the network holds for its backward pass.
        activations = 36 * network.width + 24 * network.skip + 12 * network.inputs + 208
        return Layout(TILE_SIDE, MARGIN, activations + 64 * observation.image_shape[-1], blend=True)

    def prepare(
        self, observation: Observation, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Restorer:
        return self._restore

    def _restore(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        statistics = TileStats.of(tile)
        fit = NetworkFit(self.recipe(statistics), statistics, rng)
        loop.run(fit, report)
        return self._finish(fit.image(), statistics)

    def _finish(self, image: Array, statistics: TileStats) -> Array:
        return image


def default_width(pixels: int) -> int:
    """The channels of the U-Net. This and `default_steps` were chosen on training crops."""
    return 32 if pixels <= 128**2 else 48 if pixels < 200**2 else 64


def default_steps(statistics: TileStats) -> int:
    """1,200 for 256×256 pixels, and as the 0.4th power of the area, in fifties and at least 500."""
    steps = max(500, 50 * round(24 * (statistics.pixels / 256**2) ** 0.4))
    # Readings that overlap hold fine detail only faintly, so it is slow to come.
    return steps if statistics.tile.operator.reach == 0 else 2 * steps
