"""One step of training on synthetic patches, which the fit and a full training run share."""

from typing import Any

import numpy as np
from numpy import float32

from lpdip.methods.pretrained.passes import Pass
from lpdip.nn import Network
from lpdip.operators import Identity
from lpdip.synthesis import patches, sensing
from lpdip.synthesis.atlas import Atlas
from lpdip_kernels import Array, Chain, Launch
from lpdip_kernels.jit import formula

TRUTH, EMPHASIS = float32(0.25), float32(2)  # a taught patch's share of truth, and its weight


class TrainingStep:
    """Renders a batch of patches, reads and restores them, and leaves the network's gradients.

    With `grains`, the textures of shared noise, the patches may be plain images too.

    A `teacher` is a network, and how many of the first patches are trained mostly towards its
    results. That keeps its skill while other jobs are learned: towards the truth alone, the noise
    in the gradients of small batches would undo what a long run has settled.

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
        grains: Atlas | None = None,
        teacher: tuple[Network, int] | None = None,
    ) -> None:
        self.kernels = kernels = network.kernels
        readings = 1 if grains is None else 3
        grains = grains or Atlas(kernels, [np.zeros((1, 1, 3))], np.float32)
        self.restoring = restoring = Pass(network, (batch, side, side), True, readings)
        self.recipes = recipes = kernels.xp.zeros((batch, patches.RECIPE_SIZE), "float32")
        self.truth = truth = kernels.xp.zeros((batch, side, side, 3), "float32")
        tolerance = kernels.xp.zeros((batch, side, side), "float32")
        scene = truth, recipes, photographs.pixels, photographs.extents
        sensor = restoring.sites, tolerance, truth, recipes, arrays.pixels, arrays.extents
        noise = grains.pixels, grains.extents, readings, side, seed
        self.launch = Chain(
            [
                kernels.each(patches.render, restoring.pixels, *scene, side),
                kernels.each(sensing.sense, restoring.pixels, *sensor, *noise),
                kernels.each(sensing.tell_correlations, batch, restoring.correlations, recipes),
                restoring.forward,
                restoring.backward(truth, tolerance, teacher and self._teaching(*teacher)),
            ]
        )

    def _teaching(self, teacher: Network, count: int) -> Launch:
        kernels, student = self.kernels, self.restoring
        side = student.rgb.shape[1]
        taught = Pass(teacher, (count, side, side), False, student.readings)
        results = self.truth, taught.rgb, student.rgb
        return Chain(
            [
                Identity().bind_forward(kernels, taught.sites, student.sites),
                taught.forward,
                kernels.each(_aim, taught.rgb.size, *results),
            ]
        )

    def upload(self, recipes: np.ndarray) -> Array:
        """Whole batches of `RECIPE` records on the device, each ready to copy into `recipes`."""
        return self.kernels.asarray(recipes.view(np.float32).reshape(-1, *self.recipes.shape))


@formula
def _aim(i: int, truth: Any, teachers: Any, students: Any) -> None:
    target = teachers[i] + TRUTH * (truth[i] - teachers[i])
    truth[i] = students[i] + EMPHASIS * (target - students[i])
