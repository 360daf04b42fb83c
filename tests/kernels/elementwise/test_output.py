import numpy as np
import pytest
from scipy.special import expit

from lpdip_kernels.elementwise.output import emit, emit_folded, sigmoid_gradient, taps_as_outputs
from lpdip_kernels.windows import Window
from tests.reference import network as reference


@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.parametrize(("height", "width"), [(6, 9), (5, 9), (6, 7), (1, 1)])
def test_emit_crops_and_adds_the_bias(kernels, height, width, squash):
    rng = np.random.default_rng(0)
    logits, bias = 5 * rng.standard_normal((3, 6, 9, 8), np.float32), np.float32([1, -2, 3])
    logits[0, 0, 0, :2] = 1e30, -1e30
    out = kernels.asarray(np.full((3, height, width, 3), np.nan, np.float32))
    emit(kernels, out, kernels.asarray(logits), kernels.asarray(bias), squash)()
    expected = logits[:, :height, :width, :3].astype(float) + bias
    expected = expit(expected) if squash else expected
    np.testing.assert_allclose(kernels.to_host(out), expected, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize(("height", "width", "channels"), [(6, 10, 3), (5, 7, 4), (1, 1, 1)])
def test_folded_taps_are_the_transposed_convolution(kernels, height, width, channels):
    rng = np.random.default_rng(0)
    shapes = (2, 3, 5, 7), (4, 4, 7, channels), channels
    x, weights, bias = (rng.standard_normal(shape, np.float32) for shape in shapes)
    matrix = kernels.empty((1, 1, 7, 16 * channels), np.float32)
    taps_as_outputs(kernels, matrix, kernels.asarray(weights))()
    taps = kernels.asarray(x @ kernels.to_host(matrix)[0, 0])
    out = kernels.asarray(np.full((2, height, width, channels), np.nan, np.float32))
    emit_folded(kernels, out, taps, kernels.asarray(bias), False)()
    expected = reference.conv(x, weights, Window(4, "transposed"))[:, :height, :width] + bias
    np.testing.assert_allclose(kernels.to_host(out), expected, atol=1e-5)


def test_the_sigmoids_gradient_is_its_finite_difference(kernels):
    x, above = np.random.default_rng(0).normal(0, 3, (2, 301))
    out, *inputs = (kernels.asarray(a, np.float32) for a in (np.nan * x, above, expit(x)))
    sigmoid_gradient(kernels, out, *inputs)()
    expected = above * (expit(x + 1e-6) - expit(x - 1e-6)) / 2e-6
    np.testing.assert_allclose(kernels.to_host(out), expected, atol=1e-6)
