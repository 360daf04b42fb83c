import numpy as np
import pytest

from lpdip_kernels.elementwise import arithmetic

VALUES = np.random.default_rng(0).normal(size=(3, 301)).astype(np.float32)


def test_a_graph_steps_through_a_schedule(kernels):
    row, out = kernels.xp.zeros(1, np.int64), kernels.xp.empty(301, np.float32)
    look_up = arithmetic.look_up(kernels, out, kernels.asarray(VALUES), row)
    step = kernels.graph([look_up, arithmetic.increment(kernels, row)])
    for expected in VALUES:
        step()
        np.testing.assert_array_equal(kernels.to_host(out), expected)


@pytest.mark.parametrize("share", [0, 0.25, 1])
def test_follow(kernels, share):
    mean, values = kernels.asarray(VALUES[0].copy()), kernels.asarray(VALUES[1].copy())
    arithmetic.follow(kernels, mean, values, kernels.asarray([share], np.float32))()
    expected = (1 - share) * VALUES[0] + share * VALUES[1]
    np.testing.assert_allclose(kernels.to_host(mean), expected, atol=1e-6)


def test_dividing_by_a_power_of_two_is_exact(kernels):
    values = kernels.asarray(VALUES.copy())
    arithmetic.divide(kernels, values, kernels.asarray([2.0**-20], np.float32))()
    np.testing.assert_array_equal(kernels.to_host(values), VALUES * 2**20)


@pytest.mark.parametrize(
    ("peak", "exponent"),
    [(1, 4), (1.99, 4), (2, 3), (1e-20, 71), (1e20, -62), (0, 100), (np.inf, -100)],
)
def test_the_gradient_factor_brings_the_peak_between_16_and_32(kernels, peak, exponent):
    factor = kernels.xp.empty(1, np.float32)
    arithmetic.gradient_factor(kernels, factor, kernels.asarray([peak], np.float32))()
    assert kernels.to_host(factor)[0] == 2.0**exponent
