"""`denoise` and `learn` smooth space, and nothing else."""

import json
import tracemalloc
from unittest import mock

import numpy as np
import pytest
import tifffile

from lpdip import Pretrained, denoise_tvp, learn_tvp
from lpdip.io import imread, imwrite

GIVEN = "--alpha 8 -p 2 --device cpu"
VOXEL = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 1.5}
OME = {"ome": True, "metadata": VOXEL}
IMAGEJ = {"imagej": True, "resolution": (2, 2), "metadata": {"spacing": 1.5, "unit": "um"}}


def saved(name, axes, metadata=(), **options):
    shape = [{"Y": 8, "X": 9}.get(letter, 3) for letter in axes]
    stack = np.random.default_rng(0).normal(100, 10, shape).astype(np.float32)
    metadata = {"axes": axes, **dict(metadata)}
    tifffile.imwrite(name, stack, photometric="minisblack", metadata=metadata, **options)
    return stack


@pytest.mark.parametrize(
    ("axes", "dialect", "options", "smoothed", "spacing"),
    [
        ("TZCYX", OME, "", "ZYX", (3, 1, 1)),
        ("TZCYX", IMAGEJ, "", "ZYX", (3, 1, 1)),
        ("ZTYX", OME, "--spacing 2,1,1", "ZYX", (2, 1, 1)),
        ("ZCYX", OME, "--spacing 1,1", "YX", None),
        ("TYX", IMAGEJ, "", "YX", None),
        ("TYX", IMAGEJ, "--spacing 4,1,1", "TYX", (4, 1, 1)),
        ("CYX", {}, "", "YX", None),
        ("QYX", {}, "", "QYX", None),
        ("QYX", {}, "--spacing 2.2,1,1", "QYX", (2.2, 1, 1)),
        ("QQYX", {}, "", "YX", None),
    ],
)
def test_each_volume_is_denoised_as_if_alone(lpdip, axes, dialect, options, smoothed, spacing):
    stack = saved("a.tif", axes, **dialect)
    out = lpdip(f"denoise a.tif -o b.tif {GIVEN} {options}").out
    assert ("as a volume" in out) == (axes == "QYX" and not options)
    with tifffile.TiffFile("b.tif") as file:
        assert file.series[0].axes == axes
        last = tuple(slice(None) if letter in smoothed else -1 for letter in axes)
        expected = denoise_tvp(stack[last], 8, 2, spacing=spacing, device="cpu")
        np.testing.assert_array_equal(file.asarray()[last], expected)


def test_a_named_channel_axis_leaves_a_volume(lpdip):
    stack = saved("a.tif", "QQYX")
    lpdip(f"denoise a.tif -o b.tif {GIVEN} --channel-axis 1")
    expected = denoise_tvp(stack, 8, 2, channel_axis=1, device="cpu")
    np.testing.assert_array_equal(tifffile.imread("b.tif"), expected)


@pytest.mark.parametrize("ome", [True, False])
def test_wells_keep_their_levels_and_sizes(lpdip, ome):
    wells = [np.full((8, side), level, np.uint16) for side, level in ((8, 100), (8, 3000), (9, 7))]
    with tifffile.TiffWriter("a.tif", ome=ome) as writer:
        for well in wells:
            writer.write(well)
    assert not lpdip("denoise a.tif -o b.tif --alpha 100 --device cpu").err
    with tifffile.TiffFile("b.tif") as file:
        assert [series.asarray().tolist() for series in file.series] == [x.tolist() for x in wells]


def test_each_channel_gets_its_own_strength(lpdip):
    channels = np.random.default_rng(0).normal(0, [[[1]], [[50]]], (2, 24, 24)).astype(np.float32)
    tifffile.imwrite("a.tif", channels, imagej=True, metadata={"axes": "CYX"})
    words = lpdip("denoise a.tif -o b.tif -p 2 --device cpu").out.replace(",", "").split()
    assert float(words[6]) > 10 * float(words[2])


def test_learn_sees_the_parts_that_denoise_does(lpdip):
    stack = saved("noisy.tif", "TYX", VOXEL | {"PhysicalSizeY": 1}, ome=True)
    clean = 100 + (stack - 100) * (np.arange(9) > 4)
    np.save("clean.npy", clean)
    found = json.loads(lpdip("learn noisy.tif clean.npy -p 2 --json --device cpu").out)
    fit = learn_tvp(list(stack), list(clean), p=2, spacing=(2, 1), device="cpu")
    assert (found["alpha"], found["error"]) == (fit.alpha, fit.error)


def test_a_scan_of_one_bit_stays_one(lpdip):
    clean = np.pad(np.ones((12, 12), bool), 6)
    imwrite("scan.tif", clean ^ (np.arange(24 * 24).reshape(24, 24) == 50))
    lpdip("denoise scan.tif -o out.tif --alpha 0.5 --device cpu")
    np.testing.assert_array_equal(imread("out.tif"), clean, strict=True)


def test_a_stack_needs_little_more_memory_than_itself_and_its_result(lpdip):
    stack = np.random.default_rng(0).normal(1000, 30, (128, 128, 128)).astype(np.uint16)
    np.save("a.npy", stack)
    command = "denoise a.npy -o b.npy -f --sigma 0 --spacing 1,1,1 --method pretrained --tile 24"
    with mock.patch.object(Pretrained, "prepare", lambda *_: lambda tile, *_: tile.readings):
        lpdip(command)  # loads the kernels
        tracemalloc.start()
        lpdip(command)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    np.testing.assert_allclose(np.load("b.npy"), stack, rtol=1e-6)
    assert peak < stack.nbytes + 1.8 * 4 * stack.size
