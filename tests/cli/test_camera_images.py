"""Camera files that are monochrome or already demosaiced."""

import struct

import numpy as np
import pytest
import tifffile

from lpdip.io import imread, read_camera, read_mosaic
from lpdip.io.camera import dng
from lpdip.io.colour import srgb_curve
from tests.reference.cameras import (
    FROM_XYZ,
    SRGB_TO_XYZ,
    centres,
    libraw,
    opcode_list,
    patches,
    write_dng,
    write_linear,
)

BLACK, SPAN, SIGMA = 512, 3583, 30
SCENE = patches()
GREY = SCENE[..., 1]


def photograph(path, scene, **more):
    signal = scene if scene.ndim == 2 else scene @ (FROM_XYZ @ SRGB_TO_XYZ).T
    stored = np.random.default_rng(0).normal(BLACK + SPAN * signal, SIGMA).round().astype("u2")
    count = 1 if scene.ndim == 2 else 3
    levels = {"BlackLevel": BLACK, "WhiteLevel": BLACK + SPAN}
    tags = {name: ("H", count, (level,) * count) for name, level in levels.items()}
    return write_linear(path, stored, **tags | more)


@pytest.mark.parametrize("command", ["denoise", "demosaic", "denoise --alpha 60"])
@pytest.mark.parametrize("scene", [GREY, SCENE], ids=["monochrome", "demosaiced"])
def test_either_command_denoises_and_develops_them(lpdip, command, scene):
    photograph("a.dng", scene)
    lpdip(f"{command} a.dng -o a.tif --linear")
    result = imread("a.tif")
    assert result.shape == scene.shape
    np.testing.assert_allclose(result[6:18, 6:18], scene[6:18, 6:18], atol=0.012)
    assert (result - scene)[30:42, 6:18].std() < SIGMA / SPAN / 3


def test_a_folder_of_them_gives_upright_16_bit_tiffs(lpdip, tmp_path):
    (tmp_path / "in").mkdir()
    photograph("in/a.dng", GREY, Orientation=("H", 1, 6))
    lpdip("denoise in -o out --crop 0,0,48,24")
    result = imread("out/a.tif")
    assert (result.dtype, result.shape) == (np.uint16, (24, 48))
    assert result[12, 12] / 65535 == pytest.approx(srgb_curve(GREY[36, 12]), abs=0.01)


@pytest.mark.parametrize("scene", [GREY, SCENE], ids=["monochrome", "demosaiced"])
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_they_are_written_as_dng_and_read_again(tmp_path, scene, dtype):
    file = read_camera(photograph(tmp_path / "a.dng", scene))
    file.write(tmp_path / "b.dng", file.raw, dtype=dtype)
    again = read_camera(tmp_path / "b.dng")
    np.testing.assert_allclose(again.raw / again.white, (file.raw / SPAN).clip(0), atol=1e-4)
    np.testing.assert_allclose(again.camera.balance, file.camera.balance, rtol=1e-3)
    if dtype is np.uint16:
        pytest.importorskip("rawpy")
        theirs = np.broadcast_to(libraw(tmp_path / "b.dng", True), SCENE.shape)
        expected = np.broadcast_to(np.atleast_3d(scene), SCENE.shape)
        np.testing.assert_allclose(centres(theirs), centres(expected), atol=0.01)


@pytest.mark.parametrize("scene", [GREY, SCENE], ids=["monochrome", "demosaiced"])
def test_libraw_gives_the_same_readings(tmp_path, monkeypatch, scene):
    pytest.importorskip("rawpy")
    ours = read_camera(photograph(tmp_path / "a.dng", scene))
    monkeypatch.setattr(dng, "is_dng", lambda path: False)
    theirs = read_camera(tmp_path / "a.dng")
    np.testing.assert_array_equal(theirs.raw, ours.raw)
    assert (theirs.white, theirs.is_mosaic) == (SPAN, False)
    for name in ("balance", "to_srgb"):
        np.testing.assert_allclose(*(getattr(f.camera, name) for f in (theirs, ours)), atol=0.01)


@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_each_sample_has_its_own_levels_and_gains(tmp_path, planes):
    stored = np.full((16, 32, 3), (600, 1200, 2300), "u2")
    green_doubled = struct.pack(">9I", 0, 0, 16, 32, 1, 1, 1, 1, 16) + struct.pack(">f", 2) * 16
    path = write_linear(
        tmp_path / "a.dng",
        stored if planes == "contig" else np.moveaxis(stored, 2, 0),
        {"planarconfig": planes},
        BlackLevel=("H", 3, (100, 200, 300)),
        WhiteLevel=("H", 3, (2100, 4200, 8300)),
        OpcodeList2=opcode_list((12, green_doubled)),
    )
    file = read_camera(path)
    np.testing.assert_allclose(file.raw / file.white, np.full((16, 32, 3), (0.25, 0.5, 0.25)))
    assert file.noise.shading[0, 0].tolist() == [1, 2, 1]


def test_a_lossy_dng_is_decoded_to_its_colours(tmp_path):
    stored = np.full((32, 32, 3), (200, 100, 50), "u1")
    path = write_linear(tmp_path / "a.dng", stored, {"compression": "jpeg", "subsampling": (1, 1)})
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags["Compression"].overwrite(tifffile.COMPRESSION.JPEG_LOSSY)
    np.testing.assert_allclose(read_camera(path).raw, stored, atol=2)


def test_what_does_not_apply_is_refused(lpdip, tmp_path):
    photograph("grey.dng", GREY)
    write_dng("mosaic.dng", SCENE)
    np.save("a.npy", GREY)
    assert "monochrome" in lpdip("denoise grey.dng -o a.tif --balance 2,1,1", status=2).err
    assert "monochrome" in lpdip("demosaic grey.dng -o a.tif --cfa RGGB", status=2).err
    assert "lpdip demosaic" in lpdip("denoise mosaic.dng -o a.tif", status=2).err
    assert "camera raw" in lpdip("denoise a.npy -o a.tif --linear", status=2).err
    with pytest.raises(ValueError, match="read_camera"):
        read_mosaic("grey.dng")
