"""Every public function and command, timed beside its fastest peer or the machine's limit.

    python -m bench.speed.everything                      # all of it; Linux only
    python -m bench.speed.everything tv metrics           # some groups
    python -m bench.speed.everything tv --only float64    # the cases whose names hold this text
    python -m bench.speed.everything commands --compile   # the first call, with no cached kernels

Each contender runs in a new process. "Cold" is its imports, set-up and first call on the small
input, with compiled kernels on disk. Warm times are the least of several calls. Memory is the
growth of the resident set over set-up and the first call on the large input, or a command's whole
resident set. "Lead" is the peer's time over ours, so under 1 is a loss. "Threads" is the gain on
the large input from one core to all. "Growth" is the time of ten times the input.
"""

import argparse
import contextlib
import importlib
import multiprocessing
import os
import re
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

from bench import common
from bench.speed.timings.case import Python

GROUPS = ("networks", "methods", "tv", "sensors", "metrics", "files", "commands")
THREAD_SETTINGS = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
REPEAT_SECONDS, LONG_SECONDS = 0.4, 3.0  # a call is repeated for the first, unless over the second
LEAST_THREAD_GAIN, MOST_GROWTH = 1.7, 12


def cases(group):
    return {
        case.name: case for case in importlib.import_module(f"bench.speed.timings.{group}").CASES
    }


def rivals(case):
    return case.peers or dict([case.limit])


def resident(field):
    """VmRSS or VmHWM, in MiB."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(group, name, rival, inputs, cores, repeat):
    """In a new process: a contender's cold seconds, warm seconds and MiB, for each input."""
    os.sched_setaffinity(0, cores)
    case, importing = common.timed(lambda: cases(group)[name])
    contender = case.ours if rival is None else rivals(case)[rival]
    found = []
    for arguments in inputs:
        Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
        before = resident("VmRSS")
        call, setting_up = common.timed(lambda: contender(*arguments))  # noqa: B023
        times = [common.timed(call)[1]]
        memory = resident("VmHWM") - before
        if isinstance(call, Python):
            memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        if repeat and (times[0] < LONG_SECONDS or not found):
            end = time.perf_counter() + REPEAT_SECONDS
            while len(times) < 2 or time.perf_counter() < end:
                times.append(common.timed(call)[1])
        found.append({"cold": importing + setting_up + times[0], "warm": min(times), "MiB": memory})
        del call
    return found


def apart(group, name, rival, inputs, threads=None, repeat=True, **settings):
    cores = sorted(os.sched_getaffinity(0))[:threads]
    settings |= dict.fromkeys(THREAD_SETTINGS, str(len(cores)))
    context = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, settings), ProcessPoolExecutor(1, context) as process:
        return process.submit(measure, group, name, rival, inputs, cores, repeat).result()


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def ratio(value, met):
    return f"{value:.{1 if value >= 2 else 2}f}×".join(["", ""] if met else ["**", "**"])


def timings_row(group, case, inputs):
    small, _, large = inputs
    apart(group, case.name, None, [small], repeat=False)  # compile
    ours = apart(group, case.name, None, inputs)
    theirs = {rival: apart(group, case.name, rival, [small, large]) for rival in rivals(case)}
    fastest = min(theirs, key=lambda rival: theirs[rival][-1]["warm"])
    row = [case.name, fastest if case.peers else f"*{fastest}*"]
    row.append(f"{ours[0]['cold']:.2f} ({theirs[fastest][0]['cold']:.2f})")
    for size in (0, -1):
        lead = min(each[size]["warm"] for each in theirs.values()) / ours[size]["warm"]
        row += [duration(ours[size]["warm"]), ratio(lead, lead >= 1 or not case.peers)]
    row.append(f"{ours[-1]['MiB']:.0f} ({theirs[fastest][-1]['MiB']:.0f})")
    row.append(None)
    if case.threaded:
        gain = apart(group, case.name, None, [small, large], 1)[-1]["warm"] / ours[-1]["warm"]
        row[-1] = ratio(gain, gain >= LEAST_THREAD_GAIN)
    growth = ours[2]["warm"] / ours[1]["warm"]
    return [*row, ratio(growth, growth <= MOST_GROWTH)]


def compile_row(group, case, inputs):
    first = apart(group, case.name, None, inputs, repeat=False, NUMBA_CACHE_DIR=f"{Path.cwd()}/c")
    return [case.name, f"{first[0]['cold']:.1f}"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("groups", nargs="*", default=GROUPS, help=", ".join(GROUPS))
    parser.add_argument("--only", default="", help="text that a case's name must hold")
    parser.add_argument("--compile", action="store_true", help="time the first call ever")
    options = parser.parse_args()
    header = ["Case", "Peer or *limit*", "Cold s (peer)", "Small", "Lead", "Large", "Lead"]
    header += ["MiB (peer)", "Threads", "Growth"]
    row = compile_row if options.compile else timings_row
    for group in options.groups:
        print(f"\n## {group.capitalize()}\n")
        print(common.table(["Case", "First call, s"] if options.compile else header, []))
        for case in cases(group).values():
            if options.only in case.name:
                with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                    sizes = case.sizes[:1] if options.compile else case.sizes
                    print(common.line(row(group, case, [case.inputs(size) for size in sizes])))
                    sys.stdout.flush()


if __name__ == "__main__":
    main()
