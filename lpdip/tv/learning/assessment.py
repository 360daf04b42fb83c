"""Evaluating the error of TV_p denoising as a function of its parameters, for the searches.

A search gives `Assessment.solve` some `Request`s, each to denoise the whole training set at one
`Candidate` (alpha, p). For each it gets back a `Trial`, which holds the error, and an `Iterate`,
from which a nearby solve can start. The solves are batched, and run here or on an executor's
workers. The paper calls this error the assessment function.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from lpdip.executors import in_order, open_on_worker
from lpdip.tv.learning.risk import Measure
from lpdip.tv.learning.training_set import Stacks, TrainingSet
from lpdip.tv.norms import axis_weights
from lpdip.tv.rof.solver import solve
from lpdip_kernels import Array, Kernels

PIXELS_AT_A_TIME = 1 << 24
JOBS_AT_A_TIME = 8  # With or without an executor, so that the solver sees the same batches.
MIN_JOB_PIXELS = 1 << 18
WAITING_JOBS = 1024  # Each shape of image has a job of its own, so there may be many small ones.
FLOAT32_GAP = 4e-7  # The gap per pixel that float32 surely reaches, for each unit of alpha.

# One batch for `solve`: its planes, followed by any start's u and dual; and its other arguments.
_SolverJob = tuple[list[Array], dict[str, np.ndarray]]


class Candidate(NamedTuple):
    """Parameters to try."""

    alpha: float
    p: float
    skew: tuple[float, ...] | None = None


class Iterate(NamedTuple):
    """The training set as one solve left it."""

    u: Stacks
    dual: Stacks  # each (planes, ndim, *shape)


class Request(NamedTuple):
    """A request to denoise the training set, to within `tol` RMS of the exact minimiser."""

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
        self.measure, self.spacing = measure, measure.images.spacing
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
        return axis_weights(self.images.ndim, candidate.p, self.spacing, candidate.skew)

    def solve(self, requests: Sequence[Request]) -> Iterator[tuple[Trial, Iterate]]:
        """Each request's result, in turn. Either all of them have a start, or none has."""
        step = max(1, PIXELS_AT_A_TIME // self.pixels)
        for first in range(0, len(requests), step):
            some = requests[first : first + step]
            iterates, inexactness = self._denoise(some)
            self.solves += len(some)
            self.advance(len(some))
            trials = self.record([request.candidate for request in some], iterates, inexactness)
            yield from zip(trials, iterates, strict=True)

    def record(
        self, candidates: Sequence[Candidate], iterates: Sequence[Iterate], inexactness: Iterable
    ) -> list[Trial]:
        """Measure each iterate, and add its trial to `trials`."""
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

    def _denoise(self, requests: Sequence[Request]) -> tuple[list[Iterate], np.ndarray]:
        """Each request's result, and the largest bound on any of its planes' distances."""
        inputs, xp = self.measure.inputs, self.images.kernels.xp
        job_pixels = max(len(requests) * self.pixels // JOBS_AT_A_TIME, MIN_JOB_PIXELS)
        plan = []  # for each job, its stack and its (request, plane) pairs
        for stack, planes in enumerate(inputs):
            problems = np.indices((len(requests), len(planes))).reshape(2, -1).T
            count = min(len(problems), -(-len(requests) * planes.size // job_pixels))
            plan += [(stack, part) for part in np.array_split(problems, count)]
        results = self._run(self._job(requests, stack, part) for stack, part in plan)

        # For each request, the pieces of its u and of its dual field, by stack.
        pieces = [Iterate([[] for _ in inputs], [[] for _ in inputs]) for _ in requests]
        inexactness = np.zeros(len(requests))
        for (stack, part), (u, dual, distance) in zip(plan, results, strict=True):
            np.maximum.at(inexactness, part[:, 0], distance)
            for request, rows in _runs(part[:, 0]):
                pieces[request].u[stack].append(u[rows])
                pieces[request].dual[stack].append(dual[rows])
        iterates = [
            Iterate(list(map(xp.concatenate, u)), list(map(xp.concatenate, dual)))
            for u, dual in pieces
        ]
        return iterates, inexactness

    def _job(self, requests: Sequence[Request], stack: int, problems: np.ndarray) -> _SolverJob:
        """The solver's batch for some `problems`, which are rows of (request, plane) in a stack."""
        xp, own = self.images.kernels.xp, requests[problems[0, 0] : problems[-1, 0] + 1]
        which, planes = problems[:, 0] - problems[0, 0], problems[:, 1]
        settings = np.array([(*request.candidate[:2], request.tol) for request in own])
        alpha, p, tol = settings[which].T
        weights = np.array([self.weights(request.candidate) for request in own])[which]
        coarse = tol**2 > FLOAT32_GAP * np.maximum(alpha * weights.mean(axis=1), 1e-4)
        dtype = np.float32 if coarse.all() else np.float64
        arrays = [self.measure.inputs[stack][planes.min() : planes.max() + 1].astype(dtype)]
        starts = [
            [part[stack][planes[rows][0] : planes[rows][-1] + 1] for part in start]
            for request, rows in _runs(which)
            if (start := own[request].start) is not None
        ]
        arrays += [xp.concatenate(parts, dtype=dtype) for parts in zip(*starts, strict=True)]
        source = planes - planes.min()
        return arrays, {"alpha": alpha, "p": p, "tol": tol, "source": source, "weights": weights}

    def _run(self, jobs: Iterable[_SolverJob]) -> list[tuple[Array, Array, np.ndarray]]:
        kernels = self.images.kernels
        if self.executor is None:
            return [_solve(kernels, *job) for job in jobs]
        portable = ((list(map(kernels.to_host, arrays)), settings) for arrays, settings in jobs)
        work = functools.partial(_solve_on_worker, self.worker_device)
        with contextlib.closing(in_order(self.executor, work, portable, WAITING_JOBS)) as waiting:
            results = [wait() for _, wait in waiting]
        return [(kernels.asarray(u), kernels.asarray(dual), bound) for u, dual, bound in results]


def _solve(kernels: Kernels, arrays: list[Array], settings: dict) -> tuple[Array, Array, Array]:
    planes, *start = arrays
    found = solve(kernels, planes, start=(start[0], start[1]) if start else None, **settings)
    return found.u, found.dual, found.distance


def _solve_on_worker(device: str, job: _SolverJob) -> tuple[Array, Array, np.ndarray]:
    with open_on_worker(device) as kernels:
        # Arrays that came over a network may be read-only.
        arrays = [kernels.asarray(np.require(array, requirements="W")) for array in job[0]]
        u, dual, distance = _solve(kernels, arrays, job[1])
        return kernels.to_host(u), kernels.to_host(dual), distance


def _runs(sorted_values: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Each distinct value, with where it stands."""
    values, starts, counts = np.unique(sorted_values, return_index=True, return_counts=True)
    for value, start, count in zip(values.tolist(), starts.tolist(), counts.tolist(), strict=True):
        yield value, slice(start, start + count)
