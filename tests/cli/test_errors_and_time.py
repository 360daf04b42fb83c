import numpy as np
import pytest
import tifffile
from skimage import data

import lpdip as library
from lpdip.io import imread

CLEAN = data.camera()[100:140, 200:248].astype(np.float32)
NOISY = np.random.default_rng(0).normal(CLEAN, 12).astype(np.float32)


def test_tvp_is_the_same_program_as_in_python(lpdip):
    stack = np.random.default_rng(0).normal([CLEAN] * 5, 12).astype(np.float32)
    for image in (NOISY, stack):
        np.save("a.npy", image)
        lpdip("denoise a.npy -o b.npy -f --method tvp")
        np.testing.assert_array_equal(np.load("b.npy"), library.denoise(image, method="tvp", rng=0))


def test_the_error_file_is_pythons(lpdip):
    np.save("a.npy", NOISY)
    lpdip("denoise a.npy -o b.npy --error e.tif")
    _, info = library.denoise(NOISY, full_output=True, rng=0)
    np.testing.assert_allclose(imread("e.tif"), info.error, rtol=1e-5)


def test_a_mosaics_error_file_has_the_outputs_shape_and_units(lpdip):
    scene = np.dstack([CLEAN] * 3)
    np.save("a.npy", library.mosaic(scene, "RGGB", 12, rng=0))
    lpdip("demosaic a.npy --cfa RGGB -o b.npy --error e.npy")
    assert np.mean(abs(np.load("b.npy") - scene) < 1.96 * np.load("e.npy")) > 0.85
    assert np.load("e.npy").mean() < 12


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--error e.png", "cannot hold float32"),
        ("--error b.npy", "both name"),
        ("--error a.npy -f", "is an input"),
        ("--error e.npy --method vdip", "VDIP gives no standard error"),
        ("--error e.npy --alpha 3", "--method tvp alone"),
        ("--time", "needs time points"),
        ("--strength 1,5", "decimals take a point"),
    ],
)
def test_options_that_cannot_work_are_refused(lpdip, options, cause):
    np.save("a.npy", NOISY)
    assert cause in lpdip(f"denoise a.npy -o b.npy {options}", status=2).err


@pytest.mark.parametrize(("axes", "stack"), [("TYX", (6,)), ("TZYX", (4, 2))])
def test_time_points_help_each_other_only_on_request(lpdip, axes, stack):
    movie = np.random.default_rng(0).normal(CLEAN, 20, stack + CLEAN.shape).astype(np.float32)
    tifffile.imwrite("a.ome.tif", movie, photometric="minisblack", metadata={"axes": axes})
    lpdip("denoise a.ome.tif -o apart.npy --sigma 20 --gain 0")
    lpdip("denoise a.ome.tif -o along.npy --sigma 20 --gain 0 --time")
    apart, along = ((np.load(name) - CLEAN).std() for name in ("apart.npy", "along.npy"))
    assert along < 0.9 * apart


def test_an_empty_time_point_stays_empty(lpdip):
    movie = np.stack([NOISY, NOISY * np.nan])
    tifffile.imwrite("a.ome.tif", movie, metadata={"axes": "TYX"})
    lpdip("denoise a.ome.tif -o b.npy")
    assert np.isnan(np.load("b.npy")[1]).all() and (np.load("b.npy")[0] - CLEAN).std() < 8


def test_without_corrections_and_at_strength_zero_nothing_changes(lpdip):
    image = NOISY.copy()
    image[9, 9] = 5000
    np.save("a.npy", image)
    lpdip("denoise a.npy -o b.npy --strength 0 --no-corrections")
    np.testing.assert_allclose(np.load("b.npy"), image, atol=2e-3)
