"""The cache of compiled kernels."""

import errno
import re
from pathlib import Path
from typing import NamedTuple

import pytest
from numba.core.codegen import CPUCodegen

from lpdip.pipeline.progress import progress_bar
from lpdip_kernels import cache
from lpdip_kernels.cpu.runtime.compiler import compiled


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path / "lpdip"


def _loads(argument=4):
    """Whether a new copy of a kernel, as in a new process, comes from the cache."""
    kernel = compiled(lambda x: 3 * x)
    assert kernel(argument) == 3 * argument
    return bool(kernel.stats.cache_hits)


def test_each_signature_is_compiled_once():
    assert [_loads(), _loads(0.5), _loads(), _loads(0.5)] == [False, False, True, True]


def test_the_folder_is_the_users_own(monkeypatch, tmp_path):
    monkeypatch.delenv("NUMBA_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert cache.folder().is_relative_to(Path.home())


@pytest.mark.parametrize(
    "damage",
    [
        lambda code: b"",
        lambda code: code[:-1],
        lambda code: code[:999] + bytes([code[999] ^ 1]) + code[1000:],
    ],
    ids=["empty", "cut short", "one bit"],
)
def test_a_damaged_entry_is_replaced(folder, damage):
    _loads()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [_loads(), _loads()] == [False, True]


def test_an_entry_under_another_name_is_not_trusted(folder):
    cache.save("one", b"code")
    (folder / "other").write_bytes((folder / "one").read_bytes())
    assert (cache.load("one"), cache.load("other")) == (b"code", None)


def test_a_kernel_compiles_with_nowhere_to_keep_it(folder):
    folder.write_text("a file is in the folder's way")
    assert [_loads(), _loads()] == [False, False]


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    def fill(path, _):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill)
    assert not _loads()
    assert not list(folder.iterdir())


def test_another_processor_does_not_get_this_ones_code(monkeypatch):
    _loads()
    real = CPUCodegen.magic_tuple
    monkeypatch.setattr(CPUCodegen, "magic_tuple", lambda self: (*real(self)[:2], "-avx2"))
    assert not _loads()


def test_reordered_fields_are_compiled_afresh():
    for fields, expected in [("ab", 1), ("ba", 2)]:
        pair = NamedTuple("Pair", [(name, int) for name in fields])
        assert compiled(lambda pair: pair.a)(pair(1, 2)) == expected


def test_a_progress_bar_counts_the_kernels_that_compile(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    with progress_bar("A job"):
        assert [_loads(), _loads(0.5), _loads()] == [False, False, True]
    drawn = capsys.readouterr().err
    assert re.findall(r"compiling kernel (\d+)", drawn) == ["1", "2"]
    assert "compiling" not in drawn.split("\r")[-1]
