"""Denoising a volume with a network that knows only planes.

The slices across any axis are shown to it as the channels of one plane, in the ways of `plain`:
each three as a colour image, or as their cosine transform. The ways' errors differ, so a mean of
them beats each one.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from lpdip.methods.pretrained.canvas import Runner, View
from lpdip.methods.pretrained.plain import ByPlanes, Denoiser, Way, in_threes
from lpdip.methods.pretrained.planes import Basis
from lpdip.methods.protocol import Report, Tile
from lpdip.operators import Identity
from lpdip.sensor.opponent import opponent_basis
from lpdip_kernels import Array, Kernels

RUNS = (8, 32)  # Slices in one transform: few for a scene that changes, and many for a still one.


def ways_of_a_volume(way: Way, depth: int) -> list[Way]:
    """Those to choose from, given the `way` for one slice, which comes first."""
    threes = [AsChannels(in_threes, axis) for axis in range(3)]
    runs = RUNS if depth > RUNS[0] else RUNS[:1]
    return [way, *threes, *(AsChannels(ByCosines(run), 0) for run in runs)]


@dataclass(frozen=True)
class AsChannels:
    """The slices across an `axis` as a plane's channels, for each of the volume's own channels."""

    way: Way
    axis: int

    def __call__(self, runner: Runner, tile: Tile, view: View) -> Array:
        image = tile.kernels.xp.empty(tile.image_shape, np.float32)
        for channel in range(image.shape[-1]):

            def turned(values: Array, channel: int = channel) -> Array:
                return np.moveaxis(values[..., channel], self.axis, -1)

            # Slices share no noise, so their differences have the same as their mean.
            correlation = tile.correlation[0], tile.correlation[0]
            plane = dataclasses.replace(tile, operator=Identity(), correlation=correlation)
            turned(image)[...] = self.way(runner, plane.rearranged(turned), view)
        return image


@dataclass(frozen=True)
class ByCosines:
    """Runs of at most `channels`, as their cosine transform. It gathers what they share in one."""

    channels: int

    def __call__(self, runner: Runner, tile: Tile, view: View) -> Array:
        count = tile.image_shape[-1]
        cosines = np.zeros((count, count))
        for run in np.array_split(np.arange(count), -(-count // self.channels)):
            cosines[np.ix_(run, run)] = opponent_basis(len(run))
        return ByPlanes(Basis(cosines, np.ones(count)))(runner, tile, view)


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
