"""Scientific TIFF: what was an axis, a size or a name is one still."""

import os
import re
import struct
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from lpdip.io import Metadata, exif, imread, imwrite, read_picture, read_pictures, write_pictures

pytestmark = pytest.mark.filterwarnings("error")


def noise(*shape, dtype=np.uint16):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def rewritten(path, name="b.tif", dtype=None):
    write_pictures(path.with_name(name), read_pictures(path), dtype)
    return tifffile.TiffFile(path.with_name(name))


def elements(file, name):
    return [
        each.attrib for each in ElementTree.fromstring(file.ome_metadata).findall(f".//{{*}}{name}")
    ]


@pytest.mark.parametrize("byteorder", "<>")
def test_a_bigtiff_opens_with_its_tags(path, byteorder):
    tags = [(271, "s", 0, "Acme", True)]
    tifffile.imwrite(path, noise(5, 7), bigtiff=True, byteorder=byteorder, extratags=tags)
    np.testing.assert_array_equal(imread(path), noise(5, 7))
    assert read_picture(path).metadata.exif == {"Make": "Acme"}


def test_a_bigtiff_that_we_write_has_its_exif_directory(tmp_path):
    tags = {"ExposureTime": 0.25, "LensModel": "ƒ/1.8"}
    imwrite(tmp_path / "a.btf", noise(5, 7), metadata=Metadata(tags))
    with tifffile.TiffFile(tmp_path / "a.btf") as file:
        assert file.is_bigtiff and file.pages[0].tags["ExifTag"].value["ExposureTime"] == (1, 4)
    assert read_picture(tmp_path / "a.btf").metadata.exif == tags


@pytest.mark.skipif(sys.platform == "win32", reason="the file would not be sparse")
@pytest.mark.parametrize("dialect", [{"bigtiff": True}, {"imagej": True}])
def test_a_tiff_of_over_4_gib_has_its_exif_directory(path, dialect):
    metadata = Metadata({"ExposureTime": 0.25, "LensModel": "ƒ/1.8"})
    tifffile.imwrite(path, noise(5, 7), extratags=exif.tiff_tags(metadata), **dialect)
    os.truncate(path, 2**32 + 1)  # A hole stands in for more pixels.
    exif.finish_tiff(path, metadata)
    picture = read_picture(path)
    assert picture.metadata.exif == metadata.exif
    np.testing.assert_array_equal(picture.pixels, noise(5, 7))
    with Image.open(path) as image:
        assert image.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ExposureTime] == 0.25


@pytest.mark.parametrize("dtype", [None, "float32"])
@pytest.mark.parametrize(
    ("axes", "shape"),
    [
        ("ZCYX", (4, 3, 5, 7)),
        ("CTZYX", (3, 2, 4, 5, 7)),
        ("CZYXS", (2, 4, 5, 7, 3)),
        ("CHYX", (3, 2, 5, 3)),
    ],
)
def test_an_ome_file_comes_back_as_it_was(path, axes, shape, dtype):
    names = ["DAPI", "α <&> {x}", "Cy5"][: shape[axes.index("C")]]
    sizes = {"PhysicalSizeX": 200, "PhysicalSizeXUnit": "nm", "PhysicalSizeZ": 1.5}
    metadata = {"axes": axes, "Channel": {"Name": names}, "Description": "Mine", **sizes}
    photometric = "rgb" if "S" in axes else "minisblack"
    tifffile.imwrite(path, noise(*shape), ome=True, photometric=photometric, metadata=metadata)
    picture = read_picture(path)
    assert picture.metadata.stack.channel_names == tuple(names)
    assert picture.metadata.stack.spacing("ZYX") == pytest.approx([7.5, 1, 1])
    assert picture.is_rgb == ("S" in axes)
    with tifffile.TiffFile(path) as file:
        channels = elements(file, "Channel")
    with rewritten(path, dtype=dtype) as file:
        (series,), (pixels,) = file.series, elements(file, "Pixels")
        assert (series.kind, series.axes) == ("ome", axes)
        np.testing.assert_array_equal(series.asarray(), noise(*shape))
        assert pixels["Type"] == ("float" if dtype else "uint16")
        assert all(pixels[name] == str(value) for name, value in sizes.items())
        assert elements(file, "Channel") == channels
        assert "Mine" in file.ome_metadata


