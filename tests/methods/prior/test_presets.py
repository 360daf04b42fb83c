import functools
import importlib.util

import numpy as np
import pytest
from skimage import data

import lpdip
from lpdip import CFA, DIP, VDIP, mosaic
from lpdip.methods.prior import loop
from lpdip.methods.prior.fit import NetworkFit
from lpdip.methods.prior.statistics import TileStats
from lpdip.methods.protocol import Observation, unreported
from lpdip.metrics import cpsnr
from lpdip.operators import Mosaic
from lpdip.sensor import as_noise
from lpdip_kernels import open_kernels

PHOTO = data.astronaut()[80:128, 190:238] / 255
ARRAY = CFA.random(PHOTO.shape[:2], (1, 2, 1), rng=0)
SIGMA = 0.06
RAW = mosaic(PHOTO, ARRAY, SIGMA, rng=0)
SMALL = {"width": 16, "steps": 250}


def restore(method, raw=RAW, sigma=SIGMA):
    return lpdip.demosaic(raw, ARRAY, method, sigma, rng=0, device="cpu")


@functools.cache
def score(method):
    return cpsnr(restore(method).clip(0, 1), PHOTO)


def bound_fit(method):
    kernels = open_kernels("cpu")
    tile = Observation(RAW, Mosaic(ARRAY), as_noise(SIGMA, ARRAY), 1.0).load(kernels)
    statistics = TileStats.of(tile)
    return NetworkFit(method.recipe(statistics), statistics, np.random.default_rng(0))


def test_it_beats_the_noise_and_the_plain_prior():
    assert score(VDIP(**SMALL)) > -20 * np.log10(SIGMA) + 3
    assert score(VDIP(**SMALL)) > score(DIP(width=16)) + 1.5


def test_the_plain_prior_stops_before_it_learns_the_noise():
    seen = []
    lpdip.demosaic(RAW, ARRAY, DIP(width=16), SIGMA, rng=0, device="cpu", callback=seen.append)
    assert seen[-1].step == seen[-1].total < SMALL["steps"]
    assert seen[-1].fraction == 1
    assert score(DIP(width=16)) > score(DIP(**SMALL)) + 1


def test_the_papers_loop_unlearns_the_noise():
    assert score(VDIP.paper(width=16, skip=8, warmup=150)) > score(DIP(**SMALL)) + 2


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
    for index in (0, 1):
        fit.step(index)
        np.testing.assert_array_equal(fit.target, readings)
    for index in (2, 3):
        own = (fit.tile.responses * (fit.image() - fit.units.origin)).sum(axis=2) / fit.units.unit
        expected = 0.99 * fit.target + 0.003 * readings + 0.007 * own
        fit.step(index)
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
    assert score(make(width=16, steps=400, rate=rate)) > flat + 6


def test_a_fit_resumes_from_its_last_good_state():
    fit = bound_fit(VDIP(width=8, steps=200, warmup=200))
    seen = []

    def spoil_once(step, total, image):
        seen.append(step)
        if step == 120:
            fit.network.parameters[:] = np.nan

    loop.run(fit, spoil_once)
    assert seen == list(range(1, 201))
    assert fit.counter[0] == 200
    assert fit.rates[-1] == pytest.approx(VDIP.rate / 2)
    assert cpsnr(fit.image(), PHOTO) > 22


def test_a_fit_that_cannot_recover_raises():
    fit = bound_fit(VDIP(width=8, steps=3))
    fit.network.parameters[:] = np.nan
    with pytest.raises(FloatingPointError, match="diverged"):
        loop.run(fit, unreported)


@pytest.mark.parametrize(
    "setting",
    [{"width": 0}, {"steps": 1.5}, {"skip": None}, {"jitter": -1}, {"p": 0.5}, {"upsample": "x"}],
)
def test_bad_settings_are_named(setting):
    with pytest.raises((ValueError, TypeError), match=next(iter(setting))):
        VDIP(**setting)


@pytest.mark.parametrize("when", [100, 190])
def test_one_freak_gradient_leaves_no_trace(when):
    scores = []
    for size in (1, 100):
        fit = bound_fit(VDIP(width=16, steps=200))
        for index in range(200):
            if index == when:  # a patch of the code that dwarfs the rest, for this step alone
                usual = fit.code.copy()
                fit.code[:, :16] *= size
            fit.step(index)
            if index == when:
                fit.code[...] = usual
        scores.append(cpsnr(fit.image(), PHOTO))
    assert scores[1] > scores[0] - 0.3


@pytest.mark.parametrize("seed", [0, 5])
def test_a_fit_that_is_prone_to_bursts_has_none(seed):
    """With a sudden jitter, single losses here are many times the usual, and shadows drift."""
    raw = np.random.default_rng(0).poisson(np.linspace(1, 30, 64) * np.ones((32, 1)))
    method, noise = VDIP(width=16, steps=200), lpdip.Noise(0, 1.133)
    rgb = lpdip.demosaic(raw, "RGGB", method, noise, rng=seed, device="cpu")
    assert rgb[:, :12].mean() == pytest.approx(raw[:, :12].mean(), rel=0.025)
