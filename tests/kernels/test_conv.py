"""Convolutions and their two gradients, through every window."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lpdip_kernels.contract import Operand, Pair
from lpdip_kernels.windows import SIZES, Window
from tests.kernels.harness import Harness, addends, maps, seeds
from tests.reference import network as reference

WINDOWS = [Window(size, resample) for resample, sizes in SIZES.items() for size in sizes]
WINDOWS += [Window(3, resample, "reflect") for resample in ("same", "down", "up")]

every_window = pytest.mark.parametrize(
    "window", WINDOWS, ids=lambda window: f"{window.resample}{window.size}-{window.edge}"
)
few_examples = settings(max_examples=max(settings().max_examples // 4, 1))


def _sizes(batch, height, width, channels):
    return st.tuples(*(st.integers(1, most) for most in (batch, height, width, channels, channels)))


# Batch, height, width, inputs, outputs. Large images have few channels, to keep the work small.
sizes = _sizes(2, 20, 36, 9) | _sizes(3, 9, 9, 40) | _sizes(1, 3, 4, 140)
MANY_TILES = (1, 19, 35, 5, 3)
MANY_CHANNELS = (1, 3, 2, 131, 137)
BATCH = (2, 10, 7, 17, 24)


class Case(Harness):
    def __init__(self, kernels, window, size, seed=0):
        super().__init__(kernels, seed)
        batch, height, width, inputs, outputs = size
        if window == Window(2, "down"):
            height, width = max(height, 2), max(width, 2)
        self.window = window
        self.x_shape = (batch, height, width, inputs)
        self.y_shape = (batch, window.output_length(height), window.output_length(width), outputs)
        self.w_shape = (window.size, window.size, inputs, outputs)
        self.w = self.normal(self.w_shape, spread=1 / (window.size * np.sqrt(inputs)))
        self.weights = self.floats(self.w)

    def check_conv(self, kind, addend, normalised):
        x, read = self.operand(self.x_shape, kind)
        out, addend, added = self.output(self.y_shape, addend)
        norm = self.norm(self.y_shape[-1]) if normalised else None
        self.kernels.conv(out, x, self.weights, self.window, addend, norm)()
        expected = reference.conv(read, self.w, self.window) + added
        self.check_activations(out, expected)
        if norm:
            self.check_norm(norm, expected)

    def check_pair(self, kind, addend, slope):
        x, read = self.operand(self.x_shape, kind)
        out, addend, added = self.output(self.y_shape, addend)
        width = self.y_shape[-1]
        mixing = self.normal((1, 1, width, width), spread=width**-0.5)
        pair = Pair(self.weights, self.window, slope, self.floats(mixing))
        self.kernels.conv_pair(out, x, pair, addend)()
        middle = reference.leaky_relu(reference.conv(read, self.w, self.window), slope)
        self.check_activations(out, reference.conv(middle, mixing, Window(1)) + added)

    def check_input_gradient(self, addend):
        gradient = self.normal(self.y_shape)
        out, addend, added = self.output(self.x_shape, addend)
        self.kernels.conv_input_gradient(
            out, self.activations(gradient), self.weights, self.window, addend
        )()
        expected = reference.conv_input_gradient(gradient, self.w, self.window, self.x_shape)
        self.check_activations(out, expected + added)

    def check_weight_gradient(self, kind):
        x, read = self.operand(self.x_shape, kind)
        gradient = self.normal(self.y_shape)
        out = self.blank_floats(self.w_shape)
        self.kernels.conv_weight_gradient(out, x, self.activations(gradient), self.window)()
        # The operand is multiplied in the storage type, and the sum adds up that rounding.
        read = read.astype(self.kernels.storage).astype(float)
        self.check(out, reference.conv_weight_gradient(read, gradient, self.window))


@every_window
@few_examples
@given(size=sizes, kind=maps, addend=addends, normalised=st.booleans(), seed=seeds)
@example(size=MANY_TILES, kind="full", addend="out", normalised=True, seed=0)
@example(size=MANY_CHANNELS, kind="full", addend="apart", normalised=True, seed=0)
@example(size=BATCH, kind="plain", addend="none", normalised=True, seed=0)
def test_conv(backend, window, size, kind, addend, normalised, seed):
    Case(backend, window, size, seed).check_conv(kind, addend, normalised)


@pytest.mark.parametrize("edge", ["zero", "reflect"])
@few_examples
@given(size=sizes, kind=maps, addend=addends, slope=st.sampled_from([0.1, 0, -2]), seed=seeds)
@example(size=MANY_TILES, kind="full", addend="out", slope=0.1, seed=0)
@example(size=MANY_CHANNELS, kind="full", addend="apart", slope=0.1, seed=0)
@example(size=BATCH, kind="plain", addend="none", slope=0.1, seed=0)
def test_conv_pair(backend, edge, size, kind, addend, slope, seed):
    Case(backend, Window(3, edge=edge), size, seed).check_pair(kind, addend, slope)


@every_window
@few_examples
@given(size=sizes, addend=addends, seed=seeds)
@example(size=MANY_TILES, addend="out", seed=0)
@example(size=MANY_CHANNELS, addend="none", seed=0)
@example(size=BATCH, addend="apart", seed=0)
def test_input_gradient(backend, window, size, addend, seed):
    Case(backend, window, size, seed).check_input_gradient(addend)


@every_window
@few_examples
@given(size=sizes, kind=maps, seed=seeds)
@example(size=MANY_TILES, kind="full", seed=0)
@example(size=MANY_CHANNELS, kind="full", seed=0)
@example(size=BATCH, kind="plain", seed=0)
@example(size=(1, 10, 12, 3, 1), kind="full", seed=146077)  # Its terms nearly cancel.
def test_weight_gradient(backend, window, size, kind, seed):
    Case(backend, window, size, seed).check_weight_gradient(kind)


@every_window
def test_both_gradients_are_adjoints(exact_kernels, window):
    case = Case(exact_kernels, window, (2, 7, 6, 9, 11))
    x, dy = (case.activations(case.normal(shape)) for shape in (case.x_shape, case.y_shape))
    y, dx, dw = case.blank(case.y_shape), case.blank(case.x_shape), case.blank_floats(case.w_shape)
    exact_kernels.conv(y, Operand(x), case.weights, window)()
    exact_kernels.conv_input_gradient(dx, dy, case.weights, window, None)()
    exact_kernels.conv_weight_gradient(dw, Operand(x), dy, window)()
    product = pytest.approx(np.vdot(case.host(y), case.host(dy)), abs=2e-3)
    assert np.vdot(case.host(x), case.host(dx)) == product
    assert np.vdot(case.w, case.host(dw)) == product


@pytest.mark.parametrize("window", [Window(1), Window(3), Window(2, "transposed")], ids=str)
def test_a_last_layer_writes_float32(kernels, window):
    case = Case(kernels, window, (2, 9, 17, 12, 3))
    x, read = case.operand(case.x_shape, "plain")
    out = case.blank(case.y_shape, np.float32)
    kernels.conv(out, x, case.weights, window)()
    case.tolerance = 5e-5
    case.check_activations(out, reference.conv(read, case.w, window))


def test_a_launch_reads_the_current_arrays_and_repeats_its_bits(kernels):
    window = Window(3, edge="reflect")
    case = Case(kernels, window, (1, 13, 18, 16, 16))
    x, _ = case.operand(case.x_shape)
    y, dx, dw = case.blank(case.y_shape), case.blank(case.x_shape), case.blank_floats(case.w_shape)
    norm = case.norm(16)
    step = kernels.graph(
        [
            kernels.conv(y, x, case.weights, window, norm=norm),
            kernels.conv_input_gradient(dx, y, case.weights, window, None),
            kernels.conv_weight_gradient(dw, x, y, window),
        ]
    )
    step()
    w = case.normal(case.w_shape, spread=0.1)
    case.weights[...] = case.floats(w)
    x.scale[...] = case.floats(case.normal(16))
    x.shift[...] = case.floats(case.normal(16))
    step()
    read = reference.leaky_relu(case.affine(x, 16), x.slope)
    case.check_activations(y, reference.conv(read, w, window))
    case.check_norm(norm, reference.conv(read, w, window))
    case.check_activations(dx, reference.conv_input_gradient(case.host(y), w, window, dx.shape))
    case.check(dw, reference.conv_weight_gradient(read, case.host(y), window))

    results = (y, dx, dw, norm.scale, norm.shift)
    before = [case.host(array) for array in results]
    step()
    for array, values in zip(results, before, strict=True):
        np.testing.assert_array_equal(case.host(array), values)
