"""Results against a naive float64 network, and gradients against its finite differences."""

import numpy as np
import pytest
from hypothesis import assume, currently_in_test_context, given
from hypothesis import strategies as st

from lpdip import nn
from lpdip.nn import BatchNorm, Bias, Conv, LeakyReLU, Residual, Sequential, Upsample
from tests.reference.layers import Reference

STEP = 1e-7
WIDTH = 5
WINDOWS = [(1,), (3,), (3, "same", "reflect"), (3, "down", "reflect"), (3, "up"), (4, "transposed")]


class Sum(nn.Layer):
    """`left(x) + right(x)`, as a user would write it."""

    def __init__(self, left, right):
        self.left, self.right = left, right

    def bind(self, tape, x):
        return nn.add(tape, self.left.bind(tape, x), self.right.bind(tape, x))

    def reference(self, reference, x):
        return reference.apply(self.left, x) + reference.apply(self.right, x)


class Wave(nn.ArrayLayer):
    """A parameter, and half the pixels."""

    def __init__(self, channels):
        self.height = nn.Parameter((channels,), centre=1.0)

    def output_shape(self, shape):
        return shape[0], (shape[1] + 1) // 2, *shape[2:]

    def forward(self, x):
        return self.height.values * np.sin(x[:, ::2])

    def backward(self, x, gradient):
        self.height.gradient[...] = (gradient * np.sin(x[:, ::2])).sum(axis=(0, 1, 2))
        x[:, ::2] = gradient * self.height.values * np.cos(x[:, ::2])
        x[:, 1::2] = 0
        return x

    def reference(self, reference, x):
        return reference.values[self.height] * np.sin(x[:, ::2])


def conv(*window):
    return Conv(WIDTH, WIDTH, *window)


def norm():
    return BatchNorm(WIDTH, momentum=0.1)


LAYERS = {
    "1x1": lambda: [conv(1)],
    "3x3": lambda: [conv(3)],
    "reflected": lambda: [conv(3, "same", "reflect")],
    "down": lambda: [conv(3, "down", "reflect")],
    "down by blocks": lambda: [conv(2, "down")],
    "up": lambda: [conv(3, "up", "reflect")],
    "transposed": lambda: [conv(4, "transposed")],
    "norm": lambda: [norm()],
    "bias": lambda: [Bias(WIDTH)],
    "relu": lambda: [LeakyReLU(0)],
    "upsample": lambda: [Upsample()],
    "norm, relu, zero edge": lambda: [norm(), LeakyReLU(), conv(3)],
    "bias, relu, relu": lambda: [Bias(WIDTH), LeakyReLU(), LeakyReLU(0.5)],
    "relu, norm, bias": lambda: [LeakyReLU(), norm(), Bias(WIDTH)],
    "relu, upsample, norm": lambda: [LeakyReLU(), Upsample(), norm()],
    "residual": lambda: [Residual(conv(3), LeakyReLU(), conv(3))],
    "residual of one": lambda: [Residual(conv(3)), Residual(conv(3))],
    "residual to a map": lambda: [Residual(conv(1), norm(), LeakyReLU())],
    "residual from a map": lambda: [norm(), LeakyReLU(), Residual(conv(3))],
    "residual of maps": lambda: [Residual(LeakyReLU(), conv(1)), Residual(norm(), LeakyReLU())],
    "pre-activation residual": lambda: [norm(), Residual(LeakyReLU(), conv(3))],
    "nested residuals": lambda: [Residual(Residual(conv(1)), LeakyReLU(), Residual(conv(1)))],
    "sum": lambda: [Sum(conv(1), Sequential(conv(3), Bias(WIDTH), LeakyReLU()))],
    "sum with itself": lambda: [Sum(Sequential(), Sequential())],
    "sum of two norms": lambda: [Sum(norm(), Sequential(norm(), LeakyReLU()))],
    "arrays": lambda: [norm(), Sum(Wave(WIDTH), Wave(WIDTH)), norm()],
}


def check(network, shape, frozen=False):
    rng, kernels = np.random.default_rng(1), network.kernels
    for parameter in (network.named | network.statistics).values():
        if not parameter.spread:  # gains of 1 and biases of 0 would hide faults
            moved = parameter.centre + rng.uniform(-0.5, 0.5, parameter.shape)
            parameter.values[...] = kernels.asarray(moved, np.float32)
    reference, x = Reference(network, frozen), rng.normal(size=shape).astype(np.float32)
    result = network.forward(x, frozen=frozen)
    np.testing.assert_allclose(result, reference(x), atol=1e-4)
    if currently_in_test_context():  # A difference across a kink is not a derivative.
        assume(reference.nearest_kink > 10 * STEP)

    above = rng.normal(size=result.shape)
    network.gradients[...] = np.nan
    assert network.backward(above) is None
    gradients = kernels.to_host(network.gradients)
    network.forward(x, frozen=frozen)
    network.gradients[...] = np.nan
    input_gradient = network.backward(above, to_input=True)
    np.testing.assert_array_equal(kernels.to_host(network.gradients), gradients)

    x = x.astype(float)
    arrays = {"x": (x, input_gradient)} | {
        name: (reference.values[parameter], kernels.to_host(parameter.gradient))
        for name, parameter in network.named.items()
    }
    floor = 1e-5 * np.linalg.norm(gradients)  # some are truly zero
    for name, (values, gradient) in arrays.items():
        start, direction, losses = values.copy(), rng.normal(size=values.shape), []
        for step in (STEP, -STEP):
            values[...] = start + step * direction
            losses.append(np.vdot(reference(x), above))
        values[...] = start
        error = np.vdot(gradient, direction) - (losses[0] - losses[1]) / (2 * STEP)
        assert abs(error) < 1e-3 * np.linalg.norm(gradient) + floor, name


