import numpy as np
import pytest
from skimage import data

from lpdip import CFA, Noise, mosaic
from lpdip.sensor import find_defects

NOISE = Noise(5, 2)
SKY = np.linspace(0.8, 1.2, 60)[:, None, None] * np.full((60, 70, 3), (500.0, 1000, 600))


def places(mask):
    return set(map(tuple, np.argwhere(mask).tolist()))


@pytest.mark.parametrize("cfa", ["RGGB", "xtrans", "quad", "RGWB"])
def test_hot_cold_and_dead_readings_are_found_singly_and_in_pairs(cfa, kernels):
    raw = mosaic(SKY, cfa, NOISE, rng=0)
    faults = {(9, 9): 65535, (9, 10): 9000, (20, 31): 0, (20, 33): 0, (0, 0): 9000, (59, 40): 0}
    faults[40, 41] = raw[40, 41] + 30 * NOISE.variance(raw[40, 41]) ** 0.5
    faults[50, 12] = raw[50, 12] / 4
    for place, value in faults.items():
        raw[place] = value
    raw[41, 41] = np.nan
    assert places(kernels.to_host(find_defects(kernels.asarray(raw), cfa, NOISE))) == set(faults)


def test_a_plain_images_channels_are_judged_apart_with_the_noise_estimated():
    image = np.random.default_rng(0).normal(SKY, 10).astype(np.uint16)
    image[30, 30, 2] = 1000
    assert places(find_defects(image)) == {(30, 30, 2)}
    assert places(find_defects(image[..., 2])) == {(30, 30)}


def test_strips_join(monkeypatch):
    raw = mosaic(np.tile(SKY, (1, 300, 1)), "xtrans", 5, rng=0)
    rows = np.arange(len(raw))
    raw[rows, 50 * rows] = 9000
    assert places(find_defects(raw, "xtrans", 5)) == set(zip(rows, 50 * rows, strict=True))


@pytest.mark.parametrize("width", [1.7, 2, 4])
@pytest.mark.parametrize("peak", [1000, 60_000])
def test_stars_of_any_colour_and_position_are_spared(width, peak):
    rng, (rows, columns) = np.random.default_rng(0), np.mgrid[-8:8, -8:8]
    centres, colours = rng.uniform(-1, 1, (2, 12, 12, 1, 1)), rng.uniform(0.4, 1, (12, 12, 1, 1, 3))
    squares = (rows - centres[0]) ** 2 + (columns - centres[1]) ** 2
    stars = peak * colours * 0.5 ** (4 * squares / width**2)[..., None]
    raw = mosaic(100 + stars.swapaxes(1, 2).reshape(192, 192, 3), "RGGB", NOISE, rng=0)
    assert not find_defects(raw, "RGGB", NOISE).any()


@pytest.mark.parametrize("photons", [0.02, 0.3, 3])
def test_single_photons_are_not_defects(photons):
    raw = np.random.default_rng(0).poisson(photons, (400, 400))
    assert not find_defects(raw, "RGGB", Noise(0, 1)).any()


def test_a_reading_is_judged_by_the_noise_where_it_lies():
    shading = np.array([[1, 1, 8, 8]])
    noise = Noise(5, shading=shading)
    raw = mosaic(np.full((40, 90, 3), 500.0), "RGGB", noise, rng=0)
    raw[20, 10] = raw[20, 80] = 600
    assert places(find_defects(raw, "RGGB", noise)) == {(20, 10)}


def test_a_photograph_has_next_to_none():
    raw = mosaic(data.astronaut(), CFA("RGGB"), 3, rng=0)
    assert find_defects(raw, "RGGB", 3).mean() < 2e-5


def test_among_stars_one_pixel_wide_only_certain_defects_are_marked():
    stars = np.zeros((16, 16, 1))
    stars[7:10, 7:10, 0] = 450 * np.outer([0.12, 1, 0.12], [0.12, 1, 0.12])
    colours = np.random.default_rng(0).uniform(0.5, 1, (12, 12, 3))
    raw = mosaic(100 + np.kron(colours, stars), "RGGB", NOISE, rng=0)
    raw[32, 33] = 5000
    assert places(find_defects(raw, "RGGB", NOISE)) == {(32, 33)}
