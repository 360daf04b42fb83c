import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from lpdip import nn
from lpdip.nn import BatchNorm, Bias, Conv, Head, Residual, Sequential

IMAGE = np.random.default_rng(0).normal(size=(1, 8, 10, 2)).astype(np.float32)


def unet(device="cpu", rng=0):
    return nn.UNet(2, 2, width=8, skip=4, levels=1, sigmoid=False, rng=rng, device=device)


def around(*layers):
    return nn.Network(Sequential(*layers), Head(Conv(2, 2, 1)), rng=0, device="cpu")


def test_a_seed_gives_the_same_weights_on_every_device(kernels):
    weights = kernels.to_host(unet(kernels).parameters)
    np.testing.assert_array_equal(weights, unet().parameters)
    assert not np.array_equal(weights, unet(rng=1).parameters)


def test_named_parameters_tile_the_flat_buffer():
    network = unet()
    network.parameters[:] = np.arange(network.parameters.size)
    views = np.concatenate([parameter.values.ravel() for parameter in network.named.values()])
    np.testing.assert_array_equal(views, network.parameters)


def test_results_outlive_later_calls_and_other_shapes(kernels):
    network = unet(kernels)
    first = network.forward(IMAGE)
    assert not np.array_equal(network.forward(-IMAGE), first)
    assert network.forward(IMAGE[:, :5, :3]).shape == (1, 5, 3, 2)
    np.testing.assert_array_equal(network.forward(IMAGE), first)


def test_a_plan_without_training_gives_the_same_result(kernels):
    network = unet(kernels)
    plan = network.plan(IMAGE.shape, training=False)
    plan.input[...] = kernels.asarray(IMAGE)
    plan.forward()
    np.testing.assert_array_equal(kernels.to_host(plan.output), network.forward(IMAGE))
    np.testing.assert_array_equal(network.forward(IMAGE, training=False), network.forward(IMAGE))
    network.backward(IMAGE)
    network.forward(IMAGE, training=False)
    with pytest.raises(ValueError, match="with training"):
        network.backward(IMAGE)


def test_a_replayed_graph_trains_as_single_calls_do(kernels):
    called, replayed = unet(kernels), unet(kernels)
    adam, plan = nn.Adam(called), replayed.plan(IMAGE.shape)
    plan.input[...] = plan.output_gradient[...] = kernels.asarray(IMAGE)
    step = kernels.graph([plan.forward, plan.backward, nn.Adam(replayed).launch])
    for _ in range(3):
        called.forward(IMAGE)
        called.backward(IMAGE)
        adam.step()
        step()
    np.testing.assert_array_equal(*map(kernels.to_host, (called.parameters, replayed.parameters)))


def test_training_fits_an_image():
    network, target = unet(), np.tanh(IMAGE[..., ::-1])
    adam = nn.Adam(network)
    for _ in range(200):
        error = network.forward(IMAGE) - target
        network.backward(error)
        adam.step()
    assert np.mean(error**2) < 0.01 * np.mean(target**2)


def test_running_statistics_follow_training_and_serve_without_it(exact_kernels):
    norm = BatchNorm(2, momentum=0.25)
    network = nn.Network(norm, Head(Conv(2, 2, 1)), rng=0, device=exact_kernels)
    mean, variance = 0, 1
    for x in (3 * IMAGE + 1, IMAGE[:, :2] - 5):
        network.forward(x)
        mean = 0.75 * mean + 0.25 * x.mean(axis=(0, 1, 2))
        variance = 0.75 * variance + 0.25 * x.var(axis=(0, 1, 2), ddof=1)
    whole = network.forward(IMAGE, training=False)
    np.testing.assert_array_equal(network.forward(IMAGE, frozen=True), whole)
    # No pixel depends on the others any more.
    np.testing.assert_allclose(network.forward(IMAGE[:, :1], False), whole[:, :1], atol=1e-6)
    weights = network.get_weights()
    np.testing.assert_allclose(weights["body.running_mean"], mean, rtol=1e-5)
    np.testing.assert_allclose(weights["body.running_variance"], variance, rtol=1e-5)
    again = nn.Network(BatchNorm(2, momentum=0.25), Head(Conv(2, 2, 1)), weights=weights)
    np.testing.assert_allclose(again.forward(IMAGE, training=False), whole, atol=5e-3)


def test_the_gradient_in_the_input_has_the_losss_units(kernels):
    network = nn.Network(Sequential(), Head(Conv(2, 2, 1)), 4, 0, kernels)
    weights = network.get_weights()["head.conv.weights"][0, 0]
    network.forward(IMAGE)
    found = network.backward(1e-12 * IMAGE, to_input=True)
    np.testing.assert_allclose(1e12 * found, IMAGE @ weights.T, atol=5e-3)


