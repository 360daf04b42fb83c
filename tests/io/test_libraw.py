"""Makers' own formats, in the least that LibRaw takes for each."""

import struct
import subprocess
import sys

import numpy as np
import pytest
import tifffile

from lpdip import CFA
from lpdip.cli.demo import interpolate
from lpdip.io import imread, read_mosaic
from tests.reference.cameras import fractions, libraw, write_tiff

pytest.importorskip("rawpy")
pytestmark = pytest.mark.filterwarnings("ignore:.*daylight")

SHAPE = (64, 96)
FLAT = np.full(SHAPE, 820, np.uint16)


def write_raw(path, stored, make, model, more=None):
    tags = {
        "Make": ("s", 0, make),
        "Model": ("s", 0, model),
        "CFARepeatPatternDim": ("H", 2, (2, 2)),
        "CFAPattern": ("B", 4, (0, 1, 1, 2)),
    }
    return write_tiff(path, stored, tags | (more or {}))


def nikon(path, stored, exposures=1):
    """With a maker's note that gives gains of 2, 1 and 1.5, and the count of exposures."""
    entries = struct.pack("<H" + 2 * "HHII" + "I", 2, 0x0C, 5, 4, 38, 0xB0, 4, 4, 70, 0)
    values = struct.pack("<12I", *fractions([2, 1.5, 1, 1]), 0, exposures > 1, exposures, 0)
    note = b"Nikon\0\2\x10\0\0II*\0\x08\0\0\0" + entries + values
    write_raw(path, stored, "NIKON CORPORATION", "NIKON D750", {34666: ("I", 1, 0)})
    data = path.read_bytes()
    pointer = struct.pack("<HHII", 34665, 4, 1, len(data))
    directory = struct.pack("<HHHIII", 1, 37500, 7, len(note), len(data) + 18, 0)
    path.write_bytes(data.replace(struct.pack("<HHII", 34666, 4, 1, 0), pointer) + directory + note)
    return path


def test_a_makers_file_is_developed_as_libraw_does(tmp_path):
    stored = np.rint(CFA("RGGB").weights(SHAPE) @ (9000, 14000, 5000)).astype("u2")
    file = read_mosaic(nikon(tmp_path / "a.nef", stored))
    file.write(tmp_path / "a.tif", interpolate(file.raw, file.cfa))
    ours, theirs = imread(tmp_path / "a.tif") / 65535, libraw(tmp_path / "a.nef")
    np.testing.assert_allclose(ours, theirs, atol=0.003)
    assert file.white == 65535 - 600  # not LibRaw's guess at where a Nikon stops being linear
    assert file.metadata.exif["Model"] == "NIKON D750"


@pytest.mark.parametrize(("exposures", "gains"), [(1, [2, 1, 1.5]), (3, [1, 1, 1])])
def test_a_multiple_exposure_is_not_balanced_twice(tmp_path, exposures, gains):
    assert read_mosaic(nikon(tmp_path / "a.nef", FLAT, exposures)).camera.balance.tolist() == gains


def test_only_panasonics_zeros_are_missing(tmp_path):
    stored = FLAT.copy()
    stored[20, 30] = 0
    for make, missing in (("Panasonic", [[20, 30]]), ("NIKON", [])):
        raw = read_mosaic(write_raw(tmp_path / "a.rw2", stored, make, "DMC-X")).raw
        assert np.argwhere(np.isnan(raw)).tolist() == missing


def test_a_tiff_under_another_mark_gives_its_camera(tmp_path):
    path = write_raw(tmp_path / "a.orf", FLAT, "Acme", "One")
    path.write_bytes(b"IIRO" + path.read_bytes()[4:])
    assert read_mosaic(path).metadata.exif == {"Make": "Acme", "Model": "One"}


def test_a_second_frame_is_not_dropped_in_silence(tmp_path):
    tags = [(271, "s", 0, "PENTAX", True), (272, "s", 0, "PENTAX K-1", True)]
    with tifffile.TiffWriter(tmp_path / "a.pef") as tiff:
        for _ in range(2):
            tiff.write(FLAT, photometric="cfa", metadata=None, extratags=tags)
    with pytest.warns(UserWarning, match="several frames"):
        read_mosaic(tmp_path / "a.pef")


def test_phase_ones_blacks_are_subtracted(tmp_path):
    light = np.random.default_rng(0).integers(100, 50000, SHAPE)
    rows = np.arange(SHAPE[0], dtype="<i2").repeat(2)
    data = rows.tobytes() + (light + 1024 - rows[::2, None]).astype("<u2").tobytes()
    tags = {0x108: 96, 0x109: 64, 0x10C: 96, 0x10D: 64, 0x10F: 12 + rows.nbytes}
    tags |= {0x21D: 1024, 0x223: 12}
    entries = b"".join(struct.pack("<4I", tag, 4, 4, value) for tag, value in tags.items())
    start = b"IIII" + struct.pack("<2I", 0x52617700, 12 + len(data))
    (tmp_path / "a.iiq").write_bytes(start + data + struct.pack("<2I", len(tags), 0) + entries)
    np.testing.assert_array_equal(read_mosaic(tmp_path / "a.iiq").raw, light)


def test_the_cameras_crop_is_taken(tmp_path):
    stored = np.arange(64 * 96, dtype="u2").reshape(SHAPE)
    crop = {0x74C7: ("I", 2, (8, 4)), 0x74C8: ("I", 2, (80, 50))}
    file = read_mosaic(write_raw(tmp_path / "a.arw", stored, "SONY", "X", crop), black=0)
    np.testing.assert_array_equal(file.raw, stored[4:54, 8:88])


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_fork_can_read_after_its_parent_has(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    script = (
        "import os, signal, sys; from lpdip.io import read_mosaic; read_mosaic(sys.argv[1])\n"
        "if os.fork(): sys.exit(os.wait()[1] != 0)\n"
        "signal.alarm(20); read_mosaic(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, nikon(tmp_path / "a.nef", FLAT)], check=True)
