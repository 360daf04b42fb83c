import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import skimage.data
from scipy import ndimage

import lpdip
from lpdip import CFA, Noise, Pretrained, demosaic, mosaic
from lpdip.methods.pretrained import fit
from lpdip.methods.pretrained.canvas import Canvas
from lpdip.methods.pretrained.model import SHIPPED
from lpdip.methods.protocol import Observation
from lpdip.metrics import cpsnr
from lpdip.operators import Mosaic

QUICK = Pretrained(steps=0)
PHOTOGRAPH = skimage.data.astronaut()[100:196, 160:256] / np.float32(255)


def test_the_shipped_weights_are_small():
    assert SHIPPED.stat().st_size <= 5_000_000


@pytest.mark.parametrize("cfa", ["GBRG", "xtrans", "lukac", "hirakawa-b", "CYGM"])
def test_it_beats_total_variation_on_any_array(cfa):
    raw = mosaic(PHOTOGRAPH, cfa, 0.05, rng=0)
    ours, plain = (cpsnr(demosaic(raw, cfa, way, 0.05), PHOTOGRAPH) for way in (QUICK, "tvp"))
    assert ours > plain + 1.5


def test_eight_views_improve_on_one_pass():
    raw = mosaic(PHOTOGRAPH, "RGGB", 0.05, rng=0)
    best, quick = (
        demosaic(raw, "RGGB", way, 0.05, rng=1) for way in (Pretrained.best(), "pretrained")
    )
    assert cpsnr(best, PHOTOGRAPH) > cpsnr(quick, PHOTOGRAPH)


