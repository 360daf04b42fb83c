"""Fine-tuning the network on the image at hand, for `Pretrained` with `steps` other than 0.

The network's result, sharpened a little, is taken as the truth. It is read again at other offsets
and scales, through the image's own filter array and with fresh noise like its own. What recurs in
the image, such as a fabric or a kind of cell, is then restored better.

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
    parts, restored = observation.windows(STUDIED_PIXELS, side), []
    for done, part in enumerate(parts, 1):
        restored.append(kernels.to_host(restore(part.load(kernels), kernels, rng, unreported)))
        report(done, len(parts) + steps)
    truths, channels = as_photographs(restored, observation.operator.axes)

    # A patch's noise is its recipe's times that in the table of sites, so one of them is 1.
    # A mosaic's is in the table. Other images take no notice of the array's filters.
    cfa = parts[0].cfa
    sigma, gain = observation.typical_noise()
    array = cfa or CFA("RGGB")
    sites = site_table(cfa, sigma, gain) if cfa else site_table(array, 1, 1)
    scenes = Scenes(truths, white=1, sensors=Sensors([array], chances=[1]), side=SIDE)
    network = weights.network(kernels)
    batch = TrainingStep(
        network,
        photographs=Atlas(kernels, truths, np.float32),
        arrays=Atlas(kernels, [sites], np.float32),
        batch=BATCH,
        side=SIDE,
        seed=int(rng.integers(2**62)),
        readings=1 if cfa or channels != 3 else 3,  # Of each pixel.
    )
    rate = MOSAIC_RATE if cfa else PLAIN_RATE
    adam = Adam(network, rate, betas=(0.8, 0.99))
    learn = kernels.graph([batch.launch, adam.launch])
    for step in range(steps):
        # A recipe says which patch to cut, and how to turn it and read it.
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


def as_photographs(windows: list[np.ndarray], axes: int) -> tuple[list[np.ndarray], int]:
    """Restored windows as the RGB pictures that training takes, and the channels they stand for."""
    channels = windows[0].shape[-1]
    if channels == 1 and axes == 3 and len(windows[0]) >= 3:
        # The network sees a volume's neighbouring slices in threes, as colours.
        threes = (cube[n : n + 3, ..., 0] for cube in windows for n in range(len(cube) - 2))
        return [np.moveaxis(three, 0, 2) for three in threes], 3
    planes = [plane for window in windows for plane in window.reshape(-1, *window.shape[-3:])]
    if channels == 3:
        return planes, 3
    # Each channel becomes a grey picture, so picture n shows channel n % channels.
    greys = [plane[..., [c, c, c]] for plane in planes for c in range(channels)]
    return greys, channels


def _read_plainly(recipes: np.ndarray, sigma: np.ndarray, gain: np.ndarray) -> None:
    """Make the patches colour images, or else grey ones with the noise of their channel."""
    if len(sigma) == 3:
        recipes["channels"], recipes["colour_sigma"], recipes["gain"] = 3, sigma, gain
    else:
        channel = recipes["layers"]["photograph"][:, 0].astype(int) % len(sigma)
        recipes["channels"], recipes["sigma"] = 1, sigma[channel]
        recipes["gain"] = gain[channel, None]
