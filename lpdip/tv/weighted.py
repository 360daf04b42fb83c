"""Denoising where each pixel has a weight of its own, which may be zero."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lpdip.checks import require_memory
from lpdip.sensor.opponent import opponent_basis
from lpdip.tv.pointwise import Pointwise
from lpdip.tv.primal_dual import FIRST_MOVES, PrimalDual
from lpdip.tv.units import per_row
from lpdip.tv.unweighted import Problem, Result, Stopping
from lpdip_kernels import Array, Kernels

SLOPE = 0.04  # the median slope in working units, for which the solver's first steps are made
SLOPE_SAMPLES = 1 << 14
GAP = 2e-4  # the default goal, as a share of the objective
FLOAT32_GAP = 2e-6  # the least that float32 surely reaches, as a share of the values' sum
IMAGES_HELD = 13  # at the peak, besides the dual field


def solve_weighted(
    kernels: Kernels, problem: Problem, weights: Array | None, dtype: Any, stopping: Stopping
) -> Result:
    """NaN pixels have no weight. Distances are root mean squares under the weights."""
    xp, (count, *shape) = kernels.xp, problem.images.shape
    needed = (IMAGES_HELD + len(shape)) * problem.images.size * np.dtype(dtype).itemsize
    require_memory(needed, f"TV_p with weights on {tuple(shape)}", kernels)
    readings, weights = _with_weights(kernels, problem.images, weights, dtype)
    present, axes = weights > 0, tuple(range(1, readings.ndim))
    known, totals = int(present.sum()), kernels.to_host(weights.sum(axis=axes, dtype=float))
    if not totals.all():
        where = f" in channel {totals.argmin()}" if count > 1 else ""
        raise ValueError(f"image has no pixel{where} that is not NaN, masked or of weight zero")

    # In working units each channel's mean is zero, and the mean weight is 1.
    weight = float(totals.sum()) / known
    weights /= weight
    means = kernels.to_host((weights * readings).sum(axis=axes, dtype=float)) * weight / totals
    readings -= per_row(kernels, means, readings) * present
    scale = _typical_slope(kernels, readings, present) / SLOPE
    readings /= scale
    size, largest = float(abs(readings).sum(dtype=float)), float(problem.alphas.max())
    alpha = largest / weight / scale
    # No flow between pixels need exceed their total pull, so from there on the result is flat.
    pull = 2 * float(abs(weights * readings).sum(dtype=float))
    if float(problem.alphas.min() * problem.axis_weights.min()) / weight / scale > pull:
        readings[...], alpha = 0, 1.0

    # The solver's objective is the caller's over `2 alpha weight scale²`.
    spread = xp.where(present, alpha / xp.where(present, weights, 1), np.inf).astype(dtype)
    del weights, present
    if stopping.tol is None or not alpha:
        # A bright star's variation must not loosen the goal for the other pixels.
        share, most = GAP, GAP * SLOPE * readings.size
    else:
        share, most = math.inf, known * (stopping.tol / scale) ** 2 / (2 * alpha)
    if most < FLOAT32_GAP * size:
        readings, spread = readings.astype(float), spread.astype(float)
    data = Pointwise(kernels, readings, spread, problem.colour)
    shares = problem.alphas / largest if largest else np.ones(count)
    solver = PrimalDual(kernels, data, data.start(), np.outer(shares, problem.axis_weights) / 2)
    means = per_row(kernels, opponent_basis(count) @ means if problem.colour else means, readings)
    if problem.start is not None:
        solver.resume((problem.start[0] - means) / scale, problem.start[1])
    solver.open(stopping.max_iter, FIRST_MOVES if problem.start is None else [FIRST_MOVES[-1] / 4])

    def goal(objective: float) -> float:
        return min(most, share * float(objective))

    standing = solver.solve(problem.p, goal, stopping.max_iter, stopping.report)
    # The data term's curvature turns a gap into a distance.
    distance, aim = (
        scale * math.sqrt(2 * alpha * gap / known)
        for gap in (standing.gap, goal(standing.objective))
    )
    tol = stopping.tol or (max(aim, distance) if standing.converged else aim)
    converged = standing.converged and distance <= tol
    state = solver.solution * scale + means, solver.batch.dual
    gap = weight * known * distance * distance
    return Result(state, tol, distance, gap, solver.iterations, converged)


def _with_weights(
    kernels: Kernels, images: Array, weights: Array | None, dtype: Any
) -> tuple[Array, Array]:
    """Copies of one shape, which are both zero wherever a pixel is missing."""
    weights = kernels.xp.where(images == images, 1 if weights is None else weights, 0)
    readings = kernels.xp.where(weights > 0, images, 0)
    return kernels.asarray(readings, dtype), kernels.asarray(weights, dtype)


def _typical_slope(kernels: Kernels, values: Array, present: Array) -> float:
    """The median difference between known samples that follow one another and differ."""
    known = values[present]
    step = len(known) // SLOPE_SAMPLES | 1
    slopes = kernels.to_host(abs(known[1::step] - known[:-1:step]))
    return float(np.median(slopes[slopes > 0]) if slopes.any() else abs(known).max() or 1)
