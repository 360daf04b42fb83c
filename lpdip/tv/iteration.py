"""Running the primal-dual iteration on a batch until the duality gap says to stop.

The iteration is Chambolle and Pock's for a strongly convex problem (2011, Algorithm 2),
over-relaxed, which nearly halves its steps. Its constants were chosen by experiment. They bear on
speed alone, since the gap proves every result.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from lpdip_kernels import Kernels
from lpdip_kernels.tv_contract import GAP_TERMS, TVBatch

GROWTH = 0.33  # of 1/τ an iteration
RELAXATION = 1.9
NORM_ERROR = 4  # of a computed ℓp norm, or of a projection's, in units of the type's epsilon
ROUGHNESS = 0.25  # of a flat region's rounded values, in epsilons of the image's range


@dataclass
class Progress:
    """Where each problem of a batch stands, on the host and in the batch's units."""

    pace: np.ndarray  # 1/τ
    iterations: np.ndarray
    gap: np.ndarray
    distance: np.ndarray

    @classmethod
    def starting(cls, pace: np.ndarray, iterations: np.ndarray) -> Progress:
        return cls(pace, iterations, *np.zeros((2, len(pace))))


def rates(pace: np.ndarray, weights: np.ndarray, growth: float, relaxation: float) -> np.ndarray:
    """`TVBatch.rates`, with the longest dual step that is stable."""
    table = np.empty((len(pace), 4))
    table[:] = 0, growth, 0, relaxation
    table[:, 0], table[:, 2] = pace, 1 / (4 * (weights**2).sum(axis=1))
    return table


def converge(
    kernels: Kernels,
    batch: TVBatch,
    progress: Progress,
    tol: np.ndarray,
    spread: np.ndarray,
    max_iter: int,
) -> None:
    """Iterate until each problem is within `tol`, or at its floor, or out of iterations.

    The targets have mean zero and range `spread`. A problem in one dimension is solved exactly.
    When a problem is measured depends on that problem alone, and so does its result.
    """
    dtype, pixels = batch.u.dtype, math.prod(batch.shape)
    weights = kernels.to_host(batch.weights).astype(float)
    table = rates(progress.pace, weights, GROWTH, RELAXATION)
    sums = kernels.xp.empty((len(table), GAP_TERMS), dtype)
    measure = kernels.tv.gap(sums, batch)
    noise = ROUGHNESS * 2 * weights.sum(axis=1) * spread

    if is_line := len(batch.shape) == 1:
        rounds, length = {0: kernels.tv.solve_lines(batch)}, 0
    else:
        rounds, length = {}, kernels.tv.round_length(pixels)
    running, done, due = progress.pace > 0, 0, np.zeros(len(table))
    allowed = max(0, max_iter - int(progress.iterations.max())) // 2 * 2
    while running.any():
        batch.rates[...] = kernels.asarray(table, dtype)
        if (steps := min(length, allowed - done)) or is_line:
            if steps not in rounds:
                rounds[steps] = kernels.tv.iterate(batch, steps)
            rounds[steps]()
        done += steps
        table[running, 0] += GROWTH * steps
        progress.iterations[running] += steps
        last = is_line or done == allowed
        if not (judged := running & ((due < done + length) | last)).any():
            continue

        measure()
        gap, distance, floor, flat = _bounds(kernels.to_host(sums), pixels, noise)
        stopping = judged & ((distance <= np.maximum(tol, floor)) | last)
        for problem in np.flatnonzero(stopping & flat):
            batch.u[int(problem)] = 0
        progress.gap[stopping], progress.distance[stopping] = (
            gap[stopping] * pixels,
            distance[stopping],
        )
        progress.pace[stopping] = table[stopping, 0]
        running &= ~stopping
        table[stopping, 0] = 0
        # The distance seldom falls faster than the cube of the iterations.
        due[judged] = done * np.minimum(np.cbrt(distance / np.maximum(tol, floor)), 2)[judged]


def _bounds(sums: np.ndarray, pixels: int, noise: np.ndarray) -> tuple[np.ndarray, ...]:
    """The gap a pixel, the RMS distance that it proves, its floor, and whether u = 0 does better."""
    apart, slack, variation, energy = sums.astype(float).T / pixels
    eps = float(np.finfo(sums.dtype).eps)
    rounding = 2 * NORM_ERROR * eps * variation
    gap = apart + 2 * slack.clip(0) + rounding
    # ‖u − u*‖² + ‖v − u*‖² ≤ gap puts u* in a ball about the midpoint of u and v.
    distance = np.sqrt(apart) / 2 + np.sqrt(gap / 2 - apart / 4)
    flat = energy < distance**2  # a constant has no variation, so its gap is ‖v‖²
    floor = np.sqrt(np.where(flat, (8 * eps) ** 2, eps * noise + rounding))
    return np.where(flat, energy, gap), np.where(flat, np.sqrt(energy), distance), floor, flat
