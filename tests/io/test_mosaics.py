import dataclasses
import functools

import numpy as np
import pytest

from lpdip import CFA, Noise, demosaic, mosaic
from lpdip.cli.demo import interpolate
from lpdip.io import Metadata, imread, imwrite, read_mosaic
from tests.reference.cameras import centres, patches, write_dng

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


def test_a_given_balance_multiplies_a_bare_mosaics_colours(tmp_path):
    file = read_mosaic(frame(tmp_path / "a.fits", sensor("RGGB")), balance=(2, 1, 0.5))
    file.write(tmp_path / "b.npy", np.full((14, 14, 3), 100, np.float32))
    assert (np.load(tmp_path / "b.npy") == (200, 100, 50)).all()


@pytest.mark.parametrize(
    "card",
    [
        b"NOTE    = 'a\tb' / c\x01d",
        b"NOTE    = 'a b \xc3\xa9'",
        b"HIERARCH MY NOTE = 'a\tb'",
        b"COMMENT a\tb\0\0",
        b"CONTINUE  'a b'",
        b"N\tTE    = 'a\nb",
    ],
)
def test_odd_text_in_a_header_becomes_printable(tmp_path, card):
    path = frame(tmp_path / "a.fits", sensor("RGGB"), GAIN=7, NOTE=1, OBJECT="M 27" * 30)
    data = path.read_bytes()
    path.write_bytes(data.replace(data[data.index(b"NOTE") :][:80], card.ljust(80)))
    read_mosaic(path).write(tmp_path / "b.fits", np.zeros((14, 14, 3), np.float32))
    text = (tmp_path / "b.fits").read_bytes()[:2880].decode("ascii")
    assert text.isprintable() and "a b" in text
    header = fits.getheader(tmp_path / "b.fits")
    assert (header["GAIN"], header["OBJECT"]) == (7, "M 27" * 30)


@pytest.mark.parametrize("name", ["a.fits", "a.fits.gz"])
def test_extensions_that_are_left_out_are_named(tmp_path, name):
    chips = [fits.ImageHDU(sensor("RGGB"), name=chip) for chip in ("SCI", "ERR")]
    table = fits.BinTableHDU.from_columns([fits.Column("x", "E", array=[1])], name="STARS")
    fits.HDUList([fits.PrimaryHDU(), *chips, table]).writeto(tmp_path / name)
    with pytest.warns(UserWarning, match="not extension 2 ERR, 3 STARS"):
        read_mosaic(tmp_path / name)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
@pytest.mark.parametrize("checksum", [True, "datasum"])
def test_a_failed_checksum_is_refused(tmp_path, kind, checksum):
    path, readings = tmp_path / "a.fits", sensor("RGGB").astype(np.uint16)
    fits.HDUList([fits.PrimaryHDU(), kind(readings)]).writeto(path, checksum=checksum)
    np.testing.assert_array_equal(imread(path), readings)
    data = bytearray(path.read_bytes())
    data[-2880 + 200] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match="checksum"):
        imread(path)


def test_an_edited_header_over_sound_data_is_only_a_warning(tmp_path):
    path = tmp_path / "a.fits"
    fits.writeto(path, sensor("RGGB"), fits.Header({"OBJECT": "M 27"}), checksum=True)
    path.write_bytes(path.read_bytes().replace(b"M 27", b"M 31"))
    with pytest.warns(UserWarning, match="header has changed"):
        imread(path)


def test_a_failed_gzip_check_is_refused(tmp_path):
    path = tmp_path / "a.fits.gz"
    imwrite(path, sensor("RGGB"))
    data = bytearray(path.read_bytes())
    data[-6] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match="corrupt"):
        imread(path)


