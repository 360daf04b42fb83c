"""Running the primal-dual iteration on a batch until the duality gap says to stop.

The iteration is Chambolle and Pock's for a strongly convex problem (2011, Algorithm 2),
over-relaxed, which nearly halves its steps. Its constants were chosen by experiment. They bear on
speed alone, since the gap proves every result.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from lpdip_kernels import Array, Kernels
from lpdip_kernels.tv_contract import GAP_TERMS, TVBatch

GROWTH = 0.33  # of 1/τ an iteration
RELAXATION = 1.9
NORM_ERROR = 4  # of a computed ℓp norm, or of a projection's, in units of the type's epsilon
RIPPLE = 0.25  # the mean slope that rounding leaves in a flat region, in epsilons of the range


@dataclass(frozen=True)
class Problems:
    """One row a problem, on the host and in working units."""

    source: np.ndarray
    p: np.ndarray
    weights: np.ndarray
    spread: np.ndarray  # the range of the target, whose mean is zero
    tol: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Problems:
        return Problems(*(values[rows] for values in vars(self).values()))

    def batch(self, kernels: Kernels, targets: Array) -> TVBatch:
        count, shape, dtype = len(self.p), targets.shape[1:], targets.dtype
        return TVBatch(
            targets,
            kernels.asarray(self.source, np.int64),
            self.p,
            kernels.asarray(self.weights, dtype),
            rates=kernels.xp.zeros((count, 4), dtype),
            u=kernels.tv.zeros((count, *shape), dtype),
            dual=kernels.tv.zeros((count, len(shape), *shape), dtype),
        )


@dataclass(frozen=True)
class Progress:
    """Where each problem stands, on the host and in working units."""

    pace: np.ndarray  # 1/τ, or zero for a problem that is to be left alone
    iterations: np.ndarray
    gap: np.ndarray  # a pixel
    distance: np.ndarray

    @classmethod
    def starting(cls, pace: np.ndarray) -> Progress:
        return cls(pace, np.zeros(len(pace), int), np.zeros(len(pace)), np.zeros(len(pace)))


def rates(pace: np.ndarray, weights: np.ndarray, growth: float) -> np.ndarray:
    """`TVBatch.rates`, with the longest dual step that is stable."""
    table, squares = np.empty((len(pace), 4)), (weights**2).sum(axis=1)
    table[:] = 0, growth, 0, RELAXATION
    table[:, 0], table[:, 2] = pace, 1 / (4 * np.where(squares > 0, squares, 1))
    return table


def converge(
    kernels: Kernels, batch: TVBatch, problems: Problems, progress: Progress, max_iter: int
) -> None:
    """Iterate until each problem is within its `tol`, at rounding's floor, or at `max_iter`.

    A problem in one dimension is solved directly. When a problem is judged depends on that
    problem alone, and so does its result.
    """
    pixels, is_line = math.prod(batch.shape), len(batch.shape) == 1
    table = rates(progress.pace, problems.weights, GROWTH)
    sums = kernels.xp.empty((len(table), GAP_TERMS), batch.u.dtype)
    measure, round_length = kernels.tv.gap(sums, batch), kernels.tv.round_length(pixels)
    iterate = functools.cache(functools.partial(kernels.tv.iterate, batch))
    ripple = RIPPLE * 2 * problems.weights.sum(axis=1) * problems.spread

    running, due, done = progress.pace > 0, np.zeros(len(table)), 0
    allowed = 0 if is_line else (max_iter - int(progress.iterations.max())) // 2 * 2
    while running.any():
        batch.rates[...] = kernels.asarray(table, sums.dtype)
        steps = min(round_length, allowed - done)
        if is_line:
            kernels.tv.solve_lines(batch)()
        elif steps:
            iterate(steps)()
        done += steps
        table[running, 0] += GROWTH * steps
        progress.iterations[running] += steps
        judged = running & ((due < done + round_length) | (done == allowed))
        if not judged.any():
            continue

        measure()
        gap, distance, floor, is_flat = _bounds(kernels.to_host(sums), pixels, ripple)
        shortfall = distance / np.maximum(problems.tol, floor)
        # The distance seldom falls faster than the cube of the iterations.
        due[judged] = done * np.minimum(np.cbrt(shortfall[judged]), 2)
        for row in np.flatnonzero(judged & (~(shortfall > 1) | (done == allowed))).tolist():
            progress.pace[row], progress.gap[row] = table[row, 0], gap[row]
            progress.distance[row], table[row, 0], running[row] = distance[row], 0, False
            if is_flat[row]:
                batch.u[row] = 0


def _bounds(sums: np.ndarray, pixels: int, ripple: np.ndarray) -> tuple[np.ndarray, ...]:
    """The gap a pixel, the distance that it proves, its floor, and whether u = 0 is better."""
    apart, slack, variation, energy = sums.astype(float).T / pixels
    eps = float(np.finfo(sums.dtype).eps)
    rounding = 2 * NORM_ERROR * eps * variation
    gap = apart + 2 * slack.clip(0) + rounding
    # ‖u − u*‖² + ‖v − u*‖² ≤ gap puts u* in a ball about the midpoint of u and v.
    distance = np.sqrt(apart) / 2 + np.sqrt(gap / 2 - apart / 4)
    flat = energy < distance**2  # a constant has no variation, so its gap is ‖v‖²
    floor = np.sqrt(np.where(flat, (8 * eps) ** 2, eps * ripple + rounding))
    return np.where(flat, energy, gap), np.where(flat, np.sqrt(energy), distance), floor, flat
