import numpy as np
import pytest

from lpdip import CFA, mosaic
from lpdip.cli.demo import interpolate
from lpdip.io import imread, imwrite, read_mosaic

fits = pytest.importorskip("astropy.io.fits")

COLOUR = (40000, 2000, 300)


def frame(path, readings, **cards):
    fits.PrimaryHDU(readings.astype(np.uint16), fits.Header(cards)).writeto(path)
    return path


def sensor(pattern):
    return mosaic(np.full((14, 14, 3), COLOUR), pattern)


@pytest.mark.parametrize("pattern", ["RGGB", "GBRG", "GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG"])
@pytest.mark.parametrize(("x", "y"), [(0, 0), (1, 0), (0, 1), (1, 1)])
@pytest.mark.parametrize("order", [None, "TOP-DOWN", "BOTTOM-UP"])
def test_the_header_gives_the_right_colours_and_levels(tmp_path, pattern, x, y, order):
    readings = sensor(pattern)[y:, x:][:: -1 if order == "BOTTOM-UP" else 1]
    cards = {"BAYERPAT": pattern, "XBAYROFF": x, "YBAYROFF": y, "ROWORDER": order}
    file = read_mosaic(frame(tmp_path / "a.fits", readings, **cards))
    np.testing.assert_array_equal(file.cfa.weights(readings.shape) @ COLOUR, file.raw)


def test_the_result_is_float32_with_the_header_and_no_stale_keys(tmp_path):
    cards = {"BAYERPAT": "rggb ", "XBAYROFF": 0, "ROWORDER": "TOP-DOWN", "OBJECT": "M 27's"}
    file = read_mosaic(frame(tmp_path / "a.fits", sensor("RGGB"), DATAMAX=1, **cards))
    file.write(tmp_path / "b.fits", interpolate(file.raw, file.cfa).astype(np.float32))
    data, header = fits.getdata(tmp_path / "b.fits", header=True)
    assert (header["BITPIX"], header["OBJECT"], header["ROWORDER"]) == (-32, "M 27's", "TOP-DOWN")
    assert not {"BAYERPAT", "XBAYROFF", "BZERO", "DATAMAX"} & set(header)
    np.testing.assert_allclose(data, np.broadcast_to(COLOUR, (14, 14, 3)).T, rtol=1e-5)
    assert file.metadata.header["BAYERPAT"] == "rggb"


def test_a_compressed_extension_inherits_the_primary_header(tmp_path):
    primary = fits.PrimaryHDU(header=fits.Header({"BAYERPAT": "GRBG", "EXPTIME": 6.0}))
    readings = sensor("GRBG").astype(np.uint16)
    fits.HDUList([primary, fits.CompImageHDU(readings)]).writeto(tmp_path / "a.fits.fz")
    file = read_mosaic(tmp_path / "a.fits.fz")
    assert file.cfa == CFA("GRBG") and (file.raw == readings).all()
    file.write(tmp_path / "b.fits", np.zeros((14, 14, 3), np.float32))
    assert fits.getval(tmp_path / "b.fits", "EXPTIME") == 6


def test_a_header_that_bends_the_standard_is_kept(tmp_path):
    path = frame(tmp_path / "a.fits", sensor("RGGB"), BAYERPAT="RGGB", GAIN=123456)
    path.write_bytes(path.read_bytes().replace(b"123456", b"high 2"))
    file = read_mosaic(path)
    file.write(tmp_path / "b.fits", np.zeros((14, 14, 3), np.float32))
    assert fits.getval(tmp_path / "b.fits", "GAIN") == "high 2"


def test_blank_readings_are_missing(tmp_path):
    readings = sensor("RGGB")
    readings[3, 4] = 0
    raw = read_mosaic(frame(tmp_path / "a.fits", readings, BLANK=-32768)).raw
    assert np.argwhere(np.isnan(raw)).tolist() == [[3, 4]]


def test_an_unknown_row_order_is_not_guessed(tmp_path):
    path = frame(tmp_path / "a.fits", sensor("RGGB"), BAYERPAT="RGGB", ROWORDER="UP")
    with pytest.raises(ValueError, match="ROWORDER"):
        read_mosaic(path)
    assert read_mosaic(path, "BGGR").cfa == CFA("BGGR")


def test_black_levels_by_site_leave_no_grid_and_white_becomes_full_scale(tmp_path):
    imwrite(tmp_path / "a.png", np.tile(np.uint16([[1510, 1512], [1514, 1516]]), (3, 3))[:5])
    file = read_mosaic(tmp_path / "a.png", "RGGB", black=(510, 512, 514, 516), white=4516)
    assert (file.raw == 1000).all()
    for name, expected in (("b.tif", 0.25), ("b.png", 16384)):
        file.write(tmp_path / name, np.full((5, 6, 3), 1000, np.float32))
        assert (imread(tmp_path / name) == expected).all()


def test_12_bit_counts_stay_counts(tmp_path):
    imwrite(tmp_path / "a.tif", np.full((4, 4), 200, np.uint16))
    for name in ("b.tif", "b.png", "b.ppm", "b.npy"):
        read_mosaic(tmp_path / "a.tif").write(tmp_path / name, np.full((4, 4, 3), 200.25))
        assert (imread(tmp_path / name) == (200.25 if name == "b.npy" else 200)).all()


def test_a_dump_must_have_the_stated_size(tmp_path):
    np.arange(24, dtype=">u2").tofile(tmp_path / "a.raw")
    raw = read_mosaic(tmp_path / "a.raw", shape=(4, 6), dtype=">u2").raw
    np.testing.assert_array_equal(raw, np.arange(24).reshape(4, 6))
    with pytest.raises(ValueError, match="has 48 bytes"):
        read_mosaic(tmp_path / "a.raw", shape=(4, 5))
