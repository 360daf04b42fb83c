"""Loading and combining activations, their statistics, and the gradient through an operand."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lpdip_kernels.contract import Operand
from tests.kernels.harness import Harness, addends, maps, seeds
from tests.reference import network as reference


def _shapes(*most):
    return st.tuples(*(st.integers(1, length) for length in most))


shapes = _shapes(2, 12, 20, 10) | _shapes(3, 4, 4, 140)
MANY_PIXELS = (2, 23, 37, 3)
MANY_CHANNELS = (1, 3, 5, 267)
UNEVEN = (1, 9, 11, 20)

aliases = st.sampled_from(["none", "gradient", "addend", "gradient, addend apart", "addend apart"])


@given(shape=shapes, margin=st.tuples(*[st.integers(0, 3)] * 2), scaled=st.booleans(), seed=seeds)
@example(shape=MANY_PIXELS, margin=(9, 27), scaled=True, seed=0)
@example(shape=MANY_CHANNELS, margin=(0, 0), scaled=False, seed=0)
def test_load(backend, shape, margin, scaled, seed):
    case = Harness(backend, seed)
    values = case.rng.normal(size=shape)
    expected = np.pad(values, [(0, 0), (0, margin[0]), (0, margin[1]), (0, 0)])
    out = case.blank(expected.shape)
    factor = case.floats([1.0]) if scaled else None
    launch = backend.load(out, case.floats(values), factor)
    if scaled:
        factor[...] = case.floats([-2.5])
    launch()
    case.check_activations(out, -2.5 * expected if scaled else expected)


@pytest.mark.parametrize("resample", ["same", "repeat", "sum"])
@given(shape=shapes, kind=maps, addend=addends, normalised=st.booleans(), seed=seeds)
@example(shape=MANY_PIXELS, kind="full", addend="out", normalised=True, seed=0)
@example(shape=MANY_CHANNELS, kind="full", addend="apart", normalised=True, seed=0)
@example(shape=UNEVEN, kind="full", addend="none", normalised=True, seed=0)
def test_combine(backend, resample, shape, kind, addend, normalised, seed):
    case = Harness(backend, seed)
    batch, height, width, channels = shape
    larger = (batch, 2 * height, 2 * width, channels)
    x, read = case.operand(larger if resample == "sum" else shape, kind)
    resampled = {"same": np.array, "repeat": reference.repeat_pixels, "sum": reference.sum_blocks}
    expected = resampled[resample](read)
    out, addend, added = case.output(expected.shape, addend)
    norm = case.norm(channels) if normalised else None
    backend.combine(out, x, addend, norm)()
    case.check_activations(out, expected + added)
    if norm:
        case.check_norm(norm, expected + added)


def test_summing_blocks_is_the_adjoint_of_repeating_pixels(exact_kernels):
    case = Harness(exact_kernels)
    small, large = (case.activations(case.normal(s)) for s in [(2, 3, 5, 9), (2, 6, 10, 9)])
    repeated, summed = case.blank(large.shape), case.blank(small.shape)
    exact_kernels.combine(repeated, Operand(small))()
    exact_kernels.combine(summed, Operand(large))()
    product = np.vdot(case.host(repeated), case.host(large))
    assert np.vdot(case.host(small), case.host(summed)) == pytest.approx(product, abs=1e-4)


def test_statistics_of_an_image_far_from_zero(exact_kernels):
    case = Harness(exact_kernels)
    values = case.normal((1, 40, 50, 8), mean=20.0)
    norm = case.norm(8)
    exact_kernels.combine(case.blank(values.shape), Operand(case.activations(values)), norm=norm)()
    mean, inverse_std = reference.batch_norm_statistics(values)
    np.testing.assert_allclose(case.host(norm.mean), mean, rtol=1e-5)
    np.testing.assert_allclose(case.host(norm.inverse_std), inverse_std, rtol=1e-3)


def _gradient_arrays(case, shape, alias):
    """The output, gradient and addend of `operand_gradient`, then the values of the last two."""
    values = case.normal(shape)
    gradient = case.activations(values)
    kind = "out" if alias == "addend" else "apart" if "apart" in alias else "none"
    out, addend, added = case.output(shape, kind)
    return (gradient if "gradient" in alias else out), gradient, addend, values, added


@given(shape=shapes, kind=maps, alias=aliases, biased=st.booleans(), seed=seeds)
@example(shape=MANY_PIXELS, kind="full", alias="gradient", biased=True, seed=0)
@example(shape=MANY_CHANNELS, kind="shift", alias="addend", biased=True, seed=0)
def test_operand_gradient(backend, shape, kind, alias, biased, seed):
    case = Harness(backend, seed)
    x, _ = case.operand(shape, kind)
    out, gradient, addend, values, added = _gradient_arrays(case, shape, alias)
    bias_gradient = case.blank_floats(shape[-1]) if biased else None
    backend.operand_gradient(out, gradient, x, addend, bias_gradient=bias_gradient)()
    inner = reference.leaky_relu_gradient(values, case.affine(x, shape[-1]), x.slope)
    case.check_activations(out, inner * (1 if x.scale is None else case.host(x.scale)) + added)
    if biased:
        case.check(bias_gradient, inner.sum(reference.PIXELS))


@given(shape=shapes, slope=st.sampled_from([0.2, 1.0, 0.0]), alias=aliases, seed=seeds)
@example(shape=MANY_PIXELS, slope=0.2, alias="gradient", seed=0)
@example(shape=MANY_CHANNELS, slope=0.2, alias="addend", seed=0)
@example(shape=UNEVEN, slope=0.2, alias="none", seed=0)
def test_operand_gradient_through_a_norm(backend, shape, slope, alias, seed):
    case = Harness(backend, seed)
    channels = shape[-1]
    values = case.normal(shape, mean=0.5, spread=2.0)
    norm = case.norm(channels)
    gain, bias = case.host(norm.gain), case.host(norm.bias)
    mean, inverse_std = reference.batch_norm_statistics(values)
    norm.mean[...] = case.floats(mean)
    norm.inverse_std[...] = case.floats(inverse_std)
    norm.scale[...] = case.floats(gain * inverse_std)
    norm.shift[...] = case.floats(bias - mean * gain * inverse_std)
    x = Operand(case.activations(values), norm.scale, norm.shift, slope)
    out, gradient, addend, outer, added = _gradient_arrays(case, shape, alias)
    gain_gradient, bias_gradient = case.blank_floats(channels), case.blank_floats(channels)
    backend.operand_gradient(out, gradient, x, addend, norm, gain_gradient, bias_gradient)()

    inner = reference.leaky_relu_gradient(outer, case.affine(x, channels), slope)
    expected = reference.batch_norm_gradients(inner, values, gain)
    # Over one or two pixels, terms as large as the scale cancel.
    case.check_activations(out, expected[0] + added, usual=max(1, np.abs(gain * inverse_std).max()))
    case.check(gain_gradient, expected[1], usual=max(1, np.abs(mean * inverse_std).max() / 100))
    case.check(bias_gradient, expected[2])


def test_the_reference_batch_norm_gradient_matches_finite_differences():
    x, gradient, direction = np.random.default_rng(0).normal(size=(3, 2, 3, 4, 5))
    gain = np.linspace(-1, 2, 5)

    def loss(x):
        mean, inverse_std = reference.batch_norm_statistics(x)
        return np.vdot(gradient, gain * (x - mean) * inverse_std)

    slope = (loss(x + 1e-6 * direction) - loss(x - 1e-6 * direction)) / 2e-6
    expected = np.vdot(reference.batch_norm_gradients(gradient, x, gain)[0], direction)
    assert slope == pytest.approx(expected, rel=1e-6)
