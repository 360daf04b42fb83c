import dataclasses
import itertools
import math

import numpy as np
import pytest

from lpdip import learn_tvp
from lpdip.tv.learning import assessment, certificate
from lpdip.tv.learning.risk import CleanError
from lpdip.tv.rof.solver import solve
from tests.reference.tv import minimiser
from tests.tv.examples import COUNTEREXAMPLE, error_at, rms, shape_of_norm, training_set, with_noise

DISC = with_noise(shape_of_norm(10, 2))


@pytest.mark.parametrize("epsilon", [1, 1e-3])
def test_the_counterexamples_least_error_is_bracketed(epsilon):
    fit = learn_tvp(*COUNTEREXAMPLE, epsilon=epsilon, spacing=1 / 4)
    assert fit.error - epsilon <= fit.lower_bound <= 10
    assert fit.alpha == pytest.approx(14, abs=0.05)


def test_the_proof_escapes_from_a_local_minimum():
    images = training_set(*COUNTEREXAMPLE, 1 / 4)
    local = assessment.Candidate(5 / images.unit, 2.0)
    errors = assessment.Assessment(CleanError(images))
    best, bound = certificate.certify(errors, local, 2.0, 0.01 / images.unit)
    assert best.candidate.alpha * images.unit == pytest.approx(14, abs=0.5)
    assert 9.99 <= bound * images.unit <= 10


@pytest.mark.parametrize("options", [{}, {"skew": (0.7, 0.3), "spacing": (1, 2)}, {"p": 3}])
def test_no_parameters_beat_the_lower_bound(options):
    fit = learn_tvp(*DISC, epsilon=0.003, **options)
    norm = {name: value for name, value in options.items() if name != "p"}
    orders = [3] if "p" in options else [1, 1.3, fit.p, 5, math.inf]
    grid = itertools.product(fit.alpha * np.array([0, 0.5, 0.9, 1, 1.1, 2, 100]), orders)
    errors = [error_at(*DISC, alpha, p, **norm) for alpha, p in grid]
    assert fit.error - 0.003 <= fit.lower_bound <= min(errors)
    assert error_at(*DISC, fit.alpha, fit.p, **norm) <= fit.lower_bound + 0.003


def test_a_conic_solver_confirms_the_bracket():
    pytest.importorskip("cvxpy")
    fit = learn_tvp(*DISC, p=1.5, epsilon=1e-4)
    exact = rms(minimiser(DISC[0], fit.alpha, 1.5, np.ones(2)) - DISC[1])
    assert fit.lower_bound <= exact <= fit.lower_bound + 1e-4


def test_the_proof_does_not_believe_the_solver(monkeypatch):
    least = learn_tvp(*DISC).error

    def careless(kernels, images, alpha, p, tol, **options):
        found = solve(kernels, images, alpha, p, 30 * tol, **options)
        return dataclasses.replace(found, distance=0 * found.distance)

    monkeypatch.setattr(assessment, "solve", careless)
    fit = learn_tvp(*DISC, epsilon=0.01)
    assert fit.error - 0.01 <= fit.lower_bound <= least
    assert error_at(*DISC, fit.alpha, fit.p) <= fit.lower_bound + 0.01


def test_a_solver_that_stalls_proves_nothing(monkeypatch):
    def stalled(kernels, images, alpha, p, tol, start, **options):
        return solve(kernels, images, alpha, p, 100 + tol, **options)

    monkeypatch.setattr(assessment, "solve", stalled)
    with pytest.raises(ValueError, match="finer than the solver can resolve"):
        learn_tvp(*DISC, epsilon=1e-4)


def test_taking_few_cells_at_a_time_proves_as_much(monkeypatch):
    expected = learn_tvp(*DISC, epsilon=0.01)
    monkeypatch.setattr(certificate, "PIXELS_A_ROUND", 1)
    fit = learn_tvp(*DISC, epsilon=0.01)
    assert fit.error - 0.01 <= fit.lower_bound <= expected.error
    assert fit.solves <= 1.1 * expected.solves