@pytest.mark.parametrize("ome", [True, False])
def test_series_of_any_sizes_stay_separate(path, ome):
    images = [noise(2, 8, 8), noise(2, 6, 6), noise(2, 8, 8)[::-1]]
    with tifffile.TiffWriter(path, ome=ome) as writer:
        for number, image in enumerate(images):
            writer.write(image, metadata={"axes": "CYX", "Name": f"well {number}"})
    assert [picture.axes for picture in read_pictures(path)] == ["RYXC", "YXC"]
    with rewritten(path) as file:
        assert [series.axes for series in file.series] == ["CYX"] * 3
        for number, (series, image) in enumerate(zip(file.series, images, strict=True)):
            np.testing.assert_array_equal(series.asarray(), image)
            assert (series.name or file.shaped_metadata[number]["Name"]) == f"well {number}"
    with pytest.warns(UserWarning, match="2 sizes or kinds"):
        assert imread(path).shape == (2, 8, 8, 2)
    with pytest.raises(ValueError, match="different sizes"):
        rewritten(path, "b.npy")


def test_only_a_marked_page_is_a_pyramids_level(path):
    for marked, count, notes in ((1, 1, None), (0, 2, None), (1, 1, {}), (0, 2, {})):
        with tifffile.TiffWriter(path) as writer:
            writer.write(noise(64, 64), metadata=notes)
            writer.write(noise(32, 32), metadata=notes, subfiletype=marked)
        assert len(read_pictures(path)) == count


def test_a_pyramidal_ome_bigtiff_is_read_at_full_size(path):
    options = {"tile": (16, 16), "compression": "zlib", "metadata": {"axes": "CYX"}}
    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as writer:
        writer.write(noise(2, 64, 64), subifds=1, **options)
        writer.write(noise(2, 32, 32), subfiletype=1, **options)
    with rewritten(path) as file:
        np.testing.assert_array_equal(file.asarray(), noise(2, 64, 64))


def test_a_set_of_ome_files_becomes_one_or_is_refused(tmp_path):
    places = "".join(
        f'<TiffData FirstC="{c}"><UUID FileName="{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(2)
    )
    for c, plane in enumerate(noise(2, 5, 7)):
        xml = f"""<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"
            UUID="urn:uuid:{c}"><Plate ID="Plate:0"/><Image ID="Image:0"><Pixels ID="Pixels:0"
            DimensionOrder="XYCZT" Type="uint16" SizeX="7" SizeY="5" SizeC="2" SizeZ="1"
            SizeT="1">{places}</Pixels></Image></OME>"""
        tifffile.imwrite(
            tmp_path / f"{c}.ome.tif", plane, description=xml, metadata=None, ome=False
        )
    rewritten(tmp_path / "0.ome.tif").close()
    (tmp_path / "1.ome.tif").unlink()
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        np.testing.assert_array_equal(file.asarray(), noise(2, 5, 7))
        assert elements(file, "Plate")
    with pytest.raises(ValueError, match="lacks 1 of the 2 planes"):
        imread(tmp_path / "0.ome.tif")


