"""Sizes that reach Winograd's tiles, several blocks and several threads, with any channel count."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lpdip_kernels import open_kernels
from lpdip_kernels.cpu import winograd
from tests.kernels.harness import addends, maps, seeds
from tests.kernels.test_conv import Case, every_window

sizes = st.tuples(*(st.integers(1, most) for most in (3, 24, 40, 70, 70)))


@every_window
@settings(max_examples=4)
@given(size=sizes, kind=maps, addend=addends, seed=seeds)
@example(size=(1, 17, 30, 131, 120), kind="full", addend="out", seed=0)
@example(size=(2, 45, 62, 16, 32), kind="plain", addend="none", seed=0)
@example(size=(150, 1, 1, 8, 9), kind="full", addend="apart", seed=0)
@example(size=(1, 150, 2, 3, 64), kind="slope", addend="none", seed=0)
def test_convolutions_on_three_threads(three_threads, window, size, kind, addend, seed):
    kernels = open_kernels("cpu")
    kernels._scratch.take(2**22)[0].fill(np.nan)
    case = Case(kernels, window, size, seed)
    case.check_conv(kind, addend, normalised=True)
    case.check_input_gradient(addend)
    case.check_weight_gradient(kind)


@pytest.mark.parametrize(
    ("algorithm", "products", "before", "after"),
    [
        (winograd.SAME, 6, lambda x: x, lambda y: y),
        (winograd.UP, 5, lambda x: x.repeat(2)[1:-1], lambda y: y),
        (winograd.UP_ADJOINT, 5, lambda x: x, lambda y: y[::2] + y[1::2]),
    ],
)
def test_winograd_matrices_are_exact(algorithm, products, before, after):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=algorithm.inputs.shape[1]), rng.normal(size=3)
    points = (algorithm.weights @ w) * (algorithm.inputs @ x)
    assert len(points) == products
    np.testing.assert_allclose(algorithm.outputs @ points, after(np.correlate(before(x), w)))
