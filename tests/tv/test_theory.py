"""The paper's statements about the minimiser, on random small images."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lpdip import denoise_tvp, total_variation
from lpdip.tv.learning.grid import Ground
from tests.tv.examples import ALPHAS, ORDERS, noise_images, rms, training_set

TOL = 1e-5
SLACK = 200 * TOL  # on a sum of some 50 differences, each of two inexact pixels


def minimiser(image, alpha, p):
    return denoise_tvp(image, alpha, p, tol=TOL)


@given(noise_images(), ALPHAS, ALPHAS, ORDERS)
def test_lemma_2_5_variation_falls_and_the_residual_grows(image, alpha, more, p):
    weak, strong = minimiser(image, alpha, p), minimiser(image, alpha + more, p)
    assert total_variation(strong, p) <= total_variation(weak, p) + SLACK
    assert rms(strong - image) >= rms(weak - image) - 2 * TOL


@given(noise_images(), ORDERS, st.floats(1, 3))
def test_proposition_2_10_the_minimiser_is_the_mean_from_half_of_alpha_u(image, p, factor):
    alpha_u = Ground.of(training_set(image, image), None).highest
    assert rms(minimiser(image, factor * alpha_u / 2, p) - image.mean()) <= TOL


def test_alpha_u_is_exact_in_one_dimension():
    signal = np.array([-10.0, 2, 98, 110])
    assert Ground.of(training_set(signal, signal, 1 / 4), None).highest == pytest.approx(2 * 54)


@given(noise_images(), ALPHAS, ALPHAS, ORDERS)
def test_proposition_3_5_continuity_in_alpha(image, alpha, more, p):
    weak, strong = minimiser(image, alpha, p), minimiser(image, alpha + more, p)
    assert np.sum((strong - weak) ** 2) <= more * total_variation(weak, p) + SLACK


@given(noise_images(), ALPHAS, ORDERS, ORDERS)
def test_proposition_3_6_continuity_in_p(image, alpha, p1, p2):
    p1, p2 = sorted((p1, p2))
    first, second = minimiser(image, alpha, p1), minimiser(image, alpha, p2)
    variations = total_variation(first, p2) + total_variation(second, p2)
    bound = alpha * (1 - image.ndim ** (1 / p2 - 1 / p1)) * variations
    assert np.sum((first - second) ** 2) <= bound + SLACK


@given(noise_images(), ALPHAS, ORDERS, st.floats(0.01, 1))
def test_3_120_denoising_does_not_expand_distances(image, alpha, p, size):
    change = size * np.random.default_rng(0).normal(size=image.shape)
    moved = minimiser(image + change, alpha, p) - minimiser(image, alpha, p)
    assert rms(moved) <= rms(change) + 2 * TOL


@pytest.mark.parametrize(
    ("alpha", "squared_error"), [(0, 212), (5, 162), (6, 164), (14, 100), (54, 1700), (99, 1700)]
)
def test_the_corrected_counterexample(alpha, squared_error):
    u = denoise_tvp(np.array([-10.0, 2, 98, 110]), alpha, spacing=1 / 4, tol=TOL)
    assert np.mean((u - [0, 20, 80, 100]) ** 2) == pytest.approx(squared_error, abs=1e-3)