def test_an_imagej_composite_keeps_its_display_and_calibration(path):
    tables = list(noise(2, 3, 256, dtype=np.uint8))
    entries = {"spacing": 2.2, "unit": "\\u00B5m", "finterval": 0.5, "mode": "composite"}
    entries |= {"Labels": ["DAPI", "µ-GFP"] * 12, "Ranges": (0, 9, 1, 8), "Info": "Notes"}
    metadata = {"axes": "TZCYX", "LUTs": tables, **entries}
    tifffile.imwrite(path, noise(3, 4, 2, 5, 7), imagej=True, resolution=(4, 4), metadata=metadata)
    assert read_picture(path).metadata.stack.spacing("ZYX") == pytest.approx([8.8, 1, 1])
    with rewritten(path) as file:
        np.testing.assert_array_equal(file.asarray(), noise(3, 4, 2, 5, 7))
        np.testing.assert_array_equal(file.imagej_metadata["LUTs"], tables)
        assert entries.items() <= file.imagej_metadata.items()
        assert file.series[0].axes == "TZCYX" and file.pages[0].resolution == (4, 4)
    with rewritten(path, dtype=np.uint8) as file:
        assert "Ranges" not in file.imagej_metadata
    with rewritten(path, "b.ome.tif") as file:
        (pixels,) = elements(file, "Pixels")
        assert [float(pixels[f"PhysicalSize{axis}"]) for axis in "XZ"] == [0.25, 2.2]
        assert [each["Name"] for each in elements(file, "Channel")] == ["DAPI", "µ-GFP"]
        np.testing.assert_array_equal(file.asarray(), noise(3, 4, 2, 5, 7))


def test_an_imagej_rgb_stack_keeps_its_calibration_at_any_depth(path):
    metadata = {"axes": "ZYXS", "spacing": 2.0, "unit": "um"}
    tifffile.imwrite(path, noise(4, 5, 7, 3, dtype=np.uint8), imagej=True, metadata=metadata)
    with rewritten(path) as file:
        assert file.series[0].axes == "ZYXS" and file.imagej_metadata["spacing"] == 2
    with rewritten(path, dtype=np.uint16) as file:  # which ImageJ's own format cannot hold
        assert (
            file.series[0].axes == "ZYXS" and elements(file, "Pixels")[0]["PhysicalSizeZ"] == "2.0"
        )


def test_imagejs_table_of_colours_leaves_the_counts_alone(path):
    counts, table = noise(5, 7, dtype=np.uint8), noise(3, 256)
    tifffile.imwrite(path, counts, imagej=True, colormap=table)
    np.testing.assert_array_equal(imread(path), counts)
    with rewritten(path) as file:
        np.testing.assert_array_equal(file.pages[0].colormap, table)


def test_a_stack_that_is_less_than_its_description_is_mentioned(path):
    tifffile.imwrite(
        path, noise(5, 7), description="ImageJ=1.54\nimages=90\nslices=90", metadata=None
    )
    with pytest.warns(UserWarning, match="may be only a part"):
        assert imread(path).shape == (5, 7)


def test_an_lsm_file_becomes_ome(tmp_path):
    stack, info = noise(4, 3, 5, 7), np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    fields = {"MagicNumber": 0x400494C, "StructureSize": info.nbytes, "DimensionTime": 1}
    fields |= {"DimensionX": 7, "DimensionY": 5, "DimensionZ": 4, "DimensionChannels": 3}
    fields |= {"VoxelSizeX": 2e-7, "VoxelSizeY": 2e-7, "VoxelSizeZ": 1e-6}
    for name, value in fields.items():
        info[name] = value
    options = {"photometric": "minisblack", "planarconfig": "separate", "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.lsm", byteorder="<") as writer:
        for z, planes in enumerate(stack):
            tags = [(34412, "B", info.nbytes, info.tobytes(), True)] * (z == 0)
            writer.write(planes, extratags=tags, **options)
            writer.write(np.zeros((3, 2, 2), np.uint8), subfiletype=1, **options)
    with rewritten(tmp_path / "a.lsm") as file:
        assert file.series[0].axes == "ZCYX"
        np.testing.assert_array_equal(file.asarray(), stack)
        assert float(elements(file, "Pixels")[0]["PhysicalSizeZ"]) == pytest.approx(1)


@pytest.mark.parametrize("byteorder", "<>")
def test_a_geotiff_keeps_its_place_and_its_bands(path, byteorder):
    geo = {33550: (30.0, 30.0, 0.0), 34735: (1, 1, 0, 1, 1024, 0, 1, 1), 34737: "WGS 84|"}
    tags = [
        (code, kind, len(geo[code]), geo[code], True) for code, kind in zip(geo, "dHs", strict=True)
    ]
    options = {"photometric": "minisblack", "planarconfig": "contig", "metadata": None}
    tifffile.imwrite(path, noise(5, 7, 3), extratags=tags, byteorder=byteorder, **options)
    assert not read_picture(path).is_rgb
    with rewritten(path) as file:
        page = file.pages[0]
        assert {code: page.tags.valueof(code) for code in geo} == geo
        assert (page.photometric, page.samplesperpixel) == (1, 3)


