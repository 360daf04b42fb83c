import numpy as np
import pytest

from lpdip import nn


@pytest.mark.parametrize(
    ("betas", "epsilon", "clip"),
    [((0.9, 0.999), 1e-8, None), ((0, 0.5), 1e-3, None), ((0.9, 0.95), 1e-8, 1.5)],
)
def test_adam_is_kingma_and_bas_algorithm(kernels, betas, epsilon, clip):
    network = nn.Network(nn.Conv(3, 11), nn.Head(nn.Conv(11, 2, 1)), rng=0, device=kernels)
    adam = nn.Adam(network, 0.01, betas, epsilon, clip=clip)
    expected = kernels.to_host(network.parameters).astype(float)
    rng, mean, square, root = np.random.default_rng(0), 0, 0, np.inf
    sizes = np.append(0, np.logspace(-10, 6, expected.size - 1))
    for step in range(1, 21):
        rate = 0.01 if step <= 10 else 0.002
        gradient = sizes * rng.normal(size=expected.size)
        network.gradients[...] = kernels.asarray(gradient, np.float32)
        if clip:
            gradient = gradient.clip(-clip * (root + epsilon), clip * (root + epsilon))
        mean = betas[0] * mean + (1 - betas[0]) * gradient
        square = betas[1] * square + (1 - betas[1]) * gradient**2
        root = np.sqrt(square / (1 - betas[1] ** step))
        expected -= rate * mean / (1 - betas[0] ** step) / (root + epsilon)

        if step == 11:
            adam.rate[0] = rate
        adam.step()
        np.testing.assert_allclose(kernels.to_host(network.parameters), expected, atol=1e-6)
