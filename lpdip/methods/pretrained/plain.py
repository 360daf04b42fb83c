"""Denoising a plain image (no mosaic, no blur) of any number of channels with the network.

The network takes only a grey image or an RGB one. A `Way` is a function that splits a tile's
channels into such images, denoises them, and returns (..., height, width, channels). The ways here
are `at_once`, `apart`, `in_threes` and `ByPlanes`. `choice` picks among them for each frame, and
`Denoiser` averages those that it picked. A volume's slices go through as a batch.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lpdip.methods.pretrained.canvas import Runner, View
from lpdip.methods.pretrained.holes import filled_with_variance, without_holes
from lpdip.methods.pretrained.planes import Basis
from lpdip.methods.protocol import Evidence, Report, Tile
from lpdip_kernels import Array, Kernels

GREY_RESPONSE = np.full((1, 3), 1 / 3)  # A grey reading sees the mean of red, green and blue.

Way = Callable[[Runner, Tile, View], Array]


@dataclass(frozen=True, eq=False)
class Denoiser:
    """Restores a plain tile, as the mean of some ways' results with these `weights`."""

    runner: Runner
    weights: dict[Way, float]

    def __call__(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        return self.denoised(without_holes(tile.plain()), View())

    def denoised(self, tile: Tile, view: View, axis: int = 0) -> Array:
        """The tile must have no wide holes. A volume is shown as its slices across `axis`."""
        if axis:
            turned = tile.rearranged(lambda values: values.swapaxes(0, axis))
            return tile.kernels.asarray(self.denoised(turned, view).swapaxes(0, axis))
        total = None
        for way, weight in self.weights.items():
            image = way(self.runner, tile, view)
            if weight != 1:
                image *= weight
            total = image if total is None else total + image
        return total


def at_once(runner: Runner, tile: Tile, view: View) -> Array:
    """One channel as a grey image, or three as a colour one."""
    kernels, is_grey = tile.kernels, tile.image_shape[-1] == 1
    responses = kernels.asarray(GREY_RESPONSE if is_grey else np.eye(3), np.float32)
    evidence = Evidence(tile.readings, tile.present, tile.sigma, tile.gain, responses)
    image = kernels.xp.zeros(tile.image_shape, np.float32)
    runner.add_result(image, evidence, tile.correlation, view, kernels)
    return image


def apart(runner: Runner, tile: Tile, view: View) -> Array:
    """Each channel as a grey image."""
    image = tile.kernels.xp.empty(tile.image_shape, np.float32)
    for channel in range(image.shape[-1]):
        one = slice(channel, channel + 1)
        image[..., one] = at_once(runner, _some_channels(tile, one), view)
    return image


def in_threes(runner: Runner, tile: Tile, view: View) -> Array:
    """Each three neighbouring channels as a colour image. The middle one gains the most."""
    if (count := tile.image_shape[-1]) < 3:
        return apart(runner, tile, view)
    image, totals = tile.kernels.xp.zeros(tile.image_shape, np.float32), np.zeros(count)
    weights = np.array([1, 2, 1])
    for first in range(count - 2):
        three = slice(first, first + 3)
        result = at_once(runner, _some_channels(tile, three), view)
        image[..., three] += result * tile.kernels.asarray(weights, np.float32)
        totals[three] += weights
    return image / tile.kernels.asarray(totals, np.float32)


@dataclass(frozen=True, eq=False)
class ByPlanes:
    """Each principal component of the channels, in a `basis`, as a grey image."""

    basis: Basis

    def __call__(self, runner: Runner, tile: Tile, view: View) -> Array:
        kernels, basis, xp = tile.kernels, self.basis, tile.kernels.xp
        readings, variance = filled_with_variance(tile)
        planes = basis.to_planes(readings, kernels)
        sigmas = xp.sqrt(basis.variances(variance, kernels))
        results, zeros = xp.zeros_like(planes), xp.zeros_like(planes[0])
        response = kernels.asarray(GREY_RESPONSE, np.float32)
        for n, correlation in enumerate(basis.correlations(tile.correlation)):
            evidence = Evidence(planes[n], zeros + 1, sigmas[n], zeros, response)
            runner.add_result(results[n, ..., None], evidence, (correlation, 0), view, kernels)
        return basis.to_channels(results, kernels)


def _some_channels(tile: Tile, channels: slice) -> Tile:
    return tile.rearranged(lambda values: values[..., channels])
