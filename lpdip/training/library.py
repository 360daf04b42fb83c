"""Photographs and filter arrays in device memory, and the step that learns from their patches."""

from collections.abc import Sequence

import numpy as np

from lpdip.nn import Network
from lpdip.training.passes import Pass
from lpdip_kernels import Array, Chain, Kernels


class Shelf:
    """Images of any sizes, end to end in one array on the device."""

    def __init__(self, kernels: Kernels, images: Sequence[Array], dtype: type) -> None:
        self.shapes = np.array([image.shape[:2] for image in images])
        ends = np.cumsum(self.shapes.prod(axis=1))
        starts = np.concatenate([[0], ends[:-1]])
        self.extents = kernels.asarray(np.column_stack([starts, self.shapes]), np.int64)
        self.pixels = kernels.xp.empty((int(ends[-1]), images[0].shape[2]), dtype)
        for image, start, end in zip(images, starts.tolist(), ends.tolist(), strict=True):
            self.pixels[start:end] = kernels.asarray(image, dtype).reshape(end - start, -1)


class Lesson:
    """Renders a batch of patches, reads and restores them, and leaves the network's gradients.

    Attributes
    ----------
    recipes : array
        What the next `launch` renders: `RECIPE` records on the device, as rows of float32.
    """

    def __init__(
        self, network: Network, photographs: Shelf, arrays: Shelf, batch: int, side: int, seed: int
    ) -> None:
        from lpdip_kernels.elementwise import patches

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
