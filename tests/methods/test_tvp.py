import numpy as np
import pytest
from skimage import data

from lpdip import CFA, Noise, TVp, demosaic, mosaic
from lpdip.methods import tvp
from lpdip.metrics import cpsnr
from lpdip_kernels.tv_mosaic import MosaicKernels
from tests.reference import tv as reference

PHOTOGRAPH = data.astronaut()[100:164, 180:244] / np.float32(255)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_iteration_finds_the_stated_minimum(monkeypatch):
    cvxpy = pytest.importorskip("cvxpy")
    monkeypatch.setattr(MosaicKernels, "recoloured", lambda self: self.batch.u)
    sigma, shape, method = 0.05, (6, 6), TVp(0.7, 1.1, p=1.5, steps=1600)
    raw = mosaic(PHOTOGRAPH[:24:4, :24:4].astype(float), "xtrans", sigma, rng=0)
    responses = CFA("xtrans").weights(shape).reshape(-1, 3) @ tvp.BASIS.T
    u = cvxpy.Variable((raw.size, 3))
    misfit = cvxpy.sum(cvxpy.multiply(responses, u), axis=1) - raw.ravel()
    objective = cvxpy.sum_squares(misfit) / sigma + sum(
        alpha * reference.conic_variation(u[:, k], shape, 1.5, [1, 1])
        for k, alpha in enumerate([0.7, 1.1, 1.1])
    )
    least = reference.conic_minimum(objective)
    u.value = demosaic(raw, "xtrans", method, sigma).reshape(-1, 3) @ tvp.BASIS.T
    assert objective.value == pytest.approx(least, rel=1e-4)


@pytest.mark.parametrize("cfa", [*CFA.NAMES, "CYGM", CFA.random((64, 64), rng=0)])
def test_every_array_is_restored(cfa):
    colour = np.ones((64, 64, 3)) * [0.7, 0.4, 0.2]
    assert abs(demosaic(mosaic(colour, cfa), cfa, "tvp", 0) - colour)[8:-8, 8:-8].max() < 0.01
    raw = mosaic(PHOTOGRAPH, cfa, 0.05, rng=0)  # noise alone gives 26 dB
    assert cpsnr(demosaic(raw, cfa, "tvp", 0.05), PHOTOGRAPH) > 26


@pytest.mark.cuda
def test_a_gpu_agrees_with_the_cpu():
    raw = mosaic(PHOTOGRAPH[:21, :18], "RGGB", 0.03, rng=0)
    raw[3, 4] = np.nan
    cpu, gpu = (demosaic(raw, "RGGB", TVp(p=2, steps=21), 0.03, device=d) for d in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu, cpu, atol=1e-3)


def test_tiles_equal_the_whole():
    ramp = np.linspace(0.1, 0.9, 300)[:, None] * np.ones((40, 1, 3))
    raw = mosaic(ramp, "xtrans", 0.05, rng=0)
    whole, tiled = (demosaic(raw, "xtrans", "tvp", 0.05, tile=side) for side in (None, 50))
    np.testing.assert_allclose(tiled, whole, atol=1e-4)


def test_a_star_far_above_white_keeps_its_colour():
    y, x = np.mgrid[-150:150, -150:150]
    star = 6e4 * np.exp(-((y - 0.3) ** 2 + (x + 0.4) ** 2) / 8)[..., None] * [0.7, 1, 0.5]
    noise = Noise(20, 2)
    rgb = demosaic(mosaic(200 + star, "RGGB", noise, rng=0), "RGGB", TVp(p=2), noise)
    flux = (rgb - 200)[135:165, 135:165].sum(axis=(0, 1))
    np.testing.assert_allclose(flux, star.sum(axis=(0, 1)), rtol=0.06)


def test_readings_without_noise_are_kept():
    raw = mosaic(PHOTOGRAPH, "RGGB")
    np.testing.assert_allclose(mosaic(demosaic(raw, "RGGB", "tvp", 0), "RGGB"), raw, atol=1e-3)


def test_shot_noise_does_not_darken_a_sky():
    raw = np.random.default_rng(0).poisson(5, (128, 128))
    sky = demosaic(raw, "RGGB", "tvp", Noise(0, 1)).mean(axis=(0, 1))
    means = raw[::2, ::2].mean(), raw[1::2, 1::2].mean()
    np.testing.assert_allclose(sky[::2], means, rtol=0.008)


def test_shot_noise_keeps_its_mean_at_both_ends():
    ramp = np.linspace(1, 30, 96)[:, None] * np.ones((96, 1, 3))
    raw = np.random.default_rng(0).poisson(mosaic(ramp, "RGGB"))
    error = demosaic(raw, "RGGB", "tvp", Noise(0, 1)) - ramp
    for end in (np.s_[:, :16], np.s_[:, -16:]):
        assert abs(error[end].mean()) < 0.05 * ramp[end].mean()
        assert error[end].var() < ramp[end].mean() / 4


def test_a_hot_pixel_and_a_hole_stay_local():
    raw = mosaic(PHOTOGRAPH, "RGGB", 0.02, rng=0)
    before = demosaic(raw, "RGGB", "tvp", 0.02)
    raw[10, 10], raw[8:14, 20:26] = 1000, np.nan
    after = demosaic(raw, "RGGB", "tvp", 0.02)
    assert np.isfinite(after).all()
    assert abs(after - before)[24:].max() < 0.02


@pytest.mark.parametrize("shape", [(2, 2), (5, 7), (2, 200), (200, 2)])
def test_small_mosaics_work(shape):
    np.testing.assert_allclose(demosaic(np.full(shape, 0.5), "RGGB", "tvp", 0), 0.5, atol=1e-3)


@pytest.mark.parametrize(
    "setting", [{"luminance": 0}, {"chrominance": np.nan}, {"p": 0.5}, {"steps": 0}]
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must"):
        TVp(**setting)