def test_the_fit_changes_the_result_and_repeats():
    raw = mosaic(PHOTOGRAPH, "RGGB", 0.05, rng=0)
    first, second = (demosaic(raw, "RGGB", Pretrained(steps=2, views=1), 0.05, 1) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert abs(first - demosaic(raw, "RGGB", QUICK, 0.05)).max() > 1e-4


@pytest.mark.parametrize(
    ("side", "noise", "fits"),
    [
        (512, Noise(20), True),
        (512, Noise(0, 2), True),
        (512, Noise(5), False),
        (200, Noise(20), False),
    ],
)
def test_the_best_setting_fits_only_large_noisy_mosaics(side, noise, fits):
    scene = Observation(np.zeros((side, side)), Mosaic(CFA("RGGB")), noise, 1000)
    assert (Pretrained.best().layout(scene).preparation > 0) == fits


def test_the_fit_gains_on_a_repeating_texture():
    wall = np.tile(skimage.data.coffee()[200:212, 100:113], (22, 19, 1)) / np.float32(255)
    raw = mosaic(wall, "RGGB", 0.04, rng=0)  # just large enough to be fitted unasked
    plain, fitted = (demosaic(raw, "RGGB", Pretrained(None, n, 1), 0.04, 0) for n in (0, None))
    assert cpsnr(fitted, wall) > cpsnr(plain, wall) + 0.1


@pytest.mark.parametrize("cfa", ["BGGR", "kodak-rgbw"])
def test_without_noise_the_result_agrees_with_the_readings(cfa):
    raw = mosaic(4095 * PHOTOGRAPH[:37, :41], cfa)
    rgb = demosaic(raw, cfa, Pretrained(steps=1, views=3), sigma=0, rng=0)
    np.testing.assert_allclose(mosaic(rgb, cfa), raw, atol=0.01)


@pytest.mark.parametrize("shape", [(2, 2), (5, 7), (2, 200), (31, 33)])
@pytest.mark.parametrize("sigma", [0, 10])
def test_flat_colour_stays_flat_up_to_the_border(shape, sigma):
    flat = np.full((*shape, 3), (500.0, 1000.0, 600.0))
    rgb = demosaic(mosaic(flat, "GRBG"), "GRBG", QUICK, sigma)
    np.testing.assert_allclose(rgb, flat, atol=0.5)


@pytest.mark.parametrize(
    ("level", "noise"), [(0, Noise(5)), (-3, Noise(5)), (1, Noise(0, 1)), (30, Noise(1, 1))]
)
def test_means_are_kept_in_noise(level, noise):
    raw = mosaic(np.full((128, 128, 3), level), "RGGB", noise, rng=0)
    rgb, spread = demosaic(raw, "RGGB", QUICK, noise), np.sqrt(noise.variance(level))
    means = [raw[CFA("RGGB").indices(raw.shape) == colour].mean() for colour in range(3)]
    np.testing.assert_allclose(rgb.mean(axis=(0, 1)), means, atol=0.02 * spread)
    assert rgb.std() < 0.15 * spread


def test_shadows_fourteen_stops_down_and_48_pixels_from_a_light_are_restored_as_if_alone():
    dark = mosaic(PHOTOGRAPH * 2**-14, "RGGB", 0.05 * 2**-14, rng=0)
    raw = np.hstack([dark, np.zeros((96, 48)), mosaic(PHOTOGRAPH, "RGGB")])
    alone, beside = (demosaic(r, "RGGB", QUICK, 0.05 * 2**-14)[:, :96] for r in (dark, raw))
    assert cpsnr(beside * 2**14, PHOTOGRAPH) > cpsnr(alone * 2**14, PHOTOGRAPH) - 0.5


@pytest.mark.parametrize("stops", [8, 10, 14])
def test_shadows_beside_a_light_are_no_worse_than_by_bilinear_interpolation(stops):
    dark, weights = PHOTOGRAPH[:, :48] ** 2.2, CFA("RGGB").weights((96, 80))
    raw = mosaic(np.hstack([PHOTOGRAPH[:, 64:] * 2**stops, dark]), "RGGB", 0.01, rng=0)
    tent = np.outer([1, 2, 1], [1, 2, 1])[..., None]
    bilinear = ndimage.convolve(raw[..., None] * weights, tent) / ndimage.convolve(weights, tent)
    ours = demosaic(raw, "RGGB", QUICK, 0.01)
    for near, far in itertools.pairwise((2, 6, 12, 24, 48)):
        errors = [((rgb[:, 32:] - dark)[:, near:far] ** 2).mean() for rgb in (ours, bilinear)]
        assert errors[0] < errors[1]


def test_missing_readings_are_filled_and_a_hot_pixel_stays_local():
    raw = mosaic(PHOTOGRAPH, "RGGB", 0.02, rng=0)
    whole = demosaic(raw, "RGGB", QUICK, 0.02)
    raw[70, 70], raw[80, 31], raw[10, 10], raw[0, 95] = np.nan, np.inf, 20, -1e5
    rgb = demosaic(raw, "RGGB", QUICK, 0.02, keep_defects=True)
    whole[10, 10, 0], whole[0, 95, 1] = 20, -1e5
    np.testing.assert_allclose(rgb, whole, atol=0.1)


def test_a_wide_hole_takes_the_colour_around_it():
    flat = np.full((120, 120, 3), (0.2, 0.6, 0.4))
    raw = mosaic(flat, "xtrans", 0.01, rng=0)
    raw[15:105, 15:105] = np.nan
    np.testing.assert_allclose(demosaic(raw, "xtrans", QUICK, 0.01), flat, atol=0.03)


def test_tiles_equal_the_whole(small_weights):
    raw = mosaic(np.tile(PHOTOGRAPH[:30], (1, 3, 1))[:, :281], "xtrans", 0.05, rng=0)
    method = Pretrained(small_weights, steps=2, views=4)
    whole, tiled = (demosaic(raw, "xtrans", method, 0.05, 0, tile=side) for side in (None, 50))
    np.testing.assert_allclose(tiled, whole, atol=1e-5)


@pytest.mark.parametrize("name", ["RGGB", "GRBG", "GBRG", "BGGR"])
def test_every_view_meets_bayer_with_red_at_the_top_left(name, small_weights, monkeypatch):
    met, add_result = [], Canvas.add_result

    def watched(canvas, *arguments):
        add_result(canvas, *arguments)
        responses = canvas.restoring.sites[0, :, :, 0, 1:4]
        met.append((responses * CFA("RGGB").weights(responses.shape)).sum())

    monkeypatch.setattr(Canvas, "add_result", watched)
    demosaic(np.ones((5, 8)), name, Pretrained(small_weights, views=8), 0.1)
    assert met == [5 * 8] * 8


def test_a_kept_plan_remembers_nothing_of_earlier_calls_and_serves_one_thread(small_weights):
    def restored(side):
        raw = mosaic(PHOTOGRAPH[:side, :side], "GBRG", 0.05, rng=0)
        return demosaic(raw, "GBRG", Pretrained(small_weights), 0.05)

    first = {side: restored(side) for side in (41, 47)}
    with ThreadPoolExecutor(3) as threads:
        for side, again in zip([41, 47] * 6, threads.map(restored, [41, 47] * 6), strict=True):
            np.testing.assert_allclose(again, first[side], atol=1e-6)


def test_weights_that_were_replaced_are_read_again(small_weights, tmp_path):
    raw, path = mosaic(PHOTOGRAPH[:16, :16], "RGGB", 0.05, rng=0), tmp_path / "mine.npz"
    for source in (small_weights, SHIPPED):
        shutil.copy(source, path)
        mine, theirs = (demosaic(raw, "RGGB", Pretrained(each), 0.05) for each in (path, source))
        np.testing.assert_array_equal(mine, theirs)


@pytest.mark.parametrize("shape", [(4000, 6000), (2, 400_000), (300_000, 3), (650, 650)])
def test_the_fit_studies_a_bounded_part_of_any_mosaic(shape):
    scene = Observation(np.broadcast_to(0.0, shape), Mosaic(CFA("GRBG")), Noise(), 1)
    parts = scene.windows(fit.STUDIED_PIXELS, fit.WINDOW_SIDE)
    assert 0.9 < sum(part.raw.size for part in parts) / fit.STUDIED_PIXELS <= 1
    assert all(part.cfa == scene.cfa for part in parts)


@pytest.mark.cuda
def test_a_gpu_agrees_with_the_cpu(small_weights):
    raw = mosaic(PHOTOGRAPH[:13, :18], "RGGB", 0.05, rng=0)
    raw[0, 6] = raw[12, 16] = 50
    method = Pretrained(small_weights, steps=1, views=2)
    cpu, gpu = (demosaic(raw, "RGGB", method, 0.05, 0, device) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu, cpu, atol=2e-3)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"steps": -1}, "steps"), ({"views": 9}, "views"), ({"weights": "absent.npz"}, "absent")],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        lpdip.demosaic(np.ones((4, 4)), "RGGB", Pretrained(**settings), sigma=0)
