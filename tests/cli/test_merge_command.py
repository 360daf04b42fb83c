"""`lpdip merge` on a night's folders."""

import csv
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

import lpdip
from lpdip.cli import main
from tests.pipeline.test_merge import PIXELS, SKY, STARS, flux, night

FLAT = 1 - 0.4 * (abs(PIXELS - 64 - 64j) / 90) ** 2
GLOW = 2 * np.exp(-(abs(PIXELS / 60) ** 2))  # The dark current, in a second.
BIAS = 500 + 10 * np.random.default_rng(1).random(FLAT.shape)


def save(path, values, kind, seconds, dtype=np.uint16):
    Path(path).parent.mkdir(exist_ok=True)
    header = fits.Header({"BAYERPAT": "RGGB", "EXPTIME": seconds, "IMAGETYP": kind})
    fits.writeto(path, (values if dtype == np.float32 else np.rint(values)).astype(dtype), header)


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    """Lights of 30 s, and darks of 60 s of which one was hit by a cosmic ray."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for n, frame in enumerate(night(5)):
        save(f"lights/L{n}.fits", frame * FLAT / FLAT.mean() + 30 * GLOW + BIAS, "Light", 30)
        hit = 9000 * (PIXELS == 40 + 80j) * (n == 2)
        save(f"darks/{n}.fits", rng.normal(60 * GLOW + BIAS + hit, 2), "Dark Frame", 60)
        save(f"flats/{n}.fits", rng.normal((1000 + 200 * n) * FLAT + BIAS, 5), "Flat Field", 1)
        save(f"biases/{n}.fits", rng.normal(BIAS, 2), "Bias", 0)


def merge(options, status=0):
    assert main(["merge", "lights", "--strength", "0", *options.split()]) == status


def test_folders_calibrate_and_a_longer_dark_is_scaled():
    merge("-o out.fits --dark darks --flat flats --bias biases --error error.fits")
    image = np.moveaxis(fits.getdata("out.fits"), 0, 2)
    assert [image[:12, :12].mean(), image[70:90, 50:80].mean()] == pytest.approx([SKY] * 2, abs=1)
    assert image[70:90, 30:50].min() > SKY - 25
    assert flux(image, STARS[0])[1] == pytest.approx(9e4, rel=0.02)
    assert np.median(fits.getdata("error.fits")) == pytest.approx(
        image[70:90, 10:80].std(), rel=0.3
    )


def test_python_takes_a_master_a_list_an_array_or_an_iterator():
    lights, darks = (
        [fits.getdata(p) for p in sorted(Path(f).iterdir())] for f in ("lights", "biases")
    )
    master = np.mean(darks, axis=0)
    first, *others = (
        lpdip.merge(lights, "RGGB", bias=each, flat=FLAT, strength=0)
        for each in (master, master.tolist(), darks, np.stack(darks), iter(darks))
    )
    assert all(np.median(abs(each - first)) < 0.01 for each in others)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--dark darks", "30 s and the dark for 60 s"),
        ("--dark flats", "is a flat, by its header"),
        ("--flat darks", "is a dark, by its header"),
        ("--dark small.fits", "has the shape"),
        ("--dark bright.fits", "brighter than the lights"),
        ("--dark short.fits --bias biases", "too short to scale"),
        ("--reference L9", "names 0 frames"),
        ("--table lights/L0.fits -f", "is an input"),
    ],
)
def test_what_does_not_suit_the_lights_is_refused_with_the_cause(options, cause, capsys):
    save("small.fits", BIAS[2:], "Dark", 30)
    save("bright.fits", 16 * BIAS, "Dark", 30)
    save("short.fits", BIAS, "Dark", 5)
    merge(f"-o out.fits {options}", status=2)
    assert cause in capsys.readouterr().err and not Path("out.fits").exists()


def test_a_master_from_0_to_1_is_scaled_only_if_it_then_fits(capsys):
    save("siril.fits", (30 * GLOW + BIAS) / 65535, "Dark", 30, np.float32)
    save(
        "counts.fits",
        np.random.default_rng(0).poisson(0.5, BIAS.shape) / 100,
        "Dark",
        30,
        np.float32,
    )
    for name, level in (("counts", SKY + 505), ("siril", SKY)):
        merge(f"-o {name}.npy --dark {name}.fits")
        assert np.median(np.load(f"{name}.npy")[70:]) == pytest.approx(level, abs=12)
        assert ("multiplied by 65535" in capsys.readouterr().err) == (name == "siril")


def test_cloud_is_a_normal_night_and_darks_and_results_are_not_lights(capsys):
    save("=cloud.fits", np.random.default_rng(0).normal(BIAS + SKY * FLAT, 5), "Light", 30)
    save("lights/A.fits", BIAS, "Dark", 30)
    merge("-o lights/stack.fits --flat flats --bias biases")
    options = "-o again.fits --flat flats --bias biases --table t.csv --reference L2 --strength 0"
    assert main(["merge", "=cloud.fits", "lights", *options.split()]) == 0
    assert fits.getheader("again.fits")["NCOMBINE"] == 5 and "5 of 6" in capsys.readouterr().out
    rows = list(csv.DictReader(Path("t.csv").read_text(encoding="utf-8").splitlines()))
    assert rows[0]["name"] == "'=cloud.fits"
    statuses = ["unfit", "not a light", "used", "used", "reference", "used", "used", "not a light"]
    assert [row["status"] for row in rows] == statuses


def test_a_crop_is_calibrated_and_an_8_bit_sky_is_stretched(capsys):
    Path("lights/L2.fits").unlink()  # A crop of the flipped frame shows other stars.
    merge("-o part.png --depth 8 --crop 11,7,100,110 --dark darks --bias biases")
    picture = lpdip.io.imread("part.png")
    assert picture.shape == (110, 100, 3) and "stretched" in capsys.readouterr().out
    assert 15 < np.median(picture) < 70 and picture[30 - 7, 24 - 11].min() > 200


def test_a_hot_pixel_of_still_mono_frames_is_filled_in_and_a_gap_in_all_stays():
    frames = np.float32(np.random.default_rng(0).normal(SKY, 5, (4, 64, 64)))
    frames[:, 20, 20], frames[:, 40:44, 40:44], frames[0, :5] = 9000, np.nan, np.nan
    Path("mono").mkdir()
    for n, frame in enumerate(frames):
        fits.writeto(f"mono/{n}.fits", frame)
    assert main(["merge", "mono", "-o", "out.fits", "--strength", "0"]) == 0
    image = fits.getdata("out.fits")
    assert np.isnan(image).sum() == 16 and image[20, 20] == pytest.approx(SKY, abs=10)
