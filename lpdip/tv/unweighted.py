"""Denoising where all pixels count alike: the default accuracy, and the type that can prove it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lpdip.tv.iteration import Report, State
from lpdip.tv.planes import as_planes
from lpdip.tv.solver import solve
from lpdip.tv.units import Units
from lpdip_kernels import Array, Kernels

LEAST_TOL = 2  # in epsilons of the largest value


class Problem(NamedTuple):
    """`‖u − images‖² + Σ_k alphas[k] Σ |axis_weights ∇u_k|_p`, over the planes of u."""

    images: Array  # (channels, *shape), on the device, in any real type
    alphas: np.ndarray
    p: float
    axis_weights: np.ndarray
    colour: bool  # whether the planes are opponent colours, or the channels themselves
    start: State | None


class Stopping(NamedTuple):
    tol: float | None
    max_iter: int
    report: Report


class Result(NamedTuple):
    """The fields of `DenoiseInfo` that a solve gives."""

    state: State
    tol: float
    distance: float
    gap: float
    iterations: int
    converged: bool


def solve_unweighted(kernels: Kernels, problem: Problem, units: Units, stop: Stopping) -> Result:
    """`units` are those of the images, in the result's type."""
    planes, dtype, eps = problem.images, units.dtype, float(np.finfo(units.dtype).eps)
    alpha = problem.alphas.min(initial=problem.alphas.max(), where=problem.alphas > 0)
    aim, peak = _default_tol(units, float(alpha), problem.axis_weights)
    rounding = 0.0
    if problem.colour:
        planes = as_planes(kernels, kernels.asarray(planes, dtype))
        units, rounding = Units.of(kernels, planes, dtype), LEAST_TOL * eps * peak
        peak *= math.sqrt(len(planes))
    if stop.tol is not None:
        tol, aim = stop.tol, max(stop.tol - rounding, stop.tol / 2)
    else:
        tol = max(aim, LEAST_TOL * eps * peak)
        tol, is_coarse = tol + rounding, aim < tol
        if is_coarse and alpha > 0 and dtype == np.float32:
            # A hot pixel or an offset coarsens float32, but must not blunt the other pixels.
            units = Units.of(kernels, planes, np.float64)
            rounding, aim = rounding + eps * peak / 2, min(aim, eps * peak)
        aim = max(aim, LEAST_TOL * float(np.finfo(units.dtype).eps) * peak)
    found = solve(
        kernels,
        planes,
        problem.alphas,
        problem.p,
        aim,
        weights=problem.axis_weights,
        start=problem.start,
        max_iter=stop.max_iter,
        units=units,
        report=stop.report,
    )
    distance = math.hypot(*found.distance) / math.sqrt(len(found.distance)) + rounding
    gap, iterations = float(found.gap.sum()), int(found.iterations.max())
    return Result((found.u, found.dual), tol, distance, gap, iterations, distance <= tol)


def _default_tol(units: Units, alpha: float, weights: np.ndarray) -> tuple[float, float]:
    """The default `tol` before its type's floor, and the largest magnitude."""
    low, high = float(units.low.min()), float(units.high.max())
    fine = high / 1000 - low / 1000
    # The gap is a square, so even in float64 it proves only the root of its own rounding error.
    provable = 2e-6 * math.sqrt(alpha) * math.sqrt(weights.sum()) * math.sqrt(fine)
    return min(max(alpha / 100, provable), fine), max(high, -low)
