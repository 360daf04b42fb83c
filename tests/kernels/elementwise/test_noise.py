import numpy as np
import pytest
from scipy import stats

from lpdip_kernels import open_kernels
from lpdip_kernels.elementwise.noise import add_noise

COUNT = 2**18


def draw(kernels, count, seed=0, step=0, base=0.0, std=1.0):
    out, base = (kernels.asarray(np.full(count, value), np.float32) for value in (np.nan, base))
    std, step = kernels.asarray([std], np.float32), kernels.asarray([step], np.int64)
    add_noise(kernels, out, base, std, seed, step)()
    return kernels.to_host(out).astype(float)


@pytest.fixture
def cpu():
    return open_kernels("cpu")


def test_the_noise_is_standard_normal(cpu):
    noise = draw(cpu, COUNT)
    assert stats.kstest(noise, "norm").pvalue > 0.001
    moments = np.array([np.mean(noise**power) for power in (1, 2, 3, 4)])
    assert np.all(abs(moments - [0, 1, 0, 3]) < 4 * np.sqrt(np.array([1, 2, 15, 96]) / COUNT))
    assert 4 < abs(noise).max() < 6


@pytest.mark.parametrize("other", [{}, {"step": 1}, {"seed": 1}, {"seed": 2**32}], ids=str)
def test_elements_steps_and_seeds_are_uncorrelated_at_every_lag(cpu, other):
    first, second = np.fft.rfft(draw(cpu, COUNT)), np.fft.rfft(draw(cpu, COUNT, **other))
    correlations = np.fft.irfft(first * second.conj()) / COUNT
    assert abs(correlations[0 if other else 1 :]).max() < 6 / np.sqrt(COUNT)


def test_every_device_adds_the_same_noise(kernels, cpu):
    found = draw(kernels, 1001, seed=2**40 + 7, step=12345, base=3, std=0.5)
    np.testing.assert_allclose(found, 3 + 0.5 * draw(cpu, 2000, 2**40 + 7, 12345)[:1001], atol=1e-5)