def test_hes_start_trains_a_plain_deep_network():
    def last_loss(spread):
        layers, rng = [Conv(1, 16, spread=spread)], np.random.default_rng(0)
        for _ in range(16):
            layers += [Bias(16), nn.LeakyReLU(0), Conv(16, 16, spread=spread)]
        network = nn.Network(Sequential(*layers), Head(Conv(16, 1, 1)), rng=0, device="cpu")
        adam, losses = nn.Adam(network, rate=0.001), []
        for _ in range(150):
            clean = 7 * gaussian_filter(
                rng.normal(size=(2, 12, 12, 1)), 2, mode="wrap", axes=(1, 2)
            )
            error = network.forward(clean + rng.normal(0, 0.3, clean.shape)) - clean
            network.backward(error / error.size)
            adam.step()
            losses.append(np.mean(error**2))
        return np.mean(losses[-10:])

    assert last_loss("he") < last_loss(None) / 3


class Forgetful(nn.ArrayLayer):
    def forward(self, x):
        return x[..., :1]

    def backward(self, x, gradient):
        pass


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Conv(0, 2), "at least 1"),
        (lambda: Conv(2, 2, 5), "size"),
        (lambda: Conv(2, 2, resample="bilinear"), "resample"),
        (lambda: Conv(2, 2, edge="wrap"), "edge"),
        (lambda: nn.UNet(levels=0), "levels must be at least 1"),
        (lambda: nn.UNet(upsample="bilinear"), "'nearest' or 'transposed'"),
        (lambda: unet("tpu"), "device must be"),
        (lambda: around(*2 * [Conv(2, 2)]), "only once"),
        (lambda: around(around(Conv(2, 2)).body), "only once"),
        (lambda: nn.Network(Sequential(), Head(Conv(2, 2)), multiple=0), "multiple"),
        (lambda: Residual(), "at least one layer"),
        (lambda: unet().forward(IMAGE[0]), r"\(batch, height, width, channels\)"),
        (lambda: unet().forward(IMAGE[:0]), "x is empty"),
        (lambda: nn.UNet(2, 2, 8, levels=20, device="cpu").forward(IMAGE), "network needs .* MiB"),
        (lambda: BatchNorm(0), "channels must be at least 1"),
        (lambda: BatchNorm(2, momentum=9), "momentum"),
        (lambda: around(Forgetful()).forward(IMAGE), r"Forgetful.forward must .* \(1, 8, 10, 2\)"),
        (lambda: unet().plan(IMAGE.shape, False, to_input=True), "needs training"),
        (lambda: nn.LeakyReLU(np.nan), "slope"),
        (lambda: nn.Adam(unet(), betas=(0.9,)), "betas"),
        (lambda: unet().forward(IMAGE[..., :1]), "takes 2 channels, but its input has 1"),
        (lambda: around(BatchNorm(3)).forward(IMAGE), "BatchNorm has 3 channels"),
        (lambda: around(Bias(3)).forward(IMAGE), "Bias has 3 channels"),
        (lambda: around(Conv(2, 2, 2, "down")).forward(IMAGE[:, :1]), "too small"),
        (lambda: around(Residual(Conv(2, 3))).forward(IMAGE), "cannot add"),
        (lambda: around(Residual(nn.Upsample())).forward(IMAGE), "cannot add"),
        (lambda: unet().backward(IMAGE), "call forward"),
        (lambda: nn.Adam(unet(), rate=-1), "rate"),
        (lambda: nn.Adam(unet(), betas=(0.9, 1)), "betas"),
        (lambda: nn.Adam(unet(), epsilon=0), "epsilon"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize(
    ("mistake", "name"),
    [
        (lambda: Conv(2.5, 2), "inputs"),
        (lambda: nn.UNet(width=8.0), "width"),
        (lambda: unet().forward(1j * IMAGE), "x"),
    ],
)
def test_wrong_types_are_named(mistake, name):
    with pytest.raises(TypeError, match=f"^{name} must be"):
        mistake()


def test_backward_takes_one_gradient_of_the_results_shape():
    network = unet()
    network.forward(IMAGE)
    with pytest.raises(ValueError, match="gradient must be"):
        network.backward(IMAGE[..., :1])
    network.backward(IMAGE)
    with pytest.raises(ValueError, match="call forward"):
        network.backward(IMAGE)
