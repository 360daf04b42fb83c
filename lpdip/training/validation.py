"""Scores on photographs that training does not see."""

from collections.abc import Sequence

import numpy as np

from lpdip.methods.pretrained.passes import Pass
from lpdip.nn import Network
from lpdip.sensor import CFA, mosaic
from lpdip.sensor.sites import READING, redness, site_table

MOST_CROPS, LARGEST_SIDE = 16, 256
SIGMAS = (0, 8, 20)  # of 255


class Validation:
    """The mean CPSNR of the middles of `photographs`, for each array and noise level."""

    def __init__(
        self,
        network: Network,
        photographs: Sequence[np.ndarray],
        white: float,
        arrays: dict[str, CFA],
    ) -> None:
        side = min(LARGEST_SIDE, *(min(image.shape[:2]) for image in photographs))
        side -= side % network.multiple
        crops = []
        for image in photographs[:: -(-len(photographs) // MOST_CROPS)]:
            top, left = ((length - side) // 2 for length in image.shape[:2])
            crops.append(image[top : top + side, left : left + side].astype(np.float32) / white)
        self.kernels = kernels = network.kernels
        self.truth = kernels.asarray(np.stack(crops))
        self.restoring = Pass(network, (len(crops), side, side), training=False)
        self.cases = {}
        for name, cfa in arrays.items():
            top, left = divmod(int(redness(cfa).argmax()), 2)
            cfa = CFA(cfa[top:, left:].weights((side, side)))
            for sigma in SIGMAS:
                sites = np.empty(self.restoring.sites.shape, np.float32)
                sites[...] = site_table(cfa, sigma / 255, 0)
                for seed, crop in enumerate(crops):
                    sites[seed, ..., READING] = mosaic(crop, cfa, sigma / 255, rng=seed)
                self.cases[f"{name} σ={sigma}"] = kernels.asarray(sites)

    def scores(self) -> dict[str, float]:
        scores = {}
        for name, sites in self.cases.items():
            self.restoring.sites[...] = sites
            self.restoring.forward()
            squares = (self.restoring.rgb.clip(0, 1) - self.truth) ** 2
            errors = self.kernels.to_host(squares.mean(axis=(1, 2, 3)))
            scores[name] = float(-10 * np.log10(errors + 1e-10).mean())
        return scores
