import numpy as np
import pytest
from skimage import data

from lpdip import CFA, Noise, mosaic
from lpdip.sensor import as_noise
from lpdip.sensor.faults.banding import column_offsets, row_offsets
from lpdip.sensor.faults.greens import green_gains
from lpdip_kernels import open_kernels

SIGMA, SIDE = 4.0, 384
ROWS, COLUMNS = np.indices((SIDE, SIDE))
RAMP = (100 + COLUMNS / 4 + ROWS / 8)[..., None] * np.array([0.5, 1, 0.6])
PHOTOGRAPH = data.rocket()[:SIDE, :SIDE].astype(float)


def measured(measure, raw, cfa="RGGB", kernels=None):
    kernels = kernels or open_kernels("cpu")
    return measure(kernels.asarray(raw), CFA(cfa), as_noise(Noise(SIGMA), CFA(cfa)), kernels)


@pytest.mark.parametrize("cfa", ["RGGB", "xtrans"])
@pytest.mark.parametrize("scene", [RAMP, PHOTOGRAPH], ids=["ramp", "photograph"])
def test_random_offsets_of_rows_or_columns_are_measured(cfa, scene):
    offsets = np.random.default_rng(0).normal(0, SIGMA / 2, SIDE)
    raw = mosaic(scene, cfa, SIGMA, rng=0) + offsets[:, None]
    raw[100:110, 100:110] = np.nan
    found = measured(row_offsets, raw, cfa)
    assert (found - offsets).std() < 0.4 * offsets.std()
    assert measured(column_offsets, raw, cfa) is None
    np.testing.assert_allclose(measured(column_offsets, raw.T, CFA(cfa).T), found)


@pytest.mark.parametrize("dip", [0.6, 2])
def test_regular_rows_of_focus_pixels_are_measured_and_the_others_left(kernels, dip):
    is_low = np.arange(SIDE) % 12 == 5
    raw = mosaic(RAMP, "RGGB", SIGMA, rng=0) - dip * SIGMA * is_low[:, None]
    found = measured(row_offsets, raw, kernels=kernels)
    assert found[is_low].mean() == pytest.approx(-dip * SIGMA, rel=0.1)
    assert not found[~is_low].any()


def test_a_horizon_keeps_its_edge_in_a_banded_frame():
    offsets = np.random.default_rng(0).normal(0, SIGMA / 2, SIDE)
    raw = mosaic(RAMP + 100 * (ROWS > 200)[..., None], "RGGB", SIGMA, rng=0) + offsets[:, None]
    assert abs(measured(row_offsets, raw) - offsets).max() < 3 * offsets.std()


PATCHES = {
    "disc": np.hypot(ROWS - 150, COLUMNS - 120) < 165,
    "side": (COLUMNS < 220) & (ROWS > 40),
    "top": ROWS < 220,
    "between odd columns": (abs(COLUMNS - 190) < 130) & (abs(ROWS - 190) < 160),
}


@pytest.mark.parametrize("name", PATCHES)
@pytest.mark.parametrize("jitter", [0, SIGMA / 4])
def test_offsets_are_measured_beside_a_saturated_patch_of_unknown_level(name, jitter):
    rng, patch = np.random.default_rng(0), PATCHES[name]
    offsets = rng.normal(0, SIGMA / 2, SIDE)
    raw = mosaic(RAMP, "RGGB", SIGMA, rng=0) + offsets[:, None]
    raw[patch] = rng.normal(400, jitter, patch.sum())
    errors = (measured(row_offsets, raw) - offsets)[~patch.all(axis=1)]
    assert errors.std() < 0.4 * offsets.std()


SCENES = {
    "flat": 0 * ROWS,
    "horizon": ROWS > 200,
    "line": ROWS == 200,
    "stripes": ROWS % 12 < 6,
    "fine stripes": ROWS % 4 < 2,
    "waves": np.sin(ROWS / 1.1),
    "bar code": np.repeat(np.random.default_rng(0).random(SIDE // 6), 6)[ROWS],
    "studs": (ROWS % 16 == 0) & (COLUMNS % 48 < 4),
    "shirt": (COLUMNS < 150) * np.random.default_rng(0).random(SIDE)[ROWS],
}


@pytest.mark.parametrize("name", SCENES)
@pytest.mark.parametrize("contrast", [SIGMA, 10 * SIGMA])
def test_level_structure_in_a_scene_is_left_alone(name, contrast):
    raw = mosaic(RAMP + contrast * SCENES[name][..., None], "RGGB", SIGMA, rng=0)
    for measure in (row_offsets, column_offsets, green_gains):
        assert measured(measure, raw) is None


@pytest.mark.parametrize("cfa", ["RGGB", "GRBG"])
@pytest.mark.parametrize("scene", [RAMP, PHOTOGRAPH], ids=["ramp", "photograph"])
def test_unequal_greens_are_measured(cfa, scene, kernels):
    raw, gains = mosaic(scene, cfa, SIGMA / 4, rng=0), np.ones((2, 2))
    assert measured(green_gains, raw, cfa, kernels) is None
    gains[CFA(cfa).tile == 1] = 1.015, 0.985
    found = measured(green_gains, raw * np.tile(gains, (SIDE // 2, SIDE // 2)), cfa, kernels)
    np.testing.assert_allclose(found * gains, 1, atol=0.001)
