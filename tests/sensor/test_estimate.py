import tracemalloc

import numpy as np
import pytest
from scipy.ndimage import convolve1d, gaussian_filter
from skimage import data, restoration

from lpdip import CFA, Noise, estimate_noise, mosaic
from lpdip.sensor import as_noise, estimate_sigma

PHOTO = data.astronaut()[:256, 100:356]


def ramp(top, side=256):
    return np.linspace(0, top, side)[:, None] * np.ones((side, 1, 3))


def noisy_ramp():
    return mosaic(ramp(400), "RGGB", 10, rng=0)


@pytest.mark.parametrize("cfa", [*CFA.NAMES[3:], "CYGM", CFA.random((256, 256), rng=0)], ids=str)
def test_read_noise_of_a_photograph_on_any_array(cfa):
    sigma = (19.67, 12.48, 13.67)
    found = estimate_noise(mosaic(PHOTO, cfa, sigma, rng=0), cfa)
    assert found.sigma == pytest.approx(as_noise(sigma, CFA(cfa)).sigma, rel=0.15)
    assert not found.gain.any()


@pytest.mark.parametrize("sigma", [0, 4, 30, 300])
def test_from_no_noise_to_very_heavy(sigma):
    found = np.sqrt(estimate_noise(mosaic(PHOTO, "RGGB", sigma, rng=0), "RGGB").variance(100))
    grain = restoration.estimate_sigma(PHOTO.astype(float), channel_axis=-1)  # the film's own
    assert (found >= 0.95 * sigma).all()
    assert (found <= 1.05 * np.hypot(sigma, grain)).all()


def test_texture_is_not_noise():
    rgb = data.gravel()[:256, :256, None] * np.array([0.5, 1, 0.6])
    assert np.diff(rgb[..., 1]).std() > 15
    found = estimate_noise(mosaic(rgb, "RGGB", 8, rng=0), "RGGB")
    assert np.sqrt(found.variance(100)) == pytest.approx([8] * 3, rel=0.12)


def test_smooth_texture_does_not_lower_the_estimate():
    rng = np.random.default_rng(0)
    clean = gaussian_filter(rng.normal(0, 100, (128, 128)), 1.2)
    assert estimate_sigma(clean + rng.normal(0, 1, clean.shape)) > 0.95


@pytest.mark.parametrize(
    ("rgb", "noise"),
    [
        (PHOTO, Noise(4, 1)),
        (ramp(30), Noise(0, 1)),
        (ramp(1000, 512), Noise((8, 4, 6), (2, 1, 1.5))),
        (2 ** ramp(14, 512) * (0.5, 1, 0.6), Noise(3, 0.5)),
    ],
    ids=["photograph", "peak 30", "white-balanced", "14 stops"],
)
def test_read_and_shot_noise(rgb, noise):
    found = estimate_noise(mosaic(rgb, "RGGB", noise, rng=0), "RGGB")
    signal = np.quantile(rgb, [0.1, 0.5, 0.9], axis=(0, 1))
    assert np.sqrt(found.variance(signal) / noise.variance(signal)) == pytest.approx(1, abs=0.1)


def test_faint_noise_counts_only_if_it_is_white():
    cells = np.random.default_rng(0).integers(0, 256, (10, 10, 3))
    raw = mosaic(np.kron(cells, np.ones((13, 13, 1))), "RGGB", 2, rng=0)
    assert estimate_noise(raw, "RGGB").sigma == pytest.approx(2, rel=0.1)
    assert not estimate_noise(mosaic(data.chelsea(), "RGGB"), "RGGB").variance(255).any()  # fur


def test_a_dark_frame_has_no_gain():
    for seed in range(10):
        found = estimate_noise(np.random.default_rng(seed).normal(0, 3, (100, 100)), "RGGB")
        assert found.sigma == pytest.approx(3, rel=0.1)
        assert not found.gain.any()


