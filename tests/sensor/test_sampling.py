import numpy as np
import pytest

from lpdip import CFA, Noise, mosaic
from lpdip.sensor import sample

RGB = np.random.default_rng(0).integers(0, 256, (21, 30, 3), np.uint8)


@pytest.mark.parametrize("name", CFA.NAMES)
def test_a_reading_is_the_response_times_the_colour(name):
    raw = mosaic(RGB, name)
    assert raw.dtype == np.float32
    assert np.array_equal(raw, (RGB * CFA(name).weights(RGB.shape)).sum(axis=2))


def test_the_array_keeps_its_phase_down_a_tall_image():
    rgb = np.random.default_rng(0).random((700, 411, 3))
    raw = mosaic(rgb, "xtrans")
    assert raw.dtype == np.float64
    assert np.array_equal(raw, sample(rgb, CFA("xtrans").weights(rgb.shape)))


@pytest.mark.parametrize(
    ("name", "sigma", "expected"),
    [
        ("kodak-rgbw", 2, (2, 2, 2, 2)),
        ("RGGB", (1, 2, 3), (1, 2, 3)),
        ("kodak-rgbw", (1, 2, 2), (1, 2, 2, 3)),
        ("RYYB", (3, 4, 1), (3, 1, 5)),  # before the filter, and so mixed in Y
        ("RYYB", Noise((3, 4, 1)), (3, 4, 1)),  # one value for each of R, B and Y
        ("RGGB", Noise(3, (0, 0.16, 0.4)), (3, 5, 7)),
    ],
)
def test_noise_levels(name, sigma, expected):
    rgb, which = np.full((200, 200, 3), 100), CFA(name).indices((200, 200))
    noise = mosaic(rgb, name, sigma, rng=0) - mosaic(rgb, name)
    for colour, deviation in enumerate(expected):
        assert noise[which == colour].std() == pytest.approx(deviation, rel=0.04)
        assert abs(noise[which == colour].mean()) < 0.05 * deviation


def test_shot_noise_counts_electrons():
    raw = mosaic(np.full((100, 100, 3), 6.0), "RGGB", Noise(gain=4), rng=0)
    assert (raw % 4 == 0).all()
    assert (raw == 0).mean() == pytest.approx(np.exp(-1.5), abs=0.015)


def test_layout_does_not_matter_and_the_seed_does():
    expected = mosaic(RGB, "GRBG", 5, rng=1)
    for rgb in (RGB.astype(">u2"), np.asfortranarray(RGB), RGB.transpose(2, 0, 1), RGB.tolist()):
        assert np.array_equal(mosaic(rgb, "GRBG", 5, rng=1), expected)
    assert np.array_equal(mosaic(RGB.swapaxes(1, 2), "GRBG", 5, 1, channel_axis=1), expected)
    assert not np.array_equal(mosaic(RGB, "GRBG", 5, rng=2), expected)


def test_the_mosaic_stays_on_its_device(kernels):
    rgb = kernels.asarray(RGB)
    clean, noisy = mosaic(rgb, "xtrans"), mosaic(rgb, "xtrans", Noise(3, 0.125), rng=0)
    assert type(noisy) is type(rgb)
    assert np.array_equal(kernels.to_host(clean), mosaic(RGB, "xtrans"))
    assert float((noisy - clean).std()) == pytest.approx(5, rel=0.1)


@pytest.mark.parametrize(
    ("rgb", "sigma", "message"),
    [
        (RGB[..., 0], 0, "rgb must be a colour image"),
        (np.ones((5, 5, 4)), 0, "rgb must be a colour image"),
        (RGB[:0], 0, "rgb is empty"),
        (RGB * 1j, 0, "real numbers"),
        (np.where(np.arange(30)[:, None] == 7, np.nan, RGB), 0, r"nan at \(0, 7, 0\)"),
        (RGB, -1, "sigma must be finite and not negative"),
        (RGB, np.nan, "sigma must be finite"),
        (RGB, (1, 2), "sigma has 2 values"),
        (RGB, "5", "sigma must be a number"),
        (RGB, np.ones((21, 30, 3, 2)), "a map of sigma must be"),
    ],
)
def test_bad_arguments_are_named(rgb, sigma, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mosaic(rgb, "RGGB", sigma)


def test_threads_change_no_bit_and_repeat_no_noise(monkeypatch):
    black, found = np.zeros((1100, 1024, 3), np.uint8), []
    for threads in "13":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        found.append(mosaic(black, "xtrans", 1, rng=0))
    np.testing.assert_array_equal(*found)
    assert len(np.unique(found[0][:, :4], axis=0)) == len(black)
