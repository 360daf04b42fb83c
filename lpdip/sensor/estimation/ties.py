"""Equal readings, which tell clipping from rounding and from counting."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lpdip.sensor.estimation.blocks import SIDE, Shape
from lpdip_kernels import open_kernels
from lpdip_kernels.jit import formula


@dataclass(frozen=True, eq=False)
class Ties:
    extremes: tuple[float, float]  # the lowest and the highest reading
    atoms: list[float]  # how many readings are at each extreme, and at the value next to each
    shares: np.ndarray  # (3, blocks): of readings at each extreme, and equal to another
    steps: np.ndarray  # (2, blocks): the least between any two readings, and up from the lowest
    painted: np.ndarray  # (blocks,): whether a whole side is of one value, as at a border's edge


def find_ties(values: np.ndarray, shape: Shape) -> Ties:
    """Those of (blocks, readings), for blocks of a `shape`. NaN equals nothing."""
    (count, size), ordered = values.shape, np.sort(values)
    low, high = np.fmin.reduce(ordered[:, 0]), np.fmax.reduce(values, axis=None)
    found = np.empty((8, count))
    open_kernels("cpu").each(_ties, count, found, ordered, values, low, high, count, size)()
    inner = found[5].min(), found[6].max()
    atoms = [*found[:2].sum(axis=1), *(int(np.count_nonzero(values == float(v))) for v in inner)]
    painted = found[7] * (shape[-2:] == (SIDE, SIDE)) > 0
    return Ties((float(low), float(high)), atoms, found[:3] / size, found[3:5], painted)


@formula
def _ties(
    block: int, found: Any, ordered: Any, values: Any, low: Any, high: Any, count: int, size: int
) -> None:
    """Write a block's column: counts, steps, its readings next to the extremes, and `painted`."""
    start, at_low, at_high, equal, step = block * size, 0, 0, 0, np.inf
    for place in range(start, start + size):
        at_low += ordered[place] == low
        at_high += ordered[place] == high
    for place in range(start + 1, start + size):
        rise = ordered[place] - ordered[place - 1]
        equal += rise == 0
        step = min(step, rise if rise > 0 else np.inf)
    second, last = start, start + size - 1
    while second < last and ordered[second] == ordered[start]:
        second += 1
    while last > start and not ordered[last] < high:
        last -= 1
    first = ordered[second] - ordered[start]
    above = ordered[second if at_low else start]
    found[block], found[count + block], found[2 * count + block] = at_low, at_high, equal
    found[3 * count + block], found[4 * count + block] = step, first if first > 0 else np.inf
    found[5 * count + block] = above if above > low else high
    found[6 * count + block] = ordered[last] if ordered[last] < high else low
    painted = False
    if size == SIDE * SIDE and equal >= SIDE - 1:
        for corner, along in ((0, 1), (size - SIDE, 1), (0, SIDE), (SIDE - 1, SIDE)):
            same = True
            for k in range(1, SIDE):
                same &= values[start + corner + k * along] == values[start + corner]
            painted |= same
    found[7 * count + block] = painted