def test_every_colour_of_a_saturated_scene_is_measured():
    rgb = data.gravel()[:256, :256, None] * np.array([1, 0.05, 0.05])
    found = estimate_noise(mosaic(rgb, "RGGB", (30, 15, 15), rng=0), "RGGB")
    assert np.sqrt(found.variance(rgb.mean(axis=(0, 1)))) == pytest.approx((30, 15, 15), rel=0.15)


def test_a_drawing_has_no_noise():
    cells = np.random.default_rng(0).integers(0, 256, (10, 10, 3))
    for colours in (cells, 255 * (cells > 127), 0 * cells, 0 * cells + 7):
        found = estimate_noise(mosaic(np.kron(colours, np.ones((13, 13, 1))), "RGGB"), "RGGB")
        assert found.variance(255).max() < 1e-3


@pytest.mark.parametrize(
    ("where", "value"),
    [
        (np.s_[:150], 0),
        (np.s_[:60], 16),
        (np.s_[::29, ::31], 1e6),
        (np.s_[3, 3], 1e300),
        (np.s_[3, 3], np.inf),
        (np.s_[::7, ::5], np.nan),
        (noisy_ramp() > 200, 200),
    ],
    ids=["blank", "painted", "hot", "fill value", "infinite", "often missing", "clipped"],
)
def test_faults_do_not_mislead(where, value):
    raw = noisy_ramp()
    raw[where] = value
    found = estimate_noise(raw, "RGGB")
    assert np.sqrt(found.variance(100)) == pytest.approx([10] * 3, rel=0.05)


@pytest.mark.parametrize("unit", [1e-30, 255, 1e30])
def test_the_estimate_scales_with_the_readings(unit):
    raw = mosaic(ramp(400), "RGGB", Noise(5, 1), rng=0)
    plain, scaled = estimate_noise(raw, "RGGB"), estimate_noise(unit * raw, "RGGB")
    assert scaled.sigma / unit == pytest.approx(plain.sigma, rel=1e-6)
    assert scaled.gain / unit == pytest.approx(plain.gain, rel=1e-6)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (5, 7), (31, 33), (2, 200), (200, 1)])
@pytest.mark.parametrize("cfa", ["RGGB", "xtrans"])
def test_small_mosaics(shape, cfa):
    found = estimate_noise(mosaic(np.full((*shape, 3), (50, 200, 90)), cfa, 5, rng=0), cfa)
    slack = 1.5 if np.prod(shape) > 100 else 15  # 2×2 has one degree of freedom
    assert np.sqrt(found.variance([50, 200, 90])) == pytest.approx([5] * 3, abs=slack)


@pytest.mark.parametrize(
    ("raw", "cfa"),
    [([[50, np.nan], [50, 50]], "RGGB"), (np.uint16([[100, 100], [50, 100], [100, 100]]), "CYGM")],
)
def test_rounding_in_a_tiny_flat_mosaic_is_not_noise(raw, cfa):
    assert estimate_noise(raw, cfa).variance(100).max() < 1e-3


def test_a_third_of_the_readings_may_be_missing():
    raw = mosaic(PHOTO, "RGGB", 15, rng=0)
    raw[np.random.default_rng(0).random(raw.shape) < 1 / 3] = np.nan
    assert np.sqrt(estimate_noise(raw, "RGGB").variance(100)) == pytest.approx([15] * 3, rel=0.15)


def test_an_array_of_countless_filters_gets_one_level():
    cfa = CFA(np.random.default_rng(0).random((96, 96, 3)))
    found = estimate_noise(mosaic(ramp(100, 96), cfa, 5, rng=0), cfa)
    assert found.sigma == pytest.approx(5, rel=0.1)


