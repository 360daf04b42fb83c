"""TV_p with any convex data term f. Over the planes of u, it minimises

    f(u) + Σ_k Σ |c_k ∇u_k|_p

by Chambolle and Pock's iteration (2011, Algorithm 1), over-relaxed by ρ:

    u' = prox_τf(u + τ div(c φ))
    ū = u' + θ (u' − u),  with θ = 1
    φ' = project(φ + σ c ∇ū)
    (u, φ) += ρ ((u', φ') − (u, φ))

The `DataTerm` has the first two lines, and `kernels.tv` the third.

For any u and φ, the objective is at most `slack + ⟨r, u − u*⟩` above its minimum, where the slack
is `Σ |c ∇u|_p − ⟨c ∇u, φ⟩` and the residual r is `∇f(u) − div(c φ)`. The test of convergence takes
`‖u − u*‖` to be u's recent speed times the iterations so far, which is right if it falls as 1/k.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from lpdip.tv.iteration import RELAXATION, RIPPLE, Report, longest_sigma_tau
from lpdip_kernels import Array, Kernels, Launch
from lpdip_kernels.jit import formula
from lpdip_kernels.tv.contract import GAP_TERMS, GapTerms, Schedule, TVBatch

ROUND = 8  # iterations in one launch
TESTS_APART = 0.25  # as a share of the iterations so far
FIRST_MOVES = 0.02, 0.02, 0.01  # τ c in the opening rounds, for an image whose white is about 1
ROUGH = 0.01  # a gap that is small beside the difference between one p and another
TINY = 1e-30
ITERATIONS_EXPONENT = 0.4  # they grow about as this power of 1 / gap

Goal = Callable[[float], float]  # from the objective to the gap that is small enough


class Primal(NamedTuple):
    """The arrays of a primal step. The first three are (planes, *shape)."""

    u: Array
    u_bar: Array
    divergence: Array  # div(c φ)
    tau: Array  # (1,)


class Fidelity(NamedTuple):
    """What a data term says of u'."""

    value: float  # f
    residual: float  # the norm of r, or of that part whose cost it cannot bound
    cost: float = 0.0  # a bound on `⟨r, u − u*⟩` for the other part
    slack: float = 0.0  # that of its own dual variable


class DataTerm(Protocol):
    share: float  # of TV's longest σ τ that is stable beside any dual variable of its own

    def bind_step(self, primal: Primal, rho: float, theta: float) -> Launch:
        """Write ū, and advance u and any dual variable of its own. With ρ = 0 those stay."""

    def measure(self, primal: Primal, tau: float) -> Fidelity:
        """After a step with ρ = θ = 0, which leaves u' in `u_bar`. Then r is `(u − u') / τ`."""


