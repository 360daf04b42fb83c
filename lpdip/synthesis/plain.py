"""Recipes for grey and colour images: white or shared noise, merged frames and missing pixels."""

import numpy as np

from lpdip.sensor.opponent import opponent_basis
from lpdip.synthesis.grain import bins, shared_grain, stored
from lpdip.synthesis.subjects import log_uniform

# The fraction of the plain images that is of each kind.
KINDS = {
    "grey": 0.33,
    "colour": 0.43,
    "grainy grey": 0.025,
    "grainy colour": 0.065,
    "merged": 0.1,
    "sparse grey": 0.01,
    "sparse colour": 0.04,
}
GRAINS, GRAIN_SIDE = 96, 120
BIN_SIDES = (3, 5, 8)  # the estimate measures a correlation on one of these, as the scene allows


class PlainImages:
    """Turns recipes for mosaics into recipes for plain images, but for the first `mosaics` of
    each `batch`.

    Attributes
    ----------
    grains : list of ndarray
        The textures that recipes name: a blank, then grey ones, then colour ones.
    """

    def __init__(self, mosaics: int, batch: int, rng: np.random.Generator) -> None:
        self.mosaics, self.batch = mosaics, batch
        channels = np.where(np.arange(GRAINS) < GRAINS // 4, 1, 3)
        grains = [np.zeros((GRAIN_SIDE, GRAIN_SIDE, 3)), *(_grain(n, rng) for n in channels[1:])]
        self.grains = [grain.astype(np.float32) for grain in grains]
        self.correlations = np.array([_correlations(grain) for grain in self.grains])

    def draw_kinds(self, count: int, rng: np.random.Generator) -> np.ndarray:
        kinds = rng.choice(list(KINDS), count, p=list(KINDS.values()))
        return np.where(np.arange(count) % self.batch < self.mosaics, "mosaic", kinds)

    def convert(self, recipes: np.ndarray, kinds: np.ndarray, rng: np.random.Generator) -> None:
        count = len(recipes)
        grey, grainy, sparse = (
            np.char.count(kinds, word) > 0 for word in ("grey", "grainy", "sparse")
        )
        recipes["channels"] = np.where(grey, 1, np.where(kinds == "mosaic", 0, 3))
        frames = np.exp(rng.uniform(np.log(2), np.log(24), count)).round()
        recipes["merged"] = frames * (kinds == "merged")
        # Near the edge of a merged image, fewer of its frames overlap.
        is_edge = (kinds == "merged") & (rng.random(count) < 0.3)
        recipes["overlap"][is_edge, 3] = rng.uniform(0.3, 0.9, count)[is_edge]
        recipes["dead"][sparse] = rng.uniform(0.05, 0.7, count)[sparse]

        first, last = np.where(grey, 1, GRAINS // 4), np.where(grey, GRAINS // 4, GRAINS)
        recipes["grain"] = grain = rng.integers(first, last) * grainy
        sides = rng.choice(3, count, p=(0.6, 0.3, 0.1))
        told = np.stack(
            [self.correlations[grain, sides, 0], self.correlations[grain, sides.clip(1), 1]], axis=1
        )
        told = (told * rng.lognormal(0, 0.1, (count, 2))).clip(0.2)  # an estimate is never exact
        recipes["correlation"][grainy] = told[grainy]
        # Shared noise matters more for its size, and a gap is more often in a clean image.
        weaker = np.where(grainy, 0.6 / told[:, 0], np.where(sparse, rng.random(count) ** 2, 1))
        recipes["sigma"] *= weaker
        recipes["colour_sigma"] *= weaker[:, None]
        recipes["gain"] *= weaker[:, None] ** 2
        recipes["sources"]["peak"] *= np.where(sparse, weaker, 1)[:, None]
        # What spreads the noise softens the scene too.
        zoom = np.where(grainy, rng.uniform(0.45, 1, count), 1)
        recipes["layers"]["warp"][..., :2] *= zoom[:, None, None, None]


def _grain(channels: int, rng: np.random.Generator) -> np.ndarray:
    """(height, width, 3) of unit variance, which may have been through a JPEG file."""
    grain, is_developed = shared_grain((GRAIN_SIDE, GRAIN_SIDE), channels, rng)
    if is_developed:
        grain = stored(0.5 + log_uniform(0.012, 0.05, rng) * grain, rng)
    grain = grain - grain.mean(axis=(0, 1))
    return np.broadcast_to(grain / grain.std(axis=(0, 1)).clip(1e-6), (*grain.shape[:2], 3))


def _correlations(grain: np.ndarray) -> np.ndarray:
    """For each of `BIN_SIDES`, those of luminance and chrominance."""
    is_grey = np.array_equal(grain[..., 0], grain[..., 1])
    planes = grain @ opponent_basis(3).T / (np.sqrt(3) if is_grey else 1)
    binned = [side * bins(planes, side) for side in BIN_SIDES]
    return np.array([(each[..., 0].std(), each[..., 1:].std()) for each in binned])