def test_memory_does_not_grow_with_the_mosaic():
    raw = np.tile(noisy_ramp().astype(np.int16), (16, 24))
    estimate_noise(raw[:64, :64], "RGGB")
    tracemalloc.start()
    found = estimate_noise(raw, "RGGB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.sigma == pytest.approx(10, rel=0.03)
    assert peak < 32 * 2**20


@pytest.mark.parametrize("shape", [(4000,), (90, 70), (20, 20, 20), (2, 60, 60), (9, 9, 9, 9)])
def test_plain_images_of_any_dimension(shape):
    clean = np.sin(np.indices(shape).sum(axis=0) / 9)
    noisy = clean + np.random.default_rng(0).normal(0, 0.1, shape)
    assert estimate_sigma(noisy) == pytest.approx(0.1, rel=0.06)


def test_channels_are_estimated_apart():
    noisy = PHOTO + np.random.default_rng(0).normal(0, (5, 10, 20), PHOTO.shape)
    found = estimate_noise(noisy.transpose(2, 0, 1), channel_axis=0)
    assert np.sqrt(found.variance(100)) == pytest.approx([5, 10, 20], rel=0.1)
    assert estimate_sigma(noisy, channel_axis=-1) == pytest.approx(175**0.5, rel=0.04)


@pytest.mark.parametrize("cfa", ["xtrans", CFA.random((48, 48), rng=0), None], ids=str)
def test_devices_agree(cfa, kernels):
    raw = mosaic(PHOTO[:48, :48], cfa or "RGGB", 10, rng=0)
    found = estimate_noise(kernels.asarray(raw), cfa)
    assert found.variance(100) == pytest.approx(estimate_noise(raw, cfa).variance(100), rel=1e-3)


def test_bad_input_is_explained():
    with pytest.raises(ValueError, match="too few finite readings"):
        estimate_noise(np.full((20, 20), np.nan), "RGGB")
    with pytest.raises(ValueError, match="not a mosaic"):
        estimate_noise(PHOTO, "RGGB")
    with pytest.raises(ValueError, match=r"image holds nan at \(2,\)"):
        estimate_sigma([0, 1, np.nan])
    with pytest.raises(ValueError, match="channel_axis"):
        estimate_sigma(PHOTO, channel_axis=3)


def deviations(noise, signal, cfa=None):
    sigma, gain, offset = noise.maps(signal, cfa and CFA(cfa))
    return np.sqrt(sigma**2 + gain * (signal - offset).clip(0))


def assert_alike(found, true, signal, cfa="RGGB", within=0.12):
    """In 95% of the frame."""
    ratios = deviations(found, signal, cfa) / deviations(true, signal, cfa)
    assert np.quantile(abs(ratios - 1), 0.95) < within


@pytest.mark.parametrize("offset", [200, 30000, -1500])
def test_an_offset_is_found(offset):
    y, x = np.indices((256, 256))
    moon = ((np.hypot(y - 128, x - 128) < 90) * (2500 + 2 * x))[..., None] + np.full(3, offset)
    true = Noise(5, 2, offset=offset)
    found = estimate_noise(mosaic(moon, "RGGB", true, rng=0).round(), "RGGB")
    assert_alike(found, true, mosaic(moon, "RGGB"), within=0.2)


@pytest.mark.parametrize("peak", [0.2, 1, 5])
def test_a_fraction_of_a_photon(peak):
    scene = peak * PHOTO / 255
    found = estimate_noise(mosaic(scene, "RGGB", Noise(0, 1), rng=0), "RGGB")
    assert found.variance(scene.mean()) == pytest.approx([scene.mean()] * 3, rel=0.25)
    assert found.limits[0] == -np.inf  # a count of zero is not clipped


@pytest.mark.parametrize(
    ("where", "value"),
    [(np.s_[50:82, 50:82], 65535), (np.s_[:, :100], 4000), (np.s_[:40], 0)],
    ids=["saturated star", "saturated side", "overscan"],
)
def test_a_quiet_patch_does_not_speak_for_the_frame(where, value):
    raw = mosaic(np.full((256, 256, 3), 3000.0), "RGGB", Noise(5, 2), rng=0)
    raw[where] = value
    found = estimate_noise(raw - np.random.default_rng(1).normal(0, 2, raw.shape), "RGGB")
    assert np.median(deviations(found, np.full(raw.shape, 3000.0), "RGGB")[128:, 128:]) == (
        pytest.approx(77.6, rel=0.1)
    )


RADIUS = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, 21)] * 2))


