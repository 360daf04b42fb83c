import numpy as np
import pytest
from scipy import ndimage, signal

from lpdip import Noise
from lpdip.sensor import as_noise

TAPS = np.array([[0.0, 1, 0.5], [1, 3, 2], [0, 0.5, 0]])
MIXING = np.array([[1, 0.5, 0], [0.2, 1, 0.2], [0, -0.5, 1]])
LAGS = signal.correlate(TAPS, TAPS)[..., None, None] * (MIXING @ MIXING.T)


def test_the_spectrum_is_that_of_filtered_noise():
    white = np.random.default_rng(0).standard_normal((4000, 8, 6, 3))
    noise = ndimage.convolve(white @ MIXING.T, TAPS[None, ..., None], mode="wrap")
    waves = np.fft.rfft2(noise / noise.std(axis=(0, 1, 2)), axes=(1, 2), norm="ortho")
    measured = np.einsum("nyxi,nyxj->yxij", waves, waves.conj()) / len(waves)
    assert Noise(1, autocorrelation=LAGS).spectrum((8, 6)) == pytest.approx(measured, 0.1, 0.2)


def test_correlation_is_derived_from_the_lags():
    assert Noise(1, autocorrelation=[[7]]).correlation == (1, 1)
    white = np.random.default_rng(0).standard_normal((512, 512))
    noise = ndimage.convolve(white, TAPS, mode="wrap") / np.linalg.norm(TAPS)
    luminance = Noise(1, autocorrelation=LAGS).of_channel(1).correlation[0]
    assert luminance == pytest.approx(4 * ndimage.uniform_filter(noise, 4).std(), rel=0.02)


def test_lags_outlast_scaling_and_must_suit_the_channels():
    noise = Noise(2, autocorrelation=LAGS)
    assert as_noise(noise.scaled(3), 3).autocorrelation == pytest.approx(noise.autocorrelation)
    assert noise.scaled(2).scaled(0.5) == noise
    with pytest.raises(ValueError, match="autocorrelation has 3 values"):
        as_noise(noise, 4)


@pytest.mark.parametrize("lags", [[1, 0.3], [1, 0.3, 0.1], [[0]], [[np.nan]], np.ones((3, 3, 3))])
def test_bad_lags_are_explained(lags):
    with pytest.raises(ValueError, match="autocorrelation"):
        Noise(1, autocorrelation=lags)
