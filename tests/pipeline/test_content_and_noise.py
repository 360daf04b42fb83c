"""`denoise` with no options removes real pictures' noise, and keeps what is not noise.

None of these pictures is drawn by the simulators that the estimate learns from.
"""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage, signal
from skimage import data

from lpdip import Noise, demosaic, denoise, mosaic
from lpdip.methods.pretrained import coloured
from lpdip.pipeline.slices import differ_in_noise
from lpdip.sensor import find_defects

Y, X = np.indices((160, 160))
PHOTO = data.camera()[100:228, 200:328].astype(float)


def rms(a, b):
    return np.sqrt(np.mean(np.square(a - b)))


def page():
    image, font = Image.new("L", (160, 160), 225), ImageFont.load_default_imagefont()
    for top in range(0, 160, 11):
        ImageDraw.Draw(image).text((-top % 7 - 7, top), 2 * f"Sphinx of {top} quartz, ", 30, font)
    return np.array(image, float)


def stars(rng):
    points = (rng.random(X.shape) < 0.002) * rng.uniform(500, 5000, X.shape)
    return 100 + ndimage.gaussian_filter(points, 1.2)


CONTENT = {
    "text": page(),
    "lattice": 120 + 30 * np.cos(1.9 * X + 0.4 * Y) * np.cos(1.7 * Y - 0.3 * X),
    "soft grass": ndimage.gaussian_filter(data.grass()[:160, :160].astype(float), 1.2),
    "dots": 40 + 150.0 * ((X % 13 == 5) & (Y % 11 == 3)),
    "code": np.kron(np.random.default_rng(1).choice([30.0, 220], (80, 80)), np.ones((2, 2))),
}


@pytest.mark.parametrize("sigma", [0, 1, 5])
@pytest.mark.parametrize("name", CONTENT)
def test_content_is_not_taken_for_noise(name, sigma):
    noisy = np.random.default_rng(0).normal(CONTENT[name], sigma)
    assert rms(denoise(noisy), CONTENT[name]) < max(1.12 * sigma, 0.3)


def test_finding_no_noise_is_said():
    image, info = denoise(CONTENT["text"], full_output=True)
    assert info.notes[0].startswith("No noise was found")
    assert image == pytest.approx(CONTENT["text"], abs=1e-3)
    assert not denoise(CONTENT["text"], sigma=0, full_output=True)[1].notes


@pytest.mark.parametrize("level", [0.01, 0.04])
def test_a_developed_picture_is_cleaned_as_well_as_by_hand(level):
    def developed(noise):
        raw = mosaic(scene, "RGGB", noise, rng=0)
        masks = np.eye(3)[Y % 2 + X % 2]
        sums, weights = ndimage.gaussian_filter([raw[..., None] * masks, masks], 0.6, axes=(1, 2))
        rgb = sums / weights
        return (255 * (rgb @ (1.9 * np.eye(3) - 0.3)).clip(0, 1) ** (1 / 2.2)).round()

    scene = 0.03 + 0.6 * (data.astronaut()[30:190, 140:300] / 255) ** 2.2
    scene = ndimage.gaussian_filter(scene, 1, axes=(0, 1))  # As by a lens.
    truth, noisy = developed(0), developed(Noise(level / 2, 5 * level**2))
    sigmas = rms(noisy, truth) * np.array([1.4, 1.8, 2.3])
    by_hand = min(rms(denoise(noisy, sigma=sigma), truth) for sigma in sigmas)
    assert rms(denoise(noisy), truth) < 1.03 * by_hand


def test_the_spectrum_gains_on_its_two_scalars():
    taps = np.array([[1, 2, 3, 2, 1]]) / 19**0.5
    grain = ndimage.convolve(np.random.default_rng(0).normal(0, 15, PHOTO.shape), taps)
    noise = Noise(15, autocorrelation=signal.correlate(taps, taps))
    told, rough = (
        rms(denoise(PHOTO + grain, sigma=each), PHOTO)
        for each in (noise, Noise(15, correlation=noise.correlation))
    )
    assert told < 0.95 * rough


