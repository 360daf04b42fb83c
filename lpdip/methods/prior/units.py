"""The units that a network fits in, and how far each reading is trusted."""

from dataclasses import dataclass

import numpy as np

from lpdip.methods.protocol import Tile
from lpdip.sensor import sample
from lpdip_kernels import Array, Kernels

BRIGHTEST = 2.0  # stars and hot pixels count as no brighter than this in the statistics
LEAST_SPREAD = 1e-6
LEAST_NOISE = 0.04  # of the spread: missing colours need the penalty even without noise
OUTLIER = 4.0  # standard deviations
RADIUS = 3
BROADENINGS = 16  # of `local_mean`, to a standard deviation of 8 pixels


@dataclass(frozen=True, eq=False)
class Units:
    """A network's result `f` stands for the image `colour + unit * f`."""

    colour: Array
    unit: float
    spread: float  # of the readings about that colour's
    variance: Array  # of each reading's noise

    @classmethod
    def of_sigmoid(cls, tile: Tile, kernels: Kernels) -> "Units":
        """From black to the brightest reading."""
        centred = cls.centred(tile, kernels)
        peak = max(float(tile.readings.max()), 1.0)
        return cls(0 * centred.colour, peak, centred.spread, centred.variance)

    @classmethod
    def centred(cls, tile: Tile, kernels: Kernels) -> "Units":
        """About the flat colour that fits best, so that neither level nor contrast matters."""
        readings, responses = tile.readings.clip(-BRIGHTEST, BRIGHTEST), tile.responses
        columns = kernels.xp.concatenate([responses, readings[..., None]], axis=2).astype(float)
        sums = [kernels.to_host((columns * columns[..., [k]]).sum(axis=(0, 1))) for k in range(3)]
        normal = np.array(sums)
        flat = np.linalg.lstsq(normal[:, :3], normal[:, 3], rcond=1e-9)[0]
        colour = kernels.asarray(flat, np.float32)
        squares = (readings - sample(colour, responses)) ** 2
        spread = max(float(squares.mean()) ** 0.5, LEAST_SPREAD)
        gains = responses.sum(axis=2)
        grey = local_mean(readings, kernels) / (local_mean(gains, kernels) + np.float32(1e-6))
        return cls(colour, spread, spread, tile.variance(grey * gains))

    def readings(self, tile: Tile) -> Array:
        return tile.residual(self.colour) / np.float32(self.unit)

    def image(self, result: Array) -> Array:
        return self.colour + np.float32(self.unit) * result

    def noise_to_signal(self) -> float:
        """The noise's standard deviation over the scene's, at most 10."""
        noise = float(self.variance.mean())
        return (noise / max(self.spread**2 - noise, noise / 100, LEAST_SPREAD**2)) ** 0.5

    def weights(self, kernels: Kernels) -> tuple[Array, Array]:
        """Each reading's weight in the squared error, and each pixel's in the penalty."""
        variance = self.variance + np.float32((LEAST_NOISE * self.spread) ** 2)
        around = local_mean(variance, kernels)
        return (around / variance).clip(0.25, 4), kernels.xp.sqrt(around) / np.float32(self.unit)

    def with_outliers(self, image: Array, tile: Tile) -> Array:
        """`image`, plus in grey what its readings miss by more than noise explains: stars, say."""
        residual = tile.residual(image)
        squares = (residual * residual).clip(np.float32(1e-30), None)
        excess = (squares - np.float32(OUTLIER**2) * self.variance).clip(0, None)
        kept = residual * (excess / squares)
        return image + (kept / tile.responses.sum(axis=2).clip(np.float32(1e-3), None))[..., None]


def levelled(image: Array, tile: Tile, kernels: Kernels) -> Array:
    """`image`, shifted in grey to the broad mean of its readings.

    A burst in the optimiser drags the moving target with it, and a short fit ends before that
    heals. Other fits have next to no residual at this scale.
    """
    residual, gains = tile.residual(image), tile.responses.sum(axis=2)
    for _ in range(BROADENINGS):
        residual, gains = local_mean(residual, kernels), local_mean(gains, kernels)
    return image + (residual / (gains + np.float32(1e-3)))[..., None]


def local_mean(values: Array, kernels: Kernels) -> Array:
    for _ in range(2):
        length = len(values)
        extended = kernels.xp.pad(values, ((RADIUS, RADIUS), (0, 0)), "edge")
        total = extended[:length].copy()
        for start in range(1, 2 * RADIUS + 1):
            total += extended[start : start + length]
        values = total.T / np.float32(2 * RADIUS + 1)
    return kernels.xp.ascontiguousarray(values)
