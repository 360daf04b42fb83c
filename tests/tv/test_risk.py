"""Learning without a clean image."""

import math

import numpy as np
import pytest
import skimage.data

from lpdip import denoise_tvp, learn_tvp
from lpdip.tv import automatic
from tests.tv.examples import error_at, rms, shape_of_norm, with_noise

CAMERA = with_noise(skimage.data.camera()[::4, ::4] / 255, 0.1)


def decibels_lost(pair, alpha, p):
    return 20 * math.log10(error_at(*pair, alpha, p, tol=3e-4) / learn_tvp(*pair).error)


def test_a_photograph_alone_comes_within_a_fifth_of_a_decibel():
    fit = learn_tvp(CAMERA[0], rng=0)
    assert fit.sigma == pytest.approx(0.1, rel=0.05)
    assert decibels_lost(CAMERA, fit.alpha, fit.p) < 0.2
    assert fit.solves <= 80


def test_the_estimate_of_the_error_is_unbiased():
    pairs = [with_noise(shape_of_norm(32, 2), seed=seed) for seed in range(30)]
    noisy, clean = map(np.array, zip(*pairs, strict=True))
    fit = learn_tvp(noisy, p=2, sigma=0.15, channel_axis=0, rng=0)
    for alpha, _, estimate in fit.trials[:4]:
        exact = error_at(noisy, clean, alpha, 2, tol=3e-4, channel_axis=0)
        assert estimate**2 == pytest.approx(exact**2, abs=0.02 * 0.15**2)


def test_each_channel_has_its_own_noise_level():
    noisy = np.stack([with_noise(shape_of_norm(48, 2), s)[0] for s in (0.02, 0.2)], axis=-1)
    given = learn_tvp(noisy, p=2, sigma=(0.02, 0.2), channel_axis=2, rng=0)
    assert given.sigma == pytest.approx(rms([0.02, 0.2]))
    assert learn_tvp(noisy, p=2, channel_axis=2, rng=0).alpha == pytest.approx(given.alpha, rel=0.2)


def test_the_same_seed_gives_the_same_fit():
    noisy = CAMERA[0][:24, 40:64]
    assert learn_tvp(noisy, rng=1) == learn_tvp(noisy, rng=1) != learn_tvp(noisy, rng=2)


def test_a_constant_image_is_left_alone():
    assert automatic.choose_parameters(np.full((9, 9), 3)) == (0, 2)


@pytest.mark.parametrize("p", [None, 1, 1.5])
def test_the_quick_search_is_as_good_as_the_full_one(p):
    alpha, chosen = automatic.choose_parameters(CAMERA[0], p)
    fit = learn_tvp(CAMERA[0], p=p, rng=0)
    errors = [error_at(*CAMERA, *x, tol=3e-4) for x in ((alpha, chosen), (fit.alpha, fit.p))]
    assert chosen == (p or chosen) and 20 * math.log10(errors[0] / errors[1]) < 0.02


def test_a_sample_serves_a_large_image():
    pair = with_noise(skimage.data.camera()[:400, 60:420] / 255, 0.1)
    error = rms(denoise_tvp(pair[0], p=2) - pair[1])
    assert 20 * math.log10(error / learn_tvp(*pair, p=2).error) < 0.2


@pytest.mark.parametrize(
    "shape", [(1, 10**6), (3, 700, 500), (1, 2, 90_000), (1, 9, 300, 300), (5000, 6, 6)]
)
def test_tiles_are_few_and_spread_over_the_image(shape):
    image = np.arange(math.prod(shape)).reshape(shape)
    tiles, channels = automatic.sample_tiles(image, np.random.default_rng(0))
    assert automatic.SAMPLE_PIXELS / 2 < sum(x.size for x in tiles) <= automatic.SAMPLE_PIXELS
    assert [tile.flat[0] // image[0].size for tile in tiles] == channels
    assert np.mean(tiles) / image.mean() == pytest.approx(1, abs=0.15)
