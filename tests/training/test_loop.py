import numpy as np
import pytest
import skimage.data

import lpdip
from lpdip.methods.pretrained.model import Weights
from lpdip.training import Design, train

CAT = skimage.data.chelsea()
IMAGES = [CAT[top : top + 32, 150:200] for top in (90, 130, 170)]
SMALL = {"design": Design((8, 8), (1, 0), (0, 0)), "batch": 2, "patch": 16, "cfa": "RGGB"}


class Interrupted(Exception):
    pass


def interrupt(step, scores):
    raise Interrupted


def test_training_learns_and_its_weights_restore(tmp_path):
    larger = {**SMALL, "design": Design((32,), (1,), (0,)), "batch": 16}
    early = train(IMAGES, tmp_path / "early.npz", steps=1, **larger)
    late = train(IMAGES, tmp_path / "late.npz", steps=300, rate=0.02, **larger)
    assert late.scores["RG/GB σ=20"] > early.scores["RG/GB σ=20"] + 1
    raw = lpdip.mosaic(IMAGES[0] / 255, "RGGB", 20 / 255, rng=0)
    rgb = lpdip.demosaic(raw, "RGGB", lpdip.Pretrained(tmp_path / "late.npz", 0), sigma=20 / 255)
    assert lpdip.metrics.cpsnr(rgb, IMAGES[0] / 255) > early.scores["RG/GB σ=20"] + 1

    more = {**SMALL, "design": None, "start": tmp_path / "late.npz"}
    further = train(IMAGES, tmp_path / "further.npz", steps=1, **more)
    assert further.scores == pytest.approx(late.scores, abs=0.05)


def test_a_run_for_every_array_also_learns_grey_and_colour_and_one_for_an_array_does_not(tmp_path):
    larger = {**SMALL, "design": Design((32,), (1,), (0,)), "batch": 16, "cfa": None, "rate": 0.02}
    early, late = (train(IMAGES, tmp_path / "w.npz", steps=n, **larger).scores for n in (1, 300))
    assert all(late[name] > early[name] + 1 for name in ("grey σ=25", "colour σ=25"))
    train(IMAGES, tmp_path / "w.npz", steps=1, **SMALL)
    with pytest.raises(ValueError, match="mosaics alone"):
        lpdip.denoise(IMAGES[0], method=lpdip.Pretrained(tmp_path / "w.npz"))


def test_an_interrupted_run_resumes_to_the_same_bits(tmp_path, device):
    settings = {**SMALL, "steps": 3, "device": device}
    train(IMAGES, tmp_path / "whole.npz", **settings)
    with pytest.raises(Interrupted):
        train(IMAGES, tmp_path / "parts.npz", report=interrupt, **settings)
    assert Weights.load(tmp_path / "parts.npz.checkpoint").description["steps"] == 1
    reported = []
    train(IMAGES, tmp_path / "parts.npz", report=lambda step, _: reported.append(step), **settings)
    assert reported == [2, 3]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["parts.npz", "whole.npz"]
    whole, parts = (Weights.load(tmp_path / name).arrays for name in ("whole.npz", "parts.npz"))
    np.testing.assert_equal(parts, whole)


def test_a_run_from_nothing_that_pauses_ends_on_the_same_bits(tmp_path, device):
    settings = {**SMALL, "cfa": None, "steps": 4, "device": device}
    train(IMAGES, tmp_path / "whole.npz", **settings)
    sittings = [train(IMAGES, tmp_path / "parts.npz", pause_after=1e-9, **settings) for _ in "ab"]
    assert [(each.steps, each.is_finished) for each in sittings] == [(2, False), (4, True)]
    whole, parts = (Weights.load(tmp_path / name).arrays for name in ("whole.npz", "parts.npz"))
    np.testing.assert_equal(parts, whole)


def test_another_runs_checkpoint_is_refused_and_kept(tmp_path):
    with pytest.raises(Interrupted):
        train(IMAGES, tmp_path / "w.npz", steps=3, report=interrupt, **SMALL)
    with pytest.raises(ValueError, match="other steps and inputs"):
        train(IMAGES[::-1], tmp_path / "w.npz", steps=4, **SMALL)
    assert (tmp_path / "w.npz.checkpoint").exists()
    assert train(IMAGES, tmp_path / "w.npz", steps=4, resume=False, **SMALL).steps == 4


def test_sixteen_bit_and_float_images_train_as_eight_bit_ones(tmp_path):
    others = [IMAGES[0] / 255, IMAGES[1].astype(">u2") * 257, IMAGES[2]]
    first, second = (train(each, tmp_path / "w", steps=3, **SMALL) for each in (IMAGES, others))
    assert first.scores == pytest.approx(second.scores, abs=0.01)


def test_a_timed_run_for_every_array_lasts_its_minutes(tmp_path):
    result = train(IMAGES, tmp_path / "w.npz", minutes=0.002, **{**SMALL, "cfa": None})
    assert result.seconds >= 0.12 and result.steps > 1
    assert {"Bayer σ=0", "Random2 σ=20"} < set(result.scores)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"images": IMAGES[:1]}, "at least two images"),
        ({"images": [IMAGES[0], IMAGES[1][..., 0]]}, r"images\[1\] must be a colour image"),
        ({"images": [image * 1.0 for image in IMAGES]}, "floats from 0 to 1"),
        ({"steps": 5, "minutes": 1}, "steps or minutes"),
        ({"minutes": float("nan")}, "minutes"),
        ({"patch": 18}, "multiple of 4"),
        ({"batch": 10**9}, "lower batch"),
        ({"start": "shipped"}, "start or design"),
        ({"anchor": True}, "anchor needs a start"),
        ({"pause_after": 0}, "pause_after"),
        ({"output": "absent/w.npz"}, "folder that exists"),
    ],
)
def test_bad_arguments_are_refused(tmp_path, monkeypatch, changes, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=cause):
        train(**{"images": IMAGES, "output": "w.npz", **SMALL, **changes})
    assert not list(tmp_path.iterdir())
