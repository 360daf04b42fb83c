import numpy as np
import pytest

from lpdip import nn
from lpdip.nn import Muon
from lpdip_kernels.contract import QUINTIC, ROUNDS


def by_singular_values(matrix):
    left, values, right = np.linalg.svd(matrix.astype(float), full_matrices=False)
    values = values / np.linalg.norm(values)
    for _ in range(ROUNDS):
        values = QUINTIC[0] * values + QUINTIC[1] * values**3 + QUINTIC[2] * values**5
    return left * values @ right


def orthogonalised(kernels, *matrices):
    values = kernels.asarray(np.concatenate([each.ravel() for each in matrices]), np.float32)
    out = kernels.xp.full_like(values, np.nan)
    kernels.orthogonalise(out, values, [each.shape for each in matrices])()
    pieces = np.split(kernels.to_host(out), np.cumsum([each.size for each in matrices]))
    return [piece.reshape(each.shape) for piece, each in zip(pieces, matrices, strict=False)]


def small_network(kernels):
    body = nn.Sequential(nn.Conv(2, 8, size=1), nn.Conv(8, 4))
    return nn.Network(body, nn.Head(nn.Conv(4, 3), bias=False), rng=0, device=kernels)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_singular_values_come_near_one_at_any_scale_and_condition(kernels, scale):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=(12, 40)), False)
    matrix = (scale * left * np.geomspace(1, 0.004, 12) @ right).astype(np.float32)
    (result,) = orthogonalised(kernels, matrix)
    np.testing.assert_allclose(result, by_singular_values(matrix), atol=0.01)
    assert np.all(abs(np.linalg.svd(result, compute_uv=False) - 0.945) < 0.27)


def test_matrices_of_any_shapes_are_treated_apart(kernels):
    rng, shapes = np.random.default_rng(0), [(1, 1), (1, 9), (290, 37), (5, 130), (50, 50), (7, 2)]
    matrices = [10.0**index * rng.normal(size=shape) for index, shape in enumerate(shapes)]
    *results, nothing = orthogonalised(kernels, *matrices, np.zeros((3, 4)))
    for result, matrix in zip(results, matrices, strict=True):
        np.testing.assert_allclose(result, by_singular_values(matrix), atol=0.002)
    np.testing.assert_array_equal(nothing, 0)


def test_two_steps_follow_the_definition(kernels):
    network, rng = small_network(kernels), np.random.default_rng(1)
    muon = Muon(network, rate=0.1, memory=0.8, decay=0.5)
    expected = {name: kernels.to_host(p.values) for name, p in network.named.items()}
    momentum = dict.fromkeys(expected, 0)
    for _ in range(2):
        for name, member in network.named.items():
            gradient = rng.normal(size=member.shape).astype(np.float32)
            member.gradient[...] = kernels.asarray(gradient)
            momentum[name] = 0.8 * momentum[name] + gradient
            ahead = (gradient + 0.8 * momentum[name]).reshape(-1, member.shape[3])
            update = by_singular_values(ahead).reshape(member.shape)
            expected[name] = 0.95 * expected[name] - 0.1 * update
        muon.step()
    for name, member in network.named.items():
        np.testing.assert_allclose(kernels.to_host(member.values), expected[name], atol=1e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_gradient_that_overflowed_changes_nothing(kernels, value):
    network = small_network(kernels)
    muon, before = Muon(network), kernels.to_host(network.parameters)
    network.gradients[...] = 1
    network.gradients[5:6] = value
    muon.step()
    np.testing.assert_array_equal(kernels.to_host(network.parameters), before)


def test_biases_are_refused():
    network = nn.Network(nn.Conv(1, 2), nn.Head(nn.Conv(2, 1)), device="cpu")
    with pytest.raises(ValueError, match=r"head\.bias"):
        Muon(network)


@pytest.mark.parametrize(("name", "value"), [("rate", np.nan), ("memory", 1), ("decay", -1)])
def test_bad_settings_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        Muon(small_network("cpu"), **{name: value})
