"""One step of training on synthetic patches, which the fit and a full training run share."""

import numpy as np

from lpdip.methods.pretrained.passes import Pass
from lpdip.nn import Network
from lpdip.synthesis import patches
from lpdip.synthesis.atlas import Atlas
from lpdip_kernels import Array, Chain


class TrainingStep:
    """Renders a batch of patches, reads and restores them, and leaves the network's gradients.

    Attributes
    ----------
    recipes : array
        What the next `launch` renders: `RECIPE` records on the device, as rows of float32.
    """

    def __init__(
        self, network: Network, photographs: Atlas, arrays: Atlas, batch: int, side: int, seed: int
    ) -> None:
        self.kernels = kernels = network.kernels
        self.restoring = restoring = Pass(network, (batch, side, side), training=True)
        self.recipes = kernels.xp.zeros((batch, patches.RECIPE_SIZE), "float32")
        self.truth = kernels.xp.zeros((batch, side, side, 3), "float32")
        tolerance = kernels.xp.zeros((batch, side, side), "float32")
        scene = self.truth, self.recipes, photographs.pixels, photographs.extents
        sensor = restoring.sites, tolerance, self.truth, self.recipes, arrays.pixels, arrays.extents
        backward = restoring.backward(self.truth, tolerance)
        self.launch = Chain(
            [
                kernels.each(patches.render, restoring.pixels, *scene, side),
                kernels.each(patches.sense, restoring.pixels, *sensor, side, seed),
                restoring.forward,
                backward,
            ]
        )

    def upload(self, recipes: np.ndarray) -> Array:
        """Whole batches of `RECIPE` records on the device, each ready to copy into `recipes`."""
        return self.kernels.asarray(recipes.view(np.float32).reshape(-1, *self.recipes.shape))
