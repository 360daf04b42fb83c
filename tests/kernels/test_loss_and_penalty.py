"""The loss through a filter array and the TV_p penalty, against their definitions in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lpdip_kernels.elementwise.loss import misfit, move_target
from lpdip_kernels.elementwise.penalty import SMOOTHING, add_penalty_gradient

shapes = st.tuples(st.integers(1, 7), st.integers(1, 23))
seeds = st.integers(0, 2**16)

OPPONENTS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])


def draw(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [rng.random(shape, np.float32) for shape in shapes]


def numerical_gradient(function, x, step=1e-6):
    x, gradient = x.astype(float), np.empty(x.shape)
    for index in np.ndindex(x.shape):
        change = np.zeros(x.shape)
        change[index] = step
        gradient[index] = (function(x + change) - function(x - change)) / (2 * step)
    return gradient


@given(shapes, seeds, st.sampled_from([0.3, np.inf]))
def test_the_misfit_is_hubers_loss_of_the_readings(kernels, shape, seed, limit):
    rgb, responses, target, weights = draw(seed, (*shape, 3), (*shape, 3), shape, shape)

    def losses_of(image):
        size = abs((responses * image).sum(axis=2) - target)
        return weights * (size**2 - np.maximum(size - limit, 0) ** 2)

    gradient, losses = (kernels.xp.full(a.shape, np.nan, np.float32) for a in (rgb, target))
    inputs = map(kernels.asarray, (rgb, responses, target, weights))
    misfit(kernels, gradient, losses, *inputs, limit)()
    np.testing.assert_allclose(kernels.to_host(losses), losses_of(rgb), atol=1e-5)
    expected = numerical_gradient(lambda image: losses_of(image).sum(), rgb)
    np.testing.assert_allclose(kernels.to_host(gradient), expected, atol=1e-5)


@given(shapes, seeds)
def test_the_target_moves_to_the_minimiser_of_equation_3(kernels, shape, seed):
    rgb, responses, old, readings = draw(seed, (*shape, 3), (*shape, 3), shape, shape)
    target = kernels.asarray(old.copy())
    move_target(kernels, target, *map(kernels.asarray, (readings, rgb, responses)), 0.2, 0.3)()
    expected = 0.5 * old + 0.2 * readings + 0.3 * (responses * rgb).sum(axis=2)
    np.testing.assert_allclose(kernels.to_host(target), expected, atol=1e-6)


@pytest.mark.parametrize("p", [1, 1.5, 2, 7])
@given(shape=st.tuples(st.integers(1, 4), st.integers(1, 9)), seed=seeds)
def test_the_penalty_adds_the_gradient_of_its_definition(kernels, p, shape, seed):
    rgb, earlier, strengths, weights = draw(seed, (*shape, 3), (*shape, 3), shape, 2)

    def penalty(image):
        planes = image @ OPPONENTS.T
        changes = np.stack([np.diff(planes, axis=k, append=planes.take([-1], k)) for k in (0, 1)])
        total = 0
        for weight, part in zip(weights, (changes[..., 1:], changes[..., :1]), strict=True):
            lengths = np.sqrt((part**2).sum(axis=-1) + SMOOTHING**2)
            total += weight * (strengths * np.linalg.norm(lengths, p, axis=0)).sum()
        return total

    gradient = kernels.asarray(earlier.copy())
    add_penalty_gradient(kernels, gradient, *map(kernels.asarray, (rgb, strengths, weights)), p)()
    expected = earlier + numerical_gradient(penalty, rgb)
    np.testing.assert_allclose(kernels.to_host(gradient), expected, atol=2e-4)
