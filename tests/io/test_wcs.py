"""World coordinates through a crop and an enlargement, as astropy reads them from the files."""

import pickle

import numpy as np
import pytest
from astropy.io import fits
from astropy.utils.data import get_pkg_data_filename
from astropy.wcs import WCS

from lpdip.io import read_picture, write_picture
from lpdip.io.geometry import Crop, cropped, regridded

pytestmark = pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyWarning")

SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 10.0, "CRVAL2": 40.0}
PLACED = SKY | {"CRPIX1": 9.0, "CRPIX2": 5.0}
SCALED = PLACED | {"CDELT1": -1e-3, "CDELT2": 2e-3}
TPV = {"CTYPE1": "RA---TPV", "CTYPE2": "DEC--TPV", "PV1_1": 1.0, "PV2_1": 1.0, "PV1_4": 0.5}
HEADERS = {
    "no reference pixel": SKY | {"CDELT1": -1e-3, "CDELT2": 1e-3},
    "no scale": {"CTYPE1": "LINEAR", "CTYPE2": "LINEAR"},
    "CROTA": SCALED | {"CROTA2": 30.0},
    "PC alone": PLACED | {"PC1_1": -1e-3, "PC1_2": 2e-4, "PC2_2": 1e-3},
    "part of PC": SCALED | {"PC1_2": 0.3},
    "old PC": SCALED | {"PC001001": 0.8, "PC001002": 0.6, "PC002001": -0.6, "PC002002": 0.8},
    "old CD": PLACED | {"CD001001": -1e-3, "CD002002": 1e-3},
    "a tilted third axis": SCALED | {"CTYPE3": "FREQ", "CRVAL3": 1.0, "PC3_1": 0.5, "PC1_3": 0.2},
    "TPV": PLACED | TPV | {"PC1_1": -1e-3, "PC2_2": 1e-3, "CDELT1": 1.0, "CDELT2": 1.0},
}
# These come with astropy, for its own tests.
SAMPLES = ["dist_lookup.fits.gz", "dss.14.29.56-62.41.05.fits.gz", "sip2.fits", "tpvonly.hdr"]


def sample(name):
    path = get_pkg_data_filename(f"tests/data/{name}", package="astropy.wcs")
    if name.endswith(".hdr"):
        return fits.HDUList(fits.PrimaryHDU(np.ones((50, 60), "f4"), fits.Header.fromfile(path)))
    with fits.open(path) as file:
        units = fits.HDUList([unit.copy() for unit in file if unit.is_image])
    units["SCI" if "SCI" in units else 0].data = np.ones((50, 60), "f4")
    return units


def tabulated():
    cards = {"CTYPE1": "WAVE-TAB", "PS1_0": "WCS-TAB", "PS1_1": "wave", "CUNIT1": "m"}
    waves = fits.Column("wave", "80D", dim="(1,80)", array=[np.linspace(1, 2, 80)[:, None] ** 2])
    image = fits.PrimaryHDU(np.ones((50, 60), "f4"), fits.Header(cards | {"CTYPE2": "LINEAR"}))
    return fits.HDUList([image, fits.BinTableHDU.from_columns([waves], name="WCS-TAB")])


def world(path, points):
    with fits.open(path) as file:
        system = WCS(next(unit.header for unit in file if unit.size), file)
        return system.all_pix2world(np.pad(points, [(0, 0), (0, system.naxis - 2)]), 0)


def zoomed(folder, factor):
    part = cropped(pickle.loads(pickle.dumps(read_picture(folder / "in.fits"))), Crop(7, 3, 40, 30))
    large = part.pixels.repeat(factor, 0).repeat(factor, 1)
    write_picture(folder / "out.fits", regridded(part, large, factor=factor))
    return folder / "out.fits"


@pytest.mark.parametrize("factor", [1, 3])
@pytest.mark.parametrize("name", [*HEADERS, *SAMPLES, "a table", "a plate, as wcslib writes it"])
def test_every_pixel_keeps_its_place(tmp_path, name, factor):
    if name in HEADERS:
        units = fits.PrimaryHDU(np.ones((50, 60), "f4"), fits.Header(HEADERS[name]))
    elif name in SAMPLES:
        units = sample(name)
    elif name == "a table":
        units = tabulated()
    else:
        header = WCS(sample(SAMPLES[1])[0].header).to_header(relax=True)
        units = fits.PrimaryHDU(np.ones((50, 60), "f4"), header)
    units.writeto(tmp_path / "in.fits", output_verify="ignore", checksum="remove")
    new = np.random.default_rng(0).uniform(0, 29 * factor, (20, 2))
    old = (new + 0.5) / factor - 0.5 + (7, 3)
    expected = world(tmp_path / "in.fits", old)
    pixel = np.abs(world(tmp_path / "in.fits", old + np.array([1, 0])) - expected).max()
    found = world(zoomed(tmp_path, factor), new)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * pixel)


def test_irafs_physical_pixels_follow_and_its_sections_go(tmp_path):
    cards = {"LTV1": -100.0, "DATASEC": "[1:60,1:50]"}
    fits.writeto(tmp_path / "in.fits", np.ones((50, 60), "f4"), fits.Header(cards))
    header = fits.getheader(zoomed(tmp_path, 3))
    # The middle of the crop's first pixel is the physical (108, 4), and now the pixel (2, 2).
    assert header["LTM1_1"] * 108 + header["LTV1"] == header["LTM2_2"] * 4 + header["LTV2"] == 2
    assert "DATASEC" not in header


@pytest.mark.parametrize(
    ("unit", "total"),
    [("Jy/pixel", 1), ("JY/PIX", 1), ("ct pix-1 s-1", 1), ("MJy/sr", 9), ("Jy/beam", 9)],
)
def test_a_flux_per_pixel_keeps_its_sum_and_a_brightness_its_value(tmp_path, unit, total):
    fits.writeto(tmp_path / "in.fits", np.ones((50, 60), "f4"), fits.Header({"BUNIT": unit}))
    assert fits.getdata(zoomed(tmp_path, 3)).sum() == pytest.approx(40 * 30 * total, rel=1e-5)
