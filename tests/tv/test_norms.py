import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from lpdip import total_variation
from lpdip.tv.norms import conjugate, divergence, gradient, lp_norm
from tests.reference import tv as reference

ORDERS = st.sampled_from([1, 1.02, 2, 40, math.inf]) | st.floats(1, 100)
SHAPES = array_shapes(min_dims=1, max_dims=4, max_side=5)
IMAGES = arrays(float, SHAPES, elements=st.floats(-10, 10, allow_subnormal=False, width=32))
VECTORS = arrays(float, st.integers(1, 6), elements=st.floats(-1e300, 1e300, allow_subnormal=False))
SLACK = 1 + 1e-12


@given(VECTORS, ORDERS, ORDERS)
def test_norms_are_equivalent(x, p, other):
    """The paper's (2.4)."""
    low, high = sorted([p, other])
    assert lp_norm(x, high) <= lp_norm(x, low) * SLACK
    assert lp_norm(x, low) <= len(x) ** (1 / low - 1 / high) * lp_norm(x, high) * SLACK


@given(st.integers(1, 6), st.floats(1e-300, 1e300), ORDERS, ORDERS)
def test_axes_and_diagonals_attain_the_norms_bounds(n, size, p, other):
    axis, diagonal = size * np.eye(n)[-1], size * (-1.0) ** np.arange(n)
    assert lp_norm(axis, p) == lp_norm(axis, other) == size
    assert lp_norm(diagonal, p) / lp_norm(diagonal, other) == pytest.approx(
        n ** (1 / p - 1 / other)
    )


@given(IMAGES, ORDERS, ORDERS)
def test_semi_norms_are_equivalent(u, p, other):
    """The paper's (2.6) and (2.7)."""
    low, high = sorted([p, other])
    greater, lesser = total_variation(u, low), total_variation(u, high)
    assert lesser <= greater * SLACK
    assert greater <= u.ndim ** (1 / conjugate(high) - 1 / conjugate(low)) * lesser * SLACK
    assert total_variation(u, 2) <= u.ndim * lesser * SLACK


@given(st.integers(1, 4), ORDERS, ORDERS)
def test_stripes_and_a_corner_attain_the_semi_norms_bounds(ndim, p, other):
    stripes, corner = np.indices((4,) * ndim)[0] ** 2, np.zeros((4,) * ndim)
    corner.flat[0] = 1  # its only gradient is a diagonal
    assert total_variation(stripes, p) == total_variation(stripes, other)
    ratio = total_variation(corner, p) / total_variation(corner, other)
    assert ratio == pytest.approx(ndim ** (1 / conjugate(other) - 1 / conjugate(p)))


@given(IMAGES, st.integers(0, 2**32))
def test_divergence_is_minus_the_adjoint_of_gradient(u, seed):
    rng = np.random.default_rng(seed)
    field, weights = rng.normal(size=(u.ndim, *u.shape)), rng.uniform(0.1, 3, u.ndim)
    expected = -np.vdot(u, divergence(field, weights))
    assert np.vdot(gradient(u, weights), field) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("p", [1, 1.5, 2, 40, math.inf])
def test_total_variation_follows_its_definition(kernels, p):
    u = np.random.default_rng(0).integers(0, 256, (30, 2, 25), np.uint8)
    spacing, skew = np.array([0.5, 3]), np.array([0.2, 0.8])
    slopes = [reference.gradient(u[:, k].astype(float), 1 / spacing) for k in range(2)]
    if p == math.inf:
        expected = sum(abs(x).max(axis=0).sum() for x in slopes)
    else:
        expected = sum((np.tensordot(skew, abs(x) ** p, 1) ** (1 / p)).sum() for x in slopes)
    found = total_variation(kernels.asarray(u), p, spacing, skew, channel_axis=1)
    assert found == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e38])
def test_float32_is_summed_to_its_precision_at_any_size(scale):
    u = (scale * np.random.default_rng(0).random((40, 50))).astype(np.float32)
    expected = reference.norm(reference.gradient(u.astype(float), [1, 1]), 1.5).sum()
    assert total_variation(u, 1.5) / expected == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize(
    ("u", "p", "message"),
    [([1, 2], 0.5, "p must"), ([1, math.nan], 2, "u holds"), ([], 2, "empty")],
)
def test_bad_input_is_named(u, p, message):
    with pytest.raises(ValueError, match=message):
        total_variation(u, p)
