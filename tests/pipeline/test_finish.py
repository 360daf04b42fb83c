import numpy as np
import pytest
from skimage import data

from lpdip import Pretrained, demosaic, mosaic

QUICK = Pretrained(steps=0)
PHOTOGRAPH = data.astronaut()[100:148, 180:244] / np.float32(255)
FLAT = np.full((96, 96, 3), 100.0)


@pytest.mark.parametrize("cfa", ["GRBG", "xtrans", "CYGM"])
@pytest.mark.parametrize("method", [QUICK, "tvp"], ids=["pretrained", "tvp"])
def test_at_strength_zero_every_reading_is_explained(cfa, method):
    raw = mosaic(PHOTOGRAPH, cfa, 0.05, rng=0)
    np.testing.assert_allclose(
        mosaic(demosaic(raw, cfa, method, 0.05, strength=0), cfa), raw, atol=1e-5
    )


@pytest.mark.parametrize(("told", "across"), [(10, 4), (0, 8)])
def test_at_strength_zero_a_faint_filament_keeps_its_colour(told, across):
    profile = np.exp(-0.5 * ((np.arange(32) - 15.5) / 1.5) ** 2)[:, None]
    scene = np.tile(50 + profile * (5, 1, 1), (256, 8, 1))
    noise = np.random.default_rng(0).normal(0, 10, scene.shape[:2])
    # Noise of either sign cancels the result's own noise, and leaves its bias.
    raws = [mosaic(scene, "RGGB") + sign * noise for sign in (1, -1)]
    rgb = np.mean([demosaic(raw, "RGGB", QUICK, told, strength=0) for raw in raws], axis=0)
    near = slice(16 - across, 16 + across)
    flux = (rgb - 50).reshape(-1, 32, 3)[:, near].sum(axis=1).mean(axis=0) / profile[near].sum()
    np.testing.assert_allclose(flux, (5, 1, 1), atol=0.3)


def test_less_strength_leaves_white_grain_in_proportion():
    raw = mosaic(FLAT, "RGGB", 10, rng=0)
    for strength in (0.5, 0.75):
        rgb = demosaic(raw, "RGGB", QUICK, 10, strength=(strength, 1)) - FLAT
        grain = rgb.mean(axis=2)
        assert grain.std() == pytest.approx(10 * (1 - strength), rel=0.2)
        assert abs(np.corrcoef(grain[:, 1:].ravel(), grain[:, :-1].ravel())[0, 1]) < 0.3
        assert (rgb - grain[..., None]).std() < 0.6


def test_luminance_and_chrominance_are_set_apart(kernels):
    raw = kernels.asarray(mosaic(PHOTOGRAPH[:20, :24], "RGGB", 0.05, rng=0))
    full, colourful = (
        kernels.to_host(demosaic(raw, "RGGB", "tvp", 0.05, strength=s)) for s in (1, (1, 0))
    )
    np.testing.assert_allclose(colourful.mean(axis=2), full.mean(axis=2), atol=1e-6)
    assert (colourful - full).std() > 0.01


def test_tiles_join_at_any_strength():
    raw = mosaic(np.tile(PHOTOGRAPH, (1, 5, 1)), "RGGB", 0.05, rng=0)
    whole, tiled = (demosaic(raw, "RGGB", QUICK, 0.05, tile=t, strength=0.3) for t in (None, 104))
    np.testing.assert_allclose(tiled, whole, atol=1e-5)


@pytest.mark.parametrize("strength", [-0.1, 50, (1, 1, 1), "1", np.nan])
def test_a_bad_strength_is_refused(strength):
    with pytest.raises((TypeError, ValueError), match="strength"):
        demosaic(np.ones((4, 4)), "RGGB", strength=strength)
