"""The primal-dual solver of TV_p with any convex data term f, for `TVp` and for weighted denoising.

The image u is (planes, *shape), where a plane is a channel or an opponent colour. With a weight c
for each plane and axis, it minimises

    f(u) + Σ_k Σ |c_k ∇u_k|_p

by Chambolle and Pock's Algorithm 1, over-relaxed by ρ. The dual field φ has a vector for each
pixel, in the unit ball of the dual norm, and τ and σ are the primal and the dual step:

    u' = prox_τf(u + τ div(c φ))
    ū = u' + θ (u' − u),  with θ = 1
    φ' = project(φ + σ c ∇ū)
    (u, φ) += ρ ((u', φ') − (u, φ))

The `DataTerm` has the first two lines, and `kernels.tv` the third.

For any u and φ, the objective is at most `slack + ⟨r, u − u*⟩` above its minimum, where the slack
is `Σ |c ∇u|_p − ⟨c ∇u, φ⟩` and the residual r is `∇f(u) − div(c φ)`. The test of convergence takes
`‖u − u*‖` to be u's recent speed times the iterations so far, which is right if it falls as 1/k.

References
----------
Chambolle and Pock, "A first-order primal-dual algorithm for convex problems with applications to
imaging", Journal of Mathematical Imaging and Vision 40 (2011).
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from lpdip.tv.batches import new_batch
from lpdip.tv.problem import Report
from lpdip.tv.rof.iteration import RELAXATION, RIPPLE, longest_sigma_tau
from lpdip_kernels import Array, Kernels, Launch
from lpdip_kernels.formulas import ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import select
from lpdip_kernels.tv.contract import GAP_TERMS, GapTerms, Schedule

ROUND = 8  # The iterations in one launch.
TEST_INTERVAL = 0.25  # Between tests of convergence, as a fraction of the iterations so far.
# The first rounds' steps, as τ c: how far a pixel can move in an iteration, where white is about 1.
WARM_UP_STEPS = 0.02, 0.02, 0.01
ROUGH_GAP = 0.01  # Of the objective. It is small beside the difference between two values of p.
ITERATIONS_EXPONENT = 0.4  # The iterations grow about as this power of 1 / gap.

Goal = Callable[[float], float]  # It takes the objective to the gap that is small enough.


class Primal(NamedTuple):
    """The first arguments of every primal step's kernel. The first three are (planes, *shape)."""

    u: Array
    u_bar: Array
    divergence: Array  # div(c φ)
    tau: Array  # (1,)


class Fidelity(NamedTuple):
    """A data term's value at u', and its parts of the estimated gap."""

    value: float  # f
    residual: float  # the norm of r, or of that part whose cost it cannot bound
    cost: float = 0.0  # a bound on `⟨r, u − u*⟩` for the other part
    slack: float = 0.0  # that of its own dual variable


class DataTerm(Protocol):
    """`f = ½ Σ misfit² / variance` over some readings.

    A variance of zero makes a reading a constraint. An infinite one marks a missing reading, which
    must be zero.
    """

    step_fraction: float  # of TV's longest σ τ, that is stable beside a dual variable of its own

    def bind_step(self, primal: Primal, rho: float, theta: float) -> Launch:
        """Write ū, and advance u and any dual variable of its own. With ρ = 0 those stay."""

    def measure(self, primal: Primal, tau: float) -> Fidelity:
        """After a step with ρ = θ = 0, which leaves u' in `u_bar`. Then r is `(u − u') / τ`."""


class Convergence(NamedTuple):
    objective: float
    gap: float  # how far that is estimated to be above the minimum
    converged: bool


@formula
def descended(u: Any, divergence: Any, tau: Any, at: int) -> Any:
    """The argument of the proximal map."""
    return u[at] + tau[0] * divergence[at]


@formula
def advance(u: Any, u_bar: Any, at: int, new: Any, rho: Any, theta: Any) -> None:
    """Finish a primal step, whose u' is `new`."""
    change = new - u[at]
    u[at], u_bar[at] = u[at] + rho * change, new + theta * change


@formula
def weighted_square(misfit: Any, variance: Any) -> Any:
    """A reading's part of 2 f. A constraint has none."""
    return select(variance > ZERO, misfit * misfit / variance, ZERO)


def sums(kernels: Kernels, terms: int, body: Any, n: int, *arguments: Any) -> list[float]:
    """Add up each row of the (terms, n) that `body(i, out, n, *arguments)` writes."""
    xp, dtype = kernels.xp, arguments[0].dtype
    out, totals = xp.empty((terms, n), dtype), xp.empty(terms, dtype)
    kernels.each(body, n, out, n, *arguments)()
    kernels.reduce(totals, out)()
    return kernels.to_host(totals).tolist()


@formula
def _squared_difference(i: int, out: Any, n: int, first: Any, second: Any) -> None:
    out[i] = (first[i] - second[i]) * (first[i] - second[i])


def distance(kernels: Kernels, first: Array, second: Array) -> float:
    return math.sqrt(sums(kernels, 1, _squared_difference, first.size, first, second)[0])


