"""Denoising an image of any number of channels with the mosaic network.

A grey image is also the Bayer mosaic of itself, so the network denoises one plane as it is.
Channels are first turned into planes whose detail is uncorrelated, such as a luminance and two
chrominances. That gathers most of the detail into the first, and leaves white noise white.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lpdip.methods.pretrained.model import Weights
from lpdip.methods.pretrained.passes import Pass
from lpdip.methods.protocol import Tile
from lpdip.operators import Mosaic
from lpdip.sensor import sample
from lpdip.sensor.opponent import opponent_basis
from lpdip.sensor.sites import READING, RESPONSE, SIGMA
from lpdip_kernels import Array, Kernels

LEAST_CORRELATION = 0.25  # unrelated pictures show less by chance, and are kept apart
PRIOR = 0.02  # of the noise's variance: where no detail shows, neighbouring channels are alike


@dataclass(frozen=True, eq=False)
class Basis:
    """The planes are `rows @ (channels / scales)`. `rows` is orthonormal."""

    rows: np.ndarray
    scales: np.ndarray

    @classmethod
    def of(cls, samples: Sequence[Tile], scales: np.ndarray) -> "Basis":
        """The principal components of the detail in some tiles, whose readings have channels."""
        channels = len(scales)
        covariance, noise = np.zeros((channels, channels)), 0.0
        for tile in samples:
            readings, present = map(tile.kernels.to_host, (tile.readings, tile.present))
            for turn in ((0, 1, 2), (1, 0, 2)):
                values, seen = (readings / scales).transpose(turn), present.transpose(turn)
                steps = (values[:, 2:] - values[:, :-2]) * seen[:, 2:] * seen[:, :-2]
                # A row's steps times the next row's, in which the noise cancels.
                covariance += steps[1:].reshape(-1, channels).T @ steps[:-1].reshape(-1, channels)
            noise += 4 * float(tile.variance(tile.readings).sum()) / (scales @ scales)
        cosines = opponent_basis(channels)
        prior = PRIOR * noise * cosines.T * 0.5 ** np.arange(channels) @ cosines
        covariance = (covariance + covariance.T) / 2 + prior
        sizes = np.sqrt(abs(np.diag(covariance)))
        covariance *= abs(covariance) > LEAST_CORRELATION * np.outer(sizes, sizes)
        rows = np.linalg.eigh(covariance)[1].T[::-1]
        return cls(rows * np.where(rows.sum(axis=1, keepdims=True) < 0, -1, 1), scales)

    def variances(
        self, variance: Array, correlation: tuple[float, float], kernels: Kernels
    ) -> Array:
        """Each plane's variance of white noise, from each channel's (height, width, channels)."""
        share_of_grey = self.rows.sum(axis=1) ** 2 / len(self.rows)
        factors = share_of_grey * correlation[0] ** 2 + (1 - share_of_grey) * correlation[1] ** 2
        return variance @ kernels.asarray((self.rows / self.scales).T ** 2 * factors, np.float32)


class Denoiser:
    """The network, planned once for images of one size."""

    def __init__(self, weights: Weights, basis: Basis, shape: Sequence[int], kernels: Kernels):
        multiple, (self.height, self.width) = weights.design.multiple, shape[:2]
        canvas = [-(-length // multiple) * multiple for length in (self.height, self.width)]
        self.kernels, self.basis = kernels, basis
        self.restoring = Pass(weights.network(kernels), (1, canvas[0], canvas[1]), training=False)
        self.sites = self.restoring.sites[0, : self.height, : self.width]
        self.responses = Mosaic("RGGB").responses(kernels, self.sites.shape)
        self.sites[..., RESPONSE:SIGMA] = self.responses

    def __call__(self, image: Array, variances: Array) -> Array:
        """`variances` are those of the planes, and broadcast against `image`."""
        kernels, basis = self.kernels, self.basis
        planes = image @ kernels.asarray((basis.rows / basis.scales).T, np.float32)
        sigmas = kernels.xp.broadcast_to(kernels.xp.sqrt(variances), planes.shape)
        for plane in range(planes.shape[2]):
            self.sites[..., READING], self.sites[..., SIGMA] = (
                planes[..., plane],
                sigmas[..., plane],
            )
            self.restoring.forward()
            rgb = self.restoring.rgb[0, : self.height, : self.width]
            # The mean of the colours is the less noisy, but only the one that was read is exact.
            read, limit = sample(rgb, self.responses), sigmas[..., plane] / 2
            mean = (rgb[..., 0] + rgb[..., 1] + rgb[..., 2]) / 3
            planes[..., plane] = read + (mean - read).clip(-limit, limit)
        return planes @ kernels.asarray(basis.rows * basis.scales, np.float32)
