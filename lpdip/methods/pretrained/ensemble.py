"""Restoring a tile as the mean of the network's results for its flips and turns."""

import functools
import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lpdip.methods.pretrained.model import Weights
from lpdip.methods.pretrained.passes import Pass
from lpdip.methods.protocol import Report, Tile
from lpdip.sensor.sites import GAIN, READING, RESPONSE, SIGMA
from lpdip_kernels import Array, Kernels


class View(NamedTuple):
    transposed: int
    flip_rows: int
    flip_columns: int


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
        network, multiple = self.weights.network(kernels), self.weights.design.multiple
        canvas = [-(-(length + 1) // multiple) * multiple for length in tile.shape]
        correlation = tile.correlation[0]
        sigma, gain = tile.sigma * correlation, tile.gain * correlation**2
        total, done = kernels.xp.zeros(tile.image_shape, np.float32), 0
        by_shape = itertools.groupby(sorted(VIEWS[: self.views]), lambda view: view.transposed)
        for transposed, views in by_shape:
            rows, columns = canvas[::-1] if transposed else canvas
            restoring = Pass(network, (1, rows, columns), training=False)
            for view in views:
                restoring.sites.fill(0)
                sites = self.seen(restoring.sites[0], view, tile.shape)
                sites[..., READING], sites[..., RESPONSE:SIGMA] = tile.readings, tile.responses
                sites[..., SIGMA], sites[..., GAIN] = sigma, gain
                restoring.forward()
                total += self.seen(restoring.rgb[0], view, tile.shape)
                done += 1
                report(done, self.views, functools.partial(total.__truediv__, done))
            del restoring, sites  # so that two passes never hold their memory at once
        total /= done
        return total

    def seen(self, canvas: Array, view: View, shape: tuple[int, ...]) -> Array:
        """The part of `canvas` that holds the tile, turned back upright."""
        upright = canvas.transpose(1, 0, 2) if view.transposed else canvas
        upright = upright[:: -1 if view.flip_rows else 1, :: -1 if view.flip_columns else 1]
        top, left = self.parity[0] ^ view.flip_rows, self.parity[1] ^ view.flip_columns
        return upright[top : top + shape[0], left : left + shape[1]]
