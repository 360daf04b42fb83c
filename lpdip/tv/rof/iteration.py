"""Running the primal-dual iteration on a batch until the duality gap says to stop.

The iteration is Chambolle and Pock's for a strongly convex problem (their Algorithm 2),
over-relaxed, which nearly halves its steps. Its constants were chosen by experiment. They bear on
speed alone, since the gap proves every result.

`solver` calls `converge` on scaled problems: minimise `½ ‖u − f‖² + Σ |c ∇u|_p`, with a weight c
for each axis. The kernels hold the iteration itself. This file sets each problem's primal step τ,
whose inverse grows by a constant at each iteration, and decides when to test its gap and to stop.

References
----------
Chambolle and Pock, "A first-order primal-dual algorithm for convex problems with applications to
imaging", Journal of Mathematical Imaging and Vision 40 (2011).
"""

import functools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from lpdip.tv.batches import State, new_batch
from lpdip.tv.problem import Report
from lpdip_kernels import Array, Kernels
from lpdip_kernels.tv.contract import GAP_TERMS, GapTerms, Schedule, TVBatch

GROWTH = 0.33  # What an iteration adds to 1/τ.
QUICK_GROWTH = 0.5  # The same for 1 < p < ∞, if the smoothing reaches only a few pixels.
QUICK_BELOW = 12.0  # The smoothing is that local if the first 1/τ is below this.
BOX_GROWTH = 0.17  # The same at p = 1, where the dual ball is a box.
RELAXATION = 1.9  # ρ, which must stay below 2.
RESTART_AT = 100.0  # At p = 1 or ∞, τ is made long again when 1/τ first reaches this.
EARLY = 64  # The iterations before any restart.
ITERATIONS_EXPONENT = 0.65  # The iterations grow about as this power of 1 / tol.
NORM_ERROR = 4  # Of a computed ℓp norm, or of a projection's, in epsilons of the type.
RIPPLE = 0.25  # The mean slope that rounding leaves in a flat region, in epsilons of the range.


@dataclass(frozen=True)
class Problems:
    """One row a problem, on the host and in scaled units."""

    source: np.ndarray  # the index of the image that it denoises, its target
    p: np.ndarray
    weights: np.ndarray  # c, by axis
    value_range: np.ndarray  # of the target, whose mean is zero
    tol: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    @property
    def is_polytope(self) -> np.ndarray:
        """Whether the dual ball is a polytope."""
        return (self.p == 1) | (self.p == np.inf)

    def batch(self, kernels: Kernels, targets: Array, state: State | None = None) -> TVBatch:
        return new_batch(kernels, targets, self.source, self.p, self.weights, *state or ())


@dataclass(frozen=True)
class Progress:
    """Where each problem stands, on the host and in scaled units."""

    inverse_tau: np.ndarray  # zero for a problem that is to be left alone
    iterations: np.ndarray
    gap: np.ndarray  # per pixel
    distance: np.ndarray

    @classmethod
    def starting(cls, inverse_tau: np.ndarray) -> Self:
        return cls(inverse_tau, np.zeros(len(inverse_tau), int), *np.zeros((2, len(inverse_tau))))


def longest_sigma_tau(weights: np.ndarray) -> np.ndarray:
    """The largest stable product of the steps, `1 / ‖c ∇‖²`, for each row of weights c."""
    squares = (weights**2).sum(axis=1)
    return 1 / (4 * np.where(squares > 0, squares, 1))


