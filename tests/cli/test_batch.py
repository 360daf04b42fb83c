import contextlib
import errno
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from lpdip.cli.task import FileTask
from lpdip.io import imread, imwrite

OPTIONS = "--cfa RGGB --sigma 8 --method tvp --device cpu"


def names(folder):
    return sorted(os.listdir(folder))


def test_a_bad_file_does_not_stop_the_rest(lpdip, night):
    (night / "b.tif").write_bytes(b"II*\0broken")
    for ignored in ("._a.tif", "a.jpg", "notes.txt"):
        (night / ignored).write_text("not a mosaic")
    run = lpdip(f"demosaic night -o new/out {OPTIONS}", status=1)
    assert names("new/out") == ["a.tif", "c.tif"]
    assert run.err.count("\n") == 1 and "b.tif is truncated" in run.err
    assert "2 written, 0 already done, 1 failed" in run.out


@pytest.mark.parametrize("kind", ["tif", "PNG", ".jpg", "webp", "ppm", "fits", "fit.gz", "npy"])
def test_a_rerun_does_only_what_is_left(lpdip, night, kind):
    lpdip(f"demosaic night/a.tif night/b.tif -o out --format {kind} {OPTIONS}")
    written = {path: path.stat().st_mtime_ns for path in Path("out").iterdir()}
    assert "1 written, 2 already" in lpdip(f"demosaic night -o out --format {kind} {OPTIONS}").out
    assert written == {path: path.stat().st_mtime_ns for path in written}
    assert (
        "3 failed"
        in lpdip(f"demosaic night -o out --format {kind} {OPTIONS} --sigma 2", status=2).out
    )
    assert all(imread(path).shape == (40, 48, 3) for path in written)


def test_a_file_of_the_same_name_is_not_taken_for_finished_work(lpdip, night):
    lpdip(f"demosaic night -o out {OPTIONS}")
    before = Path("out/a.tif").read_bytes()
    shutil.copy(night / "b.tif", night / "a.tif")
    assert "out/a.tif exists" in lpdip(f"demosaic night -o out {OPTIONS}", status=1).err
    assert Path("out/a.tif").read_bytes() == before
    lpdip(f"demosaic night -o out {OPTIONS} --overwrite")
    assert Path("out/a.tif").read_bytes() == Path("out/b.tif").read_bytes()


def test_no_image_in_a_folder_is_passed_over_without_a_word(lpdip, night):
    for name in ("d.avif", "e.AVIF", "f", "g.jpg"):
        (night / name).write_text("for another program")
    err = lpdip(f"demosaic night -o out {OPTIONS}").err
    assert "passed over" in err and "d.avif and 1 more like it, f, g.jpg" in err


def test_an_empty_name_is_not_the_current_folder(lpdip, photo):
    assert "empty" in lpdip("denoise --alpha 1 -o out.png", "", status=2).err
    Path("list.txt").write_text('""')
    assert "lists no files" in lpdip("denoise @list.txt --alpha 1 -o out", status=2).err


def test_drafts_are_as_open_to_other_accounts_as_their_folder(lpdip, photo, monkeypatch):
    modes = []
    monkeypatch.setattr(
        FileTask, "publish", lambda task: modes.append(task.draft.parent.stat().st_mode)
    )
    os.mkdir("out")
    os.chmod("out", 0o775)
    lpdip("denoise photo.png --alpha 0 -o out")
    assert modes == [os.stat("out").st_mode]


def test_a_full_disk_is_reported_by_the_outputs_name(lpdip, photo, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "out/photo.png: no space" in lpdip("denoise photo.png --alpha 0 -o out", status=2).err
    assert not names("out")


def test_two_inputs_never_share_an_output(lpdip, night):
    imwrite(night / "A.pgm", np.zeros((8, 8), np.uint8))
    err = lpdip(f"demosaic night -o out {OPTIONS} --overwrite", status=1).err
    assert err.count("process them separately") == 2 and names("out") == ["b.tif", "c.tif"]


def test_an_input_is_never_replaced_even_through_a_link(lpdip, night):
    with contextlib.suppress(OSError):
        os.symlink(night, "alias", target_is_directory=True)
    if not os.path.islink("alias"):
        pytest.skip("Windows allows links only with a privilege, and Wine makes none")
    err = lpdip(f"demosaic night -o alias {OPTIONS} --overwrite", status=2).err
    assert err.count("is an input") == 3 and imread(night / "a.tif").ndim == 2


def test_results_beside_their_inputs_are_not_inputs_of_a_rerun(lpdip, night):
    lpdip(f"demosaic night -o night --format png {OPTIONS}")
    assert "0 written, 3 already" in lpdip(f"demosaic night -o night --format png {OPTIONS}").out
    named = f"demosaic night/a.tif night/a.png -o night --format png {OPTIONS} --overwrite"
    assert "is an input" in lpdip(named, status=2).err


def test_an_oversized_input_is_refused_without_being_read(lpdip, monkeypatch):
    Path("huge.pgm").write_bytes(b"P5 100000 100000 255\n\0")
    monkeypatch.setattr("lpdip.cli.task.digest", None)
    assert "the limit is" in lpdip(f"demosaic huge.pgm -o out.tif {OPTIONS}", status=2).err


def test_a_list_is_read_as_windows_saves_it_and_patterns_are_expanded(lpdip, night):
    (night / "a.tif").rename(night / "é [1].tif")
    Path("list.txt").write_bytes('\ufeff"night/é [1].tif" \r\n\r\n# skip\r\nnight/b.tif'.encode())
    lpdip(f"demosaic @list.txt night/b* -o out {OPTIONS}")
    assert names("out") == ["b.tif", "é [1].tif"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_finished_files_and_leaves_no_partial_one(
    lpdip, night, monkeypatch, stop
):
    from lpdip.io import tiff

    def write(path, picture, write=tiff.write):
        write(path, picture)
        if names("out")[-1] == "a.tif":  # so this is the second
            signal.raise_signal(stop)

    monkeypatch.setattr(tiff, "write", write)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        assert lpdip(f"demosaic night -o out {OPTIONS}", status=130).err == "lpdip: interrupted\n"
    finally:
        signal.signal(signal.SIGINT, before)
    assert names("out") == ["a.tif"]


def test_a_terminal_gets_one_bar_for_all_the_files(lpdip, night, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    err = lpdip(f"demosaic night -o out {OPTIONS}").err
    assert "3/3 c.tif  67%" in err and "left" in err and "\n" not in err


def test_denoise_reports_its_progress_within_a_file(lpdip, photo, monkeypatch):
    shown = []
    monkeypatch.setattr("tqdm.tqdm.update", lambda bar, step: shown.append(step))
    lpdip("denoise photo.png --alpha 60 --tol 0.01 -o out.png")
    assert any(0 < share < 1 for share in shown)


def test_a_damaged_gzip_output_is_not_taken_for_finished_work(lpdip, photo, tmp_path):
    lpdip(line := "denoise photo.png -o out/ --format fits.gz --alpha 0")
    output = tmp_path / "out" / "photo.fits.gz"
    output.write_bytes(output.read_bytes()[:-100])
    assert "--overwrite" in lpdip(line, status=2).err
