"""However a file marks its missing pixels, they spoil no others, and are marked in the result."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.nddata import CCDData

from lpdip import checks
from lpdip.io import imread, imwrite, read_picture

GAP = np.zeros((20, 40), bool)
GAP[3:9, 12:35] = True
PLACE = [(33550, "d", 3, (30, 30, 0))]
SMOOTH = "--alpha 500 -p 2"  # It would smear whatever a gap holds over its neighbours.


def flat(fill, dtype="f4"):
    return np.where(GAP, fill, 100).astype(dtype)


def tagged(fill, text, dtype="f4"):
    tags = [*PLACE, (42113, "s", 0, text)]
    tifffile.imwrite("in.tif", flat(fill, dtype), metadata=None, extratags=tags)


def mask_page():
    with tifffile.TiffWriter("in.tif") as file:
        file.write(flat(0, "u1"), metadata=None)
        file.write(~GAP, subfiletype=4, photometric="mask", metadata=None)


def mask_file():
    tifffile.imwrite("in.tif", flat(7, "u2"))
    tifffile.imwrite("in.tif.msk", np.uint8(255) * ~GAP)


def xml_file():
    tifffile.imwrite("in.tif", flat(-9999, "i2"))
    band = '<PAMRasterBand band="1"><NoDataValue>-9.999E+03</NoDataValue></PAMRasterBand>'
    Path("in.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")


def lerc():
    valid = np.pad(~GAP, [(0, 12), (0, 8)])
    tiles = (np.ascontiguousarray(valid[:, left : left + 16]) for left in (0, 16, 32))
    blocks = (imagecodecs.lerc_encode(np.float32(100) * x, masks=x, version=4) for x in tiles)
    form = {"shape": GAP.shape, "dtype": "f4", "tile": (32, 16), "compression": "lerc"}
    tifffile.imwrite("in.tif", blocks, metadata=None, **form)


SOURCES = {
    "a rounded limit": lambda: tagged(np.finfo("f4").min, "-3.40282e+38"),
    "a limit of float32 in float64": lambda: tagged(np.finfo("f4").max, "3.402823e38", "f8"),
    "a decimal comma": lambda: tagged(-9999.9, "-9999,9"),
    "a mask page": mask_page,
    "a mask file": mask_file,
    "an XML file": xml_file,
    "LERC": lerc,
    "NaN in a map": lambda: tifffile.imwrite("in.tif", flat(np.nan), extratags=PLACE),
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_tiffs_gaps_are_kept_and_do_not_bleed(lpdip, source):
    SOURCES[source]()
    assert not lpdip(f"denoise in.tif -o out.tif {SMOOTH}").err
    with tifffile.TiffFile("out.tif") as file:
        pixels, text = file.asarray(), file.pages[0].tags.valueof(42113, "nan")
    assert pixels.dtype == tifffile.imread("in.tif").dtype
    marker = np.array(float(text.replace(",", "."))).astype(pixels.dtype)
    np.testing.assert_allclose(pixels, np.where(GAP, marker, 100), atol=0.1)


def test_a_geotiffs_transparent_pixels_do_not_bleed(lpdip):
    pixels = np.dstack([flat(0, "u1")] * 3 + [np.uint8(255) * ~GAP])
    tifffile.imwrite("in.tif", pixels, metadata=None, extratags=PLACE)
    lpdip(f"denoise in.tif -o out.tif {SMOOTH}")
    np.testing.assert_array_equal(imread("out.tif")[~GAP], pixels[~GAP])
    np.testing.assert_array_equal(imread("out.tif")[..., 3], pixels[..., 3])


@pytest.mark.parametrize("depth", ["", "--depth 16"])
@pytest.mark.parametrize("source", ["NaN", "BLANK", "MASK"])
def test_a_fits_files_gaps_are_kept_and_do_not_bleed(lpdip, source, depth):
    if source == "MASK":
        CCDData(flat(5000), unit="adu", mask=GAP).write("in.fits")
    elif source == "BLANK":
        fits.writeto("in.fits", flat(-1, "i2"), fits.Header({"BLANK": -1}))
    else:
        fits.writeto("in.fits", flat(np.nan))
    assert not lpdip(f"denoise in.fits -o out.fits {SMOOTH} {depth}").err
    result = imread("out.fits")
    np.testing.assert_array_equal(np.isnan(result), GAP)
    np.testing.assert_allclose(result[~GAP], 25700 if depth else 100, rtol=1e-3)


@pytest.mark.parametrize(
    "names", [("in.fits", "out.png"), ("in.npy", "out.npy"), ("in.tif", "out.tif")]
)
def test_gaps_are_filled_in_for_a_photograph_and_where_no_file_declares_them(lpdip, names):
    imwrite(names[0], flat(np.nan))
    lpdip(f"denoise {names[0]} -o {names[1]} {SMOOTH}")
    np.testing.assert_allclose(imread(names[1]), 100, atol=0.1)


@pytest.mark.parametrize(("fill", "marker"), [(9.96921e36, np.nan), (-9999, -9999)])
def test_a_fill_value_in_an_array_is_marked(lpdip, fill, marker):
    np.save("in.npy", np.where(GAP, fill, np.random.default_rng(0).normal(100, 5, GAP.shape)))
    lpdip("denoise in.npy -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), flat(marker), atol=4)


def test_masks_inside_lists_become_nan():
    frame = np.ma.masked_equal(flat(-1, "i2"), -1)
    found = checks.real_array([(frame, frame.data)] * 2, "frames")
    np.testing.assert_array_equal(found, [[flat(np.nan), flat(-1)]] * 2)


def test_a_fourth_plane_is_opacity_only_if_the_file_says_so(lpdip):
    bands = np.random.default_rng(0).normal(100, 5, (20, 24, 4)).astype("u1")
    np.save("in.npy", bands)
    tifffile.imwrite("in.tif", bands, photometric="rgb", extrasamples=["unspecified"])
    for name in ("in.npy", "in.tif"):
        lpdip(f"denoise {name} -f -o out.tif {SMOOTH}")
        assert imread("out.tif")[..., 3].std() < 1 and not read_picture("out.tif").has_alpha
        assert "opacity" in lpdip(f"denoise {name} -o out.png {SMOOTH}", status=2).err
    imwrite("part.tif", bands[:9], metadata=read_picture("in.tif").metadata)
    assert not read_picture("part.tif").has_alpha
