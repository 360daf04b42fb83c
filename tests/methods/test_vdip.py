import functools
import importlib.util

import numpy as np
import pytest
from skimage import data

import lpdip
from lpdip import CFA, DIP, VDIP, mosaic
from lpdip.methods.prior import fit as fit_module
from lpdip.methods.prior import loop
from lpdip.methods.prior.units import levelled
from lpdip.methods.protocol import Observation, unreported
from lpdip.metrics import cpsnr
from lpdip.operators import Mosaic
from lpdip.sensor import as_noise
from lpdip_kernels import open_kernels

PHOTO = data.astronaut()[80:128, 190:238] / 255
ARRAY = CFA.random(PHOTO.shape[:2], (1, 2, 1), rng=0)
SIGMA = 0.06
RAW = mosaic(PHOTO, ARRAY, SIGMA, rng=0)
SMALL = {"width": 16, "steps": 400}


def restore(method, raw=RAW, sigma=SIGMA):
    return lpdip.demosaic(raw, ARRAY, method, sigma, rng=0, device="cpu")


@functools.cache
def score(method):
    return cpsnr(restore(method).clip(0, 1), PHOTO)


def bound_fit(method):
    kernels = open_kernels("cpu")
    tile = Observation(RAW, Mosaic(ARRAY), as_noise(SIGMA, ARRAY), 1.0).load(kernels)
    return fit_module.Fit(method, tile, kernels, np.random.default_rng(0))


def test_it_beats_the_noise_and_the_plain_prior():
    assert score(VDIP(**SMALL)) > -20 * np.log10(SIGMA) + 3
    assert score(VDIP(**SMALL)) > score(DIP(**SMALL)) + 1.5


def test_the_penalty_gains():
    assert score(VDIP(**SMALL)) > score(VDIP(**SMALL, chroma=0, luma=0)) + 0.2


def test_bm3d_gains():
    pytest.importorskip("bm3d")
    assert score(VDIP(**SMALL, bm3d=True)) > score(VDIP(**SMALL))


def test_a_missing_bm3d_is_named_before_the_fit(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == "bm3d" else find(n))
    with pytest.raises(ModuleNotFoundError, match="pip install bm3d"):
        restore(VDIP(steps=10**6, bm3d=True))


def test_the_paper_moves_its_target_by_the_result_without_jitter_after_the_warmup():
    fit = bound_fit(VDIP.paper(width=8, skip=4, steps=4, warmup=2))
    readings = fit.units.readings(fit.tile)
    for _ in range(2):
        fit.warm_step()
        np.testing.assert_array_equal(fit.target, readings)
    for _ in range(2):
        own = (fit.tile.responses * fit.image()).sum(axis=2) / fit.units.unit
        expected = 0.99 * fit.target + 0.003 * readings + 0.007 * own
        fit.variational_step()
        np.testing.assert_allclose(fit.target, expected, atol=1e-6)


def test_the_published_network_has_three_million_parameters():
    paper = VDIP.paper()
    network = lpdip.nn.UNet(paper.inputs, 3, paper.width, paper.skip, paper.levels, device="cpu")
    assert network.parameters.size == pytest.approx(3.0e6, rel=0.01)


def test_a_pedestal_changes_nothing():
    lifted = restore(VDIP(**SMALL), 5000 + 100 * RAW, 100 * SIGMA)
    found = cpsnr(((lifted - 5000) / 100).clip(0, 1), PHOTO)
    assert found == pytest.approx(score(VDIP(**SMALL)), abs=0.3)


def test_a_hot_pixel_harms_only_its_surroundings():
    raw = RAW.copy()
    raw[8, 8] = 1000
    assert cpsnr(restore(VDIP(**SMALL), raw)[16:, 16:].clip(0, 1), PHOTO[16:, 16:]) > 27


@pytest.mark.parametrize("rate", [0.1, 10])
@pytest.mark.parametrize("make", [VDIP, functools.partial(VDIP.paper, skip=8, warmup=200)])
def test_a_rate_far_too_high_gives_no_grey_image(make, rate):
    flat = cpsnr(np.broadcast_to(PHOTO.mean(axis=(0, 1)), PHOTO.shape), PHOTO)
    assert score(make(**SMALL, rate=rate)) > flat + 6


def test_a_fit_resumes_from_its_last_good_state():
    fit = bound_fit(VDIP(width=8, steps=200, warmup=200))
    seen = []

    def spoil_once(step, total, image):
        seen.append(step)
        if step == 120:
            fit.state[0][:] = np.nan

    loop.run(fit, spoil_once)
    assert seen == list(range(1, 201))
    assert fit.counter[0] == 200
    assert fit.adam.rate[0] == pytest.approx(VDIP.rate / 2)
    assert cpsnr(fit.image(), PHOTO) > 22


def test_a_fit_that_cannot_recover_raises():
    fit = bound_fit(VDIP(width=8, steps=3))
    fit.state[0][:] = np.nan
    with pytest.raises(FloatingPointError, match="diverged"):
        loop.run(fit, unreported)


@pytest.mark.parametrize(
    "setting",
    [{"width": 0}, {"steps": 1.5}, {"skip": None}, {"jitter": -1}, {"p": 0.5}, {"upsample": "x"}],
)
def test_bad_settings_are_named(setting):
    with pytest.raises((ValueError, TypeError), match=next(iter(setting))):
        VDIP(**setting)


def test_a_result_that_has_drifted_is_brought_back_to_its_readings(kernels):
    clean = np.linspace(0.1, 0.9, 96)[:, None] * np.ones((40, 1, 3), np.float32)
    raw, drift = lpdip.mosaic(clean, "RGGB", 0.02, rng=0), np.linspace(0.1, -0.1, 96)[:, None]
    raw[5:9, 40:44] = np.nan
    with kernels:
        tile = Observation(
            raw, Mosaic(lpdip.CFA("RGGB")), lpdip.Noise([0.02] * 3, [0] * 3), 1
        ).load(kernels)
        drifted = kernels.asarray(clean + drift, np.float32)
        error = kernels.to_host(levelled(drifted, tile, kernels)) - clean
    assert abs(error).max() < 0.02
