"""Sorting blocks into cells of like place and brightness, and each cell's blocks by flatness."""

from dataclasses import dataclass

import numpy as np

HALVINGS = 6  # They give at most 64 cells.
SMALLEST_CELL = 6  # Blocks.
# Ranges of a cell's blocks, from the flattest to the busiest. The last is the flatter half.
STRATA = np.array([(0, 0.12), (0.12, 0.3), (0.3, 0.55), (0.55, 1), (0, 0.5)])


@dataclass(frozen=True, eq=False)
class Strata:
    """Averages values of blocks over ranges of them."""

    blocks: np.ndarray  # cell after cell, each from its flattest block to its busiest
    starts: np.ndarray  # (strata, cells), or (cells,) for one stratum
    ends: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """From (..., blocks) to (..., strata, cells)."""
        ordered = values.take(np.append(self.blocks, 0), axis=-1).astype(float, copy=False)
        # `reduceat` sums from each bound to the next. Every other sum is of a range.
        sums = np.add.reduceat(ordered, np.dstack([self.starts, self.ends]).ravel(), axis=-1)
        return sums[..., ::2].reshape(values.shape[:-1] + self.ends.shape) / (
            self.ends - self.starts
        )

    @property
    def flatter_half(self) -> "Strata":
        return Strata(self.blocks, self.starts[-1], self.ends[-1])


def partition(places: np.ndarray) -> np.ndarray:
    """The cell of each block, from its (3, blocks) coordinates: the leaves of a k-d tree.

    Each cell is cut at its mean, along its axis of greatest variance.
    """
    places = places.round(6)  # Ties must not depend on the last bits.
    blocks, cell = np.arange(places.shape[1]), np.zeros(places.shape[1], int)
    for _ in range(HALVINGS):
        counts = np.bincount(cell)
        means, squares = (
            np.array([np.bincount(cell, axis) for axis in powers]) / counts
            for powers in (places, places**2)
        )
        widest = (squares - means**2).round(9).argmax(axis=0)[cell]
        distance = (places[widest, blocks] - means[widest, cell]).round(6)
        below = np.bincount(cell, distance < 0).astype(int)
        below = below.clip(SMALLEST_CELL, counts - SMALLEST_CELL)
        is_cut = counts >= 2 * SMALLEST_CELL
        rank = np.empty_like(cell)
        rank[np.argsort(1000 * cell + distance + 1e-11 * blocks)] = blocks
        is_above = is_cut[cell] & (rank >= (counts.cumsum() - counts + below)[cell])
        cell = np.where(is_above, (len(counts) - 1 + is_cut.cumsum())[cell], cell)
    return cell


def stratify(blocks: np.ndarray, cell: np.ndarray, roughness: np.ndarray) -> Strata:
    """The strata of some `blocks`, ranked by a `roughness` that is less than 500 in size."""
    counts = np.bincount(cell)
    firsts, order = counts.cumsum() - counts, np.argsort(1000 * cell + roughness.round(9))
    starts, ends = np.floor(STRATA[:, :1] * counts), np.ceil(STRATA[:, 1:] * counts)
    return Strata(blocks[order], firsts + starts.astype(int), firsts + ends.astype(int))
