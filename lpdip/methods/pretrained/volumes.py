"""Denoising a volume with a network that knows only planes.

Each *way* of `plain` can be shown other planes than the slices: those across another axis, or the
slices' cosine transform along the depth. Their errors differ, so their mean beats each of them.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from lpdip.methods.pretrained.canvas import Runner, View
from lpdip.methods.pretrained.holes import without_gaps
from lpdip.methods.pretrained.plain import Across, Denoiser, Way
from lpdip.methods.protocol import Report, Tile
from lpdip.sensor.opponent import opponent_basis
from lpdip_kernels import Array, Kernels

RUNS = (8, 32)  # Slices in one transform: few for a scene that changes, and many for a still one.


def ways_of_a_volume(way: Way, depth: int) -> list[Way]:
    """Those to choose from, given the `way` for one slice. The first keeps the slices apart."""
    runs = RUNS if depth > RUNS[0] else RUNS[:1]
    return [*(Across(way, axis) for axis in range(3)), *(AlongDepth(way, run) for run in runs)]


@dataclass(frozen=True)
class AlongDepth:
    """Runs of at most `slices`, as their cosine transform. It gathers what they share in one."""

    way: Way
    slices: int

    def __call__(self, runner: Runner, tile: Tile, view: View) -> Array:
        kernels, xp, depth = tile.kernels, tile.kernels.xp, tile.shape[0]
        cosines = np.zeros((depth, depth))
        for run in np.array_split(np.arange(depth), -(-depth // self.slices)):
            cosines[np.ix_(run, run)] = opponent_basis(len(run))
        matrix, (readings, variance) = kernels.asarray(cosines, np.float32), without_gaps(tile)
        sigma = xp.sqrt(xp.tensordot(matrix * matrix, variance, 1))
        planes = Tile.of_image(xp.tensordot(matrix, readings, 1), sigma, kernels)
        planes = dataclasses.replace(planes, correlation=tile.correlation)
        return xp.tensordot(matrix.T, self.way(runner, planes, view), 1)


@dataclass(frozen=True, eq=False)
class VolumeDenoiser:
    """Mixes slices by `mixed`, and then restores what each shows alone, by the `way` of a slice.

    Mixing averages away whatever lies in a single slice. That is left in the residual, as an image
    with the readings' own noise, so one more pass finds it. This is Tukey's twicing.
    """

    mixed: Denoiser
    way: Way

    def __call__(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        tile = tile.plain()
        image = self.mixed(tile, kernels, rng, report)
        residual = dataclasses.replace(
            tile,
            readings=(tile.readings - image) * tile.present,
            sigma=kernels.xp.sqrt(tile.variance(image)),
            gain=kernels.xp.zeros_like(image),
        )
        return image + self.way(self.mixed.runner, residual, View())