def test_each_page_has_its_own_palette(path):
    first, second = (Image.new("RGB", (7, 5), colour).quantize(2) for colour in ("red", "blue"))
    first.save(path, save_all=True, append_images=[second])
    assert (imread(path)[:, 0, 0] >> 8).tolist() == [[255, 0, 0], [0, 0, 255]]


def test_white_as_zero_inverts_only_the_grey(path):
    options = {"photometric": "miniswhite", "extrasamples": ["unassalpha"]}
    tifffile.imwrite(path, np.uint8([[[0, 255], [55, 7]]]), **options)
    assert imread(path).tolist() == [[[255, 255], [200, 7]]]
    tifffile.imwrite(path, noise(5, 7, dtype=np.uint8), photometric="miniswhite")
    np.testing.assert_array_equal(imread(path), ~noise(5, 7, dtype=np.uint8))
    tifffile.imwrite(path, np.float32([[0, 0.5]]), photometric="miniswhite")
    with rewritten(path) as file:  # floats have no white to subtract from
        assert file.pages[0].photometric == 0 and file.asarray().tolist() == [[0, 0.5]]


def test_four_bits_are_not_written_as_a_black_image(path):
    tifffile.imwrite(path, np.uint8([[0x3F]]), metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["BitsPerSample"].overwrite(4)
        file.pages[0].tags["ImageWidth"].overwrite(2)
    with rewritten(path) as file:
        assert imread(path).tolist() == [[3, 15]] and file.asarray().tolist() == [[51, 255]]


def test_fluorescence_channels_are_not_written_as_opacity(path):
    tifffile.imwrite(path, noise(2, 5, 7), imagej=True, metadata={"axes": "CYX"})
    with pytest.raises(ValueError, match="last channel for opacity"):
        rewritten(path, "b.png")


def test_pages_that_go_round_in_a_circle_are_refused(path):
    tifffile.imwrite(path, noise(2, 5, 7), metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.filehandle.seek(file.pages.next_page_offset)
        file.filehandle.write(struct.pack("<I", file.pages[0].offset))
    with pytest.raises(ValueError, match="chain of pages"):
        imread(path)


def test_a_failed_checksum_is_refused(path):
    tifffile.imwrite(path, noise(32, 32), compression="zlib")
    data = path.read_bytes()
    path.write_bytes(data[:-500] + struct.pack("B", data[-500] ^ 1) + data[-499:])
    with pytest.raises(ValueError, match="corrupt"):
        imread(path)


def test_a_geotiffs_mask_is_not_taken_for_an_image(path):
    with tifffile.TiffWriter(path) as file:
        file.write(noise(5, 7), metadata=None)
        file.write(np.ones((5, 7), bool), subfiletype=4, photometric="mask", metadata=None)
    np.testing.assert_array_equal(imread(path), noise(5, 7), strict=True)


@pytest.mark.parametrize("field", ["SizeT", "SizeZ", "PlaneCount"])
def test_a_claim_of_millions_of_planes_is_refused_from_the_header(path, field):
    tifffile.imwrite(path, noise(2, 2, 5, 7), ome=True, metadata={"axes": "TZYX"})
    text = re.sub(f'{field}="."', f'{field}="200000000"', tifffile.tiffcomment(path))
    tifffile.tiffcomment(path, text)
    with pytest.raises(ValueError, match=r"claims .00,000,000 planes"):
        imread(path)


def test_a_resolution_with_a_unit_of_zero_has_none(path):
    tifffile.imwrite(path, noise(5, 7), resolution=(3, 3))
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["ResolutionUnit"].overwrite(0)
    with rewritten(path) as file:
        assert (file.pages[0].resolution, file.pages[0].resolutionunit) == ((3, 3), 1)
