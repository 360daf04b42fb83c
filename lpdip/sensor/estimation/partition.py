"""Sorting blocks into cells of like place and brightness, and each cell's blocks by flatness."""

import itertools
from dataclasses import dataclass

import numpy as np

MOST_CELLS = 64
SMALLEST_CELL = 6  # blocks
STRATA = (0, 0.12, 0.3, 0.55, 1)  # of a cell's blocks, from the flattest to the busiest


@dataclass(frozen=True, eq=False)
class Means:
    """Averages values of blocks, (blocks, ...), over some blocks of each cell."""

    blocks: np.ndarray  # cell after cell
    counts: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        sums = np.add.reduceat(values.take(self.blocks, axis=0), self.counts.cumsum() - self.counts)
        return (sums.T / self.counts).T


def partition(places: np.ndarray) -> np.ndarray:
    """The cell of each block. The cells that are most spread out are cut in two, round by round."""
    cell, blocks, places = np.zeros(len(places), int), np.arange(len(places)), places.T.copy()
    while True:
        counts = np.bincount(cell)
        offsets = np.array([axis - (np.bincount(cell, axis) / counts)[cell] for axis in places])
        # Rounded, so that a tie between the axes does not depend on the last bits.
        spreads = np.array([np.bincount(cell, axis**2) for axis in offsets]).round(6)
        widest = spreads.max(axis=0) * (counts >= 2 * SMALLEST_CELL)
        chosen = np.argsort(-widest, kind="stable")[: MOST_CELLS - len(counts)]
        chosen = chosen[widest[chosen] > widest.max() / 4]
        if not chosen.size:
            return cell
        along = offsets[spreads.argmax(axis=0)[cell], blocks]
        cuts = np.bincount(cell, along < 1e-9).clip(SMALLEST_CELL, counts - SMALLEST_CELL)
        new = np.arange(len(counts))
        new[chosen] = len(counts) + np.arange(len(chosen))
        cell = np.where(_ranks(cell, along) < cuts[cell], cell, new[cell])


def _ranks(cell: np.ndarray, key: np.ndarray) -> np.ndarray:
    """The place of each block in its cell, by a `key` that is less than 500 in size."""
    counts, order = np.bincount(cell), np.argsort(1000 * cell + key.round(9))
    rank = np.empty(len(cell), int)
    rank[order] = np.arange(len(cell)) - (counts.cumsum() - counts)[cell[order]]
    return rank


def stratify(cell: np.ndarray, roughness: np.ndarray) -> list[Means]:
    """The means over each stratum of each cell, and last over its flatter half."""
    counts, rank = np.bincount(cell), _ranks(cell, roughness)
    order = np.empty(len(cell), int)
    order[(counts.cumsum() - counts)[cell] + rank] = np.arange(len(cell))
    strata = []
    for least, most in (*itertools.pairwise(STRATA), (0, 0.5)):
        starts, ends = np.floor(least * counts), np.ceil(most * counts)
        inside = (starts[cell] <= rank) & (rank < ends[cell])
        strata.append(Means(order[inside[order]], (ends - starts).astype(int)))
    return strata
