"""The filter arrays that training meets."""

import functools
from collections.abc import Sequence

import numpy as np

from lpdip.sensor import CFA
from lpdip.sensor.sites import redness

# Lukac and Hirakawa B are left out, to measure how the network does on arrays that it never met.
NAMED_CHANCES = {
    "RGGB": 0.44,
    "xtrans": 0.07,
    "quad": 0.04,
    "nona": 0.015,
    "kodak-rgbw": 0.025,
    "hirakawa-a": 0.025,
    "CYGM": 0.01,
    "RYYB": 0.01,
    "RGWB": 0.01,
    "RWWB": 0.005,
}
RANDOM_CHANCES = {(1, 2, 1): 0.19, (1, 1, 1): 0.03}
INVENTED_CHANCE, INVENTED_ARRAYS = 0.13, 400
COMMON_PERIOD = 24  # of the invented arrays
RANDOM_SIDE = 384
CLEARLY_REDDER = 0.1


def invented_array(rng: np.random.Generator) -> CFA:
    """A Bayer array with crosstalk, or a small tile of pure or mixed filters that tells colours."""
    while True:
        kind, shape = rng.random(), rng.choice([2, 2, 3, 4, 4, 6, 8], 2)
        if kind < 0.2:
            filters = np.eye(3) + rng.uniform(0, 0.35) * rng.random((3, 3))
            return CFA(filters[[[0, 1], [1, 2]]])
        if kind < 0.65:
            filters = np.eye(3)[[0, 1, 1, 2]]
        else:
            filters = rng.integers(0, rng.integers(2, 5), (rng.integers(3, 9), 3)).astype(float)
            filters = filters[filters.any(axis=1)] / max(filters.max(), 1)
        if len(filters) < 3:
            continue
        tile = filters[rng.permutation(shape.prod()).reshape(shape) % len(filters)]
        flat = (tile / tile.sum(axis=2, keepdims=True)).reshape(-1, 3)
        if np.linalg.eigvalsh(flat.T @ flat / len(flat))[0] > 0.015 and not _is_lukac(tile):
            return CFA(tile)


def _is_lukac(tile: np.ndarray) -> bool:
    """Whether a tile is the left-out Lukac array, at any phase and turned any way."""
    seen = np.tile(tile, (COMMON_PERIOD // tile.shape[0], COMMON_PERIOD // tile.shape[1], 1))
    return seen.astype(np.float32).tobytes() in _lukac_views()


@functools.cache
def _lukac_views() -> set[bytes]:
    lukac = CFA("lukac").weights((COMMON_PERIOD, COMMON_PERIOD))
    phases = [np.roll(lukac, shift, (0, 1)) for shift in np.ndindex(4, 2)]
    flips = [view[::down, ::across] for view in phases for down in (1, -1) for across in (1, -1)]
    return {view.tobytes() for flip in flips for view in (flip, flip.transpose(1, 0, 2))}


def general_arrays(rng: np.random.Generator) -> tuple[list[CFA], list[float]]:
    """The arrays of general training, and the fraction of the patches that each gets."""
    arrays = [CFA(name) for name in NAMED_CHANCES]
    arrays += [CFA.random((RANDOM_SIDE, RANDOM_SIDE), ratio, rng) for ratio in RANDOM_CHANCES]
    arrays += [invented_array(rng) for _ in range(INVENTED_ARRAYS)]
    invented = [INVENTED_CHANCE / INVENTED_ARRAYS] * INVENTED_ARRAYS
    return arrays, [*NAMED_CHANCES.values(), *RANDOM_CHANCES.values(), *invented]


def turns(count: int, rng: np.random.Generator) -> np.ndarray:
    """Random flips and quarter turns, as (count, 2, 2) matrices."""
    order = np.where(rng.random((count, 1, 1)) < 0.5, np.eye(2), np.eye(2)[::-1])
    return order * rng.choice([-1, 1], (count, 2, 1))


class Sensors:
    """Places filter arrays over patches.

    The network halves the image first, so it meets an array with its reddest sites at even rows
    and columns, here and in use. That leaves it one phase of Bayer to learn, not four.
    """

    def __init__(self, arrays: Sequence[CFA], chances: Sequence[float]) -> None:
        self.chances = np.divide(chances, np.sum(chances))
        self.shapes = np.array([cfa.tile.shape for cfa in arrays])
        red = np.array([redness(cfa).ravel() for cfa in arrays])
        self.parities = red > red.max(axis=1, keepdims=True) - CLEARLY_REDDER

    def place(self, recipes: np.ndarray, side: int, rng: np.random.Generator) -> None:
        count = len(recipes)
        recipes["array"] = which = rng.choice(len(self.chances), count, p=self.chances)
        parity = np.argmax(self.parities[which] * rng.random((count, 4)), axis=1)
        origin = 2 * (rng.integers(self.shapes[which]) + side)
        recipes["array_warp"][..., :2] = turns(count, rng)
        recipes["array_warp"][..., 2] = origin + np.column_stack(np.divmod(parity, 2))
        # An image rarely fills the network's input, whose sides are multiples of eight.
        margins = rng.integers(0, [2, 2, 9, 9], (count, 4)) * (rng.random((count, 1)) < 0.15)
        flipped = rng.random((count, 1)) < 0.5
        margins = np.where(flipped, np.roll(margins, 2, axis=1), margins)
        recipes["frame"] = [0, 0, side, side] + margins * [1, 1, -1, -1]
        recipes["key"] = rng.integers(2**24, size=count)