def schedules(problems: Problems, inverse_tau: np.ndarray) -> np.ndarray:
    """A `Schedule` for each problem that starts with this step."""
    is_quick = (inverse_tau < QUICK_BELOW) & ~problems.is_polytope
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

    When a problem is tested depends on that problem alone, and so does its result.
    """
    test = _GapTest(kernels, batch, problems, progress)
    iterate = functools.cache(functools.partial(kernels.tv.iterate, batch))
    round_length = kernels.tv.round_length(math.prod(batch.shape))
    earlier = int(progress.iterations.max(initial=0, where=progress.inverse_tau > 0))
    allowed = (max_iter - earlier) // 2 * 2  # The kernels take iterations in pairs.
    done, next_test = 0, np.zeros(len(problems.p))
    ceiling = np.where(problems.is_polytope, RESTART_AT, np.inf)  # restarts converge linearly there
    while (running := test.send_schedules()).any():
        if steps := min(round_length, allowed - done):
            iterate(steps)()
        done += steps
        test.inverse_tau[running] += test.growth[running] * steps
        progress.iterations[running] += steps
        # A restart takes steps 8 times as long again, and the next one comes later.
        if (restarting := test.inverse_tau > ceiling).any():
            test.inverse_tau[restarting] /= 8
            ceiling[restarting] *= 1.4
        tested = running & ((next_test < done + round_length) | (done == allowed))
        if tested.any():
            shortfall = test.stop(tested, problems.tol if done < allowed else np.inf)
            # The distance seldom falls faster than the iterations' square, or later their cube.
            power, most = (1 / 2, 4) if done < EARLY else (1 / 3, 2)
            next_test[tested] = done * np.minimum(shortfall[tested] ** power, most)
            if report:
                report(float(shortfall[running].clip(1).max()) ** -ITERATIONS_EXPONENT)


def solve_lines(kernels: Kernels, batch: TVBatch, problems: Problems, progress: Progress) -> None:
    """Solve problems in one dimension directly, in the shortest segments that prove exact."""
    test, (length,) = _GapTest(kernels, batch, problems, progress), batch.shape
    for segment in [*(size for size in kernels.tv.segments if size < length), length]:
        if (running := test.send_schedules()).any():
            kernels.tv.solve_lines(batch, segment)()
            test.stop(running, 0 if segment < length else np.inf)


class _GapTest:
    """Measures a batch's gaps, and stops its problems."""

    def __init__(
        self, kernels: Kernels, batch: TVBatch, problems: Problems, progress: Progress
    ) -> None:
        self.kernels, self.batch, self.progress = kernels, batch, progress
        self.schedules = schedules(problems, progress.inverse_tau)
        self.inverse_tau, self.growth = self.schedules.T[:2]  # views
        self.sums = kernels.xp.empty((len(batch.u), GAP_TERMS), batch.u.dtype)
        self.measure = kernels.tv.gap(self.sums, batch)
        self.ripple = RIPPLE * 2 * problems.weights.sum(axis=1) * problems.value_range

    def send_schedules(self) -> np.ndarray:
        """Which problems are still running."""
        self.batch.schedules[...] = self.kernels.asarray(self.schedules, self.sums.dtype)
        return self.inverse_tau > 0

    def stop(self, tested: np.ndarray, tol: np.ndarray | float) -> np.ndarray:
        """Stop those of `tested` that are near enough. Returns each distance over its goal."""
        self.measure()
        sums, progress = self.kernels.to_host(self.sums), self.progress
        pixels = math.prod(self.batch.shape)
        gap, distance, floor, is_flat = _error_bounds(sums, pixels, self.ripple)
        shortfall = distance / np.maximum(tol, floor)
        for row in np.flatnonzero(tested & ~(shortfall > 1)).tolist():
            progress.gap[row], progress.distance[row] = gap[row], distance[row]
            progress.inverse_tau[row], self.inverse_tau[row] = self.inverse_tau[row], 0
            if is_flat[row]:
                self.batch.u[row] = 0
        return shortfall


def _error_bounds(sums: np.ndarray, pixels: int, ripple: np.ndarray) -> tuple[np.ndarray, ...]:
    """The gap per pixel, the distance that it proves, its floor, and whether u = 0 is better.

    `sums` has a row of `GapTerms` for each problem. Here u* is the exact minimiser, and
    `v = f + div(c φ)` is the image that the dual field φ implies.
    """
    apart, slack, variation, energy = GapTerms(*sums.astype(float).T / pixels)
    eps = float(np.finfo(sums.dtype).eps)
    rounding = 2 * NORM_ERROR * eps * variation
    gap = apart + 2 * slack.clip(0) + rounding
    # ‖u − u*‖² + ‖v − u*‖² ≤ gap puts u* in a ball about the midpoint of u and v.
    distance = np.sqrt(apart) / 2 + np.sqrt(gap / 2 - apart / 4)
    flat = energy < distance**2  # a constant has no variation, so its gap is ‖v‖²
    floor = np.sqrt(np.where(flat, (8 * eps) ** 2, eps * ripple + rounding))
    return np.where(flat, energy, gap), np.where(flat, np.sqrt(energy), distance), floor, flat
