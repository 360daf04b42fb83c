"""Learning without a clean image."""

import math

import numpy as np
import pytest
import skimage.data
from scipy import ndimage

from lpdip import Noise, denoise_tvp, learn_tvp
from lpdip.tv.learning import automatic
from lpdip_kernels import open_kernels
from tests.tv.examples import error_at, rms, shape_of_norm, with_noise

CAMERA = with_noise(skimage.data.camera()[::4, ::4] / 255, 0.1)


def decibels_lost(pair, alpha, p):
    return 20 * math.log10(error_at(*pair, alpha, p, tol=3e-4) / learn_tvp(*pair).error)


def chosen_for(image, **options):
    info = denoise_tvp(image, full_output=True, **options)[1]
    return info.alpha, info.p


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
    assert chosen_for(np.full((9, 9), 3)) == (0, 2)


@pytest.mark.parametrize("p", [None, 1, 1.5])
def test_the_quick_search_is_as_good_as_the_full_one(p):
    alpha, chosen = chosen_for(CAMERA[0], p=p)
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
    regions = automatic.sample_regions(shape, False, np.random.default_rng(0))
    tiles = [image[region] for region in regions]
    assert automatic.SAMPLE_PIXELS / 2 < sum(x.size for x in tiles) <= automatic.SAMPLE_PIXELS
    assert np.mean(tiles) / image.mean() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("offset", [0, 500])
def test_photon_counts_are_denoised_as_well_as_by_any_one_alpha(offset):
    clean = 200 * (skimage.data.camera()[::2, ::2] / 255) ** 2.2
    pair = np.random.default_rng(0).poisson(clean) + np.float32(offset), clean + offset
    best, given = learn_tvp(*pair, p=2), {"p": 2, "sigma": Noise(0, 1, offset=offset)}
    assert (
        error_at(*pair, learn_tvp(pair[0], rng=0, **given).alpha, 2, tol=0.02) < 1.02 * best.error
    )
    u, info = denoise_tvp(pair[0], full_output=True, **given)
    assert rms(u - pair[1]) < best.error and abs((u - pair[1]).mean()) < clean.mean() / 100
    assert np.array_equal(denoise_tvp(pair[0], info.alpha, weights=info.weights), u)


def test_a_flat_fielded_frame_does_better_than_by_any_one_alpha():
    shading = 1 + 4 * ((np.indices((128, 128)) / 64 - 1) ** 2).mean(axis=0)
    clean = CAMERA[1]
    noisy = clean + 0.02 * shading * np.random.default_rng(0).standard_normal(clean.shape)
    error = denoise_tvp(noisy, p=2, sigma=Noise(0.02, shading=shading)) - clean
    assert rms(error) < 0.97 * learn_tvp(noisy, clean, p=2).error


def test_noise_that_neighbours_share_is_removed():
    white = np.random.default_rng(0).standard_normal((192, 192))
    sky = 80 + ndimage.convolve(white, np.outer([1, 2, 1], [1, 2, 1]) / 4)
    noise = Noise(sky.std(), correlation=4 / sky.std())  # the filter passes 4 at low frequencies
    assert denoise_tvp(sky, p=2, sigma=noise).std() < sky.std() / 2


def test_colours_are_smoothed_together_and_stains_apart():
    photograph = skimage.data.astronaut()[::4, ::4] / 255
    stains = np.dstack([CAMERA[1], CAMERA[1].T[::-1], photograph[..., 1]])
    for clean, is_colour in (photograph, True), (stains, False):
        noisy, options = with_noise(clean, 0.1)[0], {"p": 2, "channel_axis": -1}
        u, info = denoise_tvp(noisy, full_output=True, **options)
        gain = rms(denoise_tvp(noisy, colour=False, **options) - clean) / rms(u - clean)
        assert info.colour == is_colour and (gain > 1.1 if is_colour else gain == 1)
    first = np.moveaxis(with_noise(photograph[:32, :32], 0.1)[0], -1, 0)
    assert not denoise_tvp(first, p=2, channel_axis=0, full_output=True)[1].colour


def test_alpha_is_chosen_around_missing_pixels():
    noisy = np.where(np.random.default_rng(1).random((128, 128)) < 0.3, np.nan, CAMERA[0])
    noisy[:, 100:] = np.nan
    errors = [rms((denoise_tvp(noisy, a) - CAMERA[1])[:, :100]) for a in (None, 0.08, 0.12, 0.17)]
    assert errors[0] < 1.04 * min(errors)


@pytest.mark.cuda
def test_a_gpu_makes_the_same_choices():
    counts = np.random.default_rng(0).poisson(skimage.data.astronaut()[100:112, 180:190] / 4)
    image, kernels = counts.astype(np.float32), open_kernels("cuda")
    image[3, 4] = np.nan
    options = {"p": 2, "channel_axis": -1, "sigma": Noise(0, 1), "colour": True}
    cpu = denoise_tvp(image, device="cpu", **options)
    assert rms(kernels.to_host(denoise_tvp(kernels.asarray(image), **options)) - cpu) < 0.1
    assert automatic.shares_detail([kernels.asarray(np.moveaxis(counts, -1, 0), float)])
