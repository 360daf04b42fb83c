"""Results against a naive float64 network, and gradients against its finite differences."""

import numpy as np
import pytest

from lpdip import nn
from lpdip.nn import BatchNorm, Bias, Conv, LeakyReLU, Residual, Sequential, Upsample
from tests.reference.layers import Reference

STEP = 1e-7
WIDTH = 5


class Sum(nn.Layer):
    """`left(x) + right(x)`, as a user would write it."""

    def __init__(self, left, right):
        self.left, self.right = left, right

    def bind(self, tape, x):
        return nn.add(tape, self.left.bind(tape, x), self.right.bind(tape, x))

    def reference(self, apply, x):
        return apply(self.left, x) + apply(self.right, x)


def conv(*window):
    return Conv(WIDTH, WIDTH, *window)


def norm():
    return BatchNorm(WIDTH)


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
}


def check(network, shape):
    rng, kernels = np.random.default_rng(1), network.kernels
    for parameter in network.named.values():
        if not parameter.spread:  # gains of 1 and biases of 0 would hide faults
            moved = parameter.centre + rng.uniform(-0.5, 0.5, parameter.shape)
            parameter.values[...] = kernels.asarray(moved, np.float32)
    reference, x = Reference(network), rng.normal(size=shape).astype(np.float32)
    result = network.forward(x)
    np.testing.assert_allclose(result, reference(x), atol=1e-4)

    above = rng.normal(size=result.shape)
    network.gradients[...] = np.nan
    network.backward(above)
    floor = 1e-5 * np.linalg.norm(kernels.to_host(network.gradients))  # some are truly zero
    for name, parameter in network.named.items():
        start, direction = reference.values[parameter], rng.normal(size=parameter.shape)
        losses = []
        for step in (STEP, -STEP):
            reference.values[parameter] = start + step * direction
            losses.append(np.vdot(reference(x), above))
        reference.values[parameter] = start
        gradient = kernels.to_host(parameter.gradient)
        error = np.vdot(gradient, direction) - (losses[0] - losses[1]) / (2 * STEP)
        assert abs(error) < 1e-3 * np.linalg.norm(gradient) + floor, name


@pytest.mark.parametrize("name", LAYERS)
def test_layers(exact_kernels, name):
    # The first convolution's gradient passes through the layers under test.
    body = Sequential(Conv(2, WIDTH, 1), *LAYERS[name]())
    check(nn.Network(body, nn.Head(Conv(WIDTH, 3, 1)), rng=0, device=exact_kernels), (2, 5, 7, 2))


@pytest.mark.parametrize("name", ["norm", "upsample", "residual", "sum"])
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
