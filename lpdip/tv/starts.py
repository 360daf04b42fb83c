"""Where the iteration starts, and with what step: the image, a coarser grid or an easier p."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from lpdip.tv.iteration import Problems, Progress, converge, schedules
from lpdip.tv.slabs import Slab, copy_into, in_slabs
from lpdip_kernels import Array, Kernels
from lpdip_kernels.tv.contract import TVBatch

ROUGHNESS_SAMPLES = 4096
WIDE = 3.0  # the smoothing length from which a coarser grid pays
SHORTEST_HALVED, FEWEST_PIXELS = 16, 2048
EASY_ITERATIONS = 32
ROUGH = 0.01  # a tol, over the weights' sum, that takes too few iterations for that start to pay


def smoothing_length(kernels: Kernels, targets: Array, problems: Problems) -> np.ndarray:
    """About how many pixels each problem smooths over: its weights over the image's slopes."""
    rows = targets.reshape(len(targets), -1)
    step = rows.shape[1] // ROUGHNESS_SAMPLES | 1
    slopes = kernels.to_host(abs(rows[:, 1::step] - rows[:, :-1:step]))
    roughness = slopes.sum(axis=1, dtype=float)[problems.source] / max(slopes.shape[1], 1)
    return problems.weights.sum(axis=1) / np.maximum(roughness, problems.spread / 100 + 1e-30)


def _cold_inverse_tau(problems: Problems, length: np.ndarray) -> np.ndarray:
    return length.clip(0.5, WIDE) * np.where(problems.p == 1, 3, 1)


def warm_inverse_tau(length: np.ndarray) -> np.ndarray:
    return (4 * length).clip(0.5, 20)


def start_afresh(
    kernels: Kernels, batch: TVBatch, problems: Problems, length: np.ndarray, max_iter: int
) -> np.ndarray:
    """Write a first `u` and `dual` in a new batch, and return the 1/τ that suits them."""

    def copy_targets(slab: Slab) -> None:
        batch.u[slab] = batch.targets[batch.source[slab[0]], slab[1]]

    if np.array_equal(problems.source, range(len(batch.targets))):
        copy_into(batch.u, batch.targets)  # without the temporary copy of an index
    else:
        in_slabs(copy_targets, batch.u)
    halved, wide = np.array(batch.shape) >= SHORTEST_HALVED, length >= WIDE
    inverse_tau = _cold_inverse_tau(problems, length)
    if math.prod(batch.shape) < FEWEST_PIXELS:
        return inverse_tau
    if coarsened := halved.any() and wide.any():
        _start_coarser(kernels, batch, problems, length, halved, max_iter)

    # Iterations at p = 1, 2 or ∞ cost an eighth of others, and the nearest does much the same.
    easy = dataclasses.replace(problems, p=_nearest_closed_form(problems.p))
    is_long = (problems.tol < ROUGH * problems.weights.sum(axis=1)) & (max_iter > EASY_ITERATIONS)
    eased = (easy.p != problems.p) & ~wide & is_long
    if eased.any():
        table = schedules(easy, _cold_inverse_tau(easy, length) * eased)
        table = kernels.asarray(table, batch.u.dtype)
        kernels.tv.iterate(dataclasses.replace(batch, p=easy.p, schedules=table), EASY_ITERATIONS)()
    return np.where(eased | wide & coarsened, warm_inverse_tau(length), inverse_tau)


def _start_coarser(
    kernels: Kernels,
    batch: TVBatch,
    problems: Problems,
    length: np.ndarray,
    halved: np.ndarray,
    max_iter: int,
) -> None:
    """Information moves one pixel an iteration, and a coarser grid has fewer to cross."""
    wide = length >= WIDE
    fine = problems[wide]
    tol = np.maximum(fine.tol, fine.spread / 1000)
    coarse = dataclasses.replace(fine, weights=fine.weights / (1 + halved), tol=tol)
    small = coarse.batch(kernels, coarsen(batch.targets, halved))
    progress = Progress.starting(start_afresh(kernels, small, coarse, length[wide], max_iter))
    converge(kernels, small, coarse, progress, max_iter)

    rows = slice(None) if wide.all() else kernels.asarray(np.flatnonzero(wide))
    batch.u[rows] = refine(small.u, batch.shape)
    for axis in range(len(batch.shape)):
        batch.dual[rows, axis] = refine(small.dual[:, axis], batch.shape, axis)
    kernels.tv.project(batch)()


def _nearest_closed_form(p: np.ndarray) -> np.ndarray:
    return np.where(p < 4 / 3, 1.0, np.where(p > 4, np.inf, 2.0))


def filled(values: Array, present: Array) -> Array:
    """(count, *shape), with each hole set to the mean of the smallest block that is not empty.

    `present` is the share of each sample that is known, and `values` is already multiplied by it.
    """
    known, halved = present > 0, np.array(values.shape[1:]) > 1
    means = values / np.where(known, present, 1)
    if not halved.any() or known.all():
        return means
    coarse = filled(coarsen(values, halved), coarsen(present, halved))
    return np.where(known, means, refine(coarse, values.shape[1:]))


def coarsen(images: Array, halved: np.ndarray) -> Array:
    """The means of pairs along the `halved` axes of (count, *shape). An odd last sample stays."""
    for axis in (np.flatnonzero(halved) + 1).tolist():
        coarse = images[_along(axis, 0, None, 2)].copy()
        paired = coarse[_along(axis, 0, images.shape[axis] // 2)]
        paired += images[_along(axis, 1, None, 2)]
        paired *= 0.5
        images = coarse
    return images


def refine(coarse: Array, shape: tuple[int, ...], flow_axis: int | None = None) -> Array:
    """(count, *shape) by repeating samples. A dual component is interpolated along its own axis."""
    for axis, side in reversed(list(enumerate(shape, 1))):
        if side == coarse.shape[axis]:
            continue
        fine = np.empty_like(coarse, shape=(*coarse.shape[:axis], side, *coarse.shape[axis + 1 :]))
        even = fine[_along(axis, 0, None, 2)]
        even[...], fine[_along(axis, 1, None, 2)] = coarse, coarse[_along(axis, 0, side // 2)]
        if axis - 1 == flow_axis:
            even[_along(axis, 1, None)] += coarse[_along(axis, 0, -1)]
            even *= 0.5
        coarse = fine
    return coarse


def _along(axis: int, *bounds: int | None) -> tuple[slice, ...]:
    return (slice(None),) * axis + (slice(*bounds),)