@pytest.mark.parametrize(
    "shading", [1 / (1 - 0.25 * RADIUS**2), [[1, 2.5]]], ids=["flat-fielded", "slope"]
)
def test_shading_is_found_or_kept(shading):
    sky, true = np.ones((320, 384, 3)) * (60, 80, 45), Noise(3, 1, shading=shading)
    raw = mosaic(sky, "RGGB", true, rng=0)
    assert_alike(estimate_noise(raw, "RGGB"), true, mosaic(sky, "RGGB"))
    found = estimate_noise(raw, "RGGB", known=Noise(shading=shading))
    assert np.array_equal(found.shading, true.shading)
    assert_alike(found, true, mosaic(sky, "RGGB"), within=0.06)


def test_clipping_at_black_is_found_and_allowed_for():
    scene = np.where(np.arange(256) < 128, 10, 1000)[:, None, None] * np.ones((256, 3))
    true = Noise(40, 20, limits=(0, np.inf))
    found = estimate_noise(mosaic(scene, "RGGB", true, rng=0).round(), "RGGB")
    assert found.limits == true.limits
    assert_alike(found, true, mosaic(scene, "RGGB"), within=0.2)


def test_bands_are_not_counted_as_noise():
    raw = noisy_ramp() + np.random.default_rng(1).normal(0, 7, (256, 1))
    assert np.sqrt(estimate_noise(raw, "RGGB").variance(200)) == pytest.approx([10] * 3, rel=0.06)


def test_what_is_given_is_held_and_the_rest_measured():
    raw = mosaic(ramp(3000), "RGGB", Noise(12, 2), rng=0)
    found = estimate_noise(raw, "RGGB", sigma=12)
    assert found.sigma.tolist() == [12] * 3
    assert found.gain == pytest.approx(2, rel=0.1)
    assert estimate_noise(raw, "RGGB", gain=2).gain.tolist() == [2] * 3
    assert not estimate_noise(noisy_ramp(), "RGGB", sigma=10).gain.any()
    sky = mosaic(np.full((128, 128, 3), 900.0), "RGGB", Noise(5, 2, offset=500), rng=0)
    assert estimate_noise(sky, "RGGB", sigma=5).variance(900) == pytest.approx(825, rel=0.1)


@pytest.mark.parametrize(("factor", "is_used"), [(1.05, True), (0.3, False), (5, False)])
def test_a_profile_is_used_unless_the_image_contradicts_it(factor, is_used):
    true, claim = Noise(4, 1), Noise(4 * factor, factor**2)
    found = estimate_noise(mosaic(PHOTO, "RGGB", true, rng=0), "RGGB", known=claim)
    expected = (claim if is_used else true).variance(100)
    assert found.variance(100) == pytest.approx(expected, rel=1e-9 if is_used else 0.2)


@pytest.mark.parametrize("scene", [np.full((256, 256, 3), 100.0), PHOTO], ids=["sky", "photograph"])
def test_noise_that_neighbours_share(scene):
    grain = gaussian_filter(np.random.default_rng(0).normal(0, 25, scene.shape), (0.8, 0.8, 0))
    found = estimate_noise(gaussian_filter(scene, (0.8, 0.8, 0)) + grain, channel_axis=2)
    assert np.sqrt(found.variance(100)) == pytest.approx([grain.std()] * 3, rel=0.2)
    assert all(15 < factor * grain.std() < 30 for factor in found.correlation)
    white = scene + np.random.default_rng(0).normal(0, 8, scene.shape)
    assert estimate_noise(white, channel_axis=2).correlation == (1, 1)


