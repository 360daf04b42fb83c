"""Principal components of an image's channels, so that each can be denoised as a grey image.

The components, or *planes*, have uncorrelated detail, like a luminance and two chrominances. That
gathers most of the detail into the first, and leaves white noise white. `choice` measures a `Basis`
once for each frame, and `plain.ByPlanes` applies it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lpdip.methods.protocol import Tile
from lpdip.sensor.opponent import opponent_basis
from lpdip_kernels import Array, Kernels
from lpdip_kernels.formulas import ZERO
from lpdip_kernels.jit import formula

LEAST_CORRELATION = 0.25  # Channels that correlate less may do so by chance, and are kept apart.
# Of the noise's energy. Where no detail shows, neighbouring channels are taken as alike.
PRIOR = 0.02
MOST_UNEQUAL = 3  # The ratio of the channels' noises up to which they can be a colour image.


@dataclass(frozen=True, eq=False)
class Basis:
    """The planes are `rows @ (channels / scales)`. `rows` is orthonormal."""

    rows: np.ndarray
    scales: np.ndarray
    is_even: bool = True  # whether the channels have about the same noise
    snr: float = 0.0  # the energy of the first plane's detail, over that of the noise

    @classmethod
    def of(cls, samples: Sequence[Tile]) -> "Basis":
        """The principal components of the detail in some tiles, whose readings have channels."""
        host = samples[0].kernels.to_host
        plane = samples[0].readings.shape[-3:]
        readings, present, variance = (
            np.stack([host(each) for each in arrays]).reshape(-1, *plane)
            for arrays in zip(
                *((t.readings, t.present, t.variance(t.readings)) for t in samples), strict=True
            )
        )
        channels = readings.shape[3]
        # Each channel is divided by its RMS noise, unless one has next to none.
        by_pixel = present.reshape(-1, channels)
        noise = np.einsum("pc,pc->c", variance.reshape(by_pixel.shape), by_pixel).astype(float)
        scales = np.sqrt(noise / np.einsum("pc->c", by_pixel).clip(1))
        is_even = bool(MOST_UNEQUAL * scales.min() >= scales.max())
        scales = scales / scales.max() if scales.min() > 1e-3 * scales.max() else np.ones(channels)

        covariance = np.zeros((channels, channels))
        for axis in (2, 1):  # Along the rows, and then along the columns.
            values, read = readings.swapaxes(axis, 2), present.swapaxes(axis, 2)
            differences = (values[:, :, 2:] - values[:, :, :-2]) * read[:, :, 2:] * read[:, :, :-2]
            # A row's differences times the next row's, in which the noise cancels.
            covariance += (differences[:, 1:].mT @ differences[:, :-1]).sum(axis=(0, 1))
        # The prior's components are cosines across the channels, each half as strong as the last.
        cosines = opponent_basis(channels)
        prior = cosines.T * 0.5 ** np.arange(channels) @ cosines
        covariance = (covariance + covariance.T) / (2 * np.outer(scales, scales))
        noise_energy = 4 * noise.sum() / (scales @ scales)
        covariance += PRIOR * noise_energy * prior
        sizes = np.sqrt(abs(np.diag(covariance)))
        covariance *= abs(covariance) > LEAST_CORRELATION * np.outer(sizes, sizes)
        energies, columns = np.linalg.eigh(covariance)
        # The strongest comes first, and each has the sign that makes its sum positive.
        rows = (columns * np.where(columns.sum(axis=0) < 0, -1, 1)).T[::-1]
        snr = energies[-1] / (noise_energy * samples[0].correlation[0] ** 2 + 1e-30)
        return cls(rows, scales, is_even, float(snr))

    @property
    def is_colour(self) -> bool:
        """Whether the channels are like red, green and blue: three that share their detail."""
        return len(self.rows) == 3 and self.is_even and bool(self.rows[0].min() > 0)

    def to_planes(self, image: Array, kernels: Kernels) -> Array:
        """The planes along a first axis, from channels along the last."""
        return _mixed(self.rows / self.scales, image, kernels)

    def variances(self, variance: Array, kernels: Kernels) -> Array:
        """The planes', from the channels'."""
        return _mixed((self.rows / self.scales) ** 2, variance, kernels)

    def correlations(self, correlation: tuple[float, float]) -> np.ndarray:
        """Each plane's, from those of luminance and chrominance."""
        grey = self.rows.sum(axis=1) ** 2 / len(self.rows)
        return np.sqrt(grey * correlation[0] ** 2 + (1 - grey) * correlation[1] ** 2)

    def to_channels(self, planes: Array, kernels: Kernels) -> Array:
        image = kernels.xp.empty((*planes.shape[1:], len(planes)), np.float32)
        matrix, pixels = kernels.asarray((self.rows * self.scales).T, np.float32), planes[0].size
        kernels.each(_mix, pixels, image, planes, matrix, len(planes), len(planes), 1, 1, pixels)()
        return image


def _mixed(matrix: np.ndarray, image: Array, kernels: Kernels) -> Array:
    (*sides, count), matrix = image.shape, kernels.asarray(matrix, np.float32)
    planes, pixels = kernels.xp.empty((count, *sides), np.float32), image.size // count
    kernels.each(_mix, pixels, planes, image, matrix, count, 1, pixels, count, 1)()
    return planes


@formula
def _mix(pixel: int, out: Any, values: Any, matrix: Any, count: int, *strides: int) -> None:
    """Multiply one pixel's `count` values by `matrix`.

    `strides` are those of a pixel and of a channel, in `out` and then in `values`.
    """
    for row in range(count):
        total = ZERO
        for k in range(count):
            total += matrix[count * row + k] * values[pixel * strides[2] + k * strides[3]]
        out[pixel * strides[0] + row * strides[1]] = total
