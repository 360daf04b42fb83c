"""Learning the parameters of TV_p denoising from examples."""

import math
import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import executors
from lpdip.checks import generator, positive_number, require_memory
from lpdip.sensor import Noise
from lpdip.tv.checks import checked_p, checked_skew, checked_spacing
from lpdip.tv.learning.assessment import Assessment, Trial
from lpdip.tv.learning.certificate import certify, finest_epsilon
from lpdip.tv.learning.fit import Fit
from lpdip.tv.learning.grid import Grid, grid_search
from lpdip.tv.learning.risk import (
    CleanError,
    UnbiasedRisk,
    channel_correlation,
    deviations,
    noise_of,
)
from lpdip.tv.learning.search import adaptive_search
from lpdip.tv.learning.training_set import Stacks, TrainingSet, checked_images, require_pairs
from lpdip.tv.norms import total_variation
from lpdip_kernels import Array, open_kernels

BYTES_A_PIXEL = {"clean": 110, "alone": 180, "proof": 1400}  # The peaks on large images.


def learn_tvp(
    noisy: ArrayLike | Sequence[ArrayLike],
    clean: ArrayLike | Sequence[ArrayLike] | None = None,
    p: float | None = None,
    epsilon: float | None = None,
    search: str | Grid = "adaptive",
    sigma: Noise | ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    skew: ArrayLike | str | None = None,
    channel_axis: int | None = None,
    rng: Any = None,
    device: str = "auto",
    executor: Executor | None = None,
    progress: bool = False,
) -> Fit:
    """Find the `alpha` and `p` with which `denoise_tvp(noisy)` comes nearest to `clean`.

    This is the bilevel scheme T of Liu and Schönlieb, or their scheme B if `p` is given.

    Parameters
    ----------
    noisy, clean : array_like or list of arrays
        One pair of images or many, with any number of axes. Pairs may differ in shape, and every
        pixel counts alike. Without `clean`, the error is Stein's unbiased estimate.
    p : float, optional
        Keep this p, from 1 to `numpy.inf`.
    epsilon : float, optional
        Prove that no `(alpha, p)` gives an RMS error more than this below the fit's. The proof
        is for the given `p`, if there is one, and for the fit's skew. It needs `clean`.
    search : {"adaptive", "grid"} or Grid
        A global search in at most 80 solves, and then branch and bound if `epsilon` is given; or
        the paper's exhaustive grid.
    sigma : float, array_like or Noise, optional
        Without `clean`: the noise's standard deviation, one for each channel, a map of them, or a
        `Noise`. By default `estimate_noise` finds it in each image.
    spacing, channel_axis
        As in `denoise_tvp`.
    skew : sequence of float or "learn", optional
        Weights as in `denoise_tvp`, or "learn" to search for weights that add up to 1.
    rng : int or numpy.random.Generator, optional
        Seeds the estimate of the error. With `clean`, nothing is random.
    device : {"auto", "cpu", "cuda", "cuda:n"}
    executor : concurrent.futures.Executor, optional
        Threads, processes or a cluster to share the solves. The result is the same.
    progress : bool
        Count the solves on stderr, if it is a terminal.

    Returns
    -------
    Fit
        `alpha`, `p`, `skew`, `error`, `lower_bound`, `solves` and `plot()`.

    Warns
    -----
    UserWarning
        If `noisy` does not vary more than `clean`, so that the best alpha may be 0.

    References
    ----------
    Liu and Schönlieb, "Learning optimal orders of the underlying Euclidean norm in total variation
    image denoising".

    Examples
    --------
    The error has a local minimum at 5, which the search passes.

    >>> fit = learn_tvp([-10, 2, 98, 110], [0, 20, 80, 100], spacing=1 / 4, epsilon=0.1)
    >>> round(fit.alpha, 1), round(fit.error, 1), fit.lower_bound >= 9.9
    (14.0, 10.0, True)
    """
    noisy_images = checked_images(noisy, "noisy", channel_axis)
    clean_images = [] if clean is None else checked_images(clean, "clean", channel_axis)
    if clean is not None:
        require_pairs(noisy_images, clean_images)
    ndim = noisy_images[0].ndim - 1
    p = None if p is None else checked_p(p)
    epsilon = None if epsilon is None else positive_number(epsilon, "epsilon")
    spacing, rng = checked_spacing(spacing, ndim), generator(rng)
    weights, learn_skew = _checked_skew(skew, ndim)
    grid = _checked_search(search, epsilon, skew)
    if clean is None and (grid or epsilon):
        raise ValueError(f"{'epsilon' if epsilon else 'the grid search'} needs a clean image")
    if clean is not None and sigma is not None:
        raise ValueError("sigma is for learning without a clean image; give sigma or clean")
    executors.start(executor)

    from tqdm import tqdm  # It is slow to import, and `denoise_tvp` does not need it.

    counter = tqdm(desc="learning", unit=" solves", leave=False, disable=None if progress else True)
    with counter, open_kernels(device, like=noisy_images[0]) as kernels:
        job = "alone" if clean is None else "proof" if epsilon and not grid else "clean"
        pixels = sum(image.size for image in noisy_images)
        what = f"learning from all {pixels:,} samples, rather than from crops,"
        require_memory(pixels * BYTES_A_PIXEL[job], what, kernels)
        images = TrainingSet.of(kernels, noisy_images, clean_images, spacing)
        p = images.order(p)
        measure = _risk(images, noisy_images, sigma, rng) if clean is None else CleanError(images)
        assessment = Assessment(measure, executor, counter.update, device)
        bound = level = None
        if epsilon and not grid:
            _require_within_reach(epsilon, finest_epsilon(assessment, p) * images.unit)
        if clean is not None:
            _warn_of_odd_pairs(images, p, weights)
        scaled = epsilon and epsilon / images.unit
        if grid:
            best, bound, level = grid_search(assessment, grid, p, scaled)
        else:
            best = adaptive_search(assessment, p, weights, learn_skew)
            if scaled:
                best, bound = certify(assessment, best.candidate, p, scaled)
    return _fit(assessment, best, bound, level)


