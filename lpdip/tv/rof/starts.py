"""Choosing the first iterate and the first primal step τ, for `solver`. They affect only speed.

The choice follows the *smoothing length*: about how many pixels the result averages over. By
default the iteration starts from the noisy image. With a long length it starts from the solution on
a grid of half the size, and at a costly p from a few iterations at p = 1, 2 or ∞.
"""

import dataclasses
import math

import numpy as np

from lpdip.tv.batches import copy_into
from lpdip.tv.pyramid import coarsen, refine
from lpdip.tv.rof.iteration import Problems, Progress, converge, schedules
from lpdip_kernels import Array, Kernels
from lpdip_kernels.tv.contract import TVBatch

ROUGHNESS_SAMPLES = 4096
WIDE = 3.0  # The smoothing length, in pixels, from which a coarser grid pays.
MIN_HALVED_SIDE = 16  # A shorter axis keeps its resolution on the coarser grid.
MIN_PIXELS = 2048  # A smaller image is solved sooner than a better start is found.
EASY_ITERATIONS = 32  # At the nearest p whose projection has a closed form.
LOOSE_TOL = 0.01  # Over the weights' sum. A looser one takes too few iterations for those to pay.


def smoothing_length(kernels: Kernels, targets: Array, problems: Problems) -> np.ndarray:
    """About how many pixels each problem smooths over: its weights over the image's slopes."""
    rows = targets.reshape(len(targets), -1)
    step = rows.shape[1] // ROUGHNESS_SAMPLES | 1
    slopes = kernels.to_host(abs(rows[:, 1::step] - rows[:, :-1:step]))
    roughness = slopes.sum(axis=1, dtype=float)[problems.source] / max(slopes.shape[1], 1)
    return problems.weights.sum(axis=1) / np.maximum(roughness, problems.value_range / 100 + 1e-30)


def _cold_inverse_tau(problems: Problems, length: np.ndarray) -> np.ndarray:
    """The first 1/τ from the noisy image. Wider smoothing wants shorter primal steps."""
    return length.clip(0.5, WIDE) * np.where(problems.p == 1, 3, 1)


def warm_inverse_tau(length: np.ndarray) -> np.ndarray:
    """The first 1/τ from a start that is already near the solution."""
    return (4 * length).clip(0.5, 20)


def start_afresh(
    kernels: Kernels, batch: TVBatch, problems: Problems, length: np.ndarray, max_iter: int
) -> np.ndarray:
    """Write a first `u` and `dual` in a new batch, and return the 1/τ that suits them."""
    is_in_order = np.array_equal(problems.source, range(len(batch.targets)))
    copy_into(batch.u, batch.targets if is_in_order else batch.targets[batch.source])
    halved, wide = np.array(batch.shape) >= MIN_HALVED_SIDE, length >= WIDE
    inverse_tau = _cold_inverse_tau(problems, length)
    if math.prod(batch.shape) < MIN_PIXELS:
        return inverse_tau
    if coarsened := halved.any() and wide.any():
        _start_coarser(kernels, batch, problems, length, halved, max_iter)

    # Iterations at p = 1, 2 or ∞ cost an eighth of others, and the nearest does much the same.
    easy = dataclasses.replace(problems, p=_nearest_closed_form(problems.p))
    is_tight = problems.tol < LOOSE_TOL * problems.weights.sum(axis=1)
    eased = (easy.p != problems.p) & ~wide & is_tight & (max_iter > EASY_ITERATIONS)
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
    """Start from the solution at half the size, as information moves one pixel an iteration."""
    wide = length >= WIDE
    fine = problems[wide]
    tol = np.maximum(fine.tol, fine.value_range / 1000)
    coarse = dataclasses.replace(fine, weights=fine.weights / (1 + halved), tol=tol)
    small = coarse.batch(kernels, coarsen(batch.targets, halved))
    progress = Progress.starting(start_afresh(kernels, small, coarse, length[wide], max_iter))
    converge(kernels, small, coarse, progress, max_iter)

    rows = slice(None) if wide.all() else kernels.asarray(np.flatnonzero(wide))
    batch.u[rows] = refine(small.u, batch.shape)
    for axis in range(len(batch.shape)):
        batch.dual[rows, axis] = refine(small.dual[:, axis], batch.shape, axis)


def _nearest_closed_form(p: np.ndarray) -> np.ndarray:
    return np.where(p < 4 / 3, 1.0, np.where(p > 4, np.inf, 2.0))
