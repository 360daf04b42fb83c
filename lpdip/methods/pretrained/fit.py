"""Fine-tuning the network on the image at hand, for `Pretrained` with `steps` other than 0.

The network's result is taken as the truth, and read again at other offsets and scales, through the
image's own filter array and with fresh noise like its own. What recurs in the image, such as a
fabric or a kind of cell, is then restored better.

References
----------
Ehret, Davy, Arias and Facciolo, "Joint demosaicking and denoising by fine-tuning of bursts of raw
images", ICCV 2019.
Vaksman, Elad and Milanfar, "LIDIA: lightweight learned image denoising with instance adaptation",
CVPR Workshops 2020.
"""

import math

import numpy as np

from lpdip.methods.pretrained.model import Weights
from lpdip.methods.protocol import Observation, Report, Restorer, unreported
from lpdip.nn import Adam
from lpdip.sensor import CFA
from lpdip.sensor.sites import site_table
from lpdip_kernels import Kernels

BATCH, SIDE = 4, 64  # The patches of a step, and their side in pixels.
MOSAIC_RATE, PLAIN_RATE = 5e-5, 1e-4  # These are Adam's largest learning rates.
STUDIED_PIXELS = 420_000  # The fit learns from an image this small whole, or else from windows.
WINDOW_SIDE = 200  # A volume's windows are cubes of `SIDE` instead.
TARGET_VIEWS = 4  # The result that serves as the truth is the mean of so many views.


def cost(observation: Observation, steps: int) -> int:
    """The fit's time, in pixels of a forward pass. A training step counts as three passes."""
    studied = min(math.prod(observation.shape), STUDIED_PIXELS)
    return TARGET_VIEWS * studied + 3 * steps * BATCH * SIDE**2


def fitted(
    weights: Weights,
    restore: Restorer,
    observation: Observation,
    steps: int,
    kernels: Kernels,
    rng: np.random.Generator,
    report: Report,
) -> Weights:
    """`weights`, trained towards what `restore` makes of a mosaic or a plain image."""
    # A plain pass needs none of these.
    from lpdip.methods.pretrained.step import TrainingStep
    from lpdip.synthesis.atlas import Atlas
    from lpdip.synthesis.scenes import Scenes
    from lpdip.synthesis.sensors import Sensors

    side = WINDOW_SIDE if observation.operator.axes == 2 else SIDE
    parts, truths = observation.windows(STUDIED_PIXELS, side), []
    for done, part in enumerate(parts, 1):
        image = kernels.to_host(restore(part.load(kernels), kernels, rng, unreported))
        truths += list(image.reshape(-1, *image.shape[-3:]))
        report(done, len(parts) + steps)

    # A plain image's recipes name their own noise, and take no notice of the array's filters.
    cfa, channels = parts[0].cfa, observation.image_shape[-1]
    sigma, gain = observation.typical_noise()
    array = cfa or CFA("RGGB")
    sites = site_table(cfa, sigma, gain) if cfa else site_table(array, 1, 1)
    if channels == 1 and observation.operator.axes == 3 and len(truths) >= 3:
        # The network sees a volume's slices in threes, as colours.
        truths, channels = [np.dstack(truths[n : n + 3]) for n in range(len(truths) - 2)], 3
    elif channels != 3:
        truths = [plane[..., None].repeat(3, 2) for t in truths for plane in np.moveaxis(t, 2, 0)]
    scenes, network = Scenes(truths, 1, Sensors([array], [1]), SIDE), weights.network(kernels)
    batch = TrainingStep(
        network,
        photographs=Atlas(kernels, truths, np.float32),
        arrays=Atlas(kernels, [sites], np.float32),
        batch=BATCH,
        side=SIDE,
        seed=int(rng.integers(2**62)),
        readings=1 if cfa or channels != 3 else 3,
    )
    rate = MOSAIC_RATE if cfa else PLAIN_RATE
    adam = Adam(network, rate, betas=(0.8, 0.99))
    learn = kernels.graph([batch.launch, adam.launch])
    for step in range(steps):
        recipes = scenes.sharpened(BATCH, rng)
        if cfa:
            recipes["sigma"] = recipes["gain"] = 1
        else:
            _read_plainly(recipes, *(np.broadcast_to(each, channels) for each in (sigma, gain)))
        batch.recipes[...] = batch.upload(recipes)[0]
        # The rate rises over five steps, and falls to zero over the second half.
        adam.rate.fill(rate * min(1, (step + 1) / 5, 2 * (1 - step / steps)))
        learn()
        report(len(parts) + step + 1, len(parts) + steps)
    return Weights.of(weights.design, network)


def _read_plainly(recipes: np.ndarray, sigma: np.ndarray, gain: np.ndarray) -> None:
    """Make the patches colour images, or else grey ones with the noise of their channel."""
    if len(sigma) == 3:
        recipes["channels"], recipes["colour_sigma"], recipes["gain"] = 3, sigma, gain
    else:
        channel = recipes["layers"]["photograph"][:, 0].astype(int) % len(sigma)
        recipes["channels"], recipes["sigma"] = 1, sigma[channel]
        recipes["gain"] = gain[channel, None]
