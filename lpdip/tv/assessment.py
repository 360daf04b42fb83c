"""Denoising a training set at many parameters at once, here or on an executor's workers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lpdip.tv.norms import axis_weights
from lpdip.tv.risk import Measure
from lpdip.tv.slabs import joined
from lpdip.tv.solver import solve
from lpdip.tv.training_set import Stacks, TrainingSet
from lpdip_kernels import Array, Kernels, open_kernels

PIXELS_AT_A_TIME = 1 << 24
TASKS_AT_A_TIME = 8  # with or without an executor, so that the solver sees the same batches
SMALLEST_TASK = 1 << 18  # pixels
FLOAT32_GAP = 4e-7  # the gap per pixel that float32 surely reaches, for each unit of alpha


class Candidate(NamedTuple):
    alpha: float
    p: float
    skew: tuple[float, ...] | None = None


class Iterate(NamedTuple):
    u: Stacks
    dual: Stacks  # each (planes, ndim, *shape)


class Order(NamedTuple):
    candidate: Candidate
    tol: float
    start: Iterate | None = None


class Trial(NamedTuple):
    """What a solve showed. The last three are root mean squares."""

    candidate: Candidate
    squared_error: float  # an unbiased estimate of it may be negative
    removed: float  # of u − f
    contrast: float  # of u less its mean
    inexactness: float  # a bound on u less the exact minimiser

    @property
    def error(self) -> float:
        return math.sqrt(max(self.squared_error, 0))


class Assessment:
    """The error as a function of the parameters. It keeps a record of every trial."""

    def __init__(
        self,
        measure: Measure,
        executor: Executor | None = None,
        advance: Callable[[int], Any] = lambda solves: None,
        worker_device: str = "auto",
    ) -> None:
        self.measure = measure
        self.executor = executor
        self.worker_device = worker_device  # as the user named it: "auto" differs by worker
        self.advance = advance
        self.pixels = sum(stack.size for stack in measure.inputs)
        self.trials: list[Trial] = []
        self.solves = 0

    @property
    def images(self) -> TrainingSet:
        return self.measure.images

    def weights(self, candidate: Candidate) -> np.ndarray:
        return axis_weights(self.images.ndim, candidate.p, self.images.spacing, candidate.skew)

    def solve(self, orders: Sequence[Order]) -> Iterator[tuple[Trial, Iterate]]:
        """Each order's result, in turn. Either all of the orders have a start, or none has."""
        step = max(1, PIXELS_AT_A_TIME // self.pixels)
        for first in range(0, len(orders), step):
            some = orders[first : first + step]
            iterates, inexactness = self._denoise(some)
            self.solves += len(some)
            self.advance(len(some))
            trials = self.record([order.candidate for order in some], iterates, inexactness)
            yield from zip(trials, iterates, strict=True)

    def record(
        self, candidates: Sequence[Candidate], iterates: Sequence[Iterate], inexactness: Iterable
    ) -> list[Trial]:
        images, sums = self.images, []
        for iterate in iterates:
            u = [stack[: len(f)] for stack, f in zip(iterate.u, images.noisy, strict=True)]
            sums.append(self.measure.squared_error(iterate.u))
            sums += [images.mean_square(u, images.noisy), images.mean_square(u)]
        rows = images.read(sums).reshape(-1, 3).tolist()
        trials = [
            Trial(candidate, error, math.sqrt(removed), math.sqrt(contrast), float(bound))
            for candidate, (error, removed, contrast), bound in zip(
                candidates, rows, inexactness, strict=True
            )
        ]
        self.trials += trials
        return trials

    def untouched(self, candidate: Candidate) -> tuple[Trial, Iterate]:
        """The result at alpha = 0, which takes no solve."""
        inputs, xp = self.measure.inputs, self.images.kernels.xp
        fields = [xp.zeros((len(f), self.images.ndim, *f.shape[1:]), np.float32) for f in inputs]
        iterate = Iterate(inputs, fields)
        return self.record([candidate._replace(alpha=0.0)], [iterate], [0])[0], iterate

    def _denoise(self, orders: Sequence[Order]) -> tuple[list[Iterate], np.ndarray]:
        kernels = self.images.kernels
        share = max(len(orders) * self.pixels // TASKS_AT_A_TIME, SMALLEST_TASK)
        plan = []  # for each task, its stack and its (order, plane) pairs
        for stack, planes in enumerate(self.measure.inputs):
            problems = np.indices((len(orders), len(planes))).reshape(2, -1).T
            tasks = min(len(problems), -(-len(orders) * planes.size // share))
            plan += [(stack, part) for part in np.array_split(problems, tasks)]
        results = self._run(self._task(orders, stack, part) for stack, part in plan)

        pieces: list[list[list]] = [[[] for _ in self.measure.inputs] for _ in orders]
        inexactness = np.zeros(len(orders))
        for (stack, part), (u, dual, distance) in zip(plan, results, strict=True):
            np.maximum.at(inexactness, part[:, 0], distance)
            for order, rows in _runs(part[:, 0]):
                # A view would keep the other orders' results alive.
                is_whole = rows == slice(0, len(part))
                pieces[order][stack].append([x if is_whole else x[rows].copy() for x in (u, dual)])
        iterates = [
            Iterate(*([joined(kernels, [x[k] for x in run]) for run in own] for k in (0, 1)))
            for own in pieces
        ]
        return iterates, inexactness

    def _task(self, orders: Sequence[Order], stack: int, problems: np.ndarray) -> _Task:
        kernels = self.images.kernels
        own = orders[problems[0, 0] : problems[-1, 0] + 1]
        which, planes = problems[:, 0] - problems[0, 0], problems[:, 1]
        alpha, p, tol = np.array([(*order.candidate[:2], order.tol) for order in own])[which].T
        weights = np.array([self.weights(order.candidate) for order in own])[which]
        coarse = tol**2 > FLOAT32_GAP * np.maximum(alpha * weights.mean(axis=1), 1e-4)
        dtype = np.float32 if coarse.all() else np.float64
        arrays = [
            joined(kernels, [self.measure.inputs[stack][planes.min() : planes.max() + 1]], dtype)
        ]
        starts = [
            (start, slice(planes[rows][0], planes[rows][-1] + 1))
            for order, rows in _runs(problems[:, 0])
            if (start := orders[order].start) is not None
        ]
        for k in (0, 1) if starts else ():
            arrays.append(joined(kernels, [start[k][stack][rows] for start, rows in starts], dtype))
        return _Task(arrays, planes - planes.min(), alpha, p, tol, weights)

    def _run(self, tasks: Iterable[_Task]) -> list[tuple[Array, Array, np.ndarray]]:
        kernels = self.images.kernels
        if self.executor is None:
            return [task.run(kernels) for task in tasks]
        futures = []
        try:
            for task in tasks:
                portable = replace(task, arrays=[kernels.to_host(array) for array in task.arrays])
                futures.append(self.executor.submit(_run_on_worker, portable, self.worker_device))
            results = [future.result() for future in futures]
        except BaseException:
            for future in futures:
                future.cancel()
            raise
        return [(kernels.asarray(u), kernels.asarray(dual), bound) for u, dual, bound in results]


@dataclass(frozen=True, eq=False)
class _Task:
    """One batch for the solver."""

    arrays: list[Array]  # the planes, and then the start's u and dual, if there is a start
    source: np.ndarray
    alpha: np.ndarray
    p: np.ndarray
    tol: np.ndarray
    weights: np.ndarray

    def run(self, kernels: Kernels) -> tuple[Array, Array, np.ndarray]:
        planes, *start = self.arrays
        found = solve(
            kernels,
            planes,
            self.alpha,
            self.p,
            self.tol,
            source=self.source,
            weights=self.weights,
            start=(start[0], start[1]) if start else None,
        )
        return found.u, found.dual, found.distance


def _run_on_worker(task: _Task, device: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    with open_kernels(device) as kernels:
        # Arrays that came over a network may be read-only.
        arrays = [kernels.asarray(np.require(array, requirements="W")) for array in task.arrays]
        u, dual, distance = replace(task, arrays=arrays).run(kernels)
        return kernels.to_host(u), kernels.to_host(dual), distance


def _runs(sorted_values: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Each distinct value, with where it stands."""
    values, starts, counts = np.unique(sorted_values, return_index=True, return_counts=True)
    for value, start, count in zip(values.tolist(), starts.tolist(), counts.tolist(), strict=True):
        yield value, slice(start, start + count)
