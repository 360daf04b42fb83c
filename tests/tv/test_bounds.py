"""Each bound that the certificate uses."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lpdip.tv.learning.assessment import Assessment, Candidate, Iterate, Request
from lpdip.tv.learning.bounds import Balls, Flattening, _largest_varentropy, blending_loss
from lpdip.tv.learning.enclosure import Enclosure
from lpdip.tv.learning.risk import CleanError
from lpdip.tv.norms import axis_weights, conjugate, divergence, lp_norm
from tests.tv.examples import ALPHAS, ORDERS, error_at, noise_images, training_set

TOL = 1e-6
SHARES = st.floats(0, 1)
SEEDS = st.integers(0, 2**32)
DAMAGE = st.sampled_from([0, 0, 1e-3, 0.3])


def between(p0, p1, share):
    inverse = min((1 - share) / p0 + share / p1, 1)
    return 1 / inverse if inverse > 1e-300 else math.inf


class Problem:
    """A random pair with uneven spacing and perhaps a skew, in the searches' units."""

    def __init__(self, image, seed):
        self.rng = np.random.default_rng(seed)
        self.spacing = self.rng.uniform(0.5, 2, image.ndim)
        self.skew = tuple(self.rng.uniform(0.2, 2, image.ndim)) if seed % 2 else None
        clean = image / 2 + self.rng.normal(0, 0.1, image.shape)
        self.images = training_set(image, clean, self.spacing)
        self.assessment = Assessment(CleanError(self.images))
        self.enclosure = Enclosure(self.assessment)

    def corners(self, places, damage):
        """Solutions, with noise added to both parts so that the field is not even feasible."""
        requests = [Request(Candidate(alpha, p, self.skew), 1e-4) for alpha, p in places]
        found = []
        for trial, iterate in self.assessment.solve(requests):
            u, dual = ([x + self.rng.normal(0, damage, x.shape)] for [x] in iterate)
            found.append((trial.candidate, Iterate(u, dual)))
        return self.enclosure.corners(found)

    def error(self, alpha, p):
        [[noisy]], [[clean]] = self.images.noisy, self.images.clean
        return error_at(noisy, clean, alpha, p, TOL, spacing=self.spacing, skew=self.skew)


@settings(max_examples=200)
@given(st.integers(1, 5), ORDERS, ORDERS, SHARES, SEEDS)
def test_a_blend_of_norms_is_within_the_blending_loss(axes, p0, p1, share, seed):
    rng = np.random.default_rng(seed)
    skew = np.exp(rng.normal(0, seed % 3, axes))
    vectors = np.exp(rng.normal(size=(axes, 500)) * np.geomspace(1e-3, 10, 500))

    def norm(p):
        return lp_norm(vectors * skew[:, None] ** (1 / p), p)

    ratio = ((1 - share) * norm(p0) + share * norm(p1)) / norm(between(p0, p1, share))
    assert ratio.min() >= 1 - 1e-12
    assert ratio.max() <= blending_loss(p0, p1, skew) + 1e-12


def test_the_blending_loss_is_of_second_order_and_nearly_attained():
    vectors = np.array([np.ones(1000), np.linspace(0, 1, 1000)])
    norms = [lp_norm(vectors, 1 / inverse) for inverse in (0.49, 0.5, 0.51)]
    attained = np.max((norms[0] + norms[2]) / (2 * norms[1])) - 1
    assert attained <= blending_loss(1 / 0.49, 1 / 0.51, np.ones(2)) - 1 <= 1.6 * attained < 1e-4


@pytest.mark.parametrize("outcomes", [2, 3, 4, 7])
def test_the_largest_varentropy_is_a_tight_bound(outcomes):
    shares = np.random.default_rng(0).dirichlet([8] + [1] * (outcomes - 1), 100_000)
    logs = np.log(shares)
    largest = np.max((shares * logs**2).sum(axis=1) - (shares * logs).sum(axis=1) ** 2)
    assert largest <= _largest_varentropy(outcomes) <= 1.25 * largest


@given(noise_images(), SEEDS, ALPHAS, ORDERS, DAMAGE)
def test_any_pair_encloses_the_minimiser(image, seed, alpha, p, damage):
    problem = Problem(image, seed)
    [corner] = problem.corners([(alpha / 4, p)], damage)
    assert abs(problem.error(alpha / 4, p) - corner.error) <= corner.radius + TOL
    assert damage or corner.radius < 3e-4


