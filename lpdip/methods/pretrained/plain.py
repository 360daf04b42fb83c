"""Denoising a plain image: grey and colour in one pass, and other channels in one pass each."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from lpdip.methods.pretrained.canvas import Canvas, Evidence, View, canvas_for
from lpdip.methods.pretrained.model import Weights
from lpdip.methods.pretrained.planes import Basis
from lpdip.methods.protocol import Report, Tile
from lpdip.smoothing import gaussian, smoothed
from lpdip_kernels import Array, Kernels

WINDOW = 1.5  # pixels, over which readings are averaged to tell their shot noise or fill a gap
LEAST_COVER = 1e-3  # of that window; the network fills in only pixels that have more
CLEAR = np.full((1, 3), 1 / 3)  # a grey pixel's response


@dataclass(frozen=True, eq=False)
class Denoiser:
    """Restores a tile whose operator is the identity. Without a `basis` it is grey or colour."""

    weights: Weights
    basis: Basis | None

    def __call__(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        with self.planned(tile.image_shape, kernels) as denoise:
            return denoise(tile if tile.present.all() else self._filled(tile), View())

    @contextlib.contextmanager
    def planned(
        self, shape: tuple[int, ...], kernels: Kernels
    ) -> Iterator[Callable[[Tile, View], Array]]:
        """A function that denoises any number of tiles of one `shape`, with one plan."""
        readings = 1 if self.basis else shape[2]
        with canvas_for(self.weights, shape[0], shape[1], readings, kernels) as canvas:
            yield functools.partial(self._by_planes if self.basis else _at_once, canvas)

    def _filled(self, tile: Tile) -> Tile:
        """`tile`, with local means in the gaps that the network cannot fill itself."""
        xp, is_missing = tile.kernels.xp, tile.present == 0
        if self.basis is None:
            is_missing &= smoothed(tile.kernels, tile.present, gaussian(WINDOW)) < LEAST_COVER
            if not is_missing.any():
                return tile
        readings = xp.where(is_missing, local_mean(tile), tile.readings)
        return dataclasses.replace(tile, readings=readings, present=tile.present + is_missing)

    def _by_planes(self, canvas: Canvas, tile: Tile, view: View) -> Array:
        kernels, basis = tile.kernels, self.basis
        assert basis is not None
        xp, clear = kernels.xp, kernels.asarray(CLEAR, np.float32)
        variance = tile.variance(local_mean(tile) if tile.gain.any() else tile.readings)
        planes = basis.to_planes(tile.readings, kernels)
        sigmas = xp.sqrt(basis.variances(variance, kernels))
        results = xp.zeros_like(planes)
        ones, zeros = xp.ones_like(planes[0]), xp.zeros_like(planes[0])
        for n, correlation in enumerate(basis.correlations(tile.correlation)):
            evidence = Evidence(planes[n], ones, sigmas[n], zeros, clear, (correlation, 0))
            canvas.add_result(results[n, ..., None], evidence, view)
        return basis.to_channels(results, kernels)


def _at_once(canvas: Canvas, tile: Tile, view: View) -> Array:
    kernels, is_grey = tile.kernels, tile.image_shape[2] == 1
    responses = kernels.asarray(CLEAR if is_grey else np.eye(3), np.float32)
    correlation = tile.correlation[0], 0 if is_grey else tile.correlation[1]
    image = kernels.xp.zeros(tile.image_shape, np.float32)
    read = tile.readings, tile.present, tile.sigma, tile.gain
    canvas.add_result(image, Evidence(*read, responses, correlation), view)
    return image


def local_mean(tile: Tile) -> Array:
    """Of the readings that are present, from as far around as it takes to find some."""
    kernels, present, is_whole = tile.kernels, tile.present, bool(tile.present.all())
    mean = 0.0 if is_whole else tile.readings.sum(axis=(0, 1)) / present.sum(axis=(0, 1)).clip(1)
    for deviation in (WINDOW,) if is_whole else (6 * WINDOW, WINDOW):
        total, count = (
            smoothed(kernels, each, gaussian(deviation), "symmetric")
            for each in (tile.readings, present)
        )
        mean = (total + np.float32(1e-4) * mean) / (count + np.float32(1e-4))
    return mean
