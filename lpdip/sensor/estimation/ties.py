"""Equal readings, which tell clipping from rounding and from counting."""

from typing import NamedTuple

import numpy as np

from lpdip.sensor.estimation.blocks import SIDE, Shape


class Ties(NamedTuple):
    extremes: tuple[float, float]  # the lowest and the highest reading
    atoms: list  # how many readings are at each extreme, and at the value next to each
    fractions: np.ndarray  # (3, blocks): of readings at each extreme, and equal to another
    steps: np.ndarray  # (2, blocks): the least between any two readings, and up from the lowest
    mode_width: np.ndarray  # (blocks,): the least range that holds a quarter of the readings
    painted: np.ndarray  # (blocks,): whether a whole side is of one value, as at a border's edge


def find_ties(values: np.ndarray, shape: Shape) -> Ties:
    """The ties in (blocks, readings), for blocks of a `shape`. NaN equals nothing."""
    # With the blocks along the last axis, NumPy's reductions vectorise.
    size, ordered = values.shape[1], np.ascontiguousarray(np.sort(values).T)
    low, high = np.fmin.reduce(ordered[0]), np.fmax.reduce(ordered, axis=None)
    rises, heights = np.diff(ordered, axis=0), ordered - ordered[0]
    counts = np.array([ordered == low, ordered == high]).sum(axis=1, dtype=np.uint8)
    equal = (rises == 0).sum(axis=0, dtype=np.uint8)
    steps = [np.where(each > 0, each, np.inf).min(0, initial=np.inf) for each in (rises, heights)]
    inside = (
        ordered.min(where=ordered > low, initial=high),
        ordered.max(where=ordered < high, initial=low),
    )
    atoms = [*counts.sum(axis=1), *(np.count_nonzero(ordered == value) for value in inside)]
    width = np.nan_to_num(np.fmin.reduce(ordered[size // 4 :] - ordered[: size - size // 4]))
    painted = (equal >= SIDE - 1) & (shape[-2:] == (SIDE, SIDE))
    if painted.any():
        squares = values[painted].reshape(-1, SIDE, SIDE)
        sides = np.hstack([squares[:, [0, -1]], squares.mT[:, [0, -1]]])
        painted[painted] = (sides == sides[..., :1]).all(axis=2).any(axis=1)
    fractions = np.vstack([counts, equal]) / size
    return Ties((float(low), float(high)), atoms, fractions, np.array(steps, float), width, painted)
