"""The network on plain images, stacks and other operators."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from lpdip import CFA, Noise, Pretrained, denoise, restore
from lpdip.methods.pretrained import choice, fit
from lpdip.metrics import cpsnr
from lpdip.operators import Blur, Downsample

COLOUR = data.astronaut()[100:164, 180:244] / np.float32(255)
GREY = COLOUR.mean(axis=2)
WIDE = np.tile(COLOUR[:24], (1, 5, 1))


def noisy(image, sigma=0.1):
    return image + np.random.default_rng(0).normal(0, sigma, image.shape).astype(np.float32)


@pytest.mark.parametrize("clean", [GREY, COLOUR], ids=["grey", "colour"])
def test_it_beats_total_variation_with_the_noise_estimated(clean):
    ours, plain = (cpsnr(denoise(noisy(clean), method=m), clean) for m in ("pretrained", "tvp"))
    assert ours > plain + 1


@pytest.mark.parametrize("operator", [Blur.gaussian(1.5), Downsample(2), None], ids=repr)
def test_plug_and_play_beats_total_variation(operator):
    half = np.where(np.random.default_rng(1).random(GREY.shape) < 0.5, np.nan, GREY)
    readings = noisy(operator.forward(GREY) if operator else half, 0.01)
    ours, plain = (restore(readings, operator, method=m, sigma=0.01) for m in ("pretrained", "tvp"))
    assert cpsnr(ours, GREY) > cpsnr(plain, GREY) + 0.5


def test_scattered_gaps_take_rounds_that_gain_and_a_blank_border_takes_one_pass(monkeypatch):
    lost = np.random.default_rng(1).random((64, 64, 1)) < 0.5
    scattered, bordered = np.where(lost, np.nan, noisy(COLOUR, 0.01)), noisy(COLOUR)
    bordered[:, :20] = np.nan
    steps = []
    denoise(bordered, sigma=0.1, callback=steps.append)
    assert len(steps) == 1
    by_rounds = denoise(scattered, sigma=0.01)
    monkeypatch.setattr(choice, "MOST_SCATTERED", 1)
    assert cpsnr(by_rounds, COLOUR) > cpsnr(denoise(scattered, sigma=0.01), COLOUR) + 0.5


def test_gaps_like_a_mosaics_take_one_pass():
    is_read, steps = CFA("xtrans").weights((64, 64)) > 0, []
    denoise(np.where(is_read, noisy(COLOUR, 0.01), np.nan), sigma=0.01, callback=steps.append)
    assert len(steps) == 1


def test_a_users_operator_is_restored_like_ours():
    class Own:
        forward = adjoint = staticmethod(lambda x: 50 * ndimage.gaussian_filter(x, 1.0))

    readings = noisy(ndimage.gaussian_filter(GREY, 1.0), 0.01)
    ours, own = (
        restore(readings, Blur.gaussian(1), sigma=0.01),
        restore(50 * readings, Own(), sigma=0.5),
    )
    assert cpsnr(own, GREY) > cpsnr(ours, GREY) - 0.3


def test_slices_that_are_alike_help_each_other_and_others_stay_apart():
    def gain(clean):
        stack = noisy(clean)
        apart = np.array([denoise(each, sigma=0.1) for each in stack])
        return cpsnr(denoise(stack, sigma=0.1), clean) - cpsnr(apart, clean)

    assert gain(np.array([ndimage.shift(GREY, 0.3 * k, mode="reflect") for k in range(4)])) > 1.5
    unrelated = [GREY, data.camera()[100:164, 200:264] / 255, data.text()[:64, :64] / 255]
    assert abs(gain(np.array(unrelated))) < 0.1


@pytest.mark.parametrize("depth", [3, 6])
def test_slices_whose_edges_move_lose_nothing_and_a_smooth_volume_gains(depth):
    rng = np.random.default_rng(1)
    blobs = ndimage.gaussian_filter(rng.normal(size=(depth, 64, 64)), (1.5, 2, 2)) > 0
    spots = ndimage.gaussian_filter(1.0 * (rng.random(blobs.shape) < 0.004), (2, 1.2, 1.2))
    sharp = ndimage.gaussian_filter(0.6 * blobs, 0.6)
    for clean, sigma, least in ((sharp, 0.03, -0.1), (spots / spots.max(), 0.1, 1)):
        stack = noisy(clean, sigma)
        apart = np.array([denoise(each, sigma=sigma) for each in stack])
        assert cpsnr(denoise(stack, sigma=sigma), clean, 1) > cpsnr(apart, clean, 1) + least


# The photograph has grain of its own, about twice the first noise, and the two look alike.
@pytest.mark.parametrize(("sigma", "least_gain"), [(0.002, -0.3), (0.005, 0.3), (0.02, 3)])
def test_colour_with_little_noise_keeps_its_detail(sigma, least_gain):
    image = noisy(COLOUR, sigma)
    assert cpsnr(denoise(image, sigma=sigma), COLOUR) > cpsnr(image, COLOUR) + least_gain


@pytest.mark.parametrize("channels", [1, 3])
def test_a_checkerboard_of_single_pixels_stays_grey_and_sharp(channels):
    board = np.indices((40, 40, channels))[:2].sum(axis=0) % 2 * 0.8 + 0.1
    result = denoise(noisy(board), sigma=0.1, channel_axis=-1)
    assert (result - board).std() < 0.11
    assert abs(ndimage.uniform_filter(result, (8, 8, 1)) - 0.5).max() < 0.06


def test_a_noiseless_channel_does_not_silence_the_others():
    sigma = np.array([0, 0.03, 0.03])
    image = COLOUR + sigma * np.random.default_rng(0).normal(size=COLOUR.shape)
    result = denoise(image, sigma=sigma)
    np.testing.assert_allclose(result[..., 0], COLOUR[..., 0], atol=1e-3)
    assert cpsnr(result, COLOUR) > cpsnr(image, COLOUR) + 2


def test_a_wide_hole_is_filled_from_around_it():
    image = noisy(np.full((100, 100), 0.6), 0.02)
    image[15:85, 15:85] = np.nan
    np.testing.assert_allclose(denoise(image, sigma=0.02), 0.6, atol=0.03)


def test_volumes_do_not_mix():
    volumes = noisy(np.broadcast_to(GREY[:24, :24], (2, 3, 24, 24)))
    np.testing.assert_allclose(
        denoise(volumes, sigma=0.1)[1], denoise(volumes[1], sigma=0.1), atol=1e-5
    )


def test_shot_noise_falls_evenly_and_a_spot_keeps_its_flux():
    rows, columns = np.indices((48, 96))
    sky = np.where(columns < 48, 5.0, 500)
    spot = 30 * np.exp(-((rows - 24) ** 2 + (columns - 20) ** 2) / 4)
    counts = np.random.default_rng(0).poisson(sky + spot)
    result = denoise(counts, sigma=Noise(0, 1))
    for side in (np.s_[:12, :40], np.s_[:, 56:]):
        assert (result - sky)[side].std() < 0.15 * sky[side].mean() ** 0.5
    assert (result - sky)[18:31, 14:27].sum() == pytest.approx(
        (counts - sky)[18:31, 14:27].sum(), rel=0.1
    )


def test_faint_spots_keep_most_of_their_flux_and_noise_alone_shows_hardly_any():
    rng, centres = np.random.default_rng(0), 16 * np.indices((8, 8)).reshape(2, -1)
    spots = np.zeros((128, 128))
    spots[tuple(centres := centres + rng.integers(4, 12, centres.shape))] = 110
    spots = ndimage.gaussian_filter(spots, 1.6)  # A matched filter sees them at 4.3 deviations.
    field, empty = (
        denoise(rng.poisson(20 + s), sigma=Noise(0, 1)) - 20 for s in (spots, 0 * spots)
    )
    kept, true = (ndimage.uniform_filter(x, 5)[tuple(centres)].sum() for x in (field, spots))
    assert 0.6 < kept / true < 1.05
    assert (empty > 0.3 * spots.max()).mean() < 0.001


def test_noise_that_is_told_a_tenth_too_low_costs_little():
    clean = data.camera()[60:188, 150:278] / np.float32(255)
    exact, low = (cpsnr(denoise(noisy(clean), sigma=s), clean) for s in (0.1, 0.09))
    assert low > exact - 0.3


def test_flat_stays_flat_missing_values_are_filled_and_exposure_does_not_matter():
    flat = np.full((9, 14, 3), (500.0, 1000, 600))
    holed = flat.copy()
    holed[4, 4] = holed[2, 9, 1] = np.nan
    np.testing.assert_allclose(denoise(holed, sigma=10), flat, atol=0.5)
    image = noisy(COLOUR[:16, :16])
    np.testing.assert_allclose(
        denoise(image * 1e-6, sigma=1e-7) * 1e6, denoise(image, sigma=0.1), atol=1e-4
    )


def test_an_image_without_noise_is_unchanged():
    np.testing.assert_allclose(denoise(COLOUR, sigma=0), COLOUR, atol=1e-5)


def test_tiles_join():
    whole, tiled = (denoise(noisy(WIDE), sigma=0.1, tile=side) for side in (None, 104))
    np.testing.assert_allclose(tiled, whole, atol=1e-4)


@pytest.mark.cuda
@pytest.mark.parametrize(("operator", "channels"), [(None, 2), (None, 3), (Downsample(2), 1)])
def test_a_gpu_agrees_with_the_cpu(operator, channels, small_weights):
    options = {"method": Pretrained(small_weights), "sigma": 0.1}
    cpu, gpu = (
        restore(noisy(COLOUR[:4, :5, :channels]), operator, channel_axis=-1, device=d, **options)
        for d in ("cpu", "cuda")
    )
    np.testing.assert_allclose(gpu, cpu, atol=5e-3)


@pytest.mark.parametrize("clean", [GREY[:, :40], COLOUR[:, :40]], ids=["grey", "colour"])
def test_eight_views_do_not_depend_on_the_images_turn_and_beat_the_average_pass(clean):
    def restored(method, turns):
        return np.rot90(denoise(np.rot90(noisy(clean), turns), method=method, sigma=0.1), -turns)

    best = restored(Pretrained.best(), 0)
    np.testing.assert_allclose(restored(Pretrained.best(), 1), best, atol=1e-4)
    passes = [cpsnr(restored(Pretrained(), turns), clean) for turns in range(4)]
    assert cpsnr(best, clean) > np.mean(passes) + 0.03


@pytest.mark.parametrize("kind", ["grey", "two channels", "colour", "stack"])
def test_the_fit_gains_on_a_repeating_texture(kind):
    wall = np.tile(COLOUR[20:32, 10:23], (6, 6, 1))
    stack = np.array([np.roll(wall[..., 1], n, axis=0) for n in range(4)])
    clean = {"grey": wall[..., 1], "two channels": wall[..., :2], "colour": wall}.get(kind, stack)
    options = {"sigma": 0.05, "rng": 0, "channel_axis": -1 if kind == "two channels" else None}
    plain, fitted = (
        denoise(noisy(clean, 0.05), method=Pretrained(None, steps, 2), **options)
        for steps in (0, 12)
    )
    assert cpsnr(fitted, clean) > cpsnr(plain, clean) + 0.05


def test_the_fit_is_refused_through_a_blur_where_the_best_setting_is_the_default():
    image, blur = noisy(GREY[:16, :16]), Blur.gaussian(1)
    with pytest.raises(ValueError, match="for mosaics and plain images"):
        restore(image, blur, method=Pretrained(steps=8), sigma=0.1)
    best, quick = (
        restore(image, blur, method=m, sigma=0.1) for m in (Pretrained.best(), Pretrained())
    )
    np.testing.assert_array_equal(best, quick)


def test_the_fit_takes_as_colours_only_neighbouring_slices_of_one_window():
    slices = np.arange(4.0)[:, None, None, None] * np.ones((4, 2, 2, 1))
    pictures, channels = fit.as_photographs([slices, slices + 10], axes=3)
    colours = [picture[0, 0].tolist() for picture in pictures]
    assert (colours, channels) == ([[0, 1, 2], [1, 2, 3], [10, 11, 12], [11, 12, 13]], 3)
