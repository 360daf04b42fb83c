"""Sorting blocks into cells of like place and brightness, and each cell's blocks by flatness."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from lpdip_kernels import open_kernels
from lpdip_kernels.jit import formula

MOST_CELLS = 64
SMALLEST_CELL = 6  # blocks
AXES = 3  # of a block's place: the two of the frame, and brightness
# Of a cell's blocks, from the flattest to the busiest. The last stratum is the flatter half.
STRATA = np.array([(0, 0.12), (0.12, 0.3), (0.3, 0.55), (0.55, 1), (0, 0.5)])


@dataclass(frozen=True, eq=False)
class Strata:
    """Averages values of blocks over ranges of them."""

    blocks: np.ndarray  # cell after cell, each from its flattest block to its busiest
    starts: np.ndarray  # (strata, cells), or (cells,) for one stratum
    ends: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """From (..., blocks) to (..., strata, cells)."""
        means = np.empty(values.shape[:-1] + self.starts.shape)
        ranges = self.blocks, self.starts, self.ends, self.starts.size, values.shape[-1]
        values = np.ascontiguousarray(values, float)
        open_kernels("cpu").each(_mean, means.size, means, values, *ranges)()
        return means

    def of_each(self, *tables: np.ndarray) -> list[np.ndarray]:
        """The means of several (rows, blocks), in one launch."""
        means, ends = self(np.concatenate(tables)), itertools.accumulate(map(len, tables))
        return [means[end - len(table) : end] for table, end in zip(tables, ends, strict=True)]

    @property
    def counts(self) -> np.ndarray:
        return self.ends - self.starts

    @property
    def flatter_half(self) -> "Strata":
        return Strata(self.blocks, self.starts[-1], self.ends[-1])


def partition(places: np.ndarray) -> np.ndarray:
    """The cell of each block, from (3, blocks). The most spread out cell is cut in two, in turn."""
    count = places.shape[1]
    # Rounded, so that a tie between the axes does not depend on the last bits.
    rows = np.empty((count, AXES + 1))
    rows[:, :AXES], rows[:, AXES] = places.T.round(6), np.arange(count)
    cell, bounds = np.empty(count, int), np.zeros((MOST_CELLS, 3), int)
    open_kernels("cpu").each(_partition, 1, cell, rows, bounds, np.empty((MOST_CELLS, 2)), count)()
    return cell


def stratify(blocks: np.ndarray, cell: np.ndarray, roughness: np.ndarray) -> Strata:
    """Those of some `blocks`, by a `roughness` that is less than 500 in size."""
    counts = np.bincount(cell)
    firsts, order = counts.cumsum() - counts, np.argsort(1000 * cell + roughness.round(9))
    starts, ends = np.floor(STRATA[:, :1] * counts), np.ceil(STRATA[:, 1:] * counts)
    return Strata(blocks[order], firsts + starts.astype(int), firsts + ends.astype(int))


@formula
def _mean(
    index: int, means: Any, values: Any, blocks: Any, starts: Any, ends: Any, ranges: int, row: int
) -> None:
    first, start, end = index // ranges * row, starts[index % ranges], ends[index % ranges]
    total = 0.0
    for place in range(start, end):
        total += values[first + blocks[place]]
    means[index] = total / (end - start)


@formula
def _partition(_: int, cell: Any, rows: Any, bounds: Any, cuts: Any, count: int) -> None:
    """Each of `rows` is a block's place and its index, and those of a cell are kept together.

    A cell's `bounds` are its first row, its end and its widest axis; its `cuts` are the sum of
    squares along that axis, and the mean.
    """
    bounds[1], cells, unmeasured = count, 1, (0, 0)
    while True:
        for each in unmeasured:
            _measure(rows, bounds, cuts, each)
        widest = 0
        for each in range(cells):
            widest = each if cuts[2 * each] > cuts[2 * widest] else widest
        if cells == MOST_CELLS or cuts[2 * widest] <= 1e-9:
            break
        start, end, axis = bounds[3 * widest], bounds[3 * widest + 1], bounds[3 * widest + 2]
        middle = _cut(rows, start, end, axis, cuts[2 * widest + 1])
        bounds[3 * widest + 1], bounds[3 * cells], bounds[3 * cells + 1] = middle, middle, end
        cells, unmeasured = cells + 1, (widest, cells)
    for each in range(cells):
        for row in range(bounds[3 * each], bounds[3 * each + 1]):
            cell[int(rows[4 * row + AXES])] = each


@formula
def _measure(rows: Any, bounds: Any, cuts: Any, cell: int) -> None:
    start, end = bounds[3 * cell], bounds[3 * cell + 1]
    cuts[2 * cell] = 0
    for axis in range(AXES * (end - start >= 2 * SMALLEST_CELL)):
        total = squares = 0.0
        for row in range(start, end):
            total += rows[4 * row + axis]
            squares += rows[4 * row + axis] ** 2
        mean = total / (end - start)
        if squares - total * mean > cuts[2 * cell] + 1e-9:
            cuts[2 * cell], cuts[2 * cell + 1] = squares - total * mean, mean
            bounds[3 * cell + 2] = axis


@formula
def _cut(rows: Any, start: int, end: int, axis: int, mean: float) -> int:
    """Put the rows below the `mean` first, and say where they end. No side is left too small."""
    middle = start
    for row in range(start, end):
        is_below = rows[4 * row + axis] < mean + 1e-9
        _swap(rows, row, middle)
        middle += is_below
    while not start + SMALLEST_CELL <= middle <= end - SMALLEST_CELL:
        sign = 1 if middle < start + SMALLEST_CELL else -1
        edge = nearest = middle - (sign < 0)
        for row in range(edge, end if sign > 0 else start - 1, sign):
            if sign * rows[4 * row + axis] < sign * rows[4 * nearest + axis]:
                nearest = row
        _swap(rows, edge, nearest)
        middle += sign
    return middle


@formula
def _swap(rows: Any, first: int, second: int) -> None:
    for k in range(AXES + 1):
        rows[4 * first + k], rows[4 * second + k] = rows[4 * second + k], rows[4 * first + k]
