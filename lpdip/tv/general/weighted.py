"""The part of `denoise_tvp` that serves weights or missing pixels, by the solver in `primal_dual`.

It minimises `Σ weights (u − image)² + alpha TV_p(u)`. Most of the work here is to scale that
problem to the units that suit the solver, and to scale the result and its accuracy back.
"""

import math
from typing import Any

import numpy as np

from lpdip.checks import require_memory
from lpdip.sensor.opponent import opponent_basis
from lpdip.tv.batches import per_image
from lpdip.tv.general.pointwise import Pointwise
from lpdip.tv.general.primal_dual import WARM_UP_STEPS, PrimalDual
from lpdip.tv.problem import DenoiseInfo, Problem, Stopping
from lpdip_kernels import Array, Kernels

SLOPE = 0.04  # The median slope is scaled to this, which the solver's first steps suit.
SLOPE_SAMPLES = 1 << 14
RELATIVE_GAP = 2e-4  # The default goal, as a fraction of the objective.
FLOAT32_GAP = 2e-6  # The least that float32 surely reaches, as a fraction of the values' sum.
IMAGES_HELD = 13  # In memory at the peak, besides the dual field.


def solve_weighted(
    kernels: Kernels, problem: Problem, weights: Array | None, dtype: Any, stopping: Stopping
) -> DenoiseInfo:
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

    # In the solver's units each channel's mean is zero, and the mean weight is 1.
    mean_weight = float(totals.sum()) / known
    weights /= mean_weight
    means = kernels.to_host((weights * readings).sum(axis=axes, dtype=float)) * mean_weight / totals
    readings -= per_image(kernels, means, readings) * present
    scale = _typical_slope(kernels, readings, present) / SLOPE
    readings /= scale
    total_magnitude, largest = float(abs(readings).sum(dtype=float)), float(problem.alphas.max())
    alpha = largest / mean_weight / scale
    # No flow between pixels need exceed the data term's whole gradient.
    # So from there on the result is flat.
    largest_flow = 2 * float(abs(weights * readings).sum(dtype=float))
    weakest = float(problem.alphas.min() * problem.axis_weights.min())
    if weakest / mean_weight / scale > largest_flow:
        readings[...], alpha = 0, 1.0

    # The solver's objective is the caller's over `2 alpha mean_weight scale²`.
    variance = xp.where(present, alpha / xp.where(present, weights, 1), np.inf).astype(dtype)
    del weights, present
    if stopping.tol is None or not alpha:
        # The variation of a few very bright pixels must not loosen the goal for the other pixels.
        relative, absolute = RELATIVE_GAP, RELATIVE_GAP * SLOPE * readings.size
    else:
        relative, absolute = math.inf, known * (stopping.tol / scale) ** 2 / (2 * alpha)
    if absolute < FLOAT32_GAP * total_magnitude:
        readings, variance = readings.astype(float), variance.astype(float)
    data = Pointwise(kernels, readings, variance, problem.colour)
    ratios = problem.alphas / largest if largest else np.ones(count)
    solver = PrimalDual(kernels, data, data.start(), np.outer(ratios, problem.axis_weights) / 2)
    means = per_image(kernels, opponent_basis(count) @ means if problem.colour else means, readings)
    if problem.start is not None:
        solver.resume((problem.start[0] - means) / scale, problem.start[1])
    steps = WARM_UP_STEPS if problem.start is None else [WARM_UP_STEPS[-1] / 4]
    solver.warm_up(stopping.max_iter, steps)

    def goal(objective: float) -> float:
        return min(absolute, relative * float(objective))

    found = solver.solve(problem.p, goal, stopping.max_iter, stopping.report)
    # The data term's curvature turns a gap into a distance: `known distance² ≤ 2 alpha gap`.
    distance, goal_distance = (
        scale * math.sqrt(2 * alpha * gap / known) for gap in (found.gap, goal(found.objective))
    )
    tol = stopping.tol or (max(goal_distance, distance) if found.converged else goal_distance)
    converged = found.converged and distance <= tol
    state = solver.solution * scale + means, solver.batch.dual
    gap = mean_weight * known * distance * distance
    iterations = solver.iterations
    return DenoiseInfo(problem.alphas, problem.p, tol, distance, gap, iterations, converged, state)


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
