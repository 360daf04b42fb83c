"""A short spell of training on one scene, with one array and one noise level."""

from collections.abc import Iterator, Sequence

import numpy as np

from lpdip.nn import Adam, Network
from lpdip.sensor import CFA, Noise
from lpdip.training.library import Lesson, Shelf
from lpdip.training.scenes import Scenes
from lpdip.training.sensors import Sensors, site_table

BATCH, SIDE = 4, 64
RATE = 5e-5


def fit(
    network: Network,
    truths: Sequence[np.ndarray],
    cfa: CFA,
    gains: np.ndarray,
    noise: Noise,
    steps: int,
    rng: np.random.Generator,
) -> Iterator[int]:
    """Train `network` to restore `truths`, whose white is about 1. Yields each step's number.

    `gains` multiply the array's responses to red, green and blue.
    """
    kernels = network.kernels
    scenes = Scenes(truths, 1, Sensors([cfa], [1]), SIDE)
    sites = site_table(cfa, noise)
    sites[..., :3] *= gains
    photographs, arrays = Shelf(kernels, truths, np.float32), Shelf(kernels, [sites], np.float32)
    lesson = Lesson(network, photographs, arrays, BATCH, SIDE, int(rng.integers(2**62)))
    adam = Adam(network, RATE, betas=(0.8, 0.99))
    learn = kernels.graph([lesson.launch, adam.launch])
    for step in range(steps):
        recipes = scenes.sharpened(BATCH, rng)
        recipes["sigma"] = recipes["gain"] = 1
        lesson.recipes[...] = lesson.upload(recipes)[0]
        adam.rate.fill(RATE * min(1, (step + 1) / 5, 2 * (1 - step / steps)))
        learn()
        yield step + 1