@pytest.mark.parametrize("share", [0.01, 0.5, 0.8])
def test_a_plain_image_may_lack_readings(share):
    rng = np.random.default_rng(0)
    noisy = PHOTO + rng.normal(0, 15, PHOTO.shape)
    noisy[rng.random(PHOTO.shape[: 2 + (share == 0.5)]) < share] = np.nan
    found = estimate_noise(noisy, channel_axis=2)
    assert np.sqrt(found.variance(100)) == pytest.approx([15] * 3, rel=0.2)


@pytest.mark.parametrize(
    "responses",
    [np.eye(16).reshape(4, 4, 16), [[(1, 1, 0), (1, 0, 1)], [(1, 0, -1), (1, -1, 0)]], [[(1,)]]],
    ids=["16 bands", "polarisers", "one band"],
)
def test_any_bands(responses):
    cfa = CFA(responses)
    scene = PHOTO.mean(axis=2, keepdims=True) * np.linspace(1, 0.3, cfa.bands)
    found = estimate_noise(mosaic(scene, cfa, Noise(12), rng=0), cfa)
    assert np.sqrt(found.variance(100)) == pytest.approx(12, rel=0.12)


def test_a_few_scattered_readings_are_enough_for_a_smooth_scene():
    rng = np.random.default_rng(0)
    noisy = np.where(rng.random((256, 256)) < 0.95, np.nan, rng.normal(ramp(100)[..., 0], 10))
    assert np.sqrt(estimate_noise(noisy).variance(50)) == pytest.approx(10, rel=0.25)


@pytest.mark.parametrize("value", [65535, -9999, 3e38, -3e38])
@pytest.mark.parametrize("share", [0.001, 0.01, "corner"])
def test_hot_pixels_and_fill_values_in_a_plain_image(value, share):
    rng = np.random.default_rng(0)
    image = rng.normal(100, 5, (96, 96, 3))
    image[np.s_[:20, :30] if share == "corner" else rng.random(image.shape) < share] = value
    found = estimate_noise(image.astype(np.float32), channel_axis=2)
    assert np.sqrt(found.variance(100)) == pytest.approx([5] * 3, rel=0.15)


def test_a_dead_filter_is_ignored():
    cfa = CFA([[(1, 0, 0), (0, 1, 0)], [(0, 0, 0), (0, 0, 1)]])
    found = estimate_noise(np.random.default_rng(0).normal(100, 5, (96, 96)), cfa)
    assert np.sqrt(found.variance(100))[cfa.filters.any(axis=1)] == pytest.approx(5, rel=0.1)


def test_read_noise_in_shadows_that_are_clipped_at_black_does_not_pass_for_shot_noise():
    scene = np.linspace(0, 1, 256)[:, None, None] ** 4 * np.full((256, 256, 3), 20.0)
    noise = estimate_noise(mosaic(scene, "RGGB", 10, rng=0).clip(0), "RGGB")
    assert noise.limits[0] == 0
    assert np.sqrt(noise.variance(0)) == pytest.approx(10, rel=0.12)


@pytest.mark.parametrize("offset", [0, 40])
@pytest.mark.parametrize("photons", [0.1, 0.5])
def test_photons_are_told_from_read_noise_where_the_light_is_even(photons, offset):
    sky, true = np.full((256, 256, 3), 10 * photons + offset), Noise(3, 10, offset=offset)
    found = estimate_noise(mosaic(sky, "RGGB", true, rng=0), "RGGB")
    assert found.gain == pytest.approx(10, rel=0.3)
    assert found.variance(sky[0, 0]) == pytest.approx(true.variance(sky[0, 0]), rel=0.15)


def test_shading_is_found_under_clipping():
    sky, true = np.full((256, 320, 3), 8.0), Noise(10, shading=1 + 0.5 * RADIUS**2)
    found = estimate_noise(mosaic(sky, "RGGB", true, rng=0).clip(0), "RGGB")
    assert found.limits[0] == 0
    assert_alike(found, true, mosaic(sky, "RGGB"), within=0.15)