class PrimalDual:
    """The iteration, from the planes `start`, with the weights c as (planes, ndim).

    It runs at p = 2, which is several times as quick as most, until `solve` goes on to another.
    `u` is the iterate, and `solution` the planes that `solve` last tested.
    """

    def __init__(self, kernels: Kernels, data: DataTerm, start: Array, weights: np.ndarray) -> None:
        self.kernels, self.data, self.weights = kernels, data, weights
        zeros = functools.partial(kernels.tv.zeros, dtype=start.dtype)
        self.u, self.solution, divergence, self._anchor = (zeros(start.shape) for _ in range(4))
        self.primal = Primal(self.u, self.solution, divergence, tau=zeros((1,)))
        self.u[...] = self._anchor[...] = start
        self.iterations = self._anchored_at = 0
        # The dual step reads ū. The targets have no part in the terms of the gap that are used.
        self.batch = new_batch(kernels, self.u, np.arange(len(start)), 2, weights, self.solution)
        # Rounding leaves slopes in flat regions, whose variation no iteration can remove.
        self._ripple = RIPPLE * weights.sum(axis=1).max() * float(abs(start).sum(dtype=float))
        self._sums = zeros((len(start), GAP_TERMS))
        self._probe = data.bind_step(self.primal, 0.0, 0.0)
        self._rounds: dict[int, Launch] = {}  # by their lengths
        self._set_tau(WARM_UP_STEPS[0] / weights.max())

    def resume(self, u: Array, dual: Array) -> None:
        """Start from an earlier solve's planes and dual field instead."""
        self.u[...], self.batch.dual[...], self.primal.u_bar[...] = u, dual, 0
        # With ū = 0, a dual step only projects φ and writes its divergence.
        self.kernels.tv.dual_step(self.primal.divergence, self.batch, relax=False)()

    def run(self, iterations: int, tau: float) -> None:
        """Iterate at one step size. The last iteration is not relaxed, so φ ends feasible."""
        if iterations > 0:
            self._set_tau(tau)
            if iterations not in self._rounds:
                self._rounds[iterations] = self._bind_round(iterations)
            self._rounds[iterations]()
            self.iterations += iterations

    def warm_up(self, max_iter: int, steps: Sequence[float] = WARM_UP_STEPS) -> None:
        """Take a round at each τ c of `steps`. A test of convergence would be wasted so early."""
        for step in steps:
            if self.iterations < max_iter:
                self._anchor_here()
                self.run(min(ROUND, max_iter - self.iterations), step / self.weights.max())

    def solve(self, p: float, goal: Goal, max_iter: int, report: Report) -> Convergence:
        """Iterate until the gap is at most `goal(objective)`, or `max_iter` iterations are done.

        For any p but 2, a rough solution at p = 2 comes first.
        """
        if p != 2:
            self._converge(lambda value: max(goal(value), ROUGH_GAP * value), max_iter // 2, report)
            self.batch = dataclasses.replace(self.batch, p=np.full(len(self.u), float(p)))
            self._rounds.clear()
            self._anchor_here()
            self.run(min(ROUND, max_iter - self.iterations), self.tau)
        return self._converge(goal, max_iter, report)

    def _anchor_here(self) -> None:
        """Measure u's speed from now on."""
        self._anchor[...], self._anchored_at = self.u, self.iterations

    def _converge(self, goal: Goal, max_iter: int, report: Report) -> Convergence:
        while True:
            objective, residual_cost, slack, floor = self._estimate_gap()
            gap = residual_cost + slack
            shortfall = gap / max(goal(objective), floor)
            if not shortfall > 1 or self.iterations >= max_iter:
                return Convergence(objective, gap, shortfall <= 1)
            # Long primal steps lower the residual, and long dual ones the slack. The gap falls
            # fastest where the two are alike, so τ moves that way, by up to a factor of 2.
            tau = self.tau * min(max(((residual_cost + floor) / (slack + floor)) ** 0.25, 0.5), 2)
            self._anchor_here()
            for _ in range(max(2, round(TEST_INTERVAL * self.iterations / ROUND))):
                if self.iterations < max_iter:
                    self.run(min(ROUND, max_iter - self.iterations), tau)
                    report(shortfall**-ITERATIONS_EXPONENT)

    def _estimate_gap(self) -> tuple[float, float, float, float]:
        """Of the next u': the objective, the two parts of its gap, and what rounding leaves."""
        self._probe()
        self.kernels.tv.gap(self._sums, self.batch)()
        terms = GapTerms(*self.kernels.to_host(self._sums).sum(axis=0, dtype=float))
        data = self.data.measure(self.primal, self.tau)
        moved = distance(self.kernels, self.u, self._anchor)
        speed = moved / max(self.iterations - self._anchored_at, 1)
        residual_cost = data.residual * speed * self.iterations + data.cost
        eps = float(np.finfo(self.u.dtype).eps)
        floor = 8 * eps * (self._ripple + terms.variation) + 1e-30
        return data.value + terms.variation, residual_cost, max(terms.slack, 0) + data.slack, floor

    def _set_tau(self, tau: float) -> None:
        sigma_tau = self.data.step_fraction * longest_sigma_tau(self.weights)
        table = np.stack(np.broadcast_arrays(*Schedule(1 / tau, 0, sigma_tau, RELAXATION)), axis=1)
        self.batch.schedules[...] = self.kernels.asarray(table, self.u.dtype)
        self.tau = self.primal.tau[...] = tau

    def _bind_round(self, iterations: int) -> Launch:
        def iteration(rho: float) -> list[Launch]:
            dual_step = self.kernels.tv.dual_step(self.primal.divergence, self.batch, relax=rho > 1)
            return [self.data.bind_step(self.primal, rho, 1.0), dual_step]

        return self.kernels.graph(iteration(RELAXATION) * (iterations - 1) + iteration(1.0))
