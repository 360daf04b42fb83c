"""The prior's parts, against their definitions in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lpdip import CFA
from lpdip.methods.prior import units
from lpdip.methods.prior.loss import bind_misfit
from lpdip.methods.prior.penalty import TotalVariation, bind_penalty
from lpdip.methods.prior.statistics import TileStats
from lpdip.methods.prior.target import MovingTarget
from lpdip.observation import Observation
from lpdip.operators import Blur, Downsample, Identity, Mosaic
from lpdip.sensor import as_noise
from lpdip.sensor.opponent import opponent_basis

sizes, seeds = st.integers(1, 70), st.integers(0, 2**16)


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


@given(sizes, seeds, st.sampled_from([0.3, np.inf]))
def test_the_misfit_is_hubers_loss(kernels, size, seed, limit):
    predicted, target, weights = inputs = draw(seed, size, size, size)

    def losses_of(readings):
        distance = abs(readings - target)
        return weights * (distance**2 - np.maximum(distance - limit, 0) ** 2)

    gradient, losses = (kernels.xp.full(size, np.nan, np.float32) for _ in range(2))
    bind_misfit(kernels, gradient, losses, *map(kernels.asarray, inputs), limit)()
    np.testing.assert_allclose(kernels.to_host(losses), losses_of(predicted), atol=1e-5)
    expected = numerical_gradient(lambda readings: losses_of(readings).sum(), predicted)
    np.testing.assert_allclose(kernels.to_host(gradient), expected, atol=1e-5)


@given(sizes, seeds)
def test_the_target_moves_to_the_minimiser_of_equation_3(kernels, size, seed):
    predicted, old, readings = draw(seed, size, size, size)
    target, rule = kernels.asarray(old.copy()), MovingTarget(0, 0, 0.2, 0.3, second_pass=True)
    rule.bind(kernels, target, *map(kernels.asarray, (readings, predicted)))()
    expected = 0.5 * old + 0.2 * readings + 0.3 * predicted
    np.testing.assert_allclose(kernels.to_host(target), expected, atol=1e-6)


@pytest.mark.parametrize(("p", "channels"), [(1, 3), (1.5, 1), (2, 4), (7, 3)])
@given(shape=st.tuples(st.integers(1, 4), st.integers(1, 9)), seed=seeds)
def test_the_penalty_adds_the_gradient_of_its_definition(kernels, p, channels, shape, seed):
    image, guide, earlier, noise, weights = draw(seed, *[(*shape, channels)] * 3, shape, 2)

    def differences(planes):
        return np.stack([np.diff(planes, axis=k, append=planes.take([-1], k)) for k in (0, 1)])

    strengths = noise / (1 + np.sqrt((differences(guide) ** 2).sum(axis=(0, 3))) / 0.4)

    def penalty(values):
        changes, total = differences(values @ opponent_basis(channels).T), 0
        for weight, part in zip(weights, (changes[..., 1:], changes[..., :1]), strict=True):
            lengths = np.sqrt((part**2).sum(axis=-1) + 0.01**2)
            total += weight * (strengths * np.linalg.norm(lengths, p, axis=0)).sum()
        return total

    gradient = kernels.asarray(earlier.copy())
    settings = TotalVariation(*weights, p, edge=0.4, smoothing=0.01)
    bind_penalty(kernels, gradient, *map(kernels.asarray, (image, guide, noise)), settings)()
    expected = earlier + numerical_gradient(penalty, image)
    np.testing.assert_allclose(kernels.to_host(gradient), expected, atol=2e-4)


@pytest.mark.parametrize(
    "operator", [Identity(), Blur.gaussian(1), Downsample(2), Mosaic(CFA("hirakawa-a"))], ids=str
)
def test_any_operators_readings_give_the_images_colour_and_range(kernels, operator):
    colour = np.array([0.2, 0.5, 0.8])
    image = colour + 0.1 * np.sin(np.linspace(0, 2 * np.pi, 48))[:, None, None] * np.ones((24, 1))
    readings = operator.forward(image)
    readings[:, :2] = np.nan
    with kernels:
        noise = as_noise(0.01, operator.cfa or 3)
        statistics = TileStats.of(Observation(readings, operator, noise, 1.0).load(kernels))
        squashed = units.sigmoid(statistics)
        found, lowest = map(kernels.to_host, (statistics.colour, squashed.origin))
    assert found == pytest.approx(colour, abs=0.01)
    assert statistics.contrast == pytest.approx((image - colour).std(), rel=0.05)
    assert (image > lowest).all()
    assert (image < lowest + squashed.unit).all()
