"""Local searches for the alpha, p and skew (the norm's weights by axis) with the least error.

`adaptive_search` is `learn_tvp`'s default. It scans alpha in octaves, follows each promising
minimum across p, and refines it by Newton steps on fitted quadratics. `quick_search` is the cheaper
one that a denoiser runs for itself. Each evaluation denoises the training set, through an
`Assessment`.

A `Point` is `(strength, 1/p, *logits of the skew)`. The strength is `log(alpha / usual_alpha)`.
That allows for how the norm changes with p and the skew, so the best strength hardly depends on
them.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from lpdip.tv.learning.assessment import (
    PIXELS_AT_A_TIME,
    Assessment,
    Candidate,
    Iterate,
    Request,
    Trial,
)
from lpdip.tv.norms import lp_norm

MAX_SOLVES = 80  # And as many again for each free weight of the skew.
OCTAVE = math.log(2)
MAX_OCTAVES = 20
USUAL_STRENGTH = 1.75  # In standard deviations of the noise. It is the best for most photographs.
SKEW_LIMIT = 4.0  # On the logits: the family of norms is compact only if no weight nears zero.
RIVAL = 1.1  # A local minimum with up to this multiple of the least error may yet win.
PLATEAU_BISECTIONS = 4
SHRINK = 3  # The ratio between one stencil's size and the next's.
QUICK_INVERSES = (0.5, 1.0, 0.0)  # Of the values of p whose solves are several times as quick.
SLOW_P_GAIN = 0.002  # Of the squared error, or 0.01 dB: the least that is worth a slower p.

Point = tuple[float, ...]


def adaptive_search(
    assessment: Assessment, p: float | None, skew: tuple[float, ...] | None, learn_skew: bool
) -> Trial:
    """The best trial, with `p` free if it is None."""
    search = _Search(assessment, assessment.images.order(p), skew, learn_skew)
    untouched, _ = assessment.untouched(search.candidate(search.origin))
    if assessment.measure.noise == 0 or untouched.contrast == 0:
        return untouched
    for point in search.scan_alpha():
        search.refine(search.best_across_p(point))
    best = search.trials[min(search.trials, key=search.score)]
    return best if best.squared_error < untouched.squared_error else untouched


def quick_search(
    assessment: Assessment, p: float | None, skew: tuple[float, ...] | None
) -> tuple[float, Candidate]:
    """The least squared error, and where it is.

    It finds the nearest minimum along alpha at p = 1, 2 and ∞, and fits parabolas between those.
    """
    search = _Search(assessment, None, skew, learn_skew=False)
    p = assessment.images.order(p)
    untouched, _ = assessment.untouched(Candidate(0.0, p or 2.0, skew))
    if assessment.measure.noise == 0 or untouched.contrast == 0:
        return untouched.squared_error, untouched.candidate
    inverses = [1 / p] if p and 1 / p in QUICK_INVERSES else QUICK_INVERSES
    minima: list[tuple[float, float]] = []  # The score and the strength, at each p.
    for inverse_p in inverses:
        point = (minima[0][1] if minima else 0.0, inverse_p)
        # p = ∞ is the slowest and seldom the best, so one poor trial is enough.
        is_poor = minima and not inverse_p and search.measure([point])[0] > min(minima)[0]
        minima.append((search.score(point), point[0]) if is_poor else search.descend_alpha(point))
    scores, strengths = np.polyfit(inverses, minima, len(inverses) - 1).T
    if min(trial.squared_error for trial in search.trials.values()) >= untouched.squared_error:
        return untouched.squared_error, untouched.candidate
    choices = np.linspace(0, 1, 101) if p is None else np.array([1 / p])
    errors = np.polyval(scores, choices)
    is_slow = ~np.isin(choices, QUICK_INVERSES)
    inverse_p = float(choices[(errors + SLOW_P_GAIN * abs(errors) * is_slow).argmin()])
    best = search.candidate((float(np.polyval(strengths, inverse_p)), inverse_p))
    return float(errors.min()), best._replace(p=p or best.p)


def usual_alpha(assessment: Assessment, norm: Candidate) -> float:
    """The best alpha for most photographs, within a factor of two."""
    axes = assessment.images.long_axes
    gradients = np.random.default_rng(0).normal(size=(len(axes), 256))
    weights = assessment.weights(norm) * (axes | ~axes.any())
    typical = lp_norm(gradients * weights[:, None], norm.p).mean()
    return float(USUAL_STRENGTH * assessment.measure.noise / typical)


class _Search:
    """The points that have been tried, and the moves of both searches."""

    def __init__(
        self,
        assessment: Assessment,
        p: float | None,
        skew: tuple[float, ...] | None,
        learn_skew: bool,
    ) -> None:
        self.assessment, self.p, self.skew = assessment, p, skew
        self.precision = assessment.measure.precision
        axes = assessment.images.long_axes
        logits = len(axes) - 1 if learn_skew and axes.sum() > 1 else 0
        self.origin: Point = (0.0, 1 / (p or 2), *[0.0] * logits)
        self.free = np.flatnonzero([True, p is None, *[True] * logits])
        self.steps = np.array([OCTAVE / 3, 1 / 6, *[1.0] * logits])
        self.lowest = np.array([-np.inf, 0, *[-SKEW_LIMIT] * logits])
        self.highest = np.array([np.inf, 1, *[SKEW_LIMIT] * logits])
        self.max_solves = MAX_SOLVES * (1 + logits)
        self.trials: dict[Point, Trial] = {}
        self.starts: dict[Point, Iterate] = {}

    def candidate(self, point: Point) -> Candidate:
        strength, inverse_p, *logits = point
        weights = np.exp([*logits, 0.0])
        skew = tuple((weights / weights.sum()).tolist()) if logits else self.skew
        norm = Candidate(0.0, self.p or (1 / inverse_p if inverse_p else math.inf), skew)
        return norm._replace(alpha=usual_alpha(self.assessment, norm) * math.exp(strength))

    @property
    def least_error(self) -> float:
        noise = self.assessment.measure.noise
        return min([noise, *(trial.error for trial in self.trials.values())])

    @property
    def tol(self) -> float:
        """The accuracy to ask of the solver: a small fraction of the least error so far."""
        noise = self.assessment.measure.noise
        return self.precision * (max(self.least_error, noise / 8) if self.trials else noise / 2)

    def affords(self, trials: int) -> bool:
        return self.assessment.solves + trials <= self.max_solves

    def measure(self, points: Sequence[Point], tol: float | None = None) -> np.ndarray:
        """The score of each point. A new one is solved from its nearest neighbour."""
        new = [point for point in dict.fromkeys(points) if point not in self.trials]
        requests = [Request(self.candidate(x), tol or self.tol, self.nearest(x)) for x in new]
        for point, (trial, iterate) in zip(new, self.assessment.solve(requests), strict=True):
            self.trials[point], self.starts[point] = trial, iterate
            if len(self.starts) > max(1, PIXELS_AT_A_TIME // self.assessment.pixels):
                del self.starts[max(self.starts, key=self.score)]
        return np.array([self.score(point) for point in points])

    def score(self, point: Point) -> float:
        """The squared error, plus a penalty on leaving p = 2 if that error is only an estimate."""
        caution = self.assessment.measure.caution * (point[1] - self.origin[1]) ** 2
        return self.trials[point].squared_error + caution

    def nearest(self, point: Point) -> Iterate | None:
        if not self.starts:
            return None
        offsets = (np.array(list(self.starts)) - point) / self.steps
        return list(self.starts.values())[np.linalg.norm(offsets, axis=1).argmin()]

    def scan_alpha(self) -> list[Point]:
        """The local minima along alpha that may be global, best first."""
        noise = self.assessment.measure.noise

        def at(octaves: float) -> Point:
            return (octaves * OCTAVE, *self.origin[1:])

        self.measure([at(-1), at(0), at(1)])
        # By Lemma 2.5, a smaller alpha removes less and a larger one more, and the error is at
        # least the difference between what is removed and the noise.
        for direction in (1, -1):
            for octave in range(direction, direction * MAX_OCTAVES, direction):
                last, least = self.trials[at(octave)], self.least_error
                hopeless = direction * (last.removed - noise) >= least - self.tol / 10
                if hopeless or (direction > 0 and self.is_flat(at(octave))):
                    break
                self.measure([at(octave + direction)], self.tol + (last.error - least) / 4)
        self.measure(
            [
                _midpoint(*pair)
                for pair in itertools.pairwise(sorted(self.trials))
                if min(self.trials[point].error for point in pair) <= RIVAL * self.least_error
            ][: MAX_SOLVES // 10]
        )
        self.approach_plateau()
        line = sorted(self.trials)
        scores = [math.inf, *map(self.score, line), math.inf]
        minima = [x for k, x in enumerate(line) if scores[k] > scores[k + 1] <= scores[k + 2]]
        best, *others = sorted(minima, key=self.score)
        return [best, *(x for x in others if self.trials[x].error < RIVAL * self.least_error)]

    def approach_plateau(self) -> None:
        """Close in on where the image turns flat, since a narrow dip often comes just before."""
        for _ in range(PLATEAU_BISECTIONS):
            line = sorted(self.trials)
            edge = next((k for k, x in enumerate(line) if self.is_flat(x)), 0)
            if not edge or self.trials[line[edge]].error > RIVAL * self.least_error:
                return
            self.measure([_midpoint(*line[edge - 1 : edge + 1])])

    def is_flat(self, point: Point) -> bool:
        return self.trials[point].contrast <= 2 * self.tol

    def best_across_p(self, point: Point) -> Point:
        """The best point in the valley through `point`, from five values of p."""
        rows = [
            _alpha_neighbours((point[0], inverse_p, *point[2:]), OCTAVE / 2)
            for inverse_p in (0.0, 0.25, 0.5, 0.75, 1.0)
        ]
        if self.p is not None or not self.affords(3 * len(rows)):
            return point
        scores = self.measure(list(itertools.chain(*rows))).reshape(-1, 3)
        return min(map(_parabola_minimum, rows, scores))[1]

    def descend_alpha(self, point: Point) -> tuple[float, float]:
        """The score and the strength of the nearest minimum along alpha."""
        for _ in range(4 * MAX_OCTAVES):
            # No parabola would fit a wider row.
            scores = self.measure(row := _alpha_neighbours(point, OCTAVE / 4))
            point = row[scores.argmin()]
            if point is row[1] or self.is_flat(point):
                break
        score, point = _parabola_minimum(row, scores)
        return score, point[0]

    def refine(self, point: Point) -> None:
        """Descend from `point` by fitting quadratics to ever smaller stencils."""
        # The stencil is the centre, and a step each way along each free axis and each pair of them.
        # `terms` are the monomials of a quadratic at those offsets.
        axes = np.eye(len(self.free))
        pairs = list(itertools.combinations_with_replacement(range(len(axes)), 2))
        arms = np.array([axes[i] + (i != j) * axes[j] for i, j in pairs])
        stencil = np.concatenate([0 * arms[:1], arms, -arms])
        terms = np.column_stack(
            [np.ones(len(stencil)), stencil, *(stencil[:, i] * stencil[:, j] for i, j in pairs)]
        )
        lowest, highest, steps = (x[self.free] for x in (self.lowest, self.highest, self.steps))

        def moved(coordinates: np.ndarray) -> Point:
            whole = np.array(point)
            whole[self.free] = np.where(abs(coordinates) < 1e-9, 0, coordinates).round(12)
            return tuple(whole.tolist())

        while self.affords(len(stencil) + 1):
            known = len(self.trials)
            centre = np.clip(np.array(point)[self.free], lowest + steps, highest - steps)
            around = [moved(centre + steps * offset) for offset in stencil]
            scores, best = self.measure(around), min(self.trials, key=self.score)
            if any(map(self.is_flat, around)) and not self.is_flat(best):
                point, steps = best, steps / SHRINK  # no quadratic fits across the plateau's edge
                continue
            fitted = np.linalg.lstsq(terms, scores - scores[0], rcond=None)[0]
            upper = np.zeros_like(axes)
            upper[tuple(zip(*pairs, strict=True))] = fitted[1 + len(axes) :]
            limits = np.clip([(lowest - centre) / steps, (highest - centre) / steps], -2, 2)
            move = _newton_step(fitted[1 : 1 + len(axes)], upper + upper.T, *limits)
            point = moved(np.clip(centre + steps * move, lowest, highest))
            if np.ptp(scores) < self.tol**2 / self.precision * SHRINK:
                break
            if abs(move).max() < 2 or len(self.trials) == known:  # arrived, or going in circles
                steps = steps / SHRINK
        if self.affords(1):
            self.measure([point])


def _alpha_neighbours(point: Point, step: float) -> list[Point]:
    """`point` between its neighbours along alpha."""
    return [(round(point[0] / step + k, 9) * step, *point[1:]) for k in (-1, 0, 1)]


def _parabola_minimum(row: Sequence[Point], scores: np.ndarray) -> tuple[float, Point]:
    """The least score of a parabola through a row's, and its point."""
    left, middle, right = scores
    slope, curvature = (right - left) / 2, left + right - 2 * middle
    move = _newton_step(np.array([slope]), np.array([[curvature]]), [-1.5], [1.5])[0]
    point = (float(row[1][0] + move * (row[2][0] - row[1][0])), *row[1][1:])
    return middle + slope * move + curvature * move**2 / 2, point


def _midpoint(first: Point, second: Point) -> Point:
    return tuple((a + b) / 2 for a, b in zip(first, second, strict=True))


def _newton_step(
    slope: np.ndarray, curvature: np.ndarray, lowest: Sequence[float], highest: Sequence[float]
) -> np.ndarray:
    """A minimum of `slope·x + x·curvature·x / 2` within a box, by coordinate descent."""
    x = np.zeros(len(slope))
    for _, k in itertools.product(range(30 if len(slope) > 1 else 1), range(len(slope))):
        x[k] = 0
        gradient, second = slope[k] + curvature[k] @ x, curvature[k, k]
        stationary = min(max(-gradient / second, lowest[k]), highest[k]) if second > 0 else 0
        options = (stationary, lowest[k], highest[k])
        x[k] = options[np.argmin([gradient * t + second * t * t / 2 for t in options])]
    return x