def test_noise_may_fall_in_the_highlights_as_after_a_tone_curve():
    scene = gaussian_filter(PHOTO.mean(axis=2), 3)
    true = Noise(8, shading=np.exp(-1.2 * (scene / 255) ** 2))
    noisy = scene + deviations(true, scene) * np.random.default_rng(0).standard_normal(scene.shape)
    assert_alike(estimate_noise(noisy), true, scene, cfa=None, within=0.2)


def test_the_grain_of_a_film_is_part_of_a_mosaic_s_scene():
    grain = gaussian_filter(np.random.default_rng(0).standard_normal(PHOTO.shape[:2]), 0.7)
    scan = (PHOTO + (2 * grain / grain.std())[..., None]).round().clip(0, 255)
    assert estimate_noise(mosaic(scan, "RGGB"), "RGGB").is_zero
    noisy = estimate_noise(mosaic(scan, "RGGB", 4, rng=0).round(), "RGGB")
    assert np.sqrt(noisy.variance(100)) == pytest.approx([4] * 3, rel=0.2)


def test_a_demosaiced_camera_file_is_never_noiseless():
    image = data.chelsea().astype(float)
    assert estimate_noise(image, channel_axis=2).is_zero
    assert not estimate_noise(image, channel_axis=2, known=Noise(limits=(-np.inf, 300))).is_zero


def test_black_is_not_put_above_a_part_of_the_scene():
    raw = mosaic(ramp(400), "RGGB", Noise(4, 0.5, offset=200), rng=0)  # even noise in the dark half
    assert estimate_noise(raw, "RGGB").offset < 40


def test_noise_that_is_smeared_along_the_rows_has_that_direction():
    rng, scene = np.random.default_rng(0), gaussian_filter(PHOTO.mean(axis=2), 1.5)
    noisy = scene + convolve1d(rng.normal(0, 20, scene.shape), [0.2, 0.6, 0.2])
    for image, expected in ((noisy, (0, 0.545)), (noisy.T, (0.545, 0))):
        lags = estimate_noise(image).autocorrelation[..., 0, 0]
        middle = len(lags) // 2
        neighbours = lags[middle + 1, middle], lags[middle, middle + 1]
        assert neighbours == pytest.approx(expected, abs=0.1)


def test_noise_may_change_abruptly_as_at_the_rim_of_a_stack():
    y, x = np.indices((320, 320))
    sky, true = 500 + 0.1 * x, Noise(4, shading=np.where(x + 0.3 * y < 130, 2.5, 1))
    noisy = sky + deviations(true, sky) * np.random.default_rng(0).standard_normal(sky.shape)
    ratios = deviations(estimate_noise(noisy), sky) / deviations(true, sky)
    assert np.quantile(abs(ratios - 1)[abs(x + 0.3 * y - 130) > 12], 0.95) < 0.15


@pytest.mark.parametrize("channels", [2, 3, 4, 5])
def test_coloured_noise_beside_a_blank_channel(channels):
    grain = gaussian_filter(
        np.random.default_rng(0).normal(0, 25, (96, 96, channels)), (0.7, 0.7, 0)
    )
    found = estimate_noise((100 + grain) * (np.arange(channels) > 0), channel_axis=2)
    expected = [0] + [grain.std()] * (channels - 1)
    assert np.sqrt(found.variance(100)) == pytest.approx(expected, rel=0.2)


def test_rounding_in_a_blurred_picture_is_measured_if_noise_is_assumed():
    raw = mosaic(gaussian_filter(PHOTO.astype(float), (2, 2, 0)), "RGGB").round()
    found = estimate_noise(raw, "RGGB", assume_noise=True)
    assert np.sqrt(found.variance(100)) == pytest.approx([12**-0.5] * 3, rel=0.3)
