"""Equal readings, which tell clipping from rounding and from counting."""

from dataclasses import dataclass

import numpy as np

from lpdip import checks
from lpdip.sensor.estimation.blocks import SIDE
from lpdip_kernels import Array


@dataclass(frozen=True, eq=False)
class Ties:
    extremes: tuple[float, float]  # the lowest and the highest reading
    atoms: list[int]  # how many readings are at each extreme, and at the value next to each
    shares: np.ndarray  # (blocks, 3): of readings at each extreme, and equal to another
    steps: np.ndarray  # (blocks, 2): the least between any two readings, and up from the lowest
    painted: np.ndarray  # (blocks,): whether a whole side is of one value, as at a border's edge


def find_ties(values: Array, shape: tuple[int, ...]) -> Ties:
    """Those of (readings, blocks), for blocks of a `shape`. NaN equals nothing."""
    with checks.array_module(values) as xp, np.errstate(over="ignore", invalid="ignore"):
        ordered = xp.sort(values.T.copy(), axis=1).T.copy()  # both steps are quick on long rows
        low, high = float(xp.nanmin(ordered)), float(xp.nanmax(ordered))
        rises = ordered[1:] - ordered[:-1], ordered - ordered[0]
        marks = ordered == low, ordered == high, rises[0] == 0
        counts = xp.stack([each.view(np.uint8).sum(axis=0, dtype=np.uint8) for each in marks])
        above = xp.where(ordered > low, ordered, high).min()
        below = xp.where(ordered < high, ordered, low).max()
        atoms = [int(each.sum()) for each in (*counts[:2], ordered == above, ordered == below)]
        steps = xp.stack([xp.where(rise > 0, rise, np.inf).min(axis=0) for rise in rises])
        shares = checks.on_host(counts).T / len(values)
        painted = xp.zeros(values.shape[1], bool)
        if shape[-2:] == (SIDE, SIDE):
            square = values.reshape(SIDE, SIDE, -1)
            for side in (square[0], square[-1], square[:, 0], square[:, -1]):
                painted |= (side == side[0]).all(axis=0)
        by_block = shares, checks.on_host(steps).T.astype(float), checks.on_host(painted)
        return Ties((low, high), atoms, *by_block)
