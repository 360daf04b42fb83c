"""The part of `denoise_tvp` that serves images with no weights and no missing pixels.

It converts colours to opponent planes, settles the tolerance and whether float32 can reach it, and
calls `solver.solve` with one problem for each plane. Tolerances are RMS distances from the exact
minimiser, in the image's units.
"""

import math

import numpy as np

from lpdip.tv.planes import as_planes
from lpdip.tv.problem import DenoiseInfo, Problem, Stopping
from lpdip.tv.rof.scaling import Scaling
from lpdip.tv.rof.solver import solve
from lpdip_kernels import Kernels

MIN_TOL = 2  # In epsilons of the largest value: rounding the result alone moves it this far.


def solve_unweighted(
    kernels: Kernels, problem: Problem, scaling: Scaling, stop: Stopping
) -> DenoiseInfo:
    """`scaling` is that of the images, in the result's type.

    The solver's `goal` is below the caller's `tol` by the `rounding` of the steps around it.
    """
    planes, dtype, eps = problem.images, scaling.dtype, float(np.finfo(scaling.dtype).eps)
    alpha = problem.alphas.min(initial=problem.alphas.max(), where=problem.alphas > 0)
    goal, peak = _default_tol(scaling, float(alpha), problem.axis_weights)
    rounding = 0.0
    if problem.colour:
        planes = as_planes(kernels, kernels.asarray(planes, dtype))
        scaling, rounding = Scaling.of(kernels, planes, dtype), MIN_TOL * eps * peak
        peak *= math.sqrt(len(planes))
    if stop.tol is not None:
        tol, goal = stop.tol, max(stop.tol - rounding, stop.tol / 2)
    else:
        tol = max(goal, MIN_TOL * eps * peak)
        tol, is_coarse = tol + rounding, goal < tol
        if is_coarse and alpha > 0 and dtype == np.float32:
            # One huge value or an offset coarsens float32, but must not blunt the other pixels.
            scaling = Scaling.of(kernels, planes, np.float64)
            rounding, goal = rounding + eps * peak / 2, min(goal, eps * peak)
        goal = max(goal, MIN_TOL * float(np.finfo(scaling.dtype).eps) * peak)
    found = solve(
        kernels,
        planes,
        problem.alphas,
        problem.p,
        goal,
        weights=problem.axis_weights,
        start=problem.start,
        max_iter=stop.max_iter,
        scaling=scaling,
        report=stop.report,
    )
    distance = math.hypot(*found.distance) / math.sqrt(len(found.distance)) + rounding
    gap, iterations = float(found.gap.sum()), int(found.iterations.max())
    converged, state = distance <= tol, (found.u, found.dual)
    return DenoiseInfo(problem.alphas, problem.p, tol, distance, gap, iterations, converged, state)


def _default_tol(scaling: Scaling, alpha: float, weights: np.ndarray) -> tuple[float, float]:
    """The default `tol` before its type's floor, and the largest magnitude."""
    low, high = float(scaling.low.min()), float(scaling.high.max())
    fine = high / 1000 - low / 1000  # Dividing first keeps the range from overflowing.
    # The gap is a square, so even in float64 it proves only the root of its own rounding error.
    provable = 2e-6 * math.sqrt(alpha) * math.sqrt(weights.sum()) * math.sqrt(fine)
    return min(max(alpha / 100, provable), fine), max(high, -low)
