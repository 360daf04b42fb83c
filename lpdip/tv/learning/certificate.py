"""Branch and bound over (alpha, p), which proves that a fit is within `epsilon` of the best one.

`learn_tvp` calls `certify` with the result of its search. The error is the RMS distance of the
denoised images from the clean ones.

Rectangular *cells* tile alpha from 0 to infinity and p from 1 to infinity. The images are denoised
at each cell's *corners*, from which `bounds` gives a lower bound on the error all over the cell. A
cell is closed once that bound is within epsilon of the best error found. An open cell has its
corners solved more exactly if they are at fault, and is halved if not.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lpdip.tv.checks import checked_skew
from lpdip.tv.learning.assessment import Assessment, Candidate, Iterate, Request, Trial
from lpdip.tv.learning.bounds import Balls, Flattening, rounding_allowance
from lpdip.tv.learning.enclosure import Corner, Enclosure
from lpdip.tv.learning.search import usual_alpha

PIXELS_A_ROUND = 1 << 21  # Cells are taken depth first, so many at a time, which bounds memory.
SOLVER_FRACTION = 0.5  # Of a corner's height above the bound sought. Blending gets the rest.
MAX_SOLVER_FRACTION = 0.7  # Beyond this, a corner is solved again.
MAX_ASPECT = 256  # Of a cell, so that both sides shrink and the proof ends.
MIN_EPSILON = 1e-4  # Over the noise, when p is free. The work grows like 1/epsilon².

Place = tuple[float, float]  # alpha and p


def finest_epsilon(assessment: Assessment, p: float | None) -> float:
    """The least epsilon that rounding, and patience, allow."""
    images = assessment.images
    size = math.sqrt(max(float(images.mean_square(x)) for x in (images.noisy, images.clean)))
    rounding = math.sqrt(rounding_allowance(images.pixels, size, 2 * size**2))
    return max(8 * rounding, MIN_EPSILON * assessment.measure.noise if p is None else 0)


def certify(
    assessment: Assessment, guess: Candidate, p: float | None, epsilon: float
) -> tuple[Trial, float]:
    """The best trial, and a bound on the error at every alpha, and every p unless one is given.

    The trial's error, and that of its exact minimiser, are within `epsilon` of the bound.
    """
    return _Proof(assessment, guess, (p, p) if p else (1.0, math.inf), epsilon).run()


class _Cell(NamedTuple):
    alphas: tuple[float, float]
    p_range: tuple[float, float]

    @property
    def places(self) -> list[Place]:
        """Its corners: only two if it runs to infinity."""
        return list(itertools.product(filter(math.isfinite, self.alphas), self.p_range))


class _Proof:
    """The state of one branch and bound. From `flat_alpha` on, the minimiser is a flat image."""

    def __init__(
        self, assessment: Assessment, guess: Candidate, p_range: tuple[float, float], epsilon: float
    ) -> None:
        self.assessment, self.guess = assessment, guess
        self.p_range, self.epsilon = p_range, epsilon
        self.images = images = assessment.images
        self.enclosure = Enclosure(assessment)
        self.flattening = Flattening(images, checked_skew(guess.skew, images.ndim))
        self.flat_alpha = self.flattening.alpha(*p_range)
        self.corners: dict[Place, Corner] = {}
        self.tolerances: dict[Place, float] = {}
        self.best: Trial
        self.upper_bound = math.inf  # above the error of the best trial's exact minimiser

    @property
    def target(self) -> float:
        """The lower bound that closes a cell."""
        return self.upper_bound - self.epsilon * (1 - 1e-9)

    def run(self) -> tuple[Trial, float]:
        self.solve_corners([Request(self.guess, self.epsilon / 8)])
        if self.target <= 0:
            return self.best, 0.0
        alpha = self.guess.alpha or usual_alpha(self.assessment, self.guess)
        cells = [_Cell((0.0, alpha), self.p_range), _Cell((alpha, math.inf), self.p_range)]
        self.solve_corners(list(self.new_corners(cells, [self.guess[:2]])))
        lowest, at_a_time = math.inf, max(4, PIXELS_A_ROUND // self.images.pixels)
        while cells:
            cells, taken = cells[:-at_a_time], cells[-at_a_time:]
            corners = [[self.corners[place] for place in cell.places] for cell in taken]
            requests: list[Request] = []
            for cell, (balls, lossless) in zip(taken, self.enclosure.cells(corners), strict=True):
                if (bound := balls.least_error()) >= self.target:
                    lowest = min(lowest, bound)
                elif tighter := list(self.inexact_corners(cell)):
                    cells.append(cell)
                    requests += tighter
                else:
                    halves = self.split(cell, balls, lossless)
                    cells += halves
                    requests += self.new_corners(halves, cell.places)
            self.solve_corners(requests)
            self.forget_all_but(cells)
        return self.best, min(max(lowest, 0.0), self.best.error)

    def tolerance(self, error: float) -> float:
        """The accuracy to solve a corner to. One whose `error` is far above target needs less."""
        return SOLVER_FRACTION * max(error - self.target, 0.9 * self.epsilon)

    def inexact_corners(self, cell: _Cell) -> Iterator[Request]:
        """Requests to solve again those corners whose own inexactness may keep the cell open."""
        for place in cell.places:
            corner = self.corners[place]
            if not corner.radius <= MAX_SOLVER_FRACTION * (corner.error - self.target):
                tol = min(self.tolerances[place] / 2, self.tolerance(corner.error))
                if tol < self.epsilon / 1000:
                    raise ValueError("epsilon is finer than the solver can resolve on these images")
                yield Request(corner.candidate, tol, corner.iterate)

    def split(self, cell: _Cell, balls: Balls, lossless: Balls) -> list[_Cell]:
        """Halve the side that loosens the bound more.

        `lossless` is `balls` without the loss from blending two values of p. Corners 0 and 1 have
        the lower alpha, and 0 and 2 the lower p.
        """
        (low, high), (p0, p1) = cell
        if high == math.inf:
            bound, ideal = balls.least_error(), lossless.least_error()
            along_p = ideal - self.target > (ideal - bound) / 8 or low >= self.flat_alpha
            middle = min(4 * low, self.flat_alpha)
        else:
            loss = np.trace(balls.radius - lossless.radius) / 2
            along_alpha = balls.looseness(0, 2) + balls.looseness(1, 3)
            along_p = balls.looseness(0, 1) + balls.looseness(2, 3) + loss > along_alpha
            aspect = (p0**-0.5 - p1**-0.5) / (1 - low / high)
            along_p = aspect > MAX_ASPECT or (along_p and aspect > 1 / MAX_ASPECT)
            middle = math.sqrt(low) * math.sqrt(high) if low else high / 2
        if along_p and p0 != p1:
            between = ((p0**-0.5 + p1**-0.5) / 2) ** -2  # the norm bends most near p = ∞
            return [_Cell(cell.alphas, (p0, between)), _Cell(cell.alphas, (between, p1))]
        return [_Cell((low, middle), cell.p_range), _Cell((middle, high), cell.p_range)]

    def new_corners(self, cells: Sequence[_Cell], known: Sequence[Place]) -> Iterator[Request]:
        """Requests for the missing corners, each starting midway along the side that it is on."""
        for alpha, p in (place for cell in cells for place in cell.places):
            if (alpha, p) not in self.corners:
                ends = [place for place in known if place[0] == alpha or place[1] == p] or known
                first, last = self.corners[ends[0]], self.corners[ends[-1]]
                tol = self.tolerance(min(first.error, last.error))
                start = _midway(first.iterate, last.iterate)
                yield Request(Candidate(alpha, p, self.guess.skew), tol, start)

    def solve_corners(self, requests: Sequence[Request]) -> None:
        """Find these corners, and keep the best."""
        unique = {request.candidate: request for request in requests}.values()
        self.tolerances |= {request.candidate[:2]: request.tol for request in unique}
        known = [request for request in unique if not 0 < request.candidate.alpha < self.flat_alpha]
        unknown = [request for request in unique if 0 < request.candidate.alpha < self.flat_alpha]
        results = [*map(self.without_solving, known), *self.assessment.solve(unknown)]
        corners = self.enclosure.corners([(trial.candidate, x) for trial, x in results])
        for corner, (trial, _) in zip(corners, results, strict=True):
            self.corners[corner.candidate[:2]] = corner
            if corner.error + corner.radius < self.upper_bound:
                self.best, self.upper_bound = trial, corner.error + corner.radius

    def without_solving(self, request: Request) -> tuple[Trial, Iterate]:
        """At alpha = 0 the minimiser is the noisy image, and from `flat_alpha` on its mean."""
        alpha, p, _ = request.candidate
        if alpha == 0:
            return self.assessment.untouched(request.candidate)
        mean = [self.images.kernels.xp.zeros_like(stack) for stack in self.images.noisy]
        iterate = Iterate(mean, self.flattening.dual(alpha, p))
        return self.assessment.record([request.candidate], [iterate], [0])[0], iterate

    def forget_all_but(self, cells: Sequence[_Cell]) -> None:
        """Drop the corners that no open cell touches."""
        limits = np.array(cells).reshape(-1, 2, 2)
        self.corners = {
            place: corner
            for place, corner in self.corners.items()
            if ((limits[..., 0] <= place) & (place <= limits[..., 1])).all(axis=1).any()
        }


def _midway(first: Iterate, last: Iterate) -> Iterate:
    u = [(a + b) / 2 for a, b in zip(first.u, last.u, strict=True)]
    dual = [(a + b) / 2 for a, b in zip(first.dual, last.dual, strict=True)]
    return Iterate(u, dual)
