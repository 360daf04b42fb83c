import gc

import numpy as np
import pytest
import tifffile

from lpdip import CFA
from lpdip.cli.demo import interpolate
from lpdip.io import imread, read_mosaic, read_picture
from tests.reference.cameras import XTRANS, centres, libraw, patches, write_dng

pytest.importorskip("rawpy")


def develop(source, name="out.tif", **options):
    file = read_mosaic(source)
    file.write(source.with_name(name), interpolate(file.raw, file.cfa), **options)
    return source.with_name(name)


@pytest.mark.parametrize("margins", [(0, 0), (3, 0), (2, 5), (13, 9)])
@pytest.mark.parametrize("pattern", ["RG/GB", "GB/RG", XTRANS, "GM/YC", "RRGG/RRGG/GGBB/GGBB"])
def test_the_scene_comes_back_whatever_the_array_and_its_offset(tmp_path, pattern, margins):
    source = write_dng(tmp_path / "a.dng", patches(), pattern, margins=margins)
    result = imread(develop(source, linear=True))
    np.testing.assert_allclose(centres(result), centres(patches()), atol=0.004)


@pytest.mark.parametrize("pattern", ["GR/BG", XTRANS])
def test_the_default_is_libraws_16_bit_srgb(tmp_path, pattern):
    scene = np.tile(patches(), (11, 8, 1))  # LibRaw needs 512 pixels a side for X-Trans
    source = write_dng(tmp_path / "a.dng", scene, pattern, neutral=(0.6, 1, 0.5))
    result = imread(develop(source))
    assert result.dtype == np.uint16
    assert read_mosaic(source).cfa == CFA(pattern)
    np.testing.assert_allclose(centres(result / 65535), centres(libraw(source)), atol=0.003)


def test_a_file_with_no_matrix_is_developed_as_libraw_does(tmp_path):
    source = write_dng(tmp_path / "a.dng", patches(), without=["ColorMatrix1"])
    with pytest.warns(UserWarning, match="no colour matrix"):
        result = imread(develop(source)) / 65535
    np.testing.assert_allclose(centres(result), centres(libraw(source)), atol=0.003)


def test_restore_tells_the_method_what_is_grey_and_keeps_the_sensors_colours(tmp_path):
    file = read_mosaic(write_dng(tmp_path / "a.dng", np.full((48, 72, 3), 0.5)))

    def method(raw, cfa, balance):
        assert np.ptp(raw * (cfa.weights(raw.shape) @ balance)) < 2
        return interpolate(raw, cfa)

    np.testing.assert_allclose(file.restore(method), interpolate(file.raw, file.cfa), rtol=1e-4)


def test_a_dark_frame_averages_zero_at_every_site(tmp_path):
    black = [[510, 512], [514, 516]]
    raw = read_mosaic(write_dng(tmp_path / "a.dng", 0 * patches(), black=black, noise=3)).raw
    assert raw.min() < -5
    np.testing.assert_allclose(raw.reshape(24, 2, 36, 2).mean(axis=(0, 2)), 0, atol=0.35)


def test_a_grey_ramp_keeps_its_gains_in_the_array_and_develops_neutral(tmp_path):
    ramp = np.broadcast_to(np.linspace(0.02, 0.9, 48)[:, None, None], (48, 72, 3))
    source = write_dng(tmp_path / "a.dng", ramp)
    file = read_mosaic(source)
    means = interpolate(file.raw, file.cfa)[2:-2].mean(axis=(0, 1))
    np.testing.assert_allclose(means / means[1], (0.5, 1, 0.6), atol=0.002)
    assert np.ptp(imread(develop(source))[2:-2] / 65535, axis=-1).max() < 0.004


@pytest.mark.parametrize("neutral", [None, (0, 1, 0), (0, 0, 0)])
def test_a_missing_white_balance_is_daylight(tmp_path, neutral):
    source = write_dng(tmp_path / "a.dng", patches(), neutral=neutral)
    with pytest.warns(UserWarning, match="daylight"):
        result = imread(develop(source, linear=True))
    np.testing.assert_allclose(centres(result), centres(patches()), atol=0.004)


@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize("pattern", ["RG/GB", XTRANS, "GM/YC"])
@pytest.mark.parametrize(("level", "clip"), [(1.3, None), (5, None), (5, 3700)])
def test_clipped_highlights_are_white(tmp_path, level, clip, pattern, linear):
    source = write_dng(tmp_path / "a.dng", np.full((48, 72, 3), level), pattern, clip=clip)
    result = imread(develop(source, linear=linear)) / (1 if linear else 65535)
    assert result.min() > (0.88 if clip else 0.995)
    assert np.ptp(result, axis=-1).max() < 0.005


