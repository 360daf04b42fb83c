"""Scores on photographs that training does not see."""

from collections.abc import Sequence

import numpy as np

from lpdip.methods.pretrained.passes import Pass
from lpdip.nn import Network
from lpdip.sensor import CFA
from lpdip.sensor.sites import READING, RESPONSE, SIGMA, WEIGHT, red_parity

MOST_CROPS = 16
LARGEST_SIDE = 256  # pixels
MOSAIC_SIGMAS = (0, 8, 20)  # These noise levels are out of 255.
PLAIN_SIGMA = 25


class Validation:
    """The mean CPSNR of the middles of `photographs`, for each kind of image and its noise."""

    def __init__(
        self,
        network: Network,
        photographs: Sequence[np.ndarray],
        white: float,
        arrays: dict[str, CFA],
        plain_images: bool,
    ) -> None:
        side = min(LARGEST_SIDE, *(min(image.shape[:2]) for image in photographs))
        side -= side % network.multiple
        crops = []
        for image in photographs[:: -(-len(photographs) // MOST_CROPS)]:
            top, left = ((length - side) // 2 for length in image.shape[:2])
            crops.append(image[top : top + side, left : left + side].astype(np.float32) / white)
        self.crops, self.kernels, self.arrays = np.stack(crops), network.kernels, arrays
        self.plain_images = plain_images
        self.restoring = Pass(network, (1, side, side), False, 3 if plain_images else 1)

    def scores(self) -> dict[str, float]:
        scores, side = {}, self.crops.shape[1]
        for name, cfa in self.arrays.items():
            top, left = red_parity(cfa)
            responses = cfa[top:, left:].weights((side, side))[:, :, None]
            for sigma in MOSAIC_SIGMAS:
                scores[f"{name} σ={sigma}"] = self._score(self.crops, responses, sigma)
        if self.plain_images:
            grey = self.crops.mean(axis=3, keepdims=True).repeat(3, 3)
            clear = np.full((1, 3), 1 / 3)
            scores[f"grey σ={PLAIN_SIGMA}"] = self._score(grey, clear, PLAIN_SIGMA, is_grey=True)
            scores[f"colour σ={PLAIN_SIGMA}"] = self._score(self.crops, np.eye(3), PLAIN_SIGMA)
        return scores

    def _score(
        self, truths: np.ndarray, responses: np.ndarray, sigma: float, is_grey: bool = False
    ) -> float:
        """`responses` broadcast against (height, width, readings, 3)."""
        kernels, restoring, rng = self.kernels, self.restoring, np.random.default_rng(0)
        sites = np.zeros(restoring.sites.shape[1:], np.float32)
        used = sites[:, :, : responses.shape[-2]]
        used[..., RESPONSE:SIGMA], used[..., SIGMA] = responses, sigma / 255
        used[..., WEIGHT] = 1 / responses.shape[-2]
        restoring.correlations[:, 1] = 0 if is_grey else 1
        errors = []
        for truth in truths:
            used[..., READING] = rng.normal(
                (truth[:, :, None] * responses).sum(axis=3), sigma / 255
            )
            restoring.sites[0] = kernels.asarray(sites)
            restoring.forward()
            errors.append(np.mean((kernels.to_host(restoring.rgb[0]).clip(0, 1) - truth) ** 2))
        return float(-10 * np.log10(np.add(errors, 1e-10)).mean())
