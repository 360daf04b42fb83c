"""What a file says of its grid and its gaps stays true through a crop or an enlargement."""

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.wcs import WCS

from lpdip import CFA, mosaic
from lpdip.io import imread, imwrite, read_picture
from tests.reference.cameras import write_dng

PLAIN = "--method tvp --sigma 0"
ZOOM = f"--enlarge 2 --crop 3,1,8,6 {PLAIN}"
SCALED = {33550: (30.0, 20.0, 0.0), 33922: (0.0, 0.0, 0.0, 5e5, 4e6, 0.0)}
TURNED = {34264: (30.0, 5.0, 0, 5e5, 4.0, -20.0, 0, 4e6, 0, 0, 0, 0, 0, 0, 0, 1)}


def geotiff(name, pixels, tags):
    kinds = {34735: "H", 42113: "s"}
    tags = [(code, kinds.get(code, "d"), len(value), value, True) for code, value in tags.items()]
    tifffile.imwrite(name, pixels, metadata=None, extratags=tags)


def place(name, column, row):
    """On the ground, by the GeoTIFF standard, of a point counted from the image's corner."""
    with tifffile.TiffFile(name) as file:
        tags = file.geotiff_metadata
    point = np.array([column, row]) - 0.5 * (tags["GTRasterTypeGeoKey"] == 2)
    if "ModelTransformation" in tags:
        return (np.array(tags["ModelTransformation"]) @ [*point, 0, 1])[:2]
    tie, scale = np.array(tags["ModelTiepoint"]), tags["ModelPixelScale"]
    return tie[3:5] + (point - tie[:2]) * [scale[0], -scale[1]]


@pytest.mark.parametrize("tags", [SCALED, TURNED])
@pytest.mark.parametrize("raster_type", [1, 2])
def test_a_geotiff_stays_in_its_place(lpdip, tags, raster_type):
    keys = {34735: (1, 1, 0, 1, 1025, 0, 1, raster_type)}
    geotiff("in.tif", np.ones((12, 14), np.float32), tags | keys)
    lpdip(f"restore in.tif -o out.tif {ZOOM}")
    np.testing.assert_allclose(place("out.tif", 4, 6), place("in.tif", 5, 4), rtol=1e-12)


@pytest.mark.parametrize(
    ("dtype", "value"), [("int16", "-9999"), ("uint8", "0"), ("float32", "-3.40282346639e+38")]
)
def test_no_data_is_kept_and_does_not_bleed(lpdip, dtype, value):
    pixels = np.full((12, 14), 100, dtype)
    pixels[3:7, 4:9] = float(value)
    geotiff("in.tif", pixels, SCALED | {42113: value})
    lpdip("denoise in.tif -o same.tif --alpha 50 -p 2")
    np.testing.assert_allclose(imread("same.tif"), pixels, atol=0.1, strict=True)
    options = "--enlarge 2 --method tvp --sigma 1 --gain 0"
    lpdip(f"restore in.tif -o out.tif {options}")
    lpdip(f"restore in.tif -o out.npy {options}")
    large = pixels.repeat(2, 0).repeat(2, 1)
    assert imread("out.tif").dtype == dtype
    np.testing.assert_allclose(imread("out.tif"), large, atol=0.1)
    np.testing.assert_allclose(np.load("out.npy"), np.where(large == 100, 100, np.nan), atol=0.1)


def test_only_missing_pixels_get_the_no_data_value(lpdip):
    geotiff("in.tif", np.uint16([[65535, 9, 9]]), {42113: "65535"})
    metadata = read_picture("in.tif").metadata
    imwrite("out.tif", [[np.nan, 65500.0, 0]], np.uint8, 65535, metadata)
    assert imread("out.tif").tolist() == [[255, 254, 0]]
    assert read_picture("out.tif").metadata.geo == {42113: "255"}


def test_a_cropped_hyperstack_is_still_imagejs(lpdip):
    entries = {"axes": "ZCYX", "mode": "composite", "unit": "um", "spacing": 3.0, "xorigin": 5}
    stack = np.ones((2, 2, 12, 14), np.uint16)
    tifffile.imwrite("in.tif", stack, imagej=True, resolution=(4, 4), metadata=entries)
    lpdip(f"restore in.tif -o out.tif {ZOOM}")
    with tifffile.TiffFile("out.tif") as file:
        found = file.imagej_metadata
        assert (file.series[0].axes, file.pages[0].resolution) == ("ZCYX", (8, 8))
    assert (found["mode"], found["spacing"], found["xorigin"]) == ("composite", 3, 4)


def test_cropped_wells_keep_their_names(lpdip):
    with tifffile.TiffWriter("in.ome.tif") as file:
        for name in ("A1", "B2"):
            file.write(np.ones((12, 14), np.uint16), metadata={"Name": name, "PhysicalSizeX": 0.5})
    lpdip(f"restore in.ome.tif -o out.tif {ZOOM}")
    with tifffile.TiffFile("out.tif") as file:
        assert [(x.name, x.shape) for x in file.series] == [("A1", (12, 16)), ("B2", (12, 16))]
    assert read_picture("out.tif").metadata.stack.voxel == {"X": 0.25}


