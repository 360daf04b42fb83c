"""Running the primal-dual iteration on a batch until the duality gap says to stop.

The iteration is Chambolle and Pock's for a strongly convex problem (2011, Algorithm 2),
over-relaxed, which nearly halves its steps. Its constants were chosen by experiment. They bear on
speed alone, since the gap proves every result.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lpdip_kernels import Array, Kernels
from lpdip_kernels.tv.contract import GAP_TERMS, GapTerms, Schedule, TVBatch

GROWTH = 0.33  # of 1/τ an iteration
QUICK_GROWTH, QUICK_BELOW = 0.5, 12.0  # on a curved ball, from a 1/τ that means local smoothing
BOX_GROWTH = 0.17  # at p = 1
RELAXATION = 1.9
RESTART_AT = 100.0  # the first 1/τ at which a problem restarts
EARLY = 64  # iterations, before any restart
ITERATIONS_EXPONENT = 0.65  # they grow about as this power of 1 / tol
NORM_ERROR = 4  # of a computed ℓp norm, or of a projection's, in units of the type's epsilon
RIPPLE = 0.25  # the mean slope that rounding leaves in a flat region, in epsilons of the range

State = tuple[Array, Array]  # u and its dual field
Report = Callable[[float], object]  # takes about what share of the iterations are done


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

    @property
    def has_faces(self) -> np.ndarray:
        """Whether the dual ball is a polytope."""
        return (self.p == 1) | (self.p == np.inf)

    def batch(self, kernels: Kernels, targets: Array, state: State | None = None) -> TVBatch:
        count, shape, dtype = len(self.p), targets.shape[1:], targets.dtype
        u, dual = state or (
            kernels.tv.zeros((count, *shape), dtype),
            kernels.tv.zeros((count, len(shape), *shape), dtype),
        )
        return TVBatch(
            targets,
            kernels.asarray(self.source, np.int64),
            self.p,
            kernels.asarray(self.weights, dtype),
            schedules=kernels.xp.zeros((count, 4), dtype),
            u=u,
            dual=dual,
        )


@dataclass(frozen=True)
class Progress:
    """Where each problem stands, on the host and in working units."""

    inverse_tau: np.ndarray  # zero for a problem that is to be left alone
    iterations: np.ndarray
    gap: np.ndarray  # a pixel
    distance: np.ndarray

    @classmethod
    def starting(cls, inverse_tau: np.ndarray) -> Progress:
        return cls(
            inverse_tau,
            np.zeros(len(inverse_tau), int),
            np.zeros(len(inverse_tau)),
            np.zeros(len(inverse_tau)),
        )


def longest_sigma_tau(weights: np.ndarray) -> np.ndarray:
    """The largest stable product of the steps, `1 / ‖c ∇‖²`, for each row of weights c."""
    squares = (weights**2).sum(axis=1)
    return 1 / (4 * np.where(squares > 0, squares, 1))


def schedules(problems: Problems, inverse_tau: np.ndarray) -> np.ndarray:
    """A `Schedule` for each problem that starts with this step."""
    is_quick = (inverse_tau < QUICK_BELOW) & ~problems.has_faces
    growth = np.where(is_quick, QUICK_GROWTH, np.where(problems.p == 1, BOX_GROWTH, GROWTH))
    rho = np.full(len(growth), RELAXATION)
    return np.array(Schedule(inverse_tau, growth, longest_sigma_tau(problems.weights), rho)).T


def converge(
    kernels: Kernels,
    batch: TVBatch,
    problems: Problems,
    progress: Progress,
    max_iter: int,
    report: Report | None = None,
) -> None:
    """Iterate until each problem is within its `tol`, at rounding's floor, or at `max_iter`.

    When a problem is judged depends on that problem alone, and so does its result.
    """
    judge = _Judge(kernels, batch, problems, progress)
    iterate = functools.cache(functools.partial(kernels.tv.iterate, batch))
    round_length = kernels.tv.round_length(math.prod(batch.shape))
    allowed = (
        (max_iter - int(progress.iterations.max(initial=0, where=progress.inverse_tau > 0)))
        // 2
        * 2
    )
    done, due = 0, np.zeros(len(problems.p))
    ceiling = np.where(problems.has_faces, RESTART_AT, np.inf)  # restarts converge linearly there
    while (running := judge.send_schedules()).any():
        if steps := min(round_length, allowed - done):
            iterate(steps)()
        done += steps
        judge.inverse_tau[running] += judge.growth[running] * steps
        progress.iterations[running] += steps
        if (restarting := judge.inverse_tau > ceiling).any():
            judge.inverse_tau[restarting] /= 8
            ceiling[restarting] *= 1.4
        judged = running & ((due < done + round_length) | (done == allowed))
        if judged.any():
            shortfall = judge.stop(judged, problems.tol if done < allowed else np.inf)
            # The distance seldom falls faster than the iterations' square, or later their cube.
            power, most = (1 / 2, 4) if done < EARLY else (1 / 3, 2)
            due[judged] = done * np.minimum(shortfall[judged] ** power, most)
            if report:
                report(float(shortfall[running].clip(1).max()) ** -ITERATIONS_EXPONENT)


def solve_lines(kernels: Kernels, batch: TVBatch, problems: Problems, progress: Progress) -> None:
    """Solve problems in one dimension directly, in the shortest segments that prove exact."""
    judge, (length,) = _Judge(kernels, batch, problems, progress), batch.shape
    for segment in [*(size for size in kernels.tv.segments if size < length), length]:
        if (running := judge.send_schedules()).any():
            kernels.tv.solve_lines(batch, segment)()
            judge.stop(running, 0 if segment < length else np.inf)


class _Judge:
    """Measures a batch's gaps, and stops its problems."""

    def __init__(
        self, kernels: Kernels, batch: TVBatch, problems: Problems, progress: Progress
    ) -> None:
        self.kernels, self.batch, self.progress = kernels, batch, progress
        self.schedules = schedules(problems, progress.inverse_tau)
        self.inverse_tau, self.growth = self.schedules.T[:2]  # views
        self.sums = kernels.xp.empty((len(batch.u), GAP_TERMS), batch.u.dtype)
        self.measure = kernels.tv.gap(self.sums, batch)
        self.ripple = RIPPLE * 2 * problems.weights.sum(axis=1) * problems.spread

    def send_schedules(self) -> np.ndarray:
        """Which problems are still running."""
        self.batch.schedules[...] = self.kernels.asarray(self.schedules, self.sums.dtype)
        return self.inverse_tau > 0

    def stop(self, judged: np.ndarray, tol: np.ndarray | float) -> np.ndarray:
        """Stop those of `judged` that are near enough. Returns each distance over its goal."""
        self.measure()
        sums, progress = self.kernels.to_host(self.sums), self.progress
        gap, distance, floor, is_flat = _bounds(sums, math.prod(self.batch.shape), self.ripple)
        shortfall = distance / np.maximum(tol, floor)
        for row in np.flatnonzero(judged & ~(shortfall > 1)).tolist():
            progress.gap[row], progress.distance[row] = gap[row], distance[row]
            progress.inverse_tau[row], self.inverse_tau[row] = self.inverse_tau[row], 0
            if is_flat[row]:
                self.batch.u[row] = 0
        return shortfall


def _bounds(sums: np.ndarray, pixels: int, ripple: np.ndarray) -> tuple[np.ndarray, ...]:
    """The gap a pixel, the distance that it proves, its floor, and whether u = 0 is better."""
    apart, slack, variation, energy = GapTerms(*sums.astype(float).T / pixels)
    eps = float(np.finfo(sums.dtype).eps)
    rounding = 2 * NORM_ERROR * eps * variation
    gap = apart + 2 * slack.clip(0) + rounding
    # ‖u − u*‖² + ‖v − u*‖² ≤ gap puts u* in a ball about the midpoint of u and v.
    distance = np.sqrt(apart) / 2 + np.sqrt(gap / 2 - apart / 4)
    flat = energy < distance**2  # a constant has no variation, so its gap is ‖v‖²
    floor = np.sqrt(np.where(flat, (8 * eps) ** 2, eps * ripple + rounding))
    return np.where(flat, energy, gap), np.where(flat, np.sqrt(energy), distance), floor, flat
