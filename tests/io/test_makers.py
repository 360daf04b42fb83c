"""CZI, ND2, LIF and HEIC files."""

import struct
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from lpdip.cli import main
from lpdip.io import imread, read_picture, read_pictures

COUNTS = np.random.default_rng(0).integers(1, 4000, (2, 3, 10, 12), np.uint16)  # CZYX
RGB = np.random.default_rng(0).integers(256, size=(10, 12, 3), dtype=np.uint8)


@pytest.fixture
def czi():
    return pytest.importorskip("pylibCZIrw.czi")


def test_a_czis_scenes_axes_and_calibration_reach_the_commands_result(czi, tmp_path):
    with czi.create_czi(str(tmp_path / "a.czi")) as file:
        for scene, channel, depth in np.ndindex(2, 2, 3):
            plane = COUNTS[channel, depth, : 10 - scene]
            file.write(plane, (100 * scene, -7), {"C": channel, "Z": depth}, scene=scene)
        names = {0: "DAPI", 1: "GFP"}
        file.write_metadata(channel_names=names, scale_x=1e-7, scale_y=1e-7, scale_z=5e-7)
    assert not main(["denoise", str(tmp_path / "a.czi"), "--alpha", "0", "-o", str(tmp_path)])
    for name in ("a.czi", "a.ome.tif"):
        first, second = read_pictures(tmp_path / name)
        np.testing.assert_array_equal(second.pixels, np.moveaxis(COUNTS, 0, -1)[:, :9], strict=True)
        assert (first.axes, first.metadata.stack.channel_names) == ("ZYXC", ("DAPI", "GFP"))
        assert first.metadata.stack.voxel == pytest.approx({"X": 0.1, "Y": 0.1, "Z": 0.5})


def test_a_czis_colour_is_blue_first_and_its_tiles_leave_gaps(czi, tmp_path):
    with czi.create_czi(str(tmp_path / "a.czi")) as file:
        for left in (0, 15):
            file.write(np.ascontiguousarray(RGB[..., ::-1]), (left, 0))
    picture = read_picture(tmp_path / "a.czi")
    assert picture.is_rgb
    np.testing.assert_array_equal(
        picture.pixels, np.hstack([RGB, np.full((10, 3, 3), np.nan), RGB])
    )


def write_lif(path):
    """COUNTS, with its channels inside each plane of the depth, as LAS X stores them."""
    channel = 'DataType="0" ChannelTag="0" Resolution="12" NameOfMeasuredQuantity="" Min="0" '
    channel += 'Max="4095" Unit="" LUTName="Green" IsLUTInverted="0" BitInc="0"'
    description = "<Channels>"
    description += "".join(f'<ChannelDescription {channel} BytesInc="{n}"/>' for n in (0, 240))
    description += "</Channels><Dimensions>"
    for number, (count, step, stride) in enumerate([(12, 1, 2), (10, 1, 24), (3, -5, 480)], 1):
        description += (
            f'<DimensionDescription DimID="{number}" NumberOfElements="{count}" Origin="0" '
            f'Length="{step * (count - 1)}e-7" Unit="m" BitInc="0" BytesInc="{stride}"/>'
        )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project"><Children>'
        f'<Element Name="cells"><Data><Image><ImageDescription>{description}</Dimensions>'
        f'</ImageDescription></Image></Data><Memory Size="{COUNTS.nbytes}" MemoryBlockID="B"/>'
        "</Element></Children></Element></LMSDataContainerHeader>"
    )
    header = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    block = struct.pack("<IIBQBI", 0x70, 16, 0x2A, COUNTS.nbytes, 0x2A, 1) + b"B\0"
    path.write_bytes(header + block + COUNTS.swapaxes(0, 1).tobytes())


def test_a_lif_has_its_axes_and_voxels_and_is_refused_if_cut_short(tmp_path):
    pytest.importorskip("liffile")
    write_lif(path := tmp_path / "a.lif")
    picture = read_picture(path)
    np.testing.assert_array_equal(picture.pixels, np.moveaxis(COUNTS, 0, -1), strict=True)
    assert picture.metadata.stack.voxel == pytest.approx({"X": 0.1, "Y": 0.1, "Z": 0.5})
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="truncated"):
        read_picture(path)


