"""Fill values spoil no valid pixel, and an offset changes nothing that is removed."""

import numpy as np
import pytest

import lpdip
from lpdip.operators import Downsample
from lpdip.pipeline import blocks, sampling

ROWS, COLUMNS = np.indices((48, 64))
SCENE = 100 + 60 * np.sin(ROWS / 5) * (COLUMNS > 20)
NOISY = np.random.default_rng(0).normal(SCENE, 10)
GAPS = {"scattered": np.random.default_rng(1).random(NOISY.shape) < 0.03, "most": ROWS < 30}


@pytest.mark.parametrize("gap", GAPS)
@pytest.mark.parametrize("fill", [9.96921e36, -3.4028235e38, 2147483647, -9999, 65535])
def test_a_fill_value_is_as_good_as_nan(fill, gap):
    found, expected = (lpdip.denoise(np.where(GAPS[gap], x, NOISY)) for x in (fill, np.nan))
    if abs(fill) < 1e19:
        expected[GAPS[gap]] = fill
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_fill_value_that_an_array_names_comes_back_even_when_enlarged():
    xarray, gap = pytest.importorskip("xarray"), GAPS["most"]
    marked = xarray.DataArray(np.where(gap, 0, NOISY), attrs={"_FillValue": 0})
    found, expected = (
        lpdip.restore(each, Downsample(2), method="tvp", sigma=10)
        for each in (marked, np.where(gap, np.nan, NOISY))
    )
    np.testing.assert_allclose(
        found, np.where(gap.repeat(2, 0).repeat(2, 1), 0, expected), atol=0.01
    )


@pytest.mark.parametrize("extreme", [0, 65535])
def test_dead_and_stuck_pixels_are_no_fill_values(extreme):
    image = np.where(GAPS["scattered"] & ((10 if extreme else 48) > ROWS), extreme, NOISY + 3000)
    assert sampling.fill_of(image, image[..., None]) is None


def test_a_flat_channel_is_no_fill_value():
    image = np.dstack([NOISY, np.full_like(NOISY, 5000), NOISY])
    assert sampling.fill_of(image, image) is None


@pytest.mark.parametrize(("offset", "dtype"), [(2e9, "u4"), (-2e9, "i8"), (1e11, "f8")])
def test_a_large_offset_costs_no_precision(offset, dtype):
    counts = NOISY.round()
    found = lpdip.denoise((counts + offset).astype(dtype)) - offset
    np.testing.assert_allclose(found, lpdip.denoise(counts - counts.min()) + counts.min(), atol=1)
    assert lpdip.denoise(np.abs(counts).astype(dtype)).dtype == ("f8" if dtype == "f8" else "f4")


def test_a_huge_plane_is_never_read_whole_and_may_have_empty_blocks(monkeypatch):
    class Store:
        shape, dtype, most = (480, 640), NOISY.dtype, 0
        pixels = np.random.default_rng(2).normal(np.tile(SCENE, (10, 10)), 10)
        pixels[:, 330:] = np.nan

        def __getitem__(self, key):
            self.most = max(self.most, self.pixels[key].size)
            return self.pixels[key]

    for module in (blocks, sampling):
        monkeypatch.setattr(module, "BLOCK_VALUES", 2**16)
    # Offsets of rows would be measured in each block, and this scene's rows resemble some.
    found, info = lpdip.denoise(store := Store(), correct=False, full_output=True)
    assert store.most <= 2**16 and info.noise.sigma == pytest.approx(10, rel=0.1)
    expected = lpdip.denoise(store.pixels[:, :330], sigma=info.noise, correct=False)
    assert np.abs(found[:, :260] - expected[:, :260]).max() < 0.05 and np.isnan(found[0, -1])


@pytest.mark.parametrize("method", ["pretrained", "tvp", lpdip.VDIP(width=8, steps=150)], ids=str)
def test_a_tile_with_no_readings_gets_the_mean_of_the_others(method):
    noisy = np.random.default_rng(0).normal(100, 5, (16, 640))
    noisy[:, :400] = np.nan
    image = lpdip.denoise(noisy, method=method, sigma=5, tile=160, rng=0)
    assert image[:, :100] == pytest.approx(image[:, 400:].mean(), rel=0.1)
