"""What every method is spared, seen through `demosaic`."""

import numpy as np
import pytest
from skimage import data

from lpdip import CFA, Noise, Pretrained, demosaic, denoise, mosaic
from lpdip.metrics import cpsnr

QUICK = Pretrained(steps=0)
PHOTOGRAPH = data.astronaut()[100:196, 160:256] / np.float32(255)
SKY = np.full((192, 192, 3), 200.0)


@pytest.mark.parametrize("method", [QUICK, "tvp"], ids=["pretrained", "tvp"])
def test_defects_are_filled_in_or_else_kept_where_they_are(method):
    raw = mosaic(SKY[:48, :48], "RGGB", Noise(5, 1), rng=0)
    places = (20, 20, 31), (20, 21, 9)
    raw[places] = np.nan
    expected = demosaic(raw, "RGGB", method, Noise(5, 1))
    raw[places] = 65535, 65535, 0
    given = raw.copy()
    np.testing.assert_array_equal(demosaic(raw, "RGGB", method, Noise(5, 1)), expected)
    expected[(*places, (0, 1, 2))] = raw[places]
    kept = demosaic(raw, "RGGB", method, Noise(5, 1), keep_defects=True)
    np.testing.assert_allclose(kept, expected, atol=1e-6)
    np.testing.assert_array_equal(raw, given)


def test_bands_and_unequal_greens_are_removed_from_a_copy(kernels):
    rng = np.random.default_rng(0)
    raw = mosaic(SKY, "RGGB", 2, rng=0) + rng.normal(0, 2, (192, 1)) + rng.normal(0, 2, 192)
    raw[::2, 1::2] *= 1.04
    given = kernels.asarray(raw.copy())
    rgb = kernels.to_host(demosaic(given, "RGGB", "tvp", 2, device="cpu", strength=0))
    green = rgb[..., 1]
    assert abs(green[::2, 1::2].mean() - green[1::2, ::2].mean()) < 1
    assert max(rgb.mean(axis=(axis, 2)).std() for axis in (0, 1)) < 1
    np.testing.assert_array_equal(kernels.to_host(given), raw)


def test_removing_bands_leaves_none_in_a_saturated_patch():
    raw = mosaic(SKY, "RGGB", 2, rng=0) + np.random.default_rng(0).normal(0, 2, (192, 1))
    raw[40:150, :100] = 300
    rgb = demosaic(raw, "RGGB", "tvp", Noise(2, limits=(-np.inf, 300)), strength=0)
    assert rgb[60:130, :80].std() < 0.1
    assert rgb[:, 120:].mean(axis=(1, 2)).std() < 1


def test_an_offset_changes_only_the_level():
    raw = mosaic(1000 * PHOTOGRAPH, "RGGB", Noise(3, 2), rng=0)
    plain = demosaic(raw, "RGGB", QUICK, Noise(3, 2))
    raised = demosaic(raw + 5000, "RGGB", QUICK, Noise(3, 2, offset=5000))
    np.testing.assert_allclose(raised - 5000, plain, atol=0.05)


def test_shadows_that_were_clipped_at_black_are_not_lifted():
    raw = mosaic(SKY / 100, "RGGB", 10, rng=0)
    rgb = demosaic(raw.clip(0), "RGGB", QUICK, Noise(10, limits=(0, np.inf)))
    assert rgb.mean(axis=(0, 1)) == pytest.approx(raw.mean(), abs=0.5)  # the readings' mean is 5


@pytest.mark.parametrize("method", [QUICK, "tvp"], ids=["pretrained", "tvp"])
def test_a_sensors_green_cast_is_told_or_guessed_for_every_method(method):
    gains, noise = np.array([0.45, 1, 0.6]), Noise(0.005)
    raw = mosaic(PHOTOGRAPH * gains, "RGGB", noise, rng=0)
    told = demosaic(raw, CFA("RGGB").weights((2, 2)) * gains, method, noise, balance=(1, 1, 1))
    np.testing.assert_allclose(
        demosaic(raw, "RGGB", method, noise, balance=2 / gains), told * gains, atol=1e-4
    )
    guessed, untold = (
        cpsnr(demosaic(raw, "RGGB", method, noise, balance=balance) / gains, PHOTOGRAPH)
        for balance in (None, (1, 1, 1))
    )
    assert guessed > untold
    assert method == "tvp" or guessed > cpsnr(told, PHOTOGRAPH) - 0.3


def test_the_working_colours_of_a_signed_array_are_undone():
    stokes = CFA(np.array([[(1, 1, 0), (1, 0, 1)], [(1, 0, -1), (1, -1, 0)]]) / 2)
    flat = np.full((16, 16, 3), (10, -3, 2.0))
    np.testing.assert_allclose(demosaic(mosaic(flat, stokes), stokes, "tvp", 0), flat, atol=0.01)


def test_a_colour_images_balance_is_used_and_undone():
    gains, image = np.array([0.4, 1, 0.5]), np.random.default_rng(0).normal(PHOTOGRAPH, 0.05)
    told = denoise(image * gains + 3, sigma=Noise(0.05 * gains, offset=3), balance=2 / gains)
    np.testing.assert_allclose((told - 3) / gains, denoise(image, sigma=0.05), atol=1e-4)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_defects_are_found_in_any_units(scale):
    raw = mosaic(SKY[:32, :32], "RGGB", 5, rng=0)
    raw[9, 9] = 900
    rgb = demosaic(raw * np.float32(scale), "RGGB", "tvp", 5 * scale)
    assert rgb[9, 9] / scale == pytest.approx(200, abs=10)


@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 3, 16, 20), None), ((16, 20, 4), None), ((2, 16, 20), 0)]
)
def test_a_result_can_be_written_to_part_of_a_larger_array(shape, axis):
    image, larger = np.random.default_rng(0).random(shape, np.float32), np.zeros((*shape, 2), "f4")
    out = larger[..., 1]
    assert denoise(image, sigma=0.1, channel_axis=axis, out=out) is out
    np.testing.assert_array_equal(out, denoise(image, sigma=0.1, channel_axis=axis))
    assert not larger[..., 0].any()
    for wrong in (image, larger, out.astype(int)):
        with pytest.raises(ValueError, match="out must"):
            denoise(image, sigma=0.1, channel_axis=axis, out=wrong)