def _risk(images: TrainingSet, given: list[Array], sigma: Any, rng: Any) -> UnbiasedRisk:
    pairs = [(noise_of(channels, sigma), channels) for channels in given]
    correlations = [channel_correlation(noise.correlation, len(x)) for noise, x in pairs]
    return UnbiasedRisk(images, [deviations(noise, x, x) for noise, x in pairs], correlations, rng)


def _fit(assessment: Assessment, best: Trial, bound: float | None, level: int | None) -> Fit:
    unit, (alpha, p, skew) = assessment.images.unit, best.candidate
    rows = [(*trial.candidate[:2], trial.error) for trial in assessment.trials]
    return Fit(
        alpha=alpha * unit,
        p=p,
        skew=skew,
        error=best.error * unit,
        lower_bound=None if bound is None else bound * unit,
        solves=assessment.solves,
        sigma=None if assessment.images.clean else assessment.measure.noise * unit,
        level=level,
        trials=np.array(rows) * [unit, 1, unit],
    )


def _require_within_reach(epsilon: float, finest: float) -> None:
    if epsilon < finest:
        raise ValueError(f"epsilon={epsilon:g} is too small; the limit here is {finest:.2g}")


def _checked_skew(skew: Any, ndim: int) -> tuple[tuple[float, ...] | None, bool]:
    """The fixed weights, and whether to learn them instead."""
    if isinstance(skew, str | bool):
        if skew not in ("learn", True):
            raise ValueError(f"skew must be one weight an axis, or 'learn'; got {skew!r}")
        return None, True
    return None if skew is None else tuple(checked_skew(skew, ndim).tolist()), False


def _checked_search(search: Any, epsilon: float | None, skew: Any) -> Grid | None:
    if not isinstance(search, Grid):
        if str(search).lower() not in ("adaptive", "grid"):
            raise ValueError(f"search must be 'adaptive', 'grid' or a Grid, not {search!r}")
        if search.lower() == "adaptive":
            return None
        search = Grid()
    if skew is not None:
        raise ValueError("the grid search has no skew; use search='adaptive'")
    if epsilon and search.level:
        raise ValueError("epsilon sets the grid's level; give one or the other")
    if epsilon and search.narrow:
        raise ValueError("a narrow grid rests on a conjecture, and cannot prove epsilon")
    return search


def _warn_of_odd_pairs(images: TrainingSet, p: float | None, skew: ArrayLike | None) -> None:
    def variation(stacks: Stacks, order: float) -> float:
        sums = (total_variation(x, order, images.spacing, skew, channel_axis=0) for x in stacks)
        return sum(sums) * images.unit

    least, most = (
        pick(variation(stacks, order) for order in ([p] if p else [1.0, math.inf]))
        for pick, stacks in ((min, images.noisy), (max, images.clean))
    )
    if least <= most:
        norms = f"at p = {p:g}" if p else "at every p: TV_∞(noisy) > TV_1(clean)"
        warnings.warn(
            f"condition (2.33) fails. It asks that the noisy image vary more than the clean one"
            f" {norms}, but their total variations are {least:.4g} and {most:.4g}. The fit is still"
            " the best found, but smoothing is not sure to help, and alpha may be 0. The noise is"
            " weak beside the image's own detail, or noisy and clean are swapped",
            stacklevel=3,
        )
    means = [x.mean(axis=tuple(range(1, x.ndim)), keepdims=True) for x in images.clean]
    offset = images.mean_square(
        [np.broadcast_to(m, x.shape) for m, x in zip(means, images.clean, strict=True)]
    )
    variance = images.mean_square(images.clean) - offset
    if offset > variance + images.mean_square(images.noisy):
        warnings.warn(
            f"the means of noisy and clean differ by {math.sqrt(offset) * images.unit:.4g}, more"
            " than the images vary, and denoising keeps the mean. Are they in the same units?",
            stacklevel=3,
        )