def test_a_second_system_of_sky_coordinates_follows_too(lpdip):
    cards = {"CTYPE1A": "X", "CTYPE2A": "Y", "CRPIX1A": 2.0, "CRPIX2A": 7.0}
    fits.writeto("in.fits", np.ones((12, 14)), fits.Header(cards | {"CDELT1A": 3, "CDELT2A": 2}))
    lpdip(f"restore in.fits -o out.fits {ZOOM}")
    before, after = (WCS(fits.getheader(name), key="A") for name in ("in.fits", "out.fits"))
    np.testing.assert_allclose(after.wcs_pix2world(0.5, 2.5, 0), before.wcs_pix2world(3, 2, 0))


@pytest.mark.parametrize(("kind", "planes"), [("WAVE", 4), ("STOKES", 3), ("TIME", 2)])
def test_a_cubes_wavelengths_and_times_stay_apart(lpdip, kind, planes):
    cube = np.float32([100, 3000, 100, 50])[:planes, None, None] * np.ones((6, 7), np.float32)
    fits.writeto("in.fits", cube, fits.Header({"CTYPE3": kind}))
    lpdip("denoise in.fits -o out.fits --alpha 100 -p 2")
    np.testing.assert_allclose(fits.getdata("out.fits"), cube, atol=0.5)
    assert not read_picture("in.fits").is_rgb


@pytest.mark.parametrize("name", ["in.npy", "in.tif"])
@pytest.mark.parametrize("shape", [(1, 12, 14), (12, 14, 1)])
def test_an_axis_of_length_one_is_no_stack(lpdip, name, shape):
    pixels = np.arange(12 * 14, dtype=np.uint8).reshape(shape)
    (np.save if name == "in.npy" else tifffile.imwrite)(name, pixels)
    assert "volume" not in lpdip(f"denoise {name} -o same.tif --alpha 0").out
    np.testing.assert_array_equal(tifffile.imread("same.tif"), pixels, strict=True)
    lpdip(f"denoise {name} -o out.png --alpha 0 --crop 3,1,8,6")
    np.testing.assert_array_equal(imread("out.png"), pixels.squeeze()[1:7, 3:11], strict=True)
    lpdip(f"demosaic {name} -o out.npy --cfa RGGB --steps 0 --sigma 0")
    assert np.load("out.npy").shape == (12, 14, 3)


@pytest.mark.parametrize("orientation", [2, 6, 7])
def test_a_cameras_crop_is_that_part_of_its_picture_in_a_dng_too(lpdip, tmp_path, orientation):
    rawpy = pytest.importorskip("rawpy")
    y, x = np.indices((48, 60)) / 200
    write_dng(
        tmp_path / "a.dng",
        np.dstack([0.1 + x, 0.1 + y, 0.2 + 0 * x]),
        orientation=orientation,
    )
    line = "demosaic a.dng --steps 0 --sigma 1 --gain 0"
    lpdip(f"{line} --linear -o whole.tif")
    lpdip(f"{line} --crop 7,2,31,40 -o part.dng")
    with rawpy.imread("part.dng") as raw:
        plain = {"gamma": (1, 1), "no_auto_bright": True, "adjust_maximum_thr": 0}
        part = raw.postprocess(use_camera_wb=True, output_bps=16, **plain) / 65535
    np.testing.assert_allclose(part, imread("whole.tif")[2:42, 7:38], atol=0.01)


@pytest.mark.parametrize(("name", "bands"), [("a.npy", 6), ("a.fits", 6), ("a.png", 4)])
def test_a_scene_may_have_as_many_bands_as_the_array(lpdip, name, bands):
    np.save("tile.npy", responses := np.eye(bands).reshape(2, -1, bands))
    scene = np.random.default_rng(0).integers(0, 255, (8, 9, bands), np.uint8)
    imwrite(name, np.moveaxis(scene, -1, 0) if name == "a.fits" else scene)
    lpdip(f"mosaic {name} --cfa tile.npy -o raw.npy")
    np.testing.assert_array_equal(np.load("raw.npy"), mosaic(scene, CFA(responses)))
    np.save("rgb.npy", scene[..., :3])
    assert f"{bands} bands" in lpdip("mosaic rgb.npy --cfa tile.npy -o b.npy", status=2).err


def test_each_time_point_is_restored_as_if_alone_and_opacity_is_carried(lpdip):
    rng = np.random.default_rng(0)
    frames = rng.normal(100, np.reshape([2, 20], (2, 1, 1, 1)), (2, 24, 24, 4)).astype(np.float32)
    tifffile.imwrite("both.tif", frames, photometric="rgb", metadata={"axes": "TYXS"})
    tifffile.imwrite("one.tif", frames[0], photometric="rgb")
    for name in ("both", "one"):
        lpdip(f"restore {name}.tif -o {name}.npy --enlarge 2 --method tvp")
    both = np.load("both.npy")
    np.testing.assert_array_equal(both[0], np.load("one.npy"))
    np.testing.assert_array_equal(both[:, ::2, 1::2, 3], frames[..., 3])
