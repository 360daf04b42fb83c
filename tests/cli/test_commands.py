import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import lpdip as library
from lpdip import CFA, metrics
from lpdip.cli.demo import interpolate
from lpdip.cli.options import ArrayChoice
from lpdip.io import Metadata, imread, imwrite, read_picture
from tests.reference.cameras import XTRANS, centres, patches, write_dng

QUICK = "--method tvp --device cpu"


def noisy(image, sigma=10):
    return np.rint(image + np.random.default_rng(0).normal(0, sigma, image.shape)).clip(0, 255)


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_ends_a_command_quietly(unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    settings = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    with open(writer, "w") as closed:
        line = [sys.executable, "-m", "lpdip", "info"]
        ended = subprocess.run(line, stdout=closed, stderr=subprocess.PIPE, env=settings)
    assert (ended.returncode, ended.stderr) == (141, b"")


def test_closed_streams_and_unprintable_names_fail_no_job(lpdip, monkeypatch):
    np.save("李.npy", np.eye(4))
    shown = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", shown)
    monkeypatch.setattr(sys, "stderr", None)
    lpdip("denoise 李.npy -o out --alpha 0")
    sys.stderr.close()
    assert rb"\u674e.npy" in shown.buffer.getvalue()


def test_help_loads_nothing_heavy_and_the_commands_load_no_codec():
    code = """if True:
        import sys, lpdip.cli
        lpdip.cli.parse(["info"])
        assert "numpy" not in sys.modules
        import lpdip.cli.demosaic, lpdip.cli.learn, lpdip.cli.train
        assert not {"imagecodecs", "rawpy", "astropy", "distributed"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)
    shown = subprocess.run([sys.executable, "-m", "lpdip"], capture_output=True, text=True)
    assert "demosaic" in shown.stdout


@pytest.mark.parametrize("command", ["demo", "demosaic", "denoise", "learn", "mosaic", "train"])
def test_each_command_has_help(lpdip, command):
    assert "--seed" in lpdip(f"{command} --help").out


def test_info_lists_versions_and_devices(lpdip):
    out = lpdip("info").out
    assert np.__version__ in out and "cpu" in out and "cuda" in out


@pytest.mark.parametrize("raw", ["raw.npy", "raw.tif"])
@pytest.mark.parametrize("cfa", ["grbg", "random2"])
def test_mosaic_demosaic_and_score_make_a_round_trip(lpdip, photo, raw, cfa):
    lpdip(f"mosaic photo.png -o {raw} --cfa {cfa} --sigma 10 --seed 3")
    assert not lpdip(f"demosaic {raw} -o out.png --cfa {cfa} {QUICK}").err
    scores = json.loads(lpdip("score out.png photo.png --json").out)
    assert scores["cpsnr"] == pytest.approx(metrics.cpsnr(imread("out.png"), photo))
    assert scores["cpsnr"] > 33 and len(scores["psnr"]) == 3


@pytest.mark.parametrize("sigma", ["9,6,7", "9 6 7", "9, 6, 7", "18/2,6,7"])
def test_mosaic_is_the_librarys_and_seeded(lpdip, photo, sigma):
    lpdip(f"mosaic photo.png --sigma {sigma} -o raw.npy --cfa xtrans")
    expected = library.mosaic(photo, "xtrans", sigma=(9, 6, 7), rng=0)
    np.testing.assert_array_equal(np.load("raw.npy"), expected)


def test_a_clear_filter_is_not_clipped_by_an_8_bit_input(lpdip, photo):
    lpdip("mosaic photo.png -o raw.png --cfa RGBW")
    np.testing.assert_array_equal(imread("raw.png"), library.mosaic(photo, "RGBW"))


@pytest.mark.parametrize("raw", ["raw.png", "raw.pgm", "raw.tif --depth 16"])
@pytest.mark.parametrize("cfa", ["kodak-rgbw", "CY/YM"])
def test_integer_readings_above_white_come_back_at_their_brightness(lpdip, photo, raw, cfa):
    lpdip(f"mosaic photo.png -o {raw} --cfa {cfa} --sigma 2")
    lpdip(f"demosaic {raw.split()[0]} -o out.png --cfa {cfa} --sigma 2 {QUICK}")
    assert metrics.cpsnr(imread("out.png"), photo) > 30


def test_demosaic_is_the_librarys(lpdip, night):
    lpdip(f"demosaic night/a.tif -o out.npy --cfa RGGB --sigma 8 --gain 0.1 {QUICK}")
    noise = library.Noise(8, 0.1)
    expected = library.demosaic(imread("night/a.tif"), "RGGB", "tvp", noise, rng=0, device="cpu")
    np.testing.assert_array_equal(np.load("out.npy"), expected)


def test_a_step_edge_does_not_wrap_around(lpdip, photo):
    imwrite("raw.png", np.uint16([0, 65535]).repeat(16)[None].repeat(16, 0))
    lpdip(f"demosaic raw.png -o out.png --cfa RGGB --sigma 0 {QUICK}")
    result = imread("out.png")
    assert result[:, :15].max() < 20000 and result[:, 17:].min() > 45000


def test_a_dark_dump_with_black_levels_by_site_averages_zero(lpdip):
    dark = np.tile([[510, 512], [514, 516]], (20, 24)) + noisy(np.full((40, 48), 99), 2) - 99
    dark.astype("<u2").tofile("dark.bin")
    lpdip(f"demosaic dark.bin --size 48x40 --black 510 512 514 516 --cfa RGGB -o out.tif {QUICK}")
    sites = imread("out.tif").reshape(20, 2, 24, 2, 3).mean(axis=(0, 2))
    np.testing.assert_allclose(sites, 0, atol=0.3)


@pytest.mark.parametrize("pattern", ["GB/RG", XTRANS, "GM/YC"])
def test_a_noisy_camera_file_needs_no_options(lpdip, pattern):
    pytest.importorskip("rawpy")
    write_dng("a.DNG", patches(), pattern, noise=20)
    lpdip("demosaic a.DNG -o out.tif --linear --device cpu")
    np.testing.assert_allclose(centres(imread("out.tif")), centres(patches()), atol=0.015)
    Path("a.DNG").write_bytes(Path("a.DNG").read_bytes()[:-2000])
    assert lpdip(f"demosaic a.DNG -o cut.tif {QUICK}", status=2).err.count("\n") == 1


def test_a_fits_frame_keeps_its_sky_and_a_stars_flux(lpdip):
    fits = pytest.importorskip("astropy.io.fits")
    y, x = np.indices((64, 64)) - 31.7
    star = 5000 * np.exp(-(x**2 + y**2) / 8)[..., None] * (0.7, 1, 0.5)
    raw = library.mosaic(star + 200, "GRBG", library.Noise(20, 2), rng=0)
    fits.writeto("a.fit", np.rint(raw).astype(np.uint16), fits.Header({"BAYERPAT": "GRBG"}))
    lpdip("demosaic a.fit -o out --device cpu")
    result = imread("out/a.fit")
    sky = result[np.hypot(y, x) > 12].mean(axis=0)
    np.testing.assert_allclose(sky, 200, rtol=0.01)
    np.testing.assert_allclose((result - sky).sum(axis=(0, 1)), star.sum(axis=(0, 1)), rtol=0.03)
    assert "lpdip demosaic" in lpdip("denoise a.fit -o b.fit", status=2).err


@pytest.mark.parametrize(
    "text",
    [
        "GR\nGB\nRG\nBG\n",
        "\ufeff# Lukac\r\ng, r\r\n\r\ng, b\r\nr, g\r\nb, g",
        '"G";"R"\n"G";"B"\n"R";"G"\n"B";"G"\n;\n',
        "sep=;\nG;R\nG;B\nR;G\nB;G\n",
        "GR/GB/RG/BG\n",
        "lukac",
    ],
)
def test_an_array_is_read_from_text_as_people_save_it(tmp_path, text):
    (tmp_path / "cfa.txt").write_bytes(text.encode())
    assert ArrayChoice.parse(str(tmp_path / "cfa.txt")).cfa == CFA("lukac")


def test_an_array_is_read_from_responses_or_a_picture(tmp_path, photo):
    weights = CFA("RYYB").weights((2, 2))
    for name, values in (("cfa.npy", weights), ("cfa.png", (255 * weights).astype(np.uint8))):
        imwrite(tmp_path / name, values)
        assert ArrayChoice.parse(str(tmp_path / name)).cfa == CFA("RYYB")


@pytest.mark.parametrize("channels", [[1], [1, 3], [0, 1, 2, 3]])
@pytest.mark.parametrize(
    ("option", "remark"),
    [("", "measured sigma"), ("--method tvp", "measured sigma"), ("-p 2", "alpha")],
)
def test_denoise_needs_no_options_and_leaves_alpha_alone(lpdip, photo, channels, option, remark):
    alpha = np.random.default_rng(1).integers(256, size=(40, 48, 1))
    image = np.dstack([noisy(photo), alpha])[..., channels].astype(np.uint8)
    imwrite("noisy.png", image)
    assert remark in lpdip(f"denoise noisy.png -o out.png --device cpu {option}").out
    result, colours = np.atleast_3d(imread("out.png")), [c for c in channels if c < 3]
    assert result.dtype == np.uint8
    assert metrics.cpsnr(result[..., : len(colours)], photo[..., colours]) > 35
    np.testing.assert_array_equal(result[..., len(colours) :], image[..., len(colours) :])


def test_denoise_turns_a_photograph_upright_and_keeps_its_camera(lpdip, photo):
    from PIL import Image

    exif = Image.Exif()
    exif[274], exif[272] = 6, "Pinhole"
    Image.fromarray(photo).save("a.jpg", exif=exif)
    lpdip("denoise a.jpg -o out.png --alpha 0 --device cpu")
    result = read_picture("out.png")
    np.testing.assert_array_equal(result.pixels, imread("a.jpg"))
    assert result.size == (48, 40) and result.metadata.exif == {"Model": "Pinhole"}
    assert result.metadata.orientation == Metadata().orientation


def test_learn_is_the_librarys_even_with_a_clean_image_of_another_depth(lpdip, photo):
    pytest.importorskip("matplotlib")
    clean, image = photo[..., 1], noisy(photo[..., 1]).astype(np.uint8)
    imwrite("noisy.png", image)
    imwrite("clean.png", clean * np.uint16(257))
    found = json.loads(lpdip("learn noisy.png clean.png -p 2 --json --plot a.svg --device cpu").out)
    fit = library.learn_tvp(image, clean, p=2, device="cpu")
    assert (found["alpha"], found["error"]) == pytest.approx((fit.alpha, fit.error), rel=0.01)
    assert "<svg" in Path("a.svg").read_text()


def test_score_compares_across_depths_and_writes_strict_json(lpdip, photo):
    imwrite("deep.png", photo * np.uint16(257))
    imwrite("unit.npy", (photo + 1.0) / 255)
    imwrite("counts.npy", photo + 1.0)
    assert json.loads(lpdip("score photo.png photo.png --json").out)["cpsnr"] == "Infinity"
    for image, reference in (("unit.npy", "deep.png"), ("counts.npy", "photo.png")):
        scores = json.loads(lpdip(f"score {image} {reference} --json").out)
        assert scores["cpsnr"] == pytest.approx(20 * np.log10(255), abs=1e-3)
    assert "fsimc" in lpdip("score deep.png photo.png").out


def test_a_level_meant_for_the_unit_range_is_pointed_out(lpdip, photo):
    assert "give 12.75" in lpdip("mosaic photo.png -o a.npy --cfa RGGB --sigma 0.05").err


def test_the_demo_beats_interpolation_and_keeps_earlier_comparisons(lpdip, photo):
    Path("lpdip-demo.png").write_text("mine")
    lines = lpdip(f"demo photo.png {QUICK}").out.splitlines()
    plain, ours = (float(line.split()[2]) for line in lines if "CPSNR" in line)
    assert ours > plain + 3
    assert Path("lpdip-demo.png").read_text() == "mine" and imread("lpdip-demo-2.png").ndim == 3


def test_trained_weights_serve_demosaic(lpdip, photo):
    Path("photos/deep").mkdir(parents=True)
    for name in ("a.png", "b.webp", "deep/c.tif"):
        imwrite(f"photos/{name}", np.tile(photo, (3, 3, 1)))
    imwrite("photos/grey.png", photo[..., 0])
    run = lpdip("train photos -o mine.npz --steps 2 --batch 1 --patch 16 --device cpu")
    assert "2 steps" in run.out and "left out: photos/grey.png" in run.err
    lpdip(
        "demosaic photos/grey.png -o out.npy --cfa RGGB --sigma 5 --weights mine.npz --device cpu"
    )
    method = library.Pretrained("mine.npz")
    expected = library.demosaic(photo[..., 0], "RGGB", method, 5, rng=0, device="cpu")
    np.testing.assert_array_equal(np.load("out.npy"), expected)


def test_the_demos_baseline_is_bilinear():
    raw, masks = np.random.default_rng(0).random((8, 8)), CFA("RGGB").weights((8, 8))
    tent, cross = (
        np.outer([1, 2, 1], [1, 2, 1]) / 4,
        np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4,
    )
    planes = [
        ndimage.convolve(raw * masks[..., channel], kernel, mode="mirror")
        for channel, kernel in enumerate((tent, cross, tent))
    ]
    np.testing.assert_allclose(interpolate(raw, CFA("RGGB")), np.dstack(planes), atol=0.002)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("demosaic photo.png -o out.png --cfa RGGB", "lpdip mosaic"),
        ("demosaic night/a.tif -o out.png", "--cfa"),
        ("demosaic night/a.tif -o out.png --cfa BG", "OpenCV"),
        ("demosaic night/a.tif -o out.png --cfa nope", "unknown"),
        ("demosaic night/a.tif -o out.png --cfa gone.txt", "gone.txt: no such file"),
        ("demosaic night/a.tif -o out.png --cfa RGGB --method best", "one of"),
        ("demosaic night/a.tif -o out.png --cfa RGGB --method vdip --weights a", "--weights"),
        ("demosaic night/a.tif -o out.png --cfa RGGB --weights gone.npz", "gone.npz"),
        ("demosaic night/a.tif -o out.png --cfa RGGB --sigma 0,05", "decimals take a point"),
        ("demosaic night/a.tif -o out.png --cfa RGGB --sigma -1", "negative"),
        ("demosaic night/a.tif -o out.png --cfa RGGB --black 9 --white 8", "above the black"),
        ("demosaic night/a.tif -o out.png --cfa RGGB --device gpu", "device"),
        ("demosaic night/a.tif -o out.png --cfa RGGB --depth float", "cannot hold"),
        ("demosaic night/a.tif -o out.pgm --cfa RGGB", "cannot hold"),
        ("demosaic night/a.tif -o out.gif --cfa RGGB", "suffix"),
        ("demosaic night/a.tif -o out.dng --cfa RGGB", "camera raw"),
        ("demosaic night/a.tif -o gone/out.png --cfa RGGB", "does not exist"),
        ("demosaic night/a.tif -o photo.png --cfa RGGB", "--overwrite"),
        ("demosaic night/a.tif -o night/../night/a.tif --cfa RGGB -f", "is an input"),
        ("demosaic night -o out.png --cfa RGGB", "need a folder"),
        ("demosaic gone.CR2 -o out.tif", "gone.CR2: no such file"),
        ("denoise photo.png --output=", "empty"),
        ("denoise photo.png -o out.png --spacing 1,1,1", "at most 2"),
        ("mosaic photo.png -o out.png --cfa RGBW --depth 8", "does not fit 8 bits"),
        ("demosaic night/a.tif -o out.png --cfa RGGB --gain 1e60", "at most"),
        ("denoise photo.png -o out.png -p 0.5", "from 1"),
        ("denoise photo.png -o out.png --channel-axis last", "--channel-axis"),
        ("denoise inf.npy -o out.npy -p 2", "inf at (0, 1)"),
        ("learn photo.png night/a.tif", "shape"),
        ("mosaic night/a.tif -o out.npy --cfa RGGB", "not one colour image"),
        ("mosaic photo.png -o photo.png --cfa RGGB -f", "is an input"),
        ("score photo.png night/a.tif", "shape"),
        ("train night -o weights.bin", ".npz"),
        ("train gone -o weights.npz", "not a folder"),
        ("denoise photo.png -o out.png --method vdip --alpha 3", "--alpha is for the method tvp"),
        ("denoise photo.png -o out.png --alpha 3 --strength 0.5", "--strength does not apply"),
        ("demo --method tvp --best", "--best does not apply"),
        ("sharpen photo.png", "invalid choice"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(lpdip, night, line, cause):
    np.save("inf.npy", [[0, np.inf]])

    def everything():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = everything()
    err = lpdip(line, status=2).err
    assert cause in err and err.count("\n") == 1
    assert everything() == before


def test_the_default_method_loads_none_of_scipys_slow_modules():
    code = "import sys, lpdip.cli.denoise, lpdip.methods.pretrained; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    slow = {f"scipy.{name}" for name in ("ndimage", "special", "interpolate", "fft")}
    assert not slow & set(loaded)
