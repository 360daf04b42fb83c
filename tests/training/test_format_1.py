"""What release 0.1.0 wrote still opens. The files in format_1/ and the figures here are its own."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import skimage.data

import lpdip
from lpdip.methods.pretrained.model import FIRST_LAYER, Weights
from lpdip.nn import load_weights, save_weights
from lpdip.training import train

WEIGHTS = Path(__file__).with_name("format_1") / "weights.npz"
CHECKPOINT = WEIGHTS.with_name("run.npz.checkpoint")  # after 2 of 10 steps from WEIGHTS
PHOTOGRAPH = skimage.data.astronaut()[100:195, 160:255] / np.float32(255)
IMAGES = [skimage.data.chelsea()[top : top + 32, 150:200] for top in (90, 130, 170)]


def test_its_weights_restore_a_mosaic_as_they_did():
    raw = lpdip.mosaic(PHOTOGRAPH, "xtrans", 0.04, rng=0)
    rgb = lpdip.demosaic(raw, "xtrans", lpdip.Pretrained(WEIGHTS), 0.04)
    expected = [
        [[0.236342, 0.143957, 0.030296], [0.217810, 0.121235, 0.104837]],
        [[0.888211, 0.849722, 0.848501], [0.887168, 0.766597, 0.647854]],
        [[0.016348, 0.018698, 0.017171], [-0.015003, -0.016563, -0.013012]],
    ]
    np.testing.assert_allclose(rgb[::45, 7::80], expected, atol=1e-5)
    assert lpdip.metrics.cpsnr(rgb, PHOTOGRAPH) == pytest.approx(29.635, abs=0.01)


@pytest.mark.parametrize("operator", [None, lpdip.operators.Downsample(2)], ids=repr)
def test_its_weights_are_refused_for_jobs_that_they_never_learned(operator):
    with pytest.raises(ValueError, match="mosaics alone"):
        lpdip.restore(PHOTOGRAPH, operator, method=lpdip.Pretrained(WEIGHTS), sigma=0.1)


def test_its_checkpoint_keeps_every_number():
    old, new = load_weights(CHECKPOINT)[0], Weights.load(CHECKPOINT).arrays
    first, shape = old.pop(FIRST_LAYER), new[FIRST_LAYER].shape
    momentum, (own, others) = old.pop("momentum"), np.split(new["momentum"], [np.prod(shape)])
    for widened, values in (
        (new[FIRST_LAYER], first),
        (own.reshape(shape), momentum[: first.size]),
    ):
        np.testing.assert_array_equal(widened[:, :, :24].ravel(), values.ravel())
        assert not widened[:, :, 24:].any()
    np.testing.assert_array_equal(others, momentum[first.size :])
    np.testing.assert_equal({name: new[name] for name in old}, old)


def test_its_checkpoint_resumes(tmp_path):
    shutil.copy(CHECKPOINT, tmp_path)
    reported, settings = [], {"steps": 10, "batch": 2, "patch": 16, "start": WEIGHTS}
    train(IMAGES, tmp_path / "run.npz", report=lambda step, _: reported.append(step), **settings)
    assert reported == [4, 6, 8, 10]
    assert not Weights.load(tmp_path / "run.npz").knows_plain_images


def test_its_weights_can_go_on_to_plain_images_and_keep_their_mosaics(tmp_path):
    settings = {"batch": 6, "patch": 16, "start": WEIGHTS, "rate": 0.005}
    before, after = (train(IMAGES, tmp_path / "w.npz", steps=n, **settings) for n in (1, 100))
    assert after.scores["Bayer σ=8"] > before.scores["Bayer σ=8"] - 0.1
    method = lpdip.Pretrained(tmp_path / "w.npz")
    assert lpdip.denoise(PHOTOGRAPH, method=method, sigma=0.1).shape == PHOTOGRAPH.shape


def test_inputs_of_a_later_version_are_refused(tmp_path):
    arrays, description = load_weights(WEIGHTS)
    save_weights(tmp_path / "w.npz", arrays, {**description, "inputs": 3})
    with pytest.raises(ValueError, match="version 3, which need a newer lpdip"):
        Weights.load(tmp_path / "w.npz")
