"""The fused solver's entry: it scales and arranges a batch of problems, and runs them."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lpdip.checks import require_memory
from lpdip.tv.batches import State, aligned_copy, copy_into, per_image
from lpdip.tv.problem import Report
from lpdip.tv.rof.iteration import Problems, Progress, converge, solve_lines
from lpdip.tv.rof.scaling import Scaling
from lpdip.tv.rof.starts import smoothing_length, start_afresh, warm_inverse_tau
from lpdip_kernels import Array, Kernels
from lpdip_kernels.tv.contract import TVBatch

MAX_ITERATIONS = 100_000
FEW_SLICES = 64  # Too few along the first axis, which the CPU cuts into bands for its threads.


@dataclass(frozen=True, eq=False)
class Solutions:
    """One row a problem. `u` and `dual` are on the device; the rest are NumPy arrays."""

    u: Array  # (count, *shape), in the images' units and in any layout
    dual: Array  # (count, ndim, *shape): |φ|_q ≤ 1, and v = f + (α/2) divergence(φ, weights)
    gap: np.ndarray  # ‖u − u*‖² + ‖v − u*‖² ≤ gap, a sum over pixels, with rounding allowed for
    distance: np.ndarray  # a proved bound on the RMS of u − u*; at most sqrt(gap / pixels)
    iterations: np.ndarray
    converged: np.ndarray


def solve(
    kernels: Kernels,
    images: Array,
    alpha: ArrayLike,
    p: ArrayLike,
    tol: ArrayLike,
    *,
    source: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    start: State | None = None,
    max_iter: int = MAX_ITERATIONS,
    scaling: Scaling | None = None,
    report: Report | None = None,
) -> Solutions:
    """Minimise `‖u − images[source]‖² + alpha Σ |weights ∇u|_p` for each problem of a batch.

    `images` is (images, *shape), float32 or float64, on the device. `alpha`, `p`, `tol` and
    `source` broadcast to (count,), and `weights`, from `axis_weights`, to (count, ndim). By
    default `source` counts through the images. `start` is a `(u, dual)` like the result's, from
    any `alpha` and `p`, and is not modified. Each problem stops once its `distance <= tol`,
    and its result does not depend on the rest of the batch. A float32 problem whose `tol` is
    beyond float32's proof is finished in float64. Nothing is checked, and nothing warns.
    Given their `scaling`, the images may be of any real type.
    """
    shape = images.shape[1:]
    source = np.arange(len(images)) if source is None else np.asarray(source)
    weights = np.ones(len(shape)) if weights is None else np.asarray(weights, float)
    alpha, p, tol, source, _ = np.broadcast_arrays(
        *(np.array(values, float, ndmin=1) for values in (alpha, p, tol)), source, weights[..., 0]
    )
    count, pixels = len(alpha), math.prod(shape)
    of_images = scaling or Scaling.of(kernels, images, images.dtype)
    _require_memory(kernels, images, count, of_images.dtype)

    # An axis of one sample has no differences, and a short one should not come first.
    axes = [axis for axis, side in enumerate(shape) if side > 1] or [0]
    if shape[axes[0]] < FEW_SLICES and max(shape) >= 2 * FEW_SLICES:
        axes.sort(key=lambda axis: shape[axis] < max(shape))
    order = axes + [axis for axis in range(len(shape)) if axis not in axes]
    kept = slice(None) if axes == list(range(len(shape))) else kernels.asarray(axes)

    def arranged(stack: Array) -> Array:
        leading = stack.shape[: -len(shape)]
        return _transposed(stack, order).reshape(*leading, *[shape[k] for k in axes])

    def as_given(stack: Array) -> Array:
        stack = stack.reshape(*stack.shape[: -len(axes)], *[shape[k] for k in order])
        return _transposed(stack, np.argsort(order).tolist())

    images = arranged(images)
    if start is not None:
        start = arranged(start[0]), arranged(start[1][:, kept])

    # In scaled units the objective is `½ ‖u − f‖² + Σ |c ∇u|_p`.
    scaling = of_images[source]
    with np.errstate(over="ignore"):
        c = ((alpha / scaling.scale)[:, None] * weights[..., axes] / 2).clip(None, 1e300)
        goal = (tol / scaling.scale - scaling.rounding).clip(scaling.rounding / 2)
        # Weights beyond `4 * pixels` all leave the mean, so they need be no stronger.
        weakening = np.minimum(1, 4 * pixels / c.min(axis=1).clip(1e-300))
    c *= weakening[:, None]
    furthest = 2 * c.sum(axis=1) * (scaling.value_range > 0)  # that any pixel moves
    moves = furthest > scaling.rounding / 2
    problems = Problems(source, p, c * moves[:, None], scaling.value_range, goal)
    u, dual, progress = _solve_scaled(kernels, images, of_images, problems, start, max_iter, report)

    # Undo all of that. A problem too weak to move any pixel returns its image exactly.
    if not moves.all():
        rows = kernels.asarray(np.flatnonzero(~moves))
        u[rows], dual[rows] = images[kernels.asarray(source[~moves])].astype(u.dtype), 0
    if (weakening < 1).any():
        dual *= per_image(kernels, weakening, dual)
    if not isinstance(kept, slice):
        dual, components = kernels.xp.zeros((count, len(shape), *u.shape[1:]), u.dtype), dual
        dual[:, kept] = components
    distance = np.where(moves, progress.distance + scaling.rounding, furthest) * scaling.scale
    gap_with_rounding = (np.sqrt(progress.gap) + scaling.rounding) ** 2
    mean_gap = np.where(moves, gap_with_rounding, furthest * scaling.value_range)
    with np.errstate(over="ignore"):
        gap = pixels * mean_gap * scaling.scale * scaling.scale
    converged = distance <= tol
    return Solutions(as_given(u), as_given(dual), gap, distance, progress.iterations, converged)


def _transposed(stack: Array, order: list[int]) -> Array:
    """A view with the last axes in this order."""
    leading = stack.ndim - len(order)
    return stack.transpose(*range(leading), *(leading + axis for axis in order))


def _solve_scaled(
    kernels: Kernels,
    images: Array,
    scaling: Scaling,
    problems: Problems,
    start: State | None,
    max_iter: int,
    report: Report | None,
) -> tuple[Array, Array, Progress]:
    """Start, iterate, and go on in float64 where float32 stalls. It returns u in images' units."""

    def targets(dtype: DTypeLike) -> Array:
        return scaling.apply(kernels, kernels.tv.zeros(images.shape, dtype), images)

    def finish(batch: TVBatch, progress: Progress) -> None:
        if len(batch.shape) == 1:
            solve_lines(kernels, batch, problems, progress)
        else:
            converge(kernels, batch, problems, progress, max_iter, report)

    batch = problems.batch(kernels, targets(scaling.dtype))
    length = smoothing_length(kernels, batch.targets, problems)
    if len(batch.shape) == 1:
        inverse_tau = np.ones_like(length)
    elif start is None or max_iter < 2:  # Only iterations bring a start's φ into the ball.
        inverse_tau = start_afresh(kernels, batch, problems, length, max_iter)
    else:
        scaling[problems.source].apply(kernels, batch.u, start[0])
        copy_into(batch.dual, start[1])
        inverse_tau = warm_inverse_tau(length)
    progress = Progress.starting(inverse_tau * (length > 0))
    finish(batch, progress)
    u, dual = batch.u, batch.dual
    del batch

    stuck = (progress.distance > problems.tol) & (progress.iterations < max_iter - 1)
    if u.dtype == np.float32 and stuck.any():
        _require_memory(kernels, images, len(u), np.float64)
        progress.inverse_tau[~stuck] = 0
        # One at a time, so that each is freed before the next is made.
        dual = aligned_copy(kernels, dual, np.float64)
        u = aligned_copy(kernels, u, np.float64)
        finish(problems.batch(kernels, targets(np.float64), (u, dual)), progress)
        u = aligned_copy(kernels, u, np.float32)
        dual = aligned_copy(kernels, dual, np.float32)
    scaling[problems.source].undo(kernels, u)
    return u, dual, progress


def _require_memory(kernels: Kernels, images: Array, count: int, dtype: DTypeLike) -> None:
    """Each target is copied, and each problem holds u and φ, at most twice over."""
    needed = (len(images) + 2 * count * images.ndim) * images[0].size * np.dtype(dtype).itemsize
    require_memory(needed, f"TV_p on {images.shape[1:]}", kernels)
