"""Reading and writing DNG, against the specification's formulas."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile

from lpdip import CFA
from lpdip.cli import main
from lpdip.cli.demo import interpolate
from lpdip.io import imread, read_mosaic
from lpdip.pipeline.info import Info
from tests.reference.cameras import (
    FROM_XYZ,
    NEUTRAL,
    XTRANS,
    fractions,
    opcode_list,
    patches,
    repeated,
    write_dng,
    write_stored,
)

SHAPE = (32, 48)
COUNTS = np.random.default_rng(0).integers(1000, 2000, SHAPE).astype(np.uint16)
WARP = (1, struct.pack(">I8d", 1, 1, -0.1, 0, 0, 0, 0, 0.5, 0.5))
CROP = {"DefaultCropOrigin": ("H", 2, (5, 3)), "DefaultCropSize": ("2I", 2, (40, 1, 48, 2))}


@pytest.fixture
def source(tmp_path):
    return tmp_path / "a.dng"


def develop(source, name="out.tif", **options):
    file = read_mosaic(source, **options)
    file.write(source.with_name(name), interpolate(file.raw, file.cfa), linear=True)
    return source.with_name(name)


def area(top=0, left=0, plane=0, planes=1, pitch=(1, 1), shape=SHAPE):
    return struct.pack(">8I", top, left, *shape, plane, planes, *pitch)


def gain_map(gains, origin=(0, 0), **where):
    gains = np.atleast_3d(gains)
    spacing = (1 - 2 * np.array(origin)) / np.subtract(gains.shape[:2], 1)
    header = struct.pack(">2I4dI", *gains.shape[:2], *spacing, *origin, gains.shape[2])
    return 9, area(**where) + header + gains.astype(">f4").tobytes()


def listed(values, dtype=">f4", count=None):
    return struct.pack(">I", count or len(values)) + np.array(values, dtype).tobytes()


@pytest.mark.parametrize("margins", [(0, 0), (3, 5)])
@pytest.mark.parametrize("period", [(1, 1), (2, 2), (4, 4), (6, 6), (2, 3)])
@pytest.mark.parametrize("order", "<>")
def test_black_is_by_site_row_column_and_fraction(source, margins, period, order):
    rng, shape = np.random.default_rng(0), (12, 1100)  # tifffile reads long tags another way
    tile, rows, columns = (rng.integers(0, 99, size) / 4 for size in (period, *shape))
    stored = np.pad(np.full(shape, 100, np.uint16), [(margin, 1) for margin in margins])
    tags = {
        "ActiveArea": ("H", 4, (*margins, *np.add(margins, shape))),
        "BlackLevelRepeatDim": ("H", 2, period),
        "BlackLevel": ("2I", tile.size, fractions(tile)),
        "BlackLevelDeltaV": ("2i", len(rows), fractions(-rows)),
        "BlackLevelDeltaH": ("2i", len(columns), fractions(columns)),
    }
    file = read_mosaic(write_stored(source, stored, {"byteorder": order}, **tags))
    black = repeated(tile, shape) - rows[:, None] + columns
    np.testing.assert_array_equal(file.raw, 100 - black)
    assert file.white == 65535 - black.max() and file.cfa == CFA("RGGB")


def test_the_linearisation_table_precedes_black_and_ends_at_its_last_entry(source):
    table = list(range(0, 3000, 2))
    write_stored(source, COUNTS, LinearizationTable=("H", 1500, table), BlackLevel=("H", 1, 9))
    np.testing.assert_array_equal(read_mosaic(source).raw, 2 * COUNTS.clip(0, 1499) - 9)


@pytest.mark.parametrize("components", [(32, 32, 1), (32, 16, 2), (16, 64, 1), (16, 32, 2)])
def test_lossless_jpeg_may_arrange_a_tile_in_any_shape(source, components):
    tiles = np.split(np.pad(COUNTS, ((0, 0), (0, 16))), 2, axis=1)
    encoded = (
        bytes(imagecodecs.jpeg8_encode(tile.reshape(components), lossless=True, bitspersample=14))
        for tile in tiles
    )
    options = {"shape": SHAPE, "dtype": "u2", "tile": (32, 32), "compression": "jpeg"}
    write_stored(
        source, encoded, options | {"bitspersample": 16, "compressionargs": {"lossless": True}}
    )
    np.testing.assert_array_equal(read_mosaic(source).raw, COUNTS)


def test_interleaved_rows_and_columns_are_put_back(source):
    stored = np.block([[COUNTS[y::2, x::2] for x in (0, 1)] for y in (0, 1)])
    factor = ("H", 1, 2)
    write_stored(source, stored, RowInterleaveFactor=factor, ColumnInterleaveFactor=factor)
    np.testing.assert_array_equal(read_mosaic(source).raw, COUNTS)


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_floats_keep_their_shadows_in_a_tiff_and_a_dng(source, dtype):
    grey = 1.3e-4 * NEUTRAL
    stored = (CFA("RGGB").weights(SHAPE) @ grey).astype(dtype)
    write_stored(source, stored, {"compression": "zlib", "predictor": 3, "tile": (16, 16)})
    np.testing.assert_allclose(imread(develop(source)), 1.3e-4, rtol=2e-3)
    with tifffile.TiffFile(develop(source, "out.dng")) as tiff:
        np.testing.assert_allclose(tiff.pages[0].pages[0].asarray() / grey, 1, rtol=1e-3)


@pytest.mark.parametrize("pattern", ["RG/GB", XTRANS])
def test_the_crop_counts_from_the_active_area(source, pattern):
    whole = read_mosaic(write_dng(source, patches(), pattern, margins=(1, 2)))
    file = read_mosaic(write_dng(source, patches(), pattern, margins=(1, 2), **CROP))
    np.testing.assert_array_equal(file.raw, whole.raw[3:27, 5:45])
    assert file.cfa == whole.cfa[3:, 5:]


def test_a_white_given_as_a_chromaticity_uses_that_lights_matrix(source):
    tungsten, matrix = (0.4476, 0.4074), FROM_XYZ * [[1.2], [1], [0.9]]
    neutral = matrix @ (*tungsten, 1 - sum(tungsten))
    tags = {
        "ColorMatrix2": ("2i", 9, fractions(matrix)),
        "CalibrationIlluminant2": ("H", 1, 17),
        "AsShotWhiteXY": ("2I", 2, fractions(tungsten)),
    }
    stored = np.rint(CFA("RGGB").weights(SHAPE) @ neutral * 20000).astype("u2")
    grey = imread(develop(write_stored(source, stored, AsShotNeutral=None, **tags)))
    np.testing.assert_allclose(grey / grey.mean(), 1, atol=0.003)


@pytest.mark.filterwarnings("error")
def test_a_given_balance_replaces_the_files_and_needs_no_warning(source):
    write_dng(source, np.full((48, 72, 3), 0.2), neutral=None)
    np.testing.assert_allclose(imread(develop(source, balance=3 / NEUTRAL)), 0.2, atol=0.001)
    assert read_mosaic(source, balance=(4, 2, 3)).camera.balance.tolist() == [2, 1, 1.5]
    with pytest.raises(ValueError, match="three positive"):
        read_mosaic(source, balance=(1, 0, 1))


def test_gain_maps_are_sampled_at_pixel_centres_and_reach_the_noise(source):
    y, x = (np.indices(SHAPE) + 0.5) / np.reshape(SHAPE, (2, 1, 1))
    slopes = np.array([[1, 0.5], [0.52, 0.2]])
    maps = [
        gain_map([[1, 2], [1 + slope, 2 + slope]], (0.25, 0), top=top, left=left, pitch=(2, 2))
        for (top, left), slope in np.ndenumerate(slopes)
    ]
    profile = ("d", 6, (1e-4, 1e-8, 2e-4, 4e-8, 3e-4, 9e-8))
    tags = {"OpcodeList2": opcode_list(*maps), "NoiseProfile": profile, **CROP}
    file = read_mosaic(write_stored(source, COUNTS, BlackLevel=("H", 1, 535), **tags))
    gains = (1 + x + repeated(slopes, SHAPE) * (2 * y - 0.5).clip(0, 1))[3:27, 5:45]
    np.testing.assert_allclose(file.raw, gains * (COUNTS - 535)[3:27, 5:45], rtol=1e-5)
    sigma, gain, _ = file.noise.maps(file.raw, file.cfa)
    plane = 1 + file.cfa.indices(file.raw.shape)
    np.testing.assert_allclose(sigma, 6.5 * plane * gains, rtol=0.1)
    np.testing.assert_allclose(gain, sigma, rtol=1e-5)


def test_gains_after_demosaicing_go_to_each_colours_sites(source):
    colours = gain_map(np.full((2, 2, 2), (2, 3)), plane=1, planes=2)
    vignette = (3, struct.pack(">7d", 0.5, 0.25, 0, 0, 0, 0, 0.5))
    file = read_mosaic(write_stored(source, COUNTS, OpcodeList3=opcode_list(colours, vignette)))
    y, x = np.indices(SHAPE)
    r2 = ((y - 15.5) ** 2 + x**2) / (15.5**2 + 47**2)
    gains = repeated([[1, 2], [2, 3]], SHAPE) * (1 + 0.5 * r2 + 0.25 * r2**2)
    np.testing.assert_allclose(file.raw, COUNTS * gains, rtol=1e-5)
    assert "OpcodeList3" not in file.camera.dng_tags


@pytest.mark.parametrize(("name", "unit"), [("OpcodeList1", 1), ("OpcodeList2", 65535)])
def test_tables_polynomials_and_lines_are_applied_in_order(source, name, unit):
    rows, columns = np.linspace(1, 2, 16), np.linspace(-5, 5, 48)
    opcodes = opcode_list(
        (7, area() + listed(np.arange(3000) + 7, ">u2")),
        (8, area() + listed([3 / unit, 0.5, 1e-4 * unit], ">f8", count=2)),
        (12, area(top=1, pitch=(2, 1)) + listed(rows)),
        (11, area() + listed(columns / unit)),
    )
    expected = np.polyval([1e-4, 0.5, 3], COUNTS + 7.0)
    expected[1::2] *= rows[:, None]
    raw = read_mosaic(write_stored(source, COUNTS, **{name: opcodes})).raw
    np.testing.assert_allclose(raw, expected + columns, rtol=1e-5)


def test_readings_that_are_declared_bad_are_missing(source):
    stored = COUNTS.copy()
    stored[9, 9] = 0
    bad = (
        (4, struct.pack(">2I", 0, 0)),
        (5, struct.pack(">11I", 0, 2, 1, 4, 6, 99, 0, 20, 7, 22, 8)),
    )
    tags = {"ActiveArea": ("H", 4, (2, 2, *SHAPE)), "LinearizationTable": ("H", 2, (5, 6))}
    raw = read_mosaic(write_stored(source, stored, OpcodeList1=opcode_list(*bad), **tags)).raw
    assert (np.argwhere(np.isnan(raw)) + 2).tolist() == [[4, 6], [9, 9], [20, 7], [21, 7]]


def test_an_unknown_correction_is_refused_unless_it_is_optional(source):
    with pytest.raises(ValueError, match="needs opcode 77"):
        read_mosaic(write_stored(source, COUNTS, OpcodeList2=opcode_list((77, b""))))
    with pytest.warns(UserWarning, match="opcode 77 is not applied"):
        read_mosaic(write_stored(source, COUNTS, OpcodeList2=opcode_list((77, b""), flags=1)))


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"CFALayout": ("H", 1, 2)}, "diagonal"),
        ({"DNGBackwardVersion": ("B", 4, (1, 9, 0, 0))}, "newer"),
        ({"BlackLevel": ("H", 1, 99), "WhiteLevel": ("H", 1, 9)}, "white level of 9"),
        ({"OpcodeList2": (7, 12, bytes([0, 0, 0, 1] * 3))}, "corrupt"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(source, tags, cause):
    with pytest.raises(ValueError, match=cause):
        read_mosaic(write_stored(source, COUNTS, **tags))


def test_compressed_24_bit_floats_are_refused_by_name(source):
    write_stored(source, COUNTS.astype("f4"), {"compression": "zlib", "predictor": 3})
    with tifffile.TiffFile(source, mode="r+") as tiff:
        tiff.pages[0].tags["BitsPerSample"].overwrite(24)
    with pytest.raises(ValueError, match="24-bit floats"):
        read_mosaic(source)


def test_our_dng_is_lossless_with_a_preview_and_its_sources_tags(source):
    kept = {
        "ColorMatrix2": ("2i", 9, fractions(1.05 * FROM_XYZ)),
        "CalibrationIlluminant2": ("H", 1, 17),
        "ForwardMatrix1": ("2i", 9, fractions(np.eye(3))),
        "BaselineExposure": ("2i", 1, (-3, 2)),
        "ProfileName": ("s", 0, "Vivid"),
        "ProfileToneCurve": ("f", 2000, np.linspace(0, 1, 2000).tolist()),
        "OpcodeList3": opcode_list(WARP),
    }
    stored = np.random.default_rng(0).integers(0, 60000, (300, 270)).astype("u2")
    file = read_mosaic(write_stored(source, stored, {"byteorder": ">"}, **kept, **CROP))
    rgb = np.float32(np.dstack([stored, stored[::-1], stored // 7]))
    file.write(source.with_name("b.dng"), rgb)
    with tifffile.TiffFile(source.with_name("b.dng")) as ours, tifffile.TiffFile(source) as theirs:
        preview, raw = ours.pages[0], ours.pages[0].pages[0]
        assert preview.is_reduced and preview.asarray().shape == (24, 40, 3)
        assert raw.compression == tifffile.COMPRESSION.JPEG
        np.testing.assert_array_equal(raw.asarray(), rgb)
        found = {tag.name: tag.value for tag in (*preview.tags, *raw.tags)}
        for name in (*kept, "ColorMatrix1"):
            np.testing.assert_array_equal(found[name], theirs.pages[0].tags[name].value)
        assert (found["DefaultCropOrigin"], found["DefaultCropSize"]) == ((5, 3), (40, 24))
    with pytest.warns(UserWarning, match="lens correction"):
        assert imread(develop(source)).shape == (24, 40, 3)


@pytest.mark.parametrize(("dtype", "white"), [("uint16", 65535), ("float32", 1)])
def test_our_dng_has_the_depth_that_is_asked_for(source, dtype, white):
    file = read_mosaic(write_stored(source, COUNTS))
    file.write(source.with_name("b.dng"), np.full((*SHAPE, 3), 13107.0), dtype=dtype)
    with tifffile.TiffFile(source.with_name("b.dng")) as tiff:
        np.testing.assert_allclose(tiff.pages[0].pages[0].asarray(), 0.2 * white, rtol=1e-6)


@pytest.mark.parametrize(
    ("words", "sigma", "gain"),
    [("--sigma 12", 12, 2), ("--gain 2", 12, 2), ("--sigma 3 --gain 0", 3, 0), ("--sigma 0", 0, 0)],
)
def test_the_command_measures_the_noise_that_is_not_given(source, monkeypatch, words, sigma, gain):
    def method(raw, cfa, **options):
        told.append(options["sigma"])
        return interpolate(raw, cfa), Info(options["sigma"], [], lambda: None)

    rng, told = np.random.default_rng(0), []
    light = np.linspace(0, 1500, 256) ** 2 / 1500 * np.ones((256, 1))
    stored = np.uint16(512.5 + 2 * rng.poisson(light / 2) + rng.normal(0, 12, light.shape))
    shading = opcode_list(gain_map([[1, 1], [1.1, 1.1]], shape=light.shape))
    write_stored(source, stored, BlackLevel=("H", 1, 512), OpcodeList2=shading)
    monkeypatch.setattr("lpdip.cli.demosaic.demosaic", method)
    assert (
        main(["demosaic", str(source), "-o", str(source.with_name("b.tif")), *words.split()]) == 0
    )
    np.testing.assert_allclose(
        (np.mean(told[0].sigma), np.mean(told[0].gain)), (sigma, gain), rtol=0.2
    )
    assert told[0].shading.max() == pytest.approx(1.1, abs=0.01)


def photograph(scene, ceilings=(16383,) * 3, jitter=0):
    rng, cfa = np.random.default_rng(0), CFA("RGGB")
    light = (cfa.weights(scene.shape[:2]) * scene * NEUTRAL).sum(axis=-1)
    limit = np.take(ceilings, cfa.indices(light.shape)) + rng.normal(0, jitter, light.shape)
    return np.minimum(rng.poisson(32766 * light) / 2, limit).astype("u2")


@pytest.mark.parametrize("corner", [1, 2.5, 0.8])
@pytest.mark.parametrize("jitter", [0, 30])
@pytest.mark.parametrize("ceilings", [(16383, 14500, 16383), (12500, 12000, 13000)])
@pytest.mark.parametrize("least", [0.05, 3])
def test_a_sky_that_saturates_early_is_white(source, least, ceilings, jitter, corner):
    scene = np.linspace(least, 4, 128)[None, :, None] * np.ones((64, 1, 3))
    shading = opcode_list(gain_map([[1, 1], [1, corner]], shape=(64, 128)))
    stored = photograph(scene, ceilings, jitter)
    stored[::3, 101::26] = 16383 if jitter else stored[::3, 101::26]  # hot pixels, or ringing
    write_stored(source, stored, WhiteLevel=("H", 1, 16383), OpcodeList2=shading)
    assert read_mosaic(source).camera.saturation[1] == pytest.approx(ceilings[1] / 16383, abs=0.003)
    np.testing.assert_allclose(imread(develop(source))[:, 90:], 1, atol=0.015)


@pytest.mark.parametrize("colour", [(0.9, 0.9, 0.9), (0.5, 0.8, 1.3), (1.4, 0.7, 0.1)])
@pytest.mark.parametrize("least", [1, 0.97, 0.2])
def test_a_bright_wall_is_not_taken_for_saturation(source, colour, least):
    scene = np.linspace(least, 1, 128)[None, :, None] * np.full((64, 1, 3), colour)
    clean = np.rint((CFA("RGGB").weights((64, 128)) * scene) @ NEUTRAL * 16383).astype("u2")
    for stored in (photograph(scene), clean):
        file = read_mosaic(write_stored(source, stored, WhiteLevel=("H", 1, 16383)))
        assert (file.camera.saturation == 1).all()


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
@pytest.mark.parametrize("order", "<>")
def test_tables_stay_valid_in_either_byte_order(source, order, dtype):
    table = struct.pack(f"{order}2I", 2, 3) + bytes(56)  # a gain table map begins with its size
    tags = {"ProfileGainTableMap": (7, len(table), table), "ISOSpeedRatings": ("H", 1, 640)}
    file = read_mosaic(write_stored(source, COUNTS, {"byteorder": order}, **tags))
    rgb = interpolate(file.raw, file.cfa)
    file.write(result := source.with_name("b.dng"), rgb, dtype=dtype)
    with tifffile.TiffFile(result) as tiff:
        stored = tiff.pages.first.pages[0].tags["ProfileGainTableMap"].value
        assert struct.unpack_from(f"{tiff.byteorder}2I", stored) == (2, 3)
        photo = tiff.pages.first.tags["ExifTag"].value
        assert (photo["ISOSpeedRatings"], photo["ExifVersion"]) == (640, "0232")
        page = tiff.pages.first.pages[0]
        block, _ = next(tiff.filehandle.read_segments(page.dataoffsets, page.databytecounts))
    if dtype == np.float32:  # predicted floats have their highest bytes first, in any file
        rows = np.frombuffer(zlib.decompress(block), "u1").reshape(page.tilelength, -1, 3)
        planes = rows.cumsum(axis=1, dtype="u1").reshape(page.tilelength, 4, -1, 3)
        pixels = np.moveaxis(planes, 1, -1).copy().view(">f4")[: SHAPE[0], ..., 0]
    else:
        with pytest.importorskip("rawpy").imread(str(result)) as other:
            pixels = other.raw_image[..., :3] / other.white_level
    np.testing.assert_allclose(pixels, rgb / file.white, atol=2e-4)
