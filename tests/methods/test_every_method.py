"""Inputs that break other tools, through `demosaic`, with each real method."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from skimage import data

import lpdip
from lpdip import CFA, mosaic
from lpdip.metrics import cpsnr

PHOTO = data.astronaut()[90:122, 200:232] / 255
RAMP = np.linspace(0, 1, 64)[:, None] * np.ones((32, 1, 3))

SETTINGS = {
    "Pretrained": {"steps": 0},
    "TVp": {},
    "VDIP": {"width": 16, "steps": 200},
}


@pytest.fixture(params=SETTINGS)
def demosaic(request):
    method = getattr(lpdip, request.param)(**SETTINGS[request.param])

    def run(raw, cfa="RGGB", **options):
        return lpdip.demosaic(raw, cfa, method, rng=0, device="cpu", **options)

    return run


@pytest.mark.parametrize("shape", [(2, 2), (5, 7), (31, 33), (2, 200)])
def test_small_and_odd_shapes(demosaic, shape):
    rgb = demosaic(mosaic(np.full((*shape, 3), (20, 60, 40)), "RGGB"))
    assert rgb.shape == (*shape, 3)
    assert rgb.mean(axis=(0, 1)) == pytest.approx((20, 60, 40), abs=3)


@pytest.mark.parametrize("cfa", ["RGGB", "BGGR", "GRBG", "GBRG"])
def test_ones_under_the_first_colour_of_each_bayer_phase(demosaic, cfa):
    tile = np.reshape([letter == cfa[0] for letter in cfa], (2, 2))
    rgb = demosaic(np.tile(tile, (8, 8)), cfa)
    assert rgb.mean(axis=(0, 1)) == pytest.approx(np.eye(3)["RGB".index(cfa[0])], abs=0.05)


def test_cropped_and_turned_mosaics_keep_their_colours(demosaic):
    cfa, rgb = CFA("xtrans").for_shape(RAMP.shape), RAMP * (1, 0.5, 0.1)
    raw = mosaic(rgb, cfa, 0.01, rng=0)
    restored = demosaic(np.rot90(raw[3:, 5:]), cfa[3:, 5:].T[::-1])
    assert cpsnr(restored, np.rot90(rgb[3:, 5:])) > 35


def test_channel_gains_are_kept(demosaic):
    rgb = demosaic(mosaic(RAMP * (0.5, 1, 0.6), "RGGB", 0.01, rng=0))
    assert rgb.mean(axis=(0, 1)) / RAMP.mean() == pytest.approx((0.5, 1, 0.6), abs=0.01)


def test_a_dark_frame_stays_at_zero(demosaic):
    raw = np.random.default_rng(0).normal(0, 5, (48, 48))
    rgb = demosaic(raw)
    assert rgb.mean() == pytest.approx(0, abs=0.3)  # clipping first would give 2
    assert rgb.std() < 2.5


def test_poisson_noise_falls_at_both_ends_of_a_ramp(demosaic):
    clean = 1 + 29 * RAMP
    raw = np.random.default_rng(0).poisson(clean[..., 0])
    rgb = demosaic(raw)
    for end in (np.s_[:, :12], np.s_[:, -12:]):
        assert rgb[end].mean() == pytest.approx(raw[end].mean(), rel=0.05)
        assert (rgb - clean)[end].std() < 0.6 * (raw - clean[..., 0])[end].std()


def test_non_finite_readings_are_filled_in(demosaic):
    raw = mosaic(RAMP, "RGGB", 0.01, rng=0)
    raw[10, 40], raw[21, 51] = np.nan, -np.inf
    assert abs(demosaic(raw) - RAMP)[[10, 21], [40, 51]].max() < 0.05


def test_integers_floats_and_other_units_agree(demosaic):
    raw = mosaic(255 * PHOTO, "RGGB", 5, rng=0).clip(0, 255).astype(np.uint8)
    assert np.allclose(demosaic(raw), 255 * demosaic(raw / 255), atol=1e-3)


def test_threads_and_executors_give_the_same_bits(demosaic):
    raw = mosaic(PHOTO, "RGGB", 0.05, rng=0)
    with ThreadPoolExecutor(2) as callers, ThreadPoolExecutor(2) as tiles:
        calls = [callers.submit(demosaic, raw[:16], tile=16, executor=e) for e in (None, tiles)]
        first, second = (call.result() for call in calls)
    assert np.array_equal(first, second)


def test_watching_does_not_change_the_result(demosaic):
    raw, images = mosaic(PHOTO[:16, :16], "RGGB", 0.05, rng=0), []
    rgb = demosaic(raw, callback=lambda step: images.append(step.image()))
    assert np.array_equal(rgb, demosaic(raw))
    assert np.allclose(images[-1], rgb, atol=1e-6)
