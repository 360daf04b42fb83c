"""The limits on memory and cores, from made-up system files."""

import sys
from types import SimpleNamespace

import psutil
import pytest

from lpdip_kernels import machine

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such files")

VERSION_2 = {
    "proc/self/cgroup": "0::/job/step\n",
    "groups/job/step/memory.max": "max\n",
    "groups/job/step/memory.current": "100\n",
    "groups/job/step/cpu.max": "max 100000\n",
    "groups/job/memory.max": "5000\n",
    "groups/job/memory.current": "3000\n",
    "groups/job/memory.stat": "active_file 7\ninactive_file 500\n",
    "groups/job/cpu.max": "250000 100000\n",
}
# Inside a container, the group's own folder is mounted as the root.
VERSION_1 = {
    "proc/self/cgroup": "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/\n",
    "groups/memory/memory.limit_in_bytes": "4000\n",
    "groups/memory/memory.usage_in_bytes": "1000\n",
    "groups/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 200\n",
    "groups/cpu,cpuacct/cpu.cfs_quota_us": "50000\n",
    "groups/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
}


@pytest.mark.parametrize(
    ("files", "free", "cores"),
    [
        ({}, 8192, sys.maxsize),
        (VERSION_2, 2500, 3),
        (VERSION_1, 3200, 1),
        (VERSION_1 | {"groups/cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}, 3200, sys.maxsize),
    ],
)
def test_the_tightest_limit_holds(tmp_path, monkeypatch, files, free, cores):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=8192))
    monkeypatch.setattr(machine, "PROC", tmp_path / "proc")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path / "groups")
    monkeypatch.setattr(machine, "_memory_limits", machine._memory_limits.__wrapped__)
    assert (machine.free_bytes(), machine.core_quota.__wrapped__()) == (free, cores)


def test_a_system_without_these_files(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "PROC", tmp_path)
    monkeypatch.setattr(machine, "_memory_limits", machine._memory_limits.__wrapped__)
    assert machine.free_bytes() > 2**28


@pytest.mark.skipif(sys.platform != "linux", reason="ulimit -v")
def test_a_limit_on_the_address_space_holds():
    process = psutil.Process()
    soft, hard = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2**27, hard))
    try:
        assert 2**26 < machine.free_bytes() <= 2**27 + 2**22
    finally:
        process.rlimit(psutil.RLIMIT_AS, (soft, hard))