def test_a_highlight_that_denoising_left_just_below_saturation_is_white(tmp_path):
    camera = read_mosaic(write_dng(tmp_path / "a.dng", patches())).camera
    highlight = np.float32([[[0.7, 0.985, 0.8]]]) * camera.white
    np.testing.assert_allclose(camera.develop(highlight), 1, atol=1e-5)
    assert camera.normalise(highlight)[0, 0] == pytest.approx([0.7, 1, 0.8])


def test_linear_output_keeps_what_srgb_would_clip(tmp_path):
    scene = np.full((48, 72, 3), (1.8, 0.3, -0.05))
    result = imread(develop(write_dng(tmp_path / "a.dng", scene), linear=True))
    np.testing.assert_allclose(result, scene, atol=0.005)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["out.tif", "out.dng"])
def test_the_result_is_turned_as_libraw_turns_it(tmp_path, orientation, name):
    source = write_dng(tmp_path / "a.dng", patches(), orientation=orientation)
    output = develop(source, name)
    result = libraw(output) if name == "out.dng" else imread(output) / 65535
    assert np.median(abs(result - libraw(source))) < 0.003


@pytest.mark.parametrize("name", ["out.tif", "out.png", "out.jpg"])
def test_the_camera_and_a_profile_are_recorded(tmp_path, name):
    metadata = read_picture(develop(write_dng(tmp_path / "a.dng", patches()), name)).metadata
    assert metadata.exif == {"Make": "Synthetic", "Model": "Pinhole 1", "ISOSpeedRatings": 6400}
    assert "sRGB".encode("utf-16-be") in metadata.profile


@pytest.mark.parametrize("pattern", ["RG/GB", "GM/YC"])
def test_libraw_develops_our_linear_dng_to_the_scene(tmp_path, pattern):
    scene = patches()
    scene[24:, 48:] = 1.3
    output = develop(write_dng(tmp_path / "a.dng", scene, pattern), "out.dng")
    np.testing.assert_allclose(centres(libraw(output, True)), centres(scene).clip(0, 1), atol=0.004)
    with tifffile.TiffFile(output) as tiff:
        assert tiff.pages[0].pages[0].photometric == tifffile.PHOTOMETRIC.LINEAR_RAW
    with pytest.raises(ValueError, match="already demosaiced"):
        read_mosaic(output)


@pytest.mark.parametrize("pattern", ["RG/GB", XTRANS])
def test_hot_pixels_are_marked_and_the_sharpest_stars_are_not(tmp_path, pattern):
    scene, spread = np.full((140, 72, 3), 0.01), np.array([0.12, 1, 0.12])  # one pixel wide
    for place in range(6):
        y, x = 10 + 7 * place, 10 + 8 * place
        scene[y - 1 : y + 2, x - 1 : x + 2] += 0.8 * np.outer(spread, spread)[..., None]
    hot = [[3, 68], [66, 20], [67, 41], [136, 3]]
    scene[tuple(np.transpose(hot))] = 0.8
    file = read_mosaic(write_dng(tmp_path / "a.dng", scene, pattern, noise=5))
    assert file.mark_hot_pixels() == 4
    assert np.argwhere(np.isnan(file.raw)).tolist() == hot


def test_the_readings_outlive_the_file(tmp_path):
    file = read_mosaic(write_dng(tmp_path / "a.dng", patches()))
    expected = tifffile.imread(tmp_path / "a.dng") - 512.0
    (tmp_path / "a.dng").unlink()
    gc.collect()
    read_mosaic(write_dng(tmp_path / "b.dng", 0 * patches()))
    np.testing.assert_array_equal(file.raw, expected)


def test_levels_and_array_can_be_overridden(tmp_path):
    source = write_dng(tmp_path / "a.dng", 0 * patches())
    file = read_mosaic(source, "BGGR", black=500, white=3500)
    assert (file.raw == 12).all() and file.white == 3000 and file.cfa == CFA("BGGR")


def test_a_truncated_file_is_refused(tmp_path):
    source = write_dng(tmp_path / "a.dng", patches())
    source.write_bytes(source.read_bytes()[:-3000])
    with pytest.raises(ValueError, match=r"a\.dng is truncated"):
        read_mosaic(source)
