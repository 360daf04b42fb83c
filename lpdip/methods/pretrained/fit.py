"""A short spell of training on the mosaic at hand, with its own array and noise."""

import dataclasses

import numpy as np

from lpdip.methods.pretrained.canvas import Runner
from lpdip.methods.pretrained.ensemble import Ensemble
from lpdip.methods.pretrained.model import Weights
from lpdip.methods.protocol import Observation, Report, unreported
from lpdip.nn import Adam
from lpdip.sensor.sites import site_table
from lpdip_kernels import Kernels

BATCH, SIDE = 4, 64
RATE = 5e-5
STUDIED_PIXELS = 420_000  # the fit learns from a mosaic this small whole, or else from windows
WINDOW_SIDE = 200
TEACHING_VIEWS = 4


def cost(observation: Observation, steps: int) -> int:
    """In pixels of a forward pass."""
    return TEACHING_VIEWS * min(observation.raw.size, STUDIED_PIXELS) + 3 * steps * BATCH * SIDE**2


def fitted(
    ensemble: Ensemble,
    observation: Observation,
    steps: int,
    kernels: Kernels,
    rng: np.random.Generator,
    report: Report,
) -> Ensemble:
    """Restore the mosaic, take that as the truth, and train on fresh readings of it."""
    # A plain pass needs none of these.
    from lpdip.methods.pretrained.step import TrainingStep
    from lpdip.synthesis.atlas import Atlas
    from lpdip.synthesis.scenes import Scenes
    from lpdip.synthesis.sensors import Sensors

    teach, parts = (
        dataclasses.replace(ensemble, views=TEACHING_VIEWS),
        observation.windows(STUDIED_PIXELS, WINDOW_SIDE),
    )
    total, truths = steps + len(parts), []
    for part in parts:
        truths.append(kernels.to_host(teach(part.load(kernels), kernels, rng, unreported)))
        report(len(truths), total)

    weights = ensemble.runner.weights
    network, cfa = weights.network(kernels), parts[0].cfa
    assert cfa is not None
    scenes = Scenes(truths, 1, Sensors([cfa], [1]), SIDE)
    sites = site_table(cfa, *observation.typical_noise())
    atlases = Atlas(kernels, truths, np.float32), Atlas(kernels, [sites], np.float32)
    batch = TrainingStep(network, *atlases, BATCH, SIDE, int(rng.integers(2**62)))
    adam = Adam(network, RATE, betas=(0.8, 0.99))
    learn = kernels.graph([batch.launch, adam.launch])
    for step in range(steps):
        recipes = scenes.sharpened(BATCH, rng)
        recipes["sigma"] = recipes["gain"] = 1
        batch.recipes[...] = batch.upload(recipes)[0]
        adam.rate.fill(RATE * min(1, (step + 1) / 5, 2 * (1 - step / steps)))
        learn()
        report(len(parts) + step + 1, total)
    return dataclasses.replace(ensemble, runner=Runner(Weights.of(weights.design, network)))
