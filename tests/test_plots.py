import numpy as np
import pytest

from lpdip import learn_tvp
from tests.tv.examples import COUNTEREXAMPLE, shape_of_norm, with_noise

pyplot = pytest.importorskip("matplotlib.pyplot")


def test_the_surface_shows_the_points_tried_and_the_best(tmp_path):
    fit = learn_tvp(*with_noise(shape_of_norm(12, 2)))
    windows = pyplot.get_fignums()
    surface, scale = fit.plot(tmp_path / "fit.png").axes
    tried, best = (line.get_xydata() for line in surface.lines)
    assert {(alpha, 1 / p) for alpha, p, _ in fit.trials[1:]} == set(map(tuple, tried))
    assert best.tolist() == [[fit.alpha, 1 / fit.p]]
    assert scale.get_ylim()[0] == fit.error
    assert pyplot.imread(tmp_path / "fit.png").std() > 0.1
    assert pyplot.get_fignums() == windows


def test_one_p_gives_a_curve_on_the_axes_given():
    fit = learn_tvp(*COUNTEREXAMPLE, spacing=1 / 4)
    figure, ax = pyplot.subplots()
    assert fit.plot(ax=ax) is figure
    alphas, errors = ax.lines[0].get_data()
    assert alphas[errors.argmin()] == fit.alpha and (np.diff(alphas) > 0).all()
    pyplot.close(figure)


def test_a_fit_with_nothing_to_try_still_draws(tmp_path):
    figure = learn_tvp(np.ones((4, 4))).plot(tmp_path / "fit.svg")
    assert "α = 0" in figure.axes[0].get_title()
