"""The memory and the cores that this process may use, within any container's limits."""

import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

PROC = Path("/proc")
CGROUPS = Path("/sys/fs/cgroup")

# The files of a control group's limit and usage, and its line of reclaimable cache: version 2, 1.
MEMORY_FILES = [
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
]
NO_LIMIT = 2**62  # version 1 says so with a number above this


def free_bytes() -> int:
    """What can be allocated without swapping or being killed."""
    import psutil  # which knows nothing of control groups

    free = psutil.virtual_memory().available
    for group, limit_file, usage_file, cache_line in _memory_limits():
        limit, usage = _numbers(group / limit_file), _numbers(group / usage_file)
        if limit and usage:
            cache = _numbers(group / "memory.stat", cache_line)
            free = min(free, limit[0] - usage[0] + sum(cache))
    if hasattr(psutil, "RLIMIT_AS"):  # ulimit -v
        process = psutil.Process()
        if (address_space := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free = min(free, address_space - process.memory_info().vms)
    return max(free, 0)


def thread_count() -> int:
    """NUMBA_NUM_THREADS, or else the cores that this process may use."""
    if (asked := os.environ.get("NUMBA_NUM_THREADS", "").strip()).isdecimal():
        return max(int(asked), 1)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, core_quota())


@functools.cache
def core_quota() -> int:
    """The cores' worth of time that a container allows. More threads would only be throttled."""
    cores = sys.maxsize
    for group in _control_groups("cpu"):
        files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        share = [number for file in files for number in _numbers(group / file)]
        if len(share) == 2:  # a quota and its period; no limit reads "max" or -1
            cores = min(cores, math.ceil(share[0] / share[1]))
    return cores


@functools.cache
def _memory_limits() -> list[tuple[Path, str, str, str]]:
    """The groups that have one, with their `MEMORY_FILES`."""
    return [
        (group, *files)
        for group in _control_groups("memory")
        for files in MEMORY_FILES
        if any(limit < NO_LIMIT for limit in _numbers(group / files[0]))
    ]


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, whose limits all apply."""
    for line in _lines(PROC / "self/cgroup"):
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (CGROUPS / controllers / folder for folder in (group, *group.parents))


def _numbers(file: Path, label: str = "") -> list[int]:
    lines = [line for line in _lines(file) if line.startswith(label)]
    return [int(word) for line in lines for word in line.split() if word.isdigit()]


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text().splitlines()
    except OSError:
        return []
