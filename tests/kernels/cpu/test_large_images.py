"""Sizes that reach Winograd's tiles, several blocks and several threads, with any channel count."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lpdip_kernels import open_kernels
from lpdip_kernels.cpu.conv import plans, transforms, winograd
from lpdip_kernels.cpu.runtime import scratch
from lpdip_kernels.windows import Window
from tests.kernels.harness import addends, maps, seeds
from tests.kernels.test_conv import Case, every_window

sizes = st.tuples(*(st.integers(1, most) for most in (3, 24, 40, 70, 70)))


@every_window
@settings(max_examples=4)
@given(size=sizes, kind=maps, addend=addends, seed=seeds)
@example(size=(1, 17, 30, 131, 120), kind="full", addend="out", seed=0)
@example(size=(2, 45, 62, 16, 32), kind="plain", addend="none", seed=0)
@example(size=(2, 9, 14, 40, 70), kind="full", addend="out", seed=0)
@example(size=(1, 59, 71, 9, 20), kind="full", addend="out", seed=0)
@example(size=(150, 1, 1, 8, 9), kind="full", addend="apart", seed=0)
@example(size=(1, 150, 2, 3, 64), kind="slope", addend="none", seed=0)
def test_convolutions_on_three_threads(three_threads, window, size, kind, addend, seed):
    kernels = open_kernels("cpu")
    for place in (0, 1, 2, scratch.COMMON):
        kernels._scratch.take(place, scratch.LEAST_FLOATS // 2)[0].fill(np.nan)
    case = Case(kernels, window, size, seed)
    case.check_conv(kind, addend, normalised=True)
    case.check_input_gradient(addend)
    case.check_weight_gradient(kind)
    if (window.size, window.resample) == (3, "same"):
        case.check_pair(kind, addend, 0.1)


@pytest.mark.parametrize(("size", "resample", "role"), winograd.ALGORITHMS)
def test_a_large_image_takes_winograds_algorithm(size, resample, role):
    plan = plans.plan(
        plans.Convolution(Window(size, resample), role, (1, 24, 40), 16, 16), threads=1
    )
    assert plan.weight_matrix != transforms.NO_MATRIX


@pytest.mark.parametrize("length", [2, 3, 4, 6])
@pytest.mark.parametrize("taps", [1, 2, 3])
def test_winograds_matrices_are_exact_and_minimal(length, taps):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=length + taps - 1), rng.normal(size=taps)
    inputs, weights, outputs = winograd.correlation(length, taps)
    products = (weights @ w) * (inputs @ x)
    assert len(products) == length + taps - 1
    np.testing.assert_allclose(outputs @ products, np.correlate(x, w))
