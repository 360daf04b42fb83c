"""The exhaustive grid search of Liu and Schönlieb, which `learn_tvp(search=Grid())` runs.

Their *training ground* is a finite grid of (alpha, p), which gets finer with its *level* l. The
training set is denoised at its points, and the one nearest to the clean images wins. Their Theorem
3.3 bounds how much better any other parameters could be, so a wanted accuracy `epsilon` sets the
level.

Numbered equations and theorems are the paper's. As on its unit cube, norms and TV_p are means over
pixels.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lpdip.checks import whole_number
from lpdip.tv.learning.assessment import PIXELS_AT_A_TIME, Assessment, Candidate, Request, Trial
from lpdip.tv.learning.bounds import Flattening
from lpdip.tv.learning.risk import CleanError
from lpdip.tv.learning.search import usual_alpha
from lpdip.tv.learning.training_set import TrainingSet

MAX_POINTS = 200_000
MAX_WORK = 1 << 31  # Points times pixels.
DEFAULT_POINTS = 10_000
POINTS_AT_A_TIME = 64
SOLVER_FRACTION = 0.01  # Of epsilon: what the solver's inexactness may use up.
FINEST_TOL = 1e-5  # Of the images' peak, unless epsilon asks for more.
FLOAT32_INPUT = 2.0**-24  # Rounding the input moves the minimiser by no more than this: (3.120).


@dataclass(frozen=True)
class Grid:
    """The search of Liu and Schönlieb: every point of a finite training ground (Definition 3.1).

    The ground's alphas and values of 1/p are the fractions with denominators up to `level`. That
    suits the paper's units: images in [0, 1], with `spacing` one over their side.

    Parameters
    ----------
    level : int, optional
        The paper's l. By default, the least for which Theorem 3.3 proves `epsilon`, or without
        `epsilon` the greatest whose ground has about 10,000 points.
    resolution : int, optional
        The paper's K: learn from the noisy image averaged over K cells along each axis. By
        default with `epsilon`, the coarsest power of two that moves it by at most `epsilon / 4`.
    narrow : bool
        Try only the alphas of (4.6). That range is a conjecture, so nothing is proved.

    Examples
    --------
    >>> from lpdip import learn_tvp
    >>> learn_tvp([-10, 2, 98, 110], [0, 20, 80, 100], spacing=1 / 4, search=Grid(level=2)).alpha
    14.0
    """

    level: int | None = None
    resolution: int | None = None
    narrow: bool = False

    def __post_init__(self) -> None:
        for name in ("level", "resolution"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, whole_number(getattr(self, name), name))


@dataclass(frozen=True)
class Ground:
    """A range of alpha, and what Theorem 3.3 needs to know of the images, in their own units."""

    lowest: float
    highest: float  # α_U, unless narrowed
    variation: float  # TV_1
    axes: int  # the paper's N, or 1 if p is fixed

    @classmethod
    def of(cls, images: TrainingSet, p: float | None) -> Self:
        flattening = Flattening(images, np.ones(images.ndim))
        variation = float(images.variation(images.noisy, 1, 1 / images.spacing)) * images.unit
        highest = 2 * flattening.alpha(p or math.inf) * images.unit
        return cls(0.0, highest, variation, 1 if p else images.ndim)

    def bound(self, level: float) -> float:
        """(3.18): how far the ground's least error may be above the least of all.

        It is `√(range of alpha × TV_1) (1 / √l + 2 √(1 − N^(−1/√l)))`. The paper's last step needs
        a range of at least 1.
        """
        along_p = 2 * math.sqrt(-math.expm1(-math.log(self.axes) / math.sqrt(level)))
        scale = math.sqrt(max(self.highest - self.lowest, 1)) * math.sqrt(self.variation)
        return scale * (level**-0.5 + along_p)

    def level_for(self, epsilon: float) -> int:
        """The least l whose bound is within `epsilon`."""
        return _least_integer(lambda level: self.bound(level) <= epsilon)

    def size(self, level: int) -> float:
        """The number of points, to within two rows. Fractions fill a unit as Farey's do."""
        if level <= 1000:
            per_unit = len(_fractions(level, 0, 1)) - 1.0
        else:
            per_unit = 3 / math.pi**2 * level * level
        alphas = (self.highest - self.lowest) * per_unit + 2
        return alphas * (per_unit + 1 if self.axes > 1 else 1)

    def alphas(self, level: int) -> np.ndarray:
        return np.union1d(_fractions(level, self.lowest, self.highest), [self.lowest, self.highest])