class Standing(NamedTuple):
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
    """

    def __init__(self, kernels: Kernels, data: DataTerm, start: Array, weights: np.ndarray) -> None:
        self.kernels, self.data, self.weights = kernels, data, weights
        self.iterations = 0

        def zeros(*shape: int) -> Array:
            return kernels.tv.zeros(shape, start.dtype)

        self.primal = Primal(*(zeros(*start.shape) for _ in range(3)), zeros(1))  # type: ignore[call-arg]
        self.u, planes = self.primal.u, len(start)
        self.u[...] = start
        self.batch = TVBatch(
            targets=self.u,  # which have no part in the terms of the gap that are used
            source=kernels.asarray(np.arange(planes), np.int64),
            p=np.full(planes, 2.0),
            weights=kernels.asarray(weights, start.dtype),
            schedules=zeros(planes, 4),
            u=self.primal.u_bar,
            dual=zeros(planes, start.ndim - 1, *start.shape[1:]),
        )
        # Rounding leaves slopes in flat regions, whose variation no iteration can remove.
        self._ripple = RIPPLE * weights.sum(axis=1).max() * float(abs(start).sum(dtype=float))
        self._sums = zeros(planes, GAP_TERMS)
        self._probe = data.bind_step(self.primal, 0.0, 0.0)
        self._rounds: dict[int, Launch] = {}  # by their lengths
        self._anchor, self._anchored_at = zeros(*start.shape), 0
        self._set_tau(FIRST_MOVES[0] / weights.max())
        self._anchor_here()

    @property
    def solution(self) -> Array:
        """The planes that `solve` last tested."""
        return self.primal.u_bar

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

    def open(self, most: int, moves: Sequence[float] = FIRST_MOVES) -> None:
        """Take the first rounds, before which a test would be wasted."""
        for move in moves:
            if self.iterations < most:
                self._anchor_here()
                self.run(min(ROUND, most - self.iterations), move / self.weights.max())

    def solve(self, p: float, goal: Goal, most: int, report: Report) -> Standing:
        """Iterate until the gap is at most `goal(objective)`, or `most` iterations are done."""
        if p != 2:
            self._converge(lambda value: max(goal(value), ROUGH * value), most // 2, report)
            self.batch = dataclasses.replace(self.batch, p=np.full(len(self.u), float(p)))
            self._rounds.clear()
            self._anchor_here()
            self.run(min(ROUND, most - self.iterations), self.tau)
        return self._converge(goal, most, report)

    def _anchor_here(self) -> None:
        """Measure u's speed from now on."""
        self._anchor[...], self._anchored_at = self.u, self.iterations

    def _converge(self, goal: Goal, most: int, report: Report) -> Standing:
        while True:
            objective, residual_cost, slack, floor = self._test()
            gap = residual_cost + slack
            shortfall = gap / max(goal(objective), floor)
            if not shortfall > 1 or self.iterations >= most:
                return Standing(objective, gap, shortfall <= 1)
            # Long primal steps lower the residual, and long dual ones the slack. The gap falls
            # fastest where the two are alike.
            tau = self.tau * min(max(((residual_cost + floor) / (slack + floor)) ** 0.25, 0.5), 2)
            self._anchor_here()
            for _ in range(max(2, round(TESTS_APART * self.iterations / ROUND))):
                if self.iterations < most:
                    self.run(min(ROUND, most - self.iterations), tau)
                    report(shortfall**-ITERATIONS_EXPONENT)

    def _test(self) -> tuple[float, float, float, float]:
        """Of the next u': the objective, the two parts of its gap, and what rounding leaves."""
        self._probe()
        self.kernels.tv.gap(self._sums, self.batch)()
        terms = GapTerms(*self.kernels.to_host(self._sums).sum(axis=0, dtype=float))
        data = self.data.measure(self.primal, self.tau)
        moved = distance(self.kernels, self.u, self._anchor)
        speed = moved / max(self.iterations - self._anchored_at, 1)
        residual_cost = data.residual * speed * self.iterations + data.cost
        eps = float(np.finfo(self.u.dtype).eps)
        floor = 8 * eps * (self._ripple + terms.variation) + TINY
        return data.value + terms.variation, residual_cost, max(terms.slack, 0) + data.slack, floor

    def _set_tau(self, tau: float) -> None:
        sigma_tau = self.data.share * longest_sigma_tau(self.weights)
        table = np.stack(np.broadcast_arrays(*Schedule(1 / tau, 0, sigma_tau, RELAXATION)), axis=1)
        self.batch.schedules[...] = self.kernels.asarray(table, self.u.dtype)
        self.tau = self.primal.tau[...] = tau

    def _bind_round(self, iterations: int) -> Launch:
        relaxed, plain = (
            [
                self.data.bind_step(self.primal, rho, 1.0),
                self.kernels.tv.dual_step(self.primal.divergence, self.batch, relax=rho > 1),
            ]
            for rho in (RELAXATION, 1.0)
        )
        return self.kernels.graph(relaxed * (iterations - 1) + plain)
