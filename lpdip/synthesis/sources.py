"""Fields of faint point sources, such as stars or fluorescent puncta, over a training patch.

Photographs hold hardly any, so a network that knows only photographs takes them for noise.
"""

import math
from typing import Any

import numpy as np
from numpy import float32, int64

from lpdip.sensor.triples import plus, triple
from lpdip.synthesis.draws import log_uniform, sometimes
from lpdip.synthesis.recipes import CELL, OCCUPANCY, PEAK, SCATTER, TINT, WIDTH, paint
from lpdip_kernels.elementwise.noise import normal, uniform
from lpdip_kernels.formulas import HALF, ONE, ZERO
from lpdip_kernels.jit import formula

STREAM = 3  # Added to the seed, so that the sources do not depend on the noise.
DRAWS = 8  # Each cell has this many random numbers to itself.
CELLS_A_ROW = 1024  # This is more than any patch has, so that no two cells share an index.


def add_sources(recipes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Make each patch a field of sources on a smooth background, with shot and read noise."""
    count, background = len(recipes), recipes["layers"][:, 0]
    level = log_uniform(0.02, 0.3, count, rng)
    colour = level[:, None] * rng.lognormal(0, 0.25, (count, 3))
    photons = log_uniform(0.5, 500, count, rng)
    gain = sometimes(0.7, level / photons, 0, rng)
    read = level / np.sqrt(photons) * np.where(gain, rng.random(count) ** 2, 1)
    noise = np.sqrt(gain * level + read**2)
    # Users subtract a background, and the noise estimate may take most of one for an offset.
    # Its shot noise then counts as read noise.
    subtracted = sometimes(0.55, rng.uniform(0.75, 1, count), 0, rng)
    recipes["black"], recipes["gain"] = -subtracted[:, None] * colour, gain[:, None]
    recipes["sigma"], recipes["colour_sigma"] = np.sqrt(read**2 + subtracted * gain * level), 0
    recipes["tolerance"] = 0.05 * noise

    # Half the backgrounds vary, as an enlarged photograph does, by up to some times the noise.
    contrast = sometimes(0.5, noise * log_uniform(1, 20, count, rng), 0, rng)
    shading = background["colour"][..., :3] * contrast[:, None, None]
    paint(background, np.full(count, True), colour)
    background["colour"][..., :3], background["limits"] = shading, (0, np.inf)
    background["warp"][..., :2] *= log_uniform(0.05, 0.5, count, rng)[:, None, None]
    background["gamma"] = 1

    # A matched filter sees a Gaussian source at `sqrt(π) * width * peak / noise` deviations.
    field, width = recipes["sources"], log_uniform(0.75, 2.4, count, rng)
    significance = log_uniform(2.5, 7, count, rng)
    significance = sometimes(0.25, log_uniform(7, 60, count, rng), significance, rng)
    peak = significance * noise / (np.sqrt(np.pi) * width)
    field["peak"] = peak[:, None] * sometimes(0.6, rng.lognormal(-0.2, 0.5, (count, 3)), 1, rng)
    field["width"], field["cell"] = width, np.maximum(log_uniform(8, 28, count, rng), 6 * width)
    # Empty fields teach that noise alone holds no sources.
    field["occupancy"] = sometimes(0.75, rng.uniform(0.3, 1, count), 0, rng)
    field["scatter"], field["tint"] = rng.uniform(0.05, 0.7, count), rng.uniform(0, 0.3, count)
    return recipes


@formula
def light_of_sources(recipes: Any, at: int, point: Any, seed: int, key: Any) -> Any:
    """The colour that a field adds at `point`, and how near a source is, from 0 to 1.

    The patch is cut into square cells, and each may hold one source at a random place.
    """
    light, nearness = (ZERO, ZERO, ZERO), ZERO
    if recipes[at + OCCUPANCY] == ZERO:
        return light, nearness
    cell, width, seed = recipes[at + CELL], recipes[at + WIDTH], seed + STREAM
    y, x = point[0] / cell + ONE, point[1] / cell + ONE
    for row in range(int64(y) - 1, int64(y) + 2):
        for column in range(int64(x) - 1, int64(x) + 2):
            index = DRAWS * (CELLS_A_ROW * row + column)
            down = (float32(row) + uniform(seed, key, index) - y) * cell / width
            across = (float32(column) + uniform(seed, key, index + 1) - x) * cell / width
            distance = down * down + across * across  # squared, in widths
            if distance < float32(36) and uniform(seed, key, index + 2) < recipes[at + OCCUPANCY]:
                red, green, blue = triple(recipes, at + PEAK)
                tint = math.exp(recipes[at + TINT] * normal(seed, key, index + 3))
                brightness = recipes[at + SCATTER] * normal(seed, key, index + 4)
                profile = math.exp(brightness - HALF * distance)
                light = plus(light, (red * tint, green, blue / tint), profile)
                nearness = max(nearness, float32(math.exp(-HALF * HALF * distance)))
    return light, nearness
