"""`full_output`, and options that must mean the same however they are given."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

import lpdip
from lpdip import Noise, demosaic, denoise
from lpdip.methods.probes import unit_noise
from lpdip.methods.protocol import Layout

COLOUR = data.coffee()[40:232:2, 200:392:2] / np.float32(255)
GREY = COLOUR.mean(axis=2)


def noisy(image, sigma=0.06):
    return np.random.default_rng(0).normal(image, sigma).astype(np.float32)


def coverages(result, error, clean):
    """The share of the truth within 1.96 errors, in the quiet half and in the busy half."""
    busyness = ndimage.gaussian_filter((GREY - ndimage.gaussian_filter(GREY, 2)) ** 2, 3)
    is_busy, is_covered = busyness > np.median(busyness), abs(result - clean) < 1.96 * error
    return np.array([is_covered[~is_busy].mean(), is_covered[is_busy].mean()])


@pytest.mark.parametrize("clean", [GREY, COLOUR], ids=["grey", "colour"])
def test_the_truth_lies_within_the_errors(clean):
    result, info = denoise(noisy(clean), sigma=0.06, rng=0, full_output=True)
    assert info.error.shape == result.shape and info.error.mean() < 0.06
    assert coverages(result, info.error, clean) == pytest.approx(0.95, abs=0.035)


def test_a_mosaics_errors_are_in_its_units_whatever_its_balance():
    clean = COLOUR * (500, 1000, 700) + 200
    raw, options = noisy(lpdip.mosaic(clean, "GRBG"), 30), {"balance": (2, 1, 1.4), "rng": 0}
    result, info = demosaic(raw, "GRBG", sigma=Noise(30, offset=200), full_output=True, **options)
    assert coverages(result, info.error, clean) == pytest.approx(0.95, abs=0.035)


def test_errors_cost_nothing_until_they_are_asked_for_and_leave_the_result_alone(monkeypatch):
    expected = denoise(noisy(GREY), sigma=0.06, rng=0)
    with monkeypatch.context() as patches:
        patches.setattr("lpdip.pipeline.workers.standard_error", None)
        result, info = denoise(noisy(GREY), sigma=0.06, rng=0, full_output=True)
    assert info.error is info.error and info.noise.sigma == pytest.approx(0.06)
    np.testing.assert_array_equal(result, expected)


def test_a_wide_hole_has_a_large_error_and_opacity_has_none():
    image = np.dstack([noisy(COLOUR), np.ones_like(GREY)])
    image[30:70, 30:70, :3] = np.nan
    error = denoise(image, sigma=0.06, full_output=True)[1].error
    assert error[50, 50, :3].min() > 0.1 and not error[..., 3].any()


class Unchanged:
    gives_errors = True

    def layout(self, observation):
        return Layout(64, 0, 8)

    def prepare(self, *_):
        return lambda tile, *_: tile.readings.copy()


def test_the_errors_of_a_method_that_keeps_the_noise_follow_it_on_either_device(device):
    sigma = np.where(np.arange(40) < 20, 1.0, 3) * np.ones((40, 1))
    options = {"method": Unchanged(), "sigma": sigma, "correct": False, "rng": 0}
    error = denoise(noisy(0, sigma), device=device, full_output=True, **options)[1].error
    ratios = np.array([error[:, :14].mean(), error[:, 26:].mean() / 3])
    assert ratios == pytest.approx(1, abs=0.05)


def test_a_deep_image_prior_says_why_it_gives_no_error():
    _, info = denoise(GREY[:16, :16], method=lpdip.DIP(steps=1), sigma=0.1, full_output=True)
    assert info.error is None and "DIP gives no standard error" in info.notes[-1]


def test_probes_have_the_noises_autocorrelation():
    noise = Noise(1, autocorrelation=[[0.4, 1, 0.4]])
    probe = unit_noise(noise, (2, 100, 120, 3), np.random.default_rng(0))
    lags = [np.mean(probe * np.roll(probe, step, axis)) for step, axis in ((0, 1), (1, 1), (1, 2))]
    assert lags == pytest.approx([1, 0, 0.4], abs=0.03)


def test_a_strength_above_one_is_more_noise():
    image = noisy(COLOUR[:32, :32])
    told, strong = denoise(image, sigma=0.09), denoise(image, sigma=0.06, strength=1.5)
    np.testing.assert_allclose(strong, told, atol=1e-5)


@pytest.mark.parametrize("shape", [(32, 32), (32, 32, 3), (2, 2)])
@pytest.mark.parametrize("missing", [0, 0.5])
def test_a_map_of_one_sigma_is_that_sigma(shape, missing):
    is_lost = np.random.default_rng(1).random((32, 32, 1)) < missing
    image = np.where(is_lost, np.nan, noisy(COLOUR[:32, :32], 0.02))
    np.testing.assert_allclose(
        denoise(image, sigma=np.full(shape, 0.02)), denoise(image, sigma=0.02), atol=1e-4
    )
