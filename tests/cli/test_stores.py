"""OME-Zarr through the commands. The stores are written and read with zarr alone."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

from lpdip import denoise
from lpdip.cli import stores
from lpdip.io import read_picture
from lpdip.pipeline import blocks, sampling

zarr = pytest.importorskip("zarr")

AXES = [{"name": "t", "type": "time", "unit": "millisecond"}, {"name": "c", "type": "channel"}]
AXES += [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
SCALE, SHIFT = [500.0, 1.0, 400.0, 100.0, 100.0], [0.0, 0.0, 0.0, 7000.0, 9000.0]
OMERO = {"channels": [{"label": "DAPI", "color": "0000FF"}, {"label": "GFP", "color": "00FF00"}]}


def counts(*shape):
    rows, columns = np.indices(shape[-2:])
    scene = 500 + 200 * np.sin(rows / 5) * np.cos(columns / 7)
    return np.random.default_rng(0).normal(scene, 20, shape).astype(np.uint16)


def write_store(name, pixels, version="0.4"):
    group = zarr.open_group(name, mode="w", zarr_format=2 if version == "0.4" else 3)
    group.create_array("s0", data=pixels, chunks=(1, 1, 2, 50, 50))
    steps = [{"type": "scale", "scale": SCALE}, {"type": "translation", "translation": SHIFT}]
    scales = {"axes": AXES, "datasets": [{"path": "s0", "coordinateTransformations": steps}]}
    if version == "0.4":
        group.attrs.update(multiscales=[scales | {"version": version}], omero=OMERO)
    else:
        group.attrs["ome"] = {"version": version, "multiscales": [scales], "omero": OMERO}
    return pixels


def read_store(name):
    """The pixels, the description, and the scale and translation."""
    group = zarr.open_group(name, mode="r")
    ome = group.attrs.get("ome", group.attrs)
    level = ome["multiscales"][0]["datasets"][0]
    return (
        group[level["path"]][...],
        ome,
        [x[x["type"]] for x in level["coordinateTransformations"]],
    )


@pytest.fixture
def small_blocks(monkeypatch):
    for module in (blocks, sampling):
        monkeypatch.setattr(module, "BLOCK_VALUES", 2**16)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_a_store_keeps_its_description_and_gives_the_result_of_an_array(lpdip, version):
    pixels = write_store("in.ome.zarr", counts(2, 2, 3, 24, 32), version)
    lpdip("denoise in.ome.zarr/ -o out.ome.zarr/")
    found, ome, steps = read_store("out.ome.zarr")
    assert (ome["multiscales"][0]["axes"], ome["omero"], steps) == (AXES, OMERO, [SCALE, SHIFT])
    assert ome.get("version") == (None if version == "0.4" else version)
    expected = denoise(pixels[1, 0], spacing=(4, 1, 1)).round().astype(np.uint16)
    np.testing.assert_array_equal(found[1, 0], expected, strict=True)
    assert sorted(path.name for path in Path().iterdir()) == ["in.ome.zarr", "out.ome.zarr"]


def test_axes_voxels_and_names_go_to_a_tiff_and_back(lpdip):
    pixels = write_store("in.zarr", counts(2, 2, 3, 24, 32))
    lpdip("denoise in.zarr -o a.ome.tif --alpha 0")
    np.testing.assert_array_equal(tifffile.imread("a.ome.tif"), pixels.swapaxes(1, 2))
    lpdip("denoise a.ome.tif -o results --format ome.zarr --alpha 0")
    found, ome, steps = read_store("results/a.ome.zarr")
    np.testing.assert_array_equal(found, pixels, strict=True)
    assert steps[0] == pytest.approx([0.5, 1, 0.4, 0.1, 0.1])
    assert [channel["label"] for channel in ome["omero"]["channels"]] == ["DAPI", "GFP"]
    assert ome["multiscales"][0]["axes"][-1]["unit"] == "micrometer"


def test_a_crop_reads_only_its_part_and_keeps_its_place(lpdip):
    pixels = write_store("in.zarr", counts(1, 2, 1, 60, 100))
    Path("in.zarr/s0/0.0.0.0.0").write_text("damaged")
    lpdip("denoise in.zarr -o out.zarr --crop 60,5,30,20 --alpha 0")
    found, _, steps = read_store("out.zarr")
    np.testing.assert_array_equal(found, pixels[..., 5:25, 60:90])
    assert steps == [SCALE, [0, 0, 0, 7500, 15000]]
    (line,) = lpdip("denoise in.zarr -o whole.zarr", status=2).err.splitlines()
    assert "in.zarr is truncated, corrupt" in line and not Path("whole.zarr").exists()


def test_an_enlarged_store_keeps_its_place_and_its_gaps(lpdip):
    pixels = np.full((1, 2, 1, 12, 14), 100, np.float32)
    pixels[..., 3:5, 4:9] = np.nan
    write_store("in.zarr", pixels)
    lpdip("restore in.zarr -o out.zarr --enlarge 2 --method tvp --sigma 1 --gain 0")
    found, _, steps = read_store("out.zarr")
    np.testing.assert_allclose(found, pixels.repeat(2, 3).repeat(2, 4), atol=0.1)
    assert steps == [[500, 1, 400, 50, 50], [0, 0, 0, 6975, 8975]]


def test_a_stopped_run_is_marked_and_resumes_to_the_same_result(lpdip, small_blocks, monkeypatch):
    write_store("in.zarr", counts(1, 2, 1, 260, 280))
    lpdip("denoise in.zarr -o whole.zarr")
    store, written = stores.Result.__setitem__, []

    def stop_at_the_sixth(result, key, values):
        written.append(key)
        if len(written) == 6:
            raise KeyboardInterrupt
        store(result, key, values)

    monkeypatch.setattr(stores.Result, "__setitem__", stop_at_the_sixth)
    lpdip("denoise in.zarr -o out.zarr", status=130)
    assert not Path("out.zarr").exists()
    with pytest.raises(ValueError, match="not one finished image"):
        read_picture("out.unfinished.zarr")
    shutil.copytree("out.unfinished.zarr", "other.unfinished.zarr")

    assert "resumed after 5 block" in lpdip("denoise in.zarr -o out.zarr").out
    np.testing.assert_array_equal(read_store("out.zarr")[0], read_store("whole.zarr")[0])
    assert len(written) == 1 + 2 * len(
        set(map(repr, written))
    )  # Each was made once, but the sixth.
    assert "resumed" not in lpdip("denoise in.zarr -o other.zarr --strength 0").out
    np.testing.assert_array_equal(read_store("other.zarr")[0], read_store("in.zarr")[0])


def test_a_cluster_makes_the_blocks(lpdip, small_blocks):
    distributed = pytest.importorskip("distributed")
    write_store("in.zarr", counts(1, 1, 1, 260, 280))
    lpdip("denoise in.zarr -o here.zarr")
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **settings) as workers:
        lpdip(f"denoise in.zarr -o there.zarr --scheduler {workers.scheduler_address}")
        assert any("on_worker" in name for name in workers.scheduler.task_prefixes)
    np.testing.assert_array_equal(read_store("there.zarr")[0], read_store("here.zarr")[0])


def test_a_folder_of_stores_is_not_done_twice(lpdip):
    write_store("night/a.zarr", counts(1, 1, 1, 16, 16))
    assert "1 written" in lpdip("denoise night -o out").out
    assert "1 already done" in lpdip("denoise night -o out").out
    zarr.open_array("night/a.zarr/s0")[0, 0, 0, 0, 0] = 1
    assert "give --overwrite" in lpdip("denoise night -o out", status=2).err
    assert "1 written" in lpdip("denoise night -o out --overwrite").out


def test_a_plate_is_named_and_never_replaced_by_its_own_well(lpdip):
    zarr.open_group("plate.zarr", mode="w", zarr_format=2).attrs["plate"] = {}
    write_store("plate.zarr/A/1/0", counts(1, 1, 1, 16, 16))
    assert "name one" in lpdip("denoise plate.zarr -o out.zarr", status=2).err
    assert "is an input" in lpdip("denoise plate.zarr/A/1/0 -f -o plate.zarr", status=2).err
    lpdip("denoise plate.zarr/A/1/0 -o out")
    assert read_store("out/0.zarr")[0].shape == (1, 1, 1, 16, 16)


def test_another_version_is_named(lpdip):
    write_store("in.zarr", counts(1, 1, 1, 16, 16), "0.6")
    assert "is OME-Zarr 0.6" in lpdip("denoise in.zarr -o out.zarr", status=2).err


def test_peaks_that_outgrow_a_stores_type_are_kept(lpdip):
    pixels = np.full((1, 1, 1, 24, 28), 2000, np.uint16)
    pixels[..., 10:13, 10:13] = 60000
    write_store("in.zarr", pixels)
    lpdip("restore in.zarr -o out.zarr --blur 1.5 --method rl --sigma 1 --gain 0")
    assert read_store("out.zarr")[0].max() > 70000


def test_an_empty_time_point_of_a_store_stays_empty(lpdip):
    pixels = np.float32(counts(2, 1, 1, 24, 28))
    pixels[0] = np.nan
    write_store("in.zarr", pixels)
    lpdip("denoise in.zarr -o out.zarr")
    found = read_store("out.zarr")[0]
    assert np.isnan(found[0]).all() and np.isfinite(found[1]).all()
