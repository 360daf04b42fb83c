"""Copied and pickled networks, layers and optimisers go on as the originals do."""

import copy
import pickle

import numpy as np
import pytest

from lpdip import nn

IMAGE = np.random.default_rng(0).normal(size=(1, 6, 8, 2)).astype(np.float32)

every_clone = pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"]
)


def with_adam(device="cpu"):
    body = nn.Sequential(nn.Conv(2, 8, 1), nn.BatchNorm(8, momentum=0.5), nn.LeakyReLU())
    network = nn.Network(body, nn.Head(nn.Conv(8, 2, 1)), rng=0, device=device)
    return network, nn.Adam(network)


def with_muon(device):
    network = nn.Network(nn.Conv(2, 8, 1), nn.Head(nn.Conv(8, 2, 1), bias=False), 1, 0, device)
    return network, nn.Muon(network)


def train(network, optimiser):
    """It starts with a step, on the gradients of the last pass."""
    for _ in range(2):
        optimiser.step()
        network.backward(network.forward(IMAGE) - IMAGE)
    return network.get_weights()


@every_clone
@pytest.mark.parametrize("build", [with_adam, with_muon])
def test_a_copy_trains_on_as_the_original_would_and_apart_from_it(kernels, clone, build):
    original = build(kernels)
    before = train(*original)
    twin = clone(original)
    after = train(*twin)
    assert (twin[0].kernels.device, twin[0].kernels.storage) == (kernels.device, kernels.storage)
    np.testing.assert_equal(original[0].get_weights(), before)
    np.testing.assert_equal(train(*original), after)
    assert not any(np.array_equal(before[name], after[name]) for name in before)


@every_clone
def test_copied_layers_bring_their_weights_to_a_new_network(kernels, clone):
    network, adam = with_adam(kernels)
    weights = train(network, adam)
    again = nn.Network(clone(network.body), clone(network.head), device="cpu")
    np.testing.assert_equal(again.get_weights(), weights)


def test_a_shallow_copy_shares_weights_but_not_activations():
    network, adam = with_adam()
    network.forward(IMAGE)
    twin = copy.copy(network)
    with pytest.raises(ValueError, match="call forward"):
        twin.backward(IMAGE)
    np.testing.assert_equal(train(twin, copy.copy(adam)), network.get_weights())
    np.testing.assert_array_equal(twin.forward(-IMAGE), network.forward(-IMAGE))


@every_clone
def test_plans_and_launches_refuse(kernels, clone):
    network, adam = with_adam(kernels)
    for bound in (network.plan(IMAGE.shape), adam.launch):
        with pytest.raises(TypeError, match="cannot be copied or pickled"):
            clone(bound)