def test_an_nd2s_positions_stay_apart_and_an_unknown_depth_is_not_invented(tmp_path, monkeypatch):
    """No library on PyPI writes ND2, so a stand-in gives the reader's own structures."""
    nd2 = pytest.importorskip("nd2")
    volume = SimpleNamespace(axesCalibration=(0.3, 0.3, 1), axesCalibrated=(True, True, False))
    channel = SimpleNamespace(channel=SimpleNamespace(name="GFP"), volume=volume)
    times = nd2.structures.TimeLoopParams(0, 500, 0, nd2.structures.PeriodDiff(0, 0, 0))

    class File(nd2.ND2File):
        __init__ = __exit__ = __del__ = lambda *arguments: None
        __enter__, asarray = (lambda self: self), (lambda self: COUNTS)
        shape, dtype, is_rgb = COUNTS.shape, COUNTS.dtype, False
        sizes = property(lambda self: dict(zip("TPYX", COUNTS.shape, strict=True)))
        metadata = SimpleNamespace(channels=[channel])
        experiment = (nd2.structures.TimeLoop(2, 0, times),)

    monkeypatch.setattr(nd2, "ND2File", File)
    (tmp_path / "a.nd2").write_text("not empty")
    picture = read_picture(tmp_path / "a.nd2")
    stack = picture.metadata.stack
    np.testing.assert_array_equal(picture.pixels, COUNTS.swapaxes(0, 1))
    assert (picture.axes, stack.voxel, stack.interval) == ("RTYX", {"X": 0.3, "Y": 0.3}, 0.5)


@pytest.mark.parametrize("name", ["a.heic", "misnamed.jpg"])
def test_a_heic_is_turned_once_and_keeps_its_exif(tmp_path, name):
    heif = pytest.importorskip("pillow_heif")
    tags = Image.Exif()
    tags.update({271: "Acme", 274: 6})
    pixels = np.full((32, 48, 3), (200, 90, 30), np.uint8)
    pixels[:, :16] = 0
    heif.from_pillow(Image.fromarray(pixels)).save(
        tmp_path / name, quality=-1, chroma=444, exif=tags.tobytes()
    )
    np.testing.assert_allclose(imread(tmp_path / name), np.rot90(pixels, -1), atol=2)
    assert read_picture(tmp_path / name).metadata.exif == {"Make": "Acme"}


def test_a_heic_keeps_ten_bits_and_its_colour_space(tmp_path):
    heif = pytest.importorskip("pillow_heif")
    pixels = np.arange(1024, dtype="<u2").reshape(32, 32) * 64
    codes = {"color_primaries": 9, "transfer_characteristics": 16}
    heif.from_bytes("I;16", (32, 32), pixels.tobytes()).save(
        tmp_path / "a.hif", quality=-1, **codes
    )
    picture = read_picture(tmp_path / "a.hif")
    np.testing.assert_array_equal(picture.pixels, pixels)
    assert picture.metadata.colour["cICP"] == bytes([9, 16, 0, 1])


@pytest.mark.parametrize(
    ("extra", "module"),
    [("czi", "pylibCZIrw.czi"), ("nd2", "nd2"), ("lif", "liffile"), ("heic", "pillow_heif")],
)
def test_a_missing_extra_and_a_damaged_file_are_named(tmp_path, monkeypatch, capfd, extra, module):
    (path := tmp_path / f"a.{extra}").write_bytes(b"\0\0\0\x18ftypheic" + bytes(600))
    command = ["denoise", str(path), "-o", str(tmp_path / "b.tif")]
    with monkeypatch.context() as patches:
        patches.setitem(sys.modules, module, None)
        assert main(command) == 2 and f'"lpdip[{extra}]"' in capfd.readouterr().err
    pytest.importorskip(module)
    assert main(command) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert f"a.{extra} is truncated, corrupt" in line
