"""Denoising a plain image, whose pixels are read in every channel.

Grey and colour take one pass. There are three ways to show the network other channels, or the
slices of a volume: `apart`, `in_threes` and `ByPlanes`.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lpdip.methods.pretrained.canvas import Evidence, Runner, View
from lpdip.methods.pretrained.holes import local_mean, without_holes
from lpdip.methods.pretrained.planes import Basis
from lpdip.methods.pretrained.residual import return_excess
from lpdip.methods.protocol import Report, Tile
from lpdip_kernels import Array, Kernels

CLEAR = np.full((1, 3), 1 / 3)  # a grey pixel's response

Way = Callable[[Runner, Tile, View], Array]


@dataclass(frozen=True, eq=False)
class Denoiser:
    """Restores a tile whose operator is the identity, as a weighted mean of some ways' results."""

    runner: Runner
    shares: dict[Way, float]

    def __call__(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        image = self.denoised(without_holes(tile), View())
        return_excess(image, tile)
        return image

    def denoised(self, tile: Tile, view: View) -> Array:
        total = None
        for way, share in self.shares.items():
            image = way(self.runner, tile, view)
            if share != 1:
                image *= share
            total = image if total is None else total + image
        return total


def at_once(runner: Runner, tile: Tile, view: View) -> Array:
    """One channel as a grey image, or three as a colour one."""
    is_grey = tile.image_shape[2] == 1
    responses = tile.kernels.asarray(CLEAR if is_grey else np.eye(3), np.float32)
    correlation = tile.correlation[0], 0 if is_grey else tile.correlation[1]
    evidence = Evidence(tile.readings, tile.present, tile.sigma, tile.gain, responses, correlation)
    image = tile.kernels.xp.zeros(tile.image_shape, np.float32)
    runner.add_result(image, evidence, view, tile.kernels)
    return image


def apart(runner: Runner, tile: Tile, view: View) -> Array:
    """Each channel as a grey image."""
    image = tile.kernels.xp.empty(tile.image_shape, np.float32)
    for channel in range(image.shape[2]):
        own = slice(channel, channel + 1)
        image[..., own] = at_once(runner, _some_channels(tile, own), view)
    return image


def in_threes(runner: Runner, tile: Tile, view: View) -> Array:
    """Each three neighbouring channels as a colour image. The middle one gains the most."""
    image, totals = (
        tile.kernels.xp.zeros(tile.image_shape, np.float32),
        np.zeros(tile.image_shape[2]),
    )
    weights = np.array([1, 2, 1])
    for first in range(len(totals) - 2):
        own = slice(first, first + 3)
        result = at_once(runner, _some_channels(tile, own), view)
        image[..., own] += result * tile.kernels.asarray(weights, np.float32)
        totals[own] += weights
    return image / tile.kernels.asarray(totals, np.float32)


@dataclass(frozen=True, eq=False)
class ByPlanes:
    """Each plane of a `basis` as a grey image."""

    basis: Basis

    def __call__(self, runner: Runner, tile: Tile, view: View) -> Array:
        kernels, basis, xp = tile.kernels, self.basis, tile.kernels.xp
        is_whole = tile.present.all()
        signal = local_mean(tile) if tile.gain.any() or not is_whole else tile.readings
        readings = tile.readings if is_whole else xp.where(tile.present > 0, tile.readings, signal)
        planes = basis.to_planes(readings, kernels)
        sigmas = xp.sqrt(basis.variances(tile.variance(signal), kernels))
        results, ones, zeros = (
            xp.zeros_like(planes),
            xp.ones_like(planes[0]),
            xp.zeros_like(planes[0]),
        )
        clear = kernels.asarray(CLEAR, np.float32)
        for n, correlation in enumerate(basis.correlations(tile.correlation)):
            evidence = Evidence(planes[n], ones, sigmas[n], zeros, clear, (correlation, 0))
            runner.add_result(results[n, ..., None], evidence, view, kernels)
        return basis.to_channels(results, kernels)


def _some_channels(tile: Tile, own: slice) -> Tile:
    names = "readings", "present", "sigma", "gain"
    arrays = {name: tile.kernels.asarray(getattr(tile, name)[..., own]) for name in names}
    return dataclasses.replace(tile, **arrays)