@pytest.mark.parametrize("channels", [1, 3])
def test_the_data_step_filters_as_scipy_does(channels, kernels):
    rng = np.random.default_rng(0)
    image, taps = rng.random((9, 12, 3), np.float32), rng.random((channels, channels, 5, 5))
    full = taps * np.eye(3)[..., None, None] if channels == 1 else taps
    expected = [sum(map(ndimage.convolve, np.moveaxis(image, 2, 0), row)) for row in full]
    found = kernels.to_host(coloured.convolved(kernels.asarray(image), taps, kernels))
    assert found == pytest.approx(np.dstack(expected), rel=1e-4)


def test_hot_pixels_are_filled_in_among_stars_and_kept_on_their_own():
    rng = np.random.default_rng(0)
    for scene, is_kept in ((stars(rng), False), (100 + 0.2 * X, True)):
        noisy = rng.normal(scene, 5)
        noisy[40, 50] += 400
        image, info = denoise(noisy, sigma=5, full_output=True)
        assert image[40, 50] - scene[40, 50] == pytest.approx(400 * is_kept, abs=60)
        assert ("were kept" if is_kept else "were filled in") in info.notes[0]


def test_the_lone_dots_of_a_halftone_are_no_defects():
    tones = 0.5 + 0.48 * np.sin(X / 25)
    screen = 0.5 + (np.cos(0.9 * X) + np.cos(0.9 * Y)) / 4
    scene = 200 * (0.5 + 8 * (tones - screen)).clip(0, 1)
    noisy = np.random.default_rng(0).normal(scene, 2)
    assert find_defects(noisy, sigma=2).sum() > 20
    assert abs(denoise(noisy, sigma=2) - scene).max() < 20


def test_bands_are_removed_among_stars_and_kept_on_their_own():
    rng = np.random.default_rng(0)
    lines = rng.normal(0, 8, 160)
    for scene, is_kept in ((stars(rng), False), (100 + 0.2 * X, True)):
        image, info = denoise(rng.normal(scene + lines, 5), sigma=5, full_output=True)
        left = (image - scene).mean(axis=0) @ lines / (lines @ lines)
        assert left == pytest.approx(float(is_kept), abs=0.3)
        assert "whole columns" in info.notes[0]


def test_without_corrections_and_strength_every_reading_stays():
    rng = np.random.default_rng(0)
    noisy = rng.normal(stars(rng) - 95 + rng.normal(0, 5, 160), 5).clip(0)
    noisy[40, 50] += 400
    options = {"strength": 0, "correct": False}
    assert denoise(noisy, **options) == pytest.approx(noisy, abs=1e-2)
    assert mosaic(demosaic(noisy, "RGGB", **options), "RGGB") == pytest.approx(noisy, abs=1e-2)


def test_slices_that_differ_in_noise_each_get_their_own():
    truth = np.stack([PHOTO, PHOTO[::-1], PHOTO.T, PHOTO[:, ::-1]])
    sigmas = np.array([2, 20, 20, 10])
    noisy = np.random.default_rng(0).normal(truth, sigmas[:, None, None])
    result, info = denoise(noisy, full_output=True)
    assert "differ in noise" in info.notes[0]
    for plane in range(4):
        alone = denoise(noisy[plane], sigma=sigmas[plane])
        assert rms(result[plane], truth[plane]) < 1.08 * rms(alone, truth[plane])


def test_slices_that_differ_only_in_texture_or_light_share_their_noise():
    rng = np.random.default_rng(0)
    textures = rng.normal([data.gravel()[:128, :128], 0 * PHOTO + 100], 4)
    assert not differ_in_noise(textures[..., None], Noise(4))
    assert not differ_in_noise(rng.poisson([PHOTO, PHOTO / 10])[..., None], Noise(0, 1))


@pytest.mark.parametrize("channels", [1, 3])
def test_an_empty_slice_stays_empty_and_fails_nothing(channels):
    truth = np.broadcast_to(PHOTO[:64, :64, None], (3, 64, 64, channels))
    noisy = np.random.default_rng(0).normal(truth, 10)
    noisy[1] = np.nan
    result, info = denoise(noisy, channel_axis=-1, full_output=True)
    assert np.isnan(result[1]).all()
    assert any("no reading" in note for note in info.notes)
    assert rms(result[::2], truth[::2]) < 6