@given(noise_images(), SEEDS, ALPHAS, SHARES, ORDERS, ORDERS, SHARES, DAMAGE)
def test_a_cell_is_bounded_by_its_corners(image, seed, alpha, width, p0, p1, height, damage):
    problem = Problem(image, seed)
    alphas, requests = (alpha / 8, alpha / 8 * (1 + width)), (p0, between(p0, p1, height))
    corners = problem.corners(itertools.product(alphas, requests), damage)
    [(balls, _)] = problem.enclosure.cells([corners])
    for across, up in [(0, 0), (0.5, 0.5), (1, 0.5), problem.rng.random(2)]:
        exact = problem.error(np.interp(across, (0, 1), alphas), between(*requests, up))
        blend = np.kron([1 - across, across], [1 - up, up])
        distance, radius = (
            math.sqrt(max(blend @ form @ blend, 0) + balls.rounding)
            for form in (balls.distance, balls.radius)
        )
        assert abs(exact - distance) <= radius + TOL
        assert balls.least_error() <= exact + TOL


@given(noise_images(), SEEDS, ALPHAS, ORDERS, ORDERS, SHARES, DAMAGE)
def test_a_tail_is_bounded_by_its_first_corners(image, seed, alpha, p0, p1, share, damage):
    problem = Problem(image, seed)
    [(balls, _)] = problem.enclosure.cells([problem.corners([(alpha, p0), (alpha, p1)], damage)])
    for factor in (1, 1.3, 20):
        assert balls.least_error() <= problem.error(factor * alpha, between(p0, p1, share)) + TOL


def test_a_cells_radius_shrinks_in_proportion_to_its_side():
    problem = Problem(np.random.default_rng(0).normal(size=(12, 12)), 0)

    def radius(side):
        places = itertools.product((0.1, 0.1 * (1 + side)), (2, 1 / (0.5 + side)))
        [(balls, _)] = problem.enclosure.cells([problem.corners(places, 0)])
        return math.sqrt(balls.radius.mean())

    assert 3 < radius(0.2) / radius(0.05) < 5


@given(SEEDS)
def test_subcells_bound_the_forms_everywhere(seed):
    rng = np.random.default_rng(seed)
    centres, spread = rng.normal(size=(2, 4, 6))
    balls = Balls(centres @ centres.T, abs(spread @ spread.T) / 50, 0.0)
    blends = np.array([np.kron([1 - a, a], [1 - b, b]) for a, b in rng.random((500, 2))])
    distance, radius = (
        np.sqrt(np.sum(blends @ form * blends, axis=1)) for form in (balls.distance, balls.radius)
    )
    assert 0 <= np.min(distance - radius) - balls.least_error() < 0.5


@given(noise_images(), SEEDS, ORDERS)
def test_the_flattening_field_is_feasible_and_gives_the_mean(image, seed, p):
    problem = Problem(image, seed)
    flattening = Flattening(problem.images, np.array(problem.skew or [1.0] * image.ndim))
    alpha = flattening.alpha(1, math.inf)
    [[field]] = flattening.dual(alpha, p)
    assert lp_norm(field, conjugate(p)).max() <= 1 + 1e-12
    push = alpha / 2 * divergence(field, axis_weights(image.ndim, p, problem.spacing, problem.skew))
    np.testing.assert_allclose(problem.images.noisy[0][0] + push, 0, atol=1e-12)


@given(SEEDS, st.sampled_from([0.01, 1, 1e4]))
def test_the_rounding_allowance_covers_exact_arithmetic(seed, alpha):
    rng = np.random.default_rng(seed)
    images = training_set(*rng.normal(size=(2, 40)))
    u, field = rng.normal(size=40), 0.9 + rng.normal(size=40) * 1e-2 / max(alpha, 1)
    enclosure = Enclosure(Assessment(CleanError(images)))
    [corner] = enclosure.corners([(Candidate(alpha, 1.0), Iterate([u[None]], [field[None, None]]))])
    [(balls, _)] = enclosure.cells([[corner] * 4])

    exact = np.vectorize(Fraction)
    noisy, clean, u, field = map(exact, (images.noisy[0][0], images.clean[0][0], u, field))
    push = Fraction(alpha) / 2 * np.diff(np.concatenate([[0], field[:-1], [0]]))
    penalty = Fraction(alpha) * abs(np.diff(u)).sum()
    radius = (np.sum((u - noisy - push) ** 2) / 4 + penalty / 2 + u @ push) / 40
    distance = np.sum(((u + noisy + push) / 2 - clean) ** 2) / 40
    assert (
        abs(Fraction(balls.radius[0, 0]) - radius) <= balls.rounding < 1e-10 * (radius + distance)
    )
    assert abs(Fraction(balls.distance[0, 0]) - distance) <= balls.rounding