def test_siril_is_no_longer_named_as_the_maker(tmp_path):
    file = read_mosaic(frame(tmp_path / "a.fits", sensor("RGGB"), PROGRAM="Siril v1.2.6"))
    file.write(tmp_path / "b.fits", np.zeros((14, 14, 3), np.float32))
    assert fits.getval(tmp_path / "b.fits", "PROGRAM") == "lpdip"


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_cameras_frame_is_unturned_and_bottom_up_with_its_exposure(tmp_path, orientation):
    tags = {
        "Artist": ("s", 0, "José".encode()),
        "ExposureTime": ("2I", 1, (30, 1)),
        "DateTimeOriginal": ("s", 0, "2024:03:01 00:30:00"),
        "OffsetTimeOriginal": ("s", 0, "+01:00"),
    }
    file = read_mosaic(write_dng(tmp_path / "a.dng", patches(), orientation=orientation, **tags))
    file.write(tmp_path / "a.fits", interpolate(file.raw, file.cfa))
    data, header = fits.getdata(tmp_path / "a.fits", header=True)
    np.testing.assert_allclose(
        centres(data.transpose(1, 2, 0)[::-1]), centres(patches()), atol=0.004
    )
    keys = ("ROWORDER", "EXPTIME", "DATE-OBS", "ISOSPEED", "INSTRUME", "OBSERVER")
    expected = ["BOTTOM-UP", 30, "2024-02-29T23:30:00", 6400, "Synthetic Pinhole 1", "Jose"]
    assert [header[key] for key in keys] == expected


def test_an_extension_cut_short_in_its_header_is_named(tmp_path):
    fits.HDUList([fits.PrimaryHDU(np.ones((4, 4))), fits.ImageHDU(np.ones((4, 4)))]).writeto(
        path := tmp_path / "a.fits"
    )
    path.write_bytes(path.read_bytes()[: 2 * 2880 + 400])
    with pytest.warns(UserWarning, match="damaged extension"):
        imread(path)


@pytest.mark.parametrize(("zone", "hour"), [("+02:00", 19), (":", 21)])
def test_a_photographs_exposure_goes_into_a_fits_header(tmp_path, zone, hour):
    tags = {"ExposureTime": 30.0, "DateTimeOriginal": "2020:01:02 21:04:05"}
    metadata = Metadata(tags | {"OffsetTimeOriginal": zone})
    imwrite(tmp_path / "a.fits", np.ones((4, 4)), metadata=metadata)
    header = fits.getheader(tmp_path / "a.fits")
    assert (header["EXPTIME"], header["ROWORDER"]) == (30, "TOP-DOWN")
    assert header["DATE-OBS"] == f"2020-01-02T{hour}:04:05"


def test_restore_calls_any_function_and_the_files_knowledge_reaches_demosaic(tmp_path):
    file = read_mosaic(write_dng(tmp_path / "a.dng", patches(), noise=20))
    assert file.restore(lambda raw, cfa: cfa) == file.cfa
    tv = functools.partial(demosaic, method="tvp")
    told = tv(file.raw, file.cfa, sigma=file.estimate_noise(), balance=file.camera.balance)
    np.testing.assert_array_equal(file.restore(tv), told)
    copying = file.restore(lambda raw, cfa, **known: tv(raw.copy(), cfa, **known))
    np.testing.assert_array_equal(copying, told)

    own = functools.partial(tv, sigma=Noise(3), balance=(1, 1, 1))
    np.testing.assert_array_equal(file.restore(own), own(file.raw, file.cfa))


def test_a_files_noise_is_not_applied_to_readings_that_were_scaled(tmp_path):
    file = read_mosaic(write_dng(tmp_path / "a.dng", patches(), noise=20))
    file = dataclasses.replace(file, noise=Noise(20, shading=[[1, 4]], limits=(-np.inf, 3583)))
    tv = functools.partial(demosaic, method="tvp", sigma=0.01)
    told = tv(file.raw / 3583, file.cfa, balance=file.camera.balance)
    scaled = file.restore(lambda raw, cfa, balance: tv(raw / 3583, cfa, balance=balance))
    np.testing.assert_array_equal(scaled, told)