@st.composite
def _layers(draw, channels):
    """Up to four layers of any kind and width, and the channels of their result."""
    layers = []
    for _ in range(draw(st.integers(1, 4))):
        choices = [
            Conv(channels, draw(st.integers(1, 19)), *draw(st.sampled_from(WINDOWS))),
            BatchNorm(channels, momentum=draw(st.sampled_from([None, 0.1]))),
            LeakyReLU(draw(st.sampled_from([0.01, 0.2, 1.5]))),
            Residual(LeakyReLU(), Conv(channels, channels)),
            Bias(channels),
            Upsample(),
            Wave(channels),
        ]
        layers.append(choices[draw(st.integers(0, len(choices) - 1))])
        channels = layers[-1].weights.shape[3] if isinstance(layers[-1], Conv) else channels
    return layers, channels


@given(
    shape=st.tuples(st.integers(1, 2), st.integers(9, 12), st.integers(17, 20), st.integers(1, 10)),
    multiple=st.sampled_from([1, 4]),
    frozen=st.booleans(),
    data=st.data(),
)
def test_any_layers_on_any_shape(shape, multiple, frozen, data):
    layers, channels = data.draw(_layers(shape[3]))
    head = nn.Head(Conv(channels, 2, 1))
    check(nn.Network(Sequential(*layers), head, multiple, 0, "cpu"), shape, frozen)


@pytest.mark.parametrize("name", ["norm", "relu, norm, bias", "sum of two norms"])
def test_frozen_statistics(exact_kernels, name):
    head = nn.Head(Conv(WIDTH, 3, 1))
    network = nn.Network(Sequential(*LAYERS[name]()), head, 1, 0, exact_kernels)
    check(network, (1, 5, 3, WIDTH), frozen=True)


@pytest.mark.parametrize("name", LAYERS)
def test_layers(exact_kernels, name):
    # The first convolution's gradient passes through the layers under test.
    body = Sequential(Conv(2, WIDTH, 1), *LAYERS[name]())
    check(nn.Network(body, nn.Head(Conv(WIDTH, 3, 1)), rng=0, device=exact_kernels), (2, 5, 7, 2))


@pytest.mark.parametrize("name", ["norm", "upsample", "residual", "sum", "arrays"])
def test_layers_that_read_the_input(exact_kernels, name):
    head = nn.Head(Conv(WIDTH, 3, 1))
    check(nn.Network(Sequential(*LAYERS[name]()), head, 1, 0, exact_kernels), (1, 5, 3, WIDTH))


@pytest.mark.parametrize("window", [(3,), (4, "transposed")], ids=["same", "transposed"])
@pytest.mark.parametrize(("bias", "sigmoid"), [(True, True), (False, False)])
def test_heads_crop_what_was_padded(exact_kernels, window, bias, sigmoid):
    head = nn.Head(Conv(WIDTH, 3, *window), bias, sigmoid)
    check(nn.Network(Conv(2, WIDTH, 1), head, 4, 0, exact_kernels), (2, 5, 7, 2))


@pytest.mark.parametrize(("upsample", "skip"), [("nearest", 3), ("transposed", 3), ("nearest", 0)])
def test_unet(exact_kernels, upsample, skip):
    network = nn.UNet(2, 3, WIDTH, skip, 2, upsample, rng=0, device=exact_kernels)
    check(network, (2, 9, 11, 2))


def test_a_gradient_that_would_be_written_twice_is_refused():
    body = Sequential(conv(1), Bias(WIDTH), Sum(LeakyReLU(), conv(1)))
    with pytest.raises(ValueError, match="`stored` first"):
        nn.Network(body, nn.Head(conv(1)), device="cpu").plan((1, 4, 4, WIDTH))


@pytest.mark.parametrize("second", [(1,), (3,)])
def test_a_pass_without_training_gives_the_same_result(exact_kernels, second):
    """It takes a block's 3×3 and 1×1 as one kernel, and leaves any other block as it is."""
    block = Residual(LeakyReLU(), conv(3, "same", "reflect"), LeakyReLU(0.3), conv(*second))
    head = nn.Head(Conv(WIDTH, 3, 4, "transposed"), sigmoid=True)
    network = nn.Network(block, head, rng=0, device=exact_kernels)
    x = np.random.default_rng(0).normal(size=(2, 9, 13, WIDTH))
    expected = Reference(network, True)(x)
    np.testing.assert_allclose(network.forward(x, training=False), expected, atol=1e-5)
