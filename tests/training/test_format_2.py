"""What release 0.2.0 wrote still opens. The files in format_2/ and the figures here are its own."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import skimage.data

import lpdip
from lpdip.nn import load_weights, save_weights
from lpdip.training import Design, train

WEIGHTS = Path(__file__).with_name("format_2") / "weights.npz"
PHOTOGRAPH = skimage.data.astronaut()[100:195, 160:255] / np.float32(255)
IMAGES = [skimage.data.chelsea()[top : top + 32, 150:200] for top in (90, 130, 170)]
SETTINGS = {"steps": 10, "batch": 2, "patch": 16}  # Both checkpoints are from after 2 steps.


def test_its_weights_restore_a_mosaic_as_they_did():
    raw = lpdip.mosaic(PHOTOGRAPH, "xtrans", 0.04, rng=0)
    rgb = lpdip.demosaic(raw, "xtrans", lpdip.Pretrained(WEIGHTS), 0.04)
    expected = [
        [[0.229509, 0.142968, 0.026887], [0.198374, 0.116884, 0.091207]],
        [[0.870905, 0.851245, 0.853557], [0.880405, 0.750415, 0.652128]],
        [[0.019043, 0.026929, 0.014814], [-0.026872, -0.009173, -0.014365]],
    ]
    np.testing.assert_allclose(rgb[::45, 7::80], expected, atol=1e-5)


def test_its_weights_denoise_a_grey_image_as_they_did():
    noisy = np.random.default_rng(0).normal(PHOTOGRAPH[..., 1], 0.1)
    grey = lpdip.denoise(noisy, method=lpdip.Pretrained(WEIGHTS), sigma=0.1)
    expected = [[0.18399, 0.189675], [0.82005, 0.711526], [0.076428, 0.011975]]
    np.testing.assert_allclose(grey[::45, 7::80], expected, atol=1e-5)


def resumed(output, images, **settings):
    """The steps at which the run reports, once it has the checkpoint of that name."""
    shutil.copy(WEIGHTS.with_name(f"{output.name}.checkpoint"), output.parent)
    reported = []
    train(images, output, report=lambda step, _: reported.append(step), **SETTINGS, **settings)
    return reported


def test_the_checkpoint_of_a_new_network_resumes_on_the_same_photographs_alone(tmp_path):
    design = Design((8,), (1,), (0,))
    assert resumed(tmp_path / "new.npz", IMAGES, design=design) == [4, 6, 8, 10]
    with pytest.raises(ValueError, match="other inputs"):
        resumed(tmp_path / "new.npz", IMAGES[::-1], design=design)


def test_a_checkpoint_resumes_though_its_start_was_replaced_as_the_shipped_weights_are(tmp_path):
    arrays, description = load_weights(WEIGHTS)
    save_weights(tmp_path / "start.npz", {name: -x for name, x in arrays.items()}, description)
    assert resumed(tmp_path / "run.npz", IMAGES, start=tmp_path / "start.npz") == [4, 6, 8, 10]
