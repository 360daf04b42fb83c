import numpy as np
import pytest

from lpdip import CFA, Noise, mosaic
from lpdip.sensor.faults.balance import guessed_gains
from lpdip_kernels import open_kernels

GREY = np.linspace(0.1, 1, 90)[:, None, None] * np.ones((70, 3))


def guessed(raw, cfa="RGGB", offset=0, kernels=None):
    return guessed_gains(raw, CFA(cfa), Noise(offset=offset), kernels or open_kernels("cpu"))


@pytest.mark.parametrize("name", ["GBRG", "xtrans", "kodak-rgbw"])
def test_the_gains_of_a_grey_scene_are_found_above_an_offset(kernels, name):
    raw = 500 + mosaic(1000 * GREY * (0.45, 1, 0.6), name)
    raw[40, 40] = np.nan
    found = guessed(kernels.asarray(raw), name, 500, kernels)
    np.testing.assert_allclose(found, (0.45, 1, 0.6), atol=0.02)


def test_the_guess_has_no_cliff():
    found = [guessed(mosaic(GREY * (g, 1, g), "RGGB")) for g in np.linspace(0.5, 1, 51)]
    reds = [1 if gains is None else gains[0] for gains in found]
    assert 0 <= np.diff(reds).min() <= np.diff(reds).max() < 0.03


def test_green_flat_black_and_unreadable_scenes_have_no_cast():
    lawn = np.random.default_rng(0).normal(0, 0.1, (90, 70, 1)) + np.array((0.3, 0.7, 0.2))
    for raw in [
        mosaic(rgb, "RGGB") for rgb in (lawn, GREY * (1, 0.5, 0.2), 0 * GREY, 0 * GREY + (1, 2, 1))
    ]:
        assert guessed(raw) is None
    assert guessed(np.full((2, 3), np.nan)) is None


def test_white_things_on_a_magenta_ground_are_no_cast():
    is_white = np.random.default_rng(0).random((12, 12, 1)).repeat(7, 0).repeat(7, 1) > 0.5
    assert guessed(mosaic(np.where(is_white, 1, (0.6, 0.2, 0.6)), "RGGB")) is None
