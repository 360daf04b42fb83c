import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from lpdip import learn_tvp, total_variation
from lpdip.tv import Grid, denoise_tvp
from lpdip.tv.learning import assessment
from lpdip.tv.learning.grid import Ground, narrow_range, resolution_average
from lpdip.tv.learning.risk import CleanError
from tests.tv.examples import COUNTEREXAMPLE, error_at, shape_of_norm, training_set, with_noise

DISC = with_noise(shape_of_norm(8, 2), 0.3)


def fractions(level, highest):
    pairs = ((i, k) for k in range(1, level + 1) for i in range(int(highest * k) + 1))
    return sorted({Fraction(*pair) for pair in pairs})


def test_the_ground_is_that_of_definition_3_1():
    ground = Ground(0, 2.45, 1, 2)
    expected = [*map(float, fractions(7, 2.45)), 2.45]
    assert ground.alphas(7).tolist() == expected
    assert set(ground.alphas(6)) < set(expected)
    assert ground.size(7) == pytest.approx(len(expected) * len(fractions(7, 1)), abs=2 * 19)
    assert ground.size(1001) == pytest.approx(ground.size(1000), rel=0.01)


def test_the_bound_and_the_level_of_theorem_3_3():
    ground = Ground(0, 4, 9, 2)
    assert ground.bound(16) == pytest.approx(2 * (1 / 4 + 2 * math.sqrt(1 - 2**-0.25)) * 3)
    level = ground.level_for(0.1)
    assert ground.bound(level) <= 0.1 < ground.bound(level - 1)
    assert Ground(0, 0.01, 9, 2).bound(16) == ground.bound(16) / 2


def test_the_default_grid_solves_the_counterexample():
    fit = learn_tvp(*COUNTEREXAMPLE, spacing=1 / 4, search="grid")
    assert (fit.alpha, round(fit.error, 6)) == (14, 10)


def test_epsilon_sets_the_level():
    noisy, clean = (x / 100 for x in COUNTEREXAMPLE)
    fit = learn_tvp(noisy, clean, spacing=1 / 4, search="grid", epsilon=0.09)
    assert 1.08 * 1.2 / 0.09**2 <= fit.level < 180
    assert 0 < fit.error - 0.09 <= fit.lower_bound <= 0.1


def test_the_grid_finds_the_least_error_on_its_ground():
    fit = learn_tvp(*DISC, search=Grid(level=3))
    orders = [1 / float(x) if x else math.inf for x in fractions(3, 1)]
    points = list(itertools.product(map(float, fractions(3, 3)), orders))
    errors = [error_at(*DISC, *point) for point in points]
    assert (fit.alpha, fit.p) == pytest.approx(points[np.argmin(errors)])
    assert fit.error == pytest.approx(min(errors), rel=1e-3)


def test_a_grid_too_large_is_refused_at_once_with_its_size(monkeypatch):
    monkeypatch.delattr(assessment, "solve")
    with pytest.raises(ValueError, match=r"l = \S+e\+1\d gives \S+e\+\d\d points"):
        learn_tvp(*DISC, search="grid", epsilon=0.002)
    with pytest.raises(ValueError, match="too large"):
        learn_tvp(*DISC, search="grid", epsilon=1e-300)


def test_a_grid_that_steps_over_the_best_alpha_says_so():
    with pytest.warns(UserWarning, match="too coarse.*1/3"):
        learn_tvp(*DISC, spacing=1 / 100, search=Grid(level=3))


def test_averaging_over_cells():
    image = np.arange(15.0).reshape(1, 3, 5)
    expected = [[3.5] * 3 + [6] * 2] * 2 + [[11] * 3 + [13.5] * 2]
    np.testing.assert_allclose(resolution_average(image, 2)[0], expected)
    np.testing.assert_array_equal(resolution_average(image, 9), image)


def test_a_fit_at_a_lower_resolution_reports_the_true_error():
    noisy, clean = (np.repeat(x, 4) for x in COUNTEREXAMPLE)
    noisy = noisy + np.tile([1, -1], 8)
    fit = learn_tvp(noisy, clean, spacing=1 / 16, search=Grid(level=1, resolution=4))
    assert fit.alpha == 14
    assert fit.error == pytest.approx(error_at(noisy, clean, 14, 2, spacing=1 / 16), rel=1e-4)


def test_the_narrow_range_meets_4_6_and_proves_nothing():
    images = training_set(*DISC)
    ends = narrow_range(assessment.Assessment(CleanError(images)), None, 1e-5)
    for p in (1, 2, math.inf):
        noisy, clean = (total_variation(x, p) for x in DISC)
        left, right = (total_variation(denoise_tvp(DISC[0], x * images.unit, p), p) for x in ends)
        assert left >= (noisy + clean) / 2 > clean / 2 >= right
    fit = learn_tvp(*DISC, search=Grid(level=5, narrow=True))
    assert fit.lower_bound is None
    assert fit.error == pytest.approx(learn_tvp(*DISC, search=Grid(level=5)).error, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"search": Grid(level=3), "epsilon": 1}, "one or the other"),
        ({"search": Grid(narrow=True), "epsilon": 1}, "conjecture"),
        ({"search": Grid(resolution=2), "epsilon": 0.1}, "resolution=2 loses more"),
        ({"search": "grid", "skew": (1, 2)}, "no skew"),
    ],
)
def test_options_that_conflict_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        learn_tvp(*DISC, **options)


def test_a_level_is_a_positive_whole_number():
    with pytest.raises(ValueError, match="level"):
        Grid(level=0)
