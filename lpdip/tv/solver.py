"""The primal-dual solver, for many problems at once."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lpdip.checks import require_memory
from lpdip.tv import pyramid
from lpdip.tv.iteration import Progress, converge
from lpdip_kernels import Array, Kernels
from lpdip_kernels.tv_contract import TVBatch

MOST_ITERATIONS = 100_000
WIDE = 3.0  # a smoothing length, in pixels, from which a coarser grid gives a better start
ROUGHNESS_SAMPLES = 4096


@dataclass(frozen=True, eq=False)
class Solutions:
    """One row a problem. `u` and `dual` are on the device; the rest are NumPy arrays."""

    u: Array  # (count, *shape), in the images' units and type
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
    start: tuple[Array, Array] | None = None,
    max_iter: int | None = None,
) -> Solutions:
    """Minimise `‖u − images[source]‖² + alpha Σ |weights ∇u|_p` for each problem of a batch.

    `images` is (images, *shape), float32 or float64, on the device. `alpha`, `p`, `tol` and
    `source` broadcast to (count,), and `weights`, from `axis_weights`, to (count, ndim). By
    default `source` counts through the images. `start` is a `(u, dual)` like the result's, from
    any `alpha` and `p`, and is not modified. Each problem stops once its `distance <= tol`,
    and its result does not depend on the rest of the batch. A float32 problem whose `tol` is
    beyond float32's proof is finished in float64. Nothing is checked, and nothing warns.
    """
    shape, dtype = images.shape[1:], images.dtype
    source = np.arange(len(images)) if source is None else source
    weights = np.ones(len(shape)) if weights is None else np.asarray(weights, float)
    alpha, p, tol, source, _ = np.broadcast_arrays(
        *(np.array(values, float, ndmin=1) for values in (alpha, p, tol)), source, weights[..., 0]
    )
    count = len(alpha)
    needed = (len(images) + 2 * count * (len(shape) + 1)) * math.prod(shape) * dtype.itemsize
    require_memory(needed, kernels.free_bytes(), f"TV_p on shape {shape}", kernels.device)

    # An axis of one sample has no differences.
    axes = [axis for axis, side in enumerate(shape) if side > 1] or [0]
    images = images.reshape(len(images), *(shape[axis] for axis in axes))
    if start is not None:
        dual = start[1] if len(axes) == len(shape) else start[1][:, kernels.asarray(axes)]
        start = (
            start[0].reshape(count, *images.shape[1:]),
            dual.reshape(count, -1, *images.shape[1:]),
        )

    units = _Units.of(kernels, images)
    scale, spread = units.scale[source], units.spread[source]
    with np.errstate(over="ignore"):
        c = (alpha / scale)[:, None] * weights[..., axes] / 2
    rounding = np.finfo(dtype).eps * units.peak[source] / 2  # of the result, and of the target
    # Stronger weights than this all leave the mean. Weaker ones leave the image as it is.
    c = c.clip(None, 1e300)
    weakened = np.minimum(1, 4 * math.prod(shape) / c.min(axis=1).clip(1e-300))
    c *= weakened[:, None]
    moves = (2 * c.sum(axis=1) > rounding) & (spread > 0)
    problems = _Problems(
        source,
        p,
        np.where(moves[:, None], c, 1),
        spread,
        (tol / scale - 2 * rounding).clip(rounding),
    )

    limit = MOST_ITERATIONS if max_iter is None else max_iter
    u, dual, progress = _solve_in_units(kernels, images, units, problems, moves, start, limit)
    still = np.flatnonzero(~moves)
    if still.size:
        u[kernels.asarray(still)] = images[kernels.asarray(source[still])]
        dual[kernels.asarray(still)] = 0
    if (weakened < 1).any():
        dual *= _columns(kernels, weakened, dual)
    if len(axes) < len(shape):
        dual, kept = kernels.xp.zeros((count, len(shape), *dual.shape[2:]), dtype), dual
        dual[:, kernels.asarray(axes)] = kept

    pixels, reach = math.prod(shape), 2 * c.sum(axis=1) * (spread > 0)
    distance = np.where(moves, progress.distance + 2 * rounding, reach) * scale
    root_gap = np.where(
        moves, np.sqrt(progress.gap / pixels) + 2 * rounding, np.sqrt(reach * spread)
    )
    with np.errstate(over="ignore"):
        gap = pixels * (root_gap * scale) ** 2
    u, dual = u.reshape(count, *shape), dual.reshape(count, len(shape), *shape)
    return Solutions(u, dual, gap, distance, progress.iterations, distance <= tol)


@dataclass(frozen=True)
class _Units:
    """For each image, a power of two and then an offset that bring it near zero, within ±2."""

    scale: np.ndarray
    offset: np.ndarray
    spread: np.ndarray
    peak: np.ndarray

    @classmethod
    def of(cls, kernels: Kernels, images: Array) -> _Units:
        rows, most = images.reshape(len(images), -1), np.finfo(images.dtype).maxexp - 2
        low, high = (kernels.to_host(end(axis=1)).astype(float) for end in (rows.min, rows.max))
        peak = np.maximum(high, -low)
        scale = np.ldexp(1.0, np.frexp(peak)[1].clip(-most, most))
        if peak.max() > 1e290:  # the sum would overflow
            mean = kernels.to_host((rows / _columns(kernels, scale, rows)).mean(axis=1))
        else:
            mean = kernels.to_host(rows.mean(axis=1, dtype=np.float64)) / scale
        offset = mean.astype(images.dtype).astype(float)
        return cls(scale, offset, high / scale - low / scale, np.maximum(peak / scale, 0.5))

    def convert(self, kernels: Kernels, out: Array, values: Array, source: np.ndarray) -> Array:
        kernels.xp.multiply(values, _columns(kernels, 1 / self.scale[source], out), out=out)
        out -= _columns(kernels, self.offset[source], out)
        return out

    def restore(self, kernels: Kernels, values: Array, source: np.ndarray) -> None:
        values += _columns(kernels, self.offset[source], values)
        values *= _columns(kernels, self.scale[source], values)


@dataclass(frozen=True)
class _Problems:
    """One row a problem, on the host and in working units."""

    source: np.ndarray
    p: np.ndarray
    weights: np.ndarray
    spread: np.ndarray
    tol: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> _Problems:
        return _Problems(*(values[rows] for values in vars(self).values()))

    def batch(self, kernels: Kernels, targets: Array) -> TVBatch:
        count, shape, dtype = len(self.p), targets.shape[1:], targets.dtype
        return TVBatch(
            targets,
            kernels.asarray(self.source, np.int64),
            self.p,
            kernels.asarray(self.weights, dtype),
            rates=kernels.xp.zeros((count, 4), dtype),
            u=kernels.tv.zeros((count, *shape), dtype),
            dual=kernels.tv.zeros((count, len(shape), *shape), dtype),
        )


def _solve_in_units(
    kernels: Kernels,
    images: Array,
    units: _Units,
    problems: _Problems,
    moves: np.ndarray,
    start: tuple[Array, Array] | None,
    max_iter: int,
) -> tuple[Array, Array, Progress]:
    def targets(dtype: np.dtype) -> Array:
        out = kernels.tv.zeros(images.shape, dtype)
        return units.convert(kernels, out, images, np.arange(len(images)))

    batch = problems.batch(kernels, targets(images.dtype))
    length = _smoothing_length(kernels, batch, problems) * moves
    if start is None:
        pace = _start_afresh(kernels, batch, problems, length, max_iter)
    else:
        units.convert(kernels, batch.u, start[0], problems.source)
        batch.dual[...], pace = start[1], _warm_pace(length)
        if len(batch.shape) > 1:
            kernels.tv.project(batch)()
    progress = Progress.starting(pace * moves, np.zeros(len(pace), int))
    converge(kernels, batch, progress, problems.tol, problems.spread, max_iter)
    u, dual = batch.u, batch.dual
    del batch

    stuck = (progress.distance > problems.tol) & (progress.iterations < max_iter - 1)
    if u.dtype == np.float32 and stuck.any():
        rest, rows = problems[stuck], kernels.asarray(np.flatnonzero(stuck))
        finer = rest.batch(kernels, targets(np.dtype(float)))
        finer.u[...], finer.dual[...] = u[rows], dual[rows]
        more = Progress.starting(progress.pace[stuck], progress.iterations[stuck])
        converge(kernels, finer, more, rest.tol, rest.spread, max_iter)
        u[rows], dual[rows] = finer.u, finer.dual
        for name, values in vars(more).items():
            getattr(progress, name)[stuck] = values
    units.restore(kernels, u, problems.source)
    return u, dual, progress


def _smoothing_length(kernels: Kernels, batch: TVBatch, problems: _Problems) -> np.ndarray:
    """About how far each problem spreads a pixel's value: its weights over the image's slopes."""
    rows = batch.targets.reshape(len(batch.targets), -1)
    step = rows.shape[1] // ROUGHNESS_SAMPLES | 1
    slopes = abs(rows[:, 1::step] - rows[:, :-1:step])
    roughness = kernels.to_host(slopes.sum(axis=1))[problems.source] / max(slopes.shape[1], 1)
    return problems.weights.sum(axis=1) / np.maximum(roughness, problems.spread / 100 + 1e-30)


def _warm_pace(length: np.ndarray) -> np.ndarray:
    return (4 * length).clip(0.5, 20)


def _start_afresh(
    kernels: Kernels, batch: TVBatch, problems: _Problems, length: np.ndarray, max_iter: int
) -> np.ndarray:
    """Write a first `u` and `dual`, and return the pace that suits them."""
    kernels.xp.take(batch.targets, batch.source, axis=0, out=batch.u)
    halved, wide = pyramid.halved_axes(batch.shape), length >= WIDE
    pace = length.clip(0.5, WIDE)
    if len(batch.shape) == 1 or not halved.any() or not wide.any():
        return pace

    # Information moves one pixel an iteration, and a coarser grid has fewer to cross.
    fine = problems[wide]
    coarse = dataclasses.replace(fine, weights=fine.weights / (1 + halved))
    small = coarse.batch(kernels, pyramid.coarsen(batch.targets, halved))
    progress = Progress.starting(
        _start_afresh(kernels, small, coarse, length[wide], max_iter), np.zeros(wide.sum(), int)
    )
    tol = np.maximum(2 * coarse.tol, coarse.spread / 1000)
    converge(kernels, small, progress, tol, coarse.spread, max_iter)
    rows = kernels.asarray(np.flatnonzero(wide))
    batch.u[rows] = pyramid.refine(small.u, batch.shape)
    for axis in range(len(batch.shape)):
        batch.dual[rows, axis] = pyramid.refine(small.dual[:, axis], batch.shape, axis)
    kernels.tv.project(batch)()
    return np.where(wide, _warm_pace(length), pace)


def _columns(kernels: Kernels, values: np.ndarray, like: Array) -> Array:
    """One value for each row of `like`, ready to broadcast."""
    return kernels.asarray(values.reshape(-1, *[1] * (like.ndim - 1)), like.dtype)