def grid_search(
    assessment: Assessment, grid: Grid, p: float | None, epsilon: float | None
) -> tuple[Trial, float | None, int]:
    """The best trial, the bound that the theorem proves, and l. Errors are in internal units."""
    images, original = assessment.images, assessment.measure
    tol = max(original.precision * original.noise / 2, FINEST_TOL)
    averaged, moved = _averaged_enough(images, grid.resolution, epsilon)
    assessment.measure = CleanError(averaged)
    whole = ground = Ground.of(averaged, p)
    if grid.narrow:
        lowest, highest = (alpha * images.unit for alpha in narrow_range(assessment, p, tol))
        ground = replace(whole, lowest=min(lowest, highest), highest=highest)
    most = min(MAX_POINTS, MAX_WORK // images.pixels)
    if epsilon is not None:
        tol = min(tol, SOLVER_FRACTION * epsilon)
        left = (1 - 5 * SOLVER_FRACTION) * epsilon - 2 * moved  # by Theorem 3.9
        if left <= 0:
            raise ValueError(f"resolution={grid.resolution} loses more than epsilon allows")
        level = ground.level_for(left * images.unit)
    else:
        default = min(DEFAULT_POINTS, most)
        level = grid.level or _least_integer(lambda k: k >= 1000 or ground.size(k + 1) > default)
    if ground.size(level) > most or level > MAX_POINTS:
        raise ValueError(
            f"the grid is too large: l = {level:.6g} gives {ground.size(level):.3g} points, and the"
            f" limit for these images is {most:,}. Give a larger epsilon or a lower level, or use"
            " search='adaptive', which certifies epsilon in far fewer solves"
        )

    with np.errstate(divide="ignore"):
        p_values = [p] if p else (1 / _fractions(level, 0, 1)).tolist()
    alphas = ground.alphas(level)
    alphas = alphas[: np.searchsorted(alphas, whole.highest / 2) + 1]  # the rest give the mean too
    trials = _sweep(assessment, (alphas[alphas > 0] / images.unit).tolist(), p_values, tol)
    best = min(trials, key=lambda trial: trial.squared_error)
    floor = min(trial.error - trial.inexactness for trial in trials) - FLOAT32_INPUT - moved
    assessment.measure = original
    usual = usual_alpha(assessment, best.candidate)
    if 0 < usual * images.unit * level < 1 and best.candidate.alpha * images.unit * level < 1.5:
        warnings.warn(
            f"the grid is too coarse for these images: its least alpha above 0 is 1/{level}, and"
            f" the best may be near {usual * images.unit:.2g}. Use search='adaptive'",
            stacklevel=3,
        )
    if moved:
        [(best, _)] = assessment.solve([Request(best.candidate, tol)])
    return best, None if grid.narrow else max(floor - ground.bound(level) / images.unit, 0), level


def _sweep(
    assessment: Assessment, alphas: list[float], p_values: list[float], tol: float
) -> list[Trial]:
    """Climb through `alphas` at each p, until Lemma 2.5 shows that the rest are worse.

    A point is solved roughly at first, and to `tol` only while it may still be the best.
    """
    untouched, start = assessment.untouched(Candidate(0.0, p_values[0]))
    trials, least = [untouched], untouched.error
    at_a_time = min(max(1, PIXELS_AT_A_TIME // assessment.pixels), POINTS_AT_A_TIME)
    for first in range(0, len(p_values), at_a_time):
        rough = max(tol, untouched.contrast / 8)
        # For each p that is still worth following: the tolerance and the start of its next solve.
        latest = dict.fromkeys(p_values[first : first + at_a_time], (rough, start))
        done = 0
        while latest and (some := alphas[done : done + min(at_a_time // len(latest), done + 1)]):
            work = [Request(Candidate(alpha, p), *latest[p]) for p in latest for alpha in some]
            latest, done = {}, done + len(some)
            while work:
                results, work = zip(work, assessment.solve(work), strict=True), []
                for request, (trial, iterate) in results:
                    enough = max(tol, (trial.error - least) / 3)
                    if request.tol > tol and trial.error - trial.inexactness < least:
                        tighter = min(enough, request.tol / 2)
                        work.append(Request(request.candidate, tighter, iterate))
                        continue
                    trials.append(trial)
                    least = min(least, trial.error)
                    # By the triangle inequality, this bounds the error at all larger alphas.
                    beyond = trial.removed - trial.inexactness - FLOAT32_INPUT - untouched.error
                    if trial.candidate.alpha == some[-1] and beyond <= least:
                        latest[trial.candidate.p] = enough, iterate
    return trials


def narrow_range(assessment: Assessment, p: float | None, tol: float) -> tuple[float, float]:
    """α_L and α_R of (4.6), within a factor of two, as they hold at p = 1, 2 and ∞."""
    images, found = assessment.images, []

    def variation(stacks: list, exponent: float) -> float:
        return float(images.variation(stacks, exponent, 1 / images.spacing))

    for exponent in [p] if p else [1.0, 2.0, math.inf]:
        noisy, clean = variation(images.noisy, exponent), variation(images.clean, exponent)
        alpha, lowest = usual_alpha(assessment, Candidate(0.0, exponent)) / 32, 0.0
        start = None
        while True:
            [(trial, start)] = assessment.solve([Request(Candidate(alpha, exponent), tol, start)])
            left = variation(start.u, exponent)
            if left >= (noisy + clean) / 2:
                lowest = alpha
            if left <= clean / 2 or trial.contrast <= 2 * tol or alpha == 0:
                break
            alpha *= 2
        found.append((lowest, alpha))
    return min(low for low, _ in found), max(high for _, high in found)


def resolution_average(planes: np.ndarray, resolution: int) -> np.ndarray:
    """Definition 3.11: each of (planes, *shape) averaged over `resolution` cells an axis."""
    for axis, length in enumerate(planes.shape[1:], 1):
        cells = np.arange(length) * min(resolution, length) // length
        _, starts, counts = np.unique(cells, return_index=True, return_counts=True)
        sums = np.add.reduceat(planes.swapaxes(axis, -1), starts, axis=-1)
        planes = (sums / counts)[..., cells].swapaxes(axis, -1)
    return planes


def _averaged_enough(
    images: TrainingSet, resolution: int | None, epsilon: float | None
) -> tuple[TrainingSet, float]:
    """The images at this resolution, or that of (3.130), and how far averaging moved them."""
    kernels, longest = images.kernels, max(max(stack.shape[1:]) for stack in images.noisy)
    powers = [1 << k for k in range((longest - 1).bit_length())] if epsilon else []
    for cells in [resolution] if resolution else powers:
        stacks = [kernels.to_host(stack) for stack in images.noisy]
        stacks = [kernels.asarray(resolution_average(stack, cells)) for stack in stacks]
        moved = math.sqrt(images.mean_square(stacks, images.noisy))
        if resolution or 4 * moved <= (epsilon or 0):
            return replace(images, noisy=stacks), moved
    return images, 0.0


def _fractions(level: int, lowest: float, highest: float) -> np.ndarray:
    """The fractions in a range with denominators up to `level`. Equal ones round alike."""
    rows = (
        np.arange(math.ceil(lowest * k), math.floor(highest * k) + 1) / k
        for k in range(1, level + 1)
    )
    return np.unique(np.concatenate(list(rows)))


def _least_integer(holds: Callable[[int], bool]) -> int:
    """The least positive integer from which a condition holds, or 2**1000."""
    low, high = 0, 1
    while high < 2**1000 and not holds(high):
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
