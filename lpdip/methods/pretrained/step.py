"""One batch of training for the pre-trained network, all on the device.

It renders clean patches, simulates their noisy readings, restores those, and backpropagates the
loss. A *recipe* is the record of random choices that describes one patch (`synthesis.recipes`).
`lpdip.training` and the fine-tuning in `fit` both use it, each with its own optimiser.
"""

from typing import Any

import numpy as np
from numpy import float32

from lpdip.methods.pretrained.passes import Pass
from lpdip.nn import Network
from lpdip.operators import Identity
from lpdip.synthesis import patches, sensing
from lpdip.synthesis.atlas import Atlas
from lpdip.synthesis.recipes import ANCHORED, RECIPE_SIZE
from lpdip_kernels import Array, Chain, Launch
from lpdip_kernels.jit import formula

ANCHORED_TRUTH = float32(0.25)  # An anchored patch's target has this fraction of the truth.


class TrainingStep:
    """Renders a batch of patches, reads and restores them, and leaves the network's gradients.

    Parameters
    ----------
    network : Network
    photographs, arrays : Atlas
        The scenes, and the filter arrays as tiles of `lpdip.sensor.sites` records.
    batch, side : int
        The number of patches, and their side.
    seed : int
    readings : int
        Of each pixel: 1 for mosaics and grey images, or 3 to allow colour images too.
    grains : Atlas, optional
        The textures of correlated noise that recipes name.
    anchor : (Network, int), optional
        The network that training started from, and how many of the first patches are mosaics.
        Those whose recipes are "anchored" are trained mostly towards that network's results. With
        the truth alone, the noisy gradients of small batches would undo what a long run settled.

    Attributes
    ----------
    recipes : array
        What the next `launch` renders: `RECIPE` records on the device, as rows of float32.
    """

    def __init__(
        self,
        network: Network,
        photographs: Atlas,
        arrays: Atlas,
        batch: int,
        side: int,
        seed: int,
        readings: int = 1,
        grains: Atlas | None = None,
        anchor: tuple[Network, int] | None = None,
    ) -> None:
        self.kernels = kernels = network.kernels
        grains = grains or Atlas(kernels, [np.zeros((1, 1, 3))], np.float32)
        self.restoring = restoring = Pass(network, (batch, side, side), True, readings)
        self.recipes = recipes = kernels.xp.zeros((batch, RECIPE_SIZE), "float32")
        self.truth = truth = kernels.xp.zeros((batch, side, side, 3), "float32")
        tolerance, emphasis = kernels.xp.zeros((2, batch, side, side), "float32")
        self.launch = Chain(
            [
                patches.bind_render(kernels, truth, emphasis, recipes, photographs, seed),
                sensing.bind_sense(
                    kernels, restoring.sites, tolerance, truth, recipes, arrays, grains, seed
                ),
                kernels.each(sensing.tell_correlations, batch, restoring.correlations, recipes),
                restoring.forward,
                *(self._anchoring(*anchor) if anchor else []),
                restoring.backward(truth, tolerance, emphasis),
            ]
        )

    def _anchoring(self, start: Network, mosaics: int) -> list[Launch]:
        """Restore the first patches with the `start` network, and move their truth towards that."""
        kernels, trained = self.kernels, self.restoring
        anchor = Pass(start, (mosaics, trained.height, trained.width), False, trained.readings)
        size = anchor.rgb[0].size
        return [
            Identity().bind_forward(kernels, anchor.sites, trained.sites),
            anchor.forward,
            kernels.each(_blend, mosaics * size, self.truth, anchor.rgb, self.recipes, size),
        ]

    def upload(self, recipes: np.ndarray) -> Array:
        """Whole batches of `RECIPE` records on the device, each ready to copy into `recipes`."""
        return self.kernels.asarray(recipes.view(np.float32).reshape(-1, *self.recipes.shape))


@formula
def _blend(i: int, truth: Any, anchor: Any, recipes: Any, patch_size: int) -> None:
    if recipes[RECIPE_SIZE * (i // patch_size) + ANCHORED]:
        truth[i] = anchor[i] + ANCHORED_TRUTH * (truth[i] - anchor[i])
