import pickle

import numpy as np
import pytest
from scipy.ndimage import zoom

from lpdip import CFA, Noise, mosaic
from lpdip.sensor import as_noise, unclip

GRID = np.random.default_rng(0).uniform(1, 3, (3, 4, 3))
FULL = Noise((1, 2, 3), (4, 5, 6), offset=-7, shading=GRID, limits=(0, 99), correlation=(2, 3))


def test_variance():
    assert Noise(3, 2, offset=100).variance(np.array([0, 100, 108])).tolist() == [9, 9, 25]
    assert Noise(3, 2).variance(8, shading=2) == 2 * 16 + 36
    assert FULL.scaled(10).variance(50) == pytest.approx(100 * FULL.variance(5))


def test_a_noise_pickles_compares_and_prints_briefly():
    copy = pickle.loads(pickle.dumps(FULL))
    assert copy == FULL
    assert hash(copy) == hash(FULL)
    assert Noise((1, 2, 3), (4, 5, 6), offset=-7, limits=(0, 99), correlation=(2, 3)) != FULL
    assert repr(Noise(3)) == "Noise(sigma=3, gain=0)"
    assert len(repr(FULL)) < 130


@pytest.mark.parametrize("part", [np.s_[:, :], np.s_[5:18, 7:], np.s_[20:, 3:4]])
def test_maps_of_a_part_of_a_mosaic(part, kernels):
    shape, cfa = (21, 30), CFA("xtrans")
    shading = zoom(GRID, (7, 7.5, 1), order=1, mode="nearest")
    expected = (shading * FULL.sigma * cfa.weights(shape)).sum(axis=2)[part]
    readings = kernels.asarray(np.zeros(shape, np.float32)[part])
    sigma, _, offset = FULL.crop(shape, *part).maps(readings, cfa[part])
    assert kernels.to_host(sigma) == pytest.approx(expected, rel=1e-6)
    assert offset.shape == readings.shape


def test_maps_of_plain_images():
    gain = FULL.maps(np.zeros((3, 5, 3, 4)), channel_axis=0)[1]
    assert gain[:, 2] == pytest.approx((GRID * FULL.gain).transpose(2, 0, 1))
    assert Noise(2).maps(np.zeros(3))[0].tolist() == [2, 2, 2]
    assert Noise(2, shading=[[1, 2]]).maps(np.zeros(3))[0].tolist() == [2, 3, 4]
    with pytest.raises(ValueError, match="sigma has 3 values"):
        FULL.maps(np.zeros((4, 4, 2)), channel_axis=2)


def test_a_map_of_standard_deviations_is_a_sigma():
    deviations = GRID[..., 0]
    assert as_noise(deviations, 1).maps(deviations)[0] == pytest.approx(deviations)
    with pytest.raises(ValueError, match="sigma must not be negative"):
        as_noise(-deviations, 1)


@pytest.mark.parametrize("level", [0, 10, 40, 100])
def test_clipped_shadows_come_out_unbiased(level):
    noise, cfa = Noise(40, 20, limits=(0, np.inf)), CFA("RGGB")
    raw = mosaic(np.ones((200, 200, 3)) * (level / 2, level, level), cfa, Noise(40, 20), rng=0)
    mended = unclip(raw.clip(0), noise, cfa)
    for part in (np.s_[::2, ::2], np.s_[::2, 1::2]):
        assert mended[part].mean() == pytest.approx(raw[part].mean(), abs=1.5)


@pytest.mark.parametrize("shape", [(9000,), (100, 90), (3, 50, 60)])
def test_plain_images_are_unclipped_at_both_ends(shape, kernels):
    levels = np.array([5.0, 128, 250])
    image = np.random.default_rng(0).normal(levels, 25, (*shape, 3)).astype(np.float32)
    clipped = kernels.asarray(image.clip(0, 255))
    mended = kernels.to_host(unclip(clipped, Noise(25, limits=(0, 255)), channel_axis=-1))
    assert (mended - image).reshape(-1, 3).mean(axis=0) == pytest.approx([0] * 3, abs=1.5)


def test_a_rounded_reading_at_the_floor_also_stands_for_half_a_step_above_it():
    readings = np.random.default_rng(0).normal(1.5, 1.5, (200, 200)).round()
    mended = unclip(readings.clip(0), Noise(readings.std(), limits=(0, np.inf)))
    assert mended.mean() == pytest.approx(readings.mean(), abs=0.02)


def test_blank_and_saturated_regions_keep_their_value():
    image = np.kron([[0, 255]], np.ones((30, 30), np.uint8))
    mended = unclip(image, Noise(25, limits=(0, 255)))
    assert np.array_equal(mended[:, [*range(20), *range(40, 60)]], image[:, 10:50])


def test_mosaic_simulates_the_offset_the_shading_and_the_limits():
    noise = Noise(3, 2, offset=100, shading=[[1, 3]], limits=(-np.inf, 250))
    scene = np.ones((3000, 2, 3)) * 108
    assert mosaic(scene, "RGGB", noise, rng=0).var(axis=0) == pytest.approx([25, 129], rel=0.1)
    assert mosaic(scene + 140, "RGGB", noise, rng=0).max() == 250


def test_a_part_of_a_large_frame_keeps_a_coarse_map():
    noise, shape, part = Noise(1, shading=GRID), (1500, 2000), np.s_[200:1100, 950:]
    cropped = noise.crop(shape, *part)
    assert cropped.shading.size < 900 * 1050 / 10
    whole = noise.maps(np.empty((*shape, 3), np.float32), channel_axis=2)[0][part]
    found = cropped.maps(whole, channel_axis=2)[0]
    bound = sum(abs(np.diff(GRID, 2, axis)).max() for axis in (0, 1)) / 256
    assert abs(found - whole).max() < bound
