"""Check and time the CUDA back end, in one command that needs no install or network.

    python bench/gpu.py [--data DIR] [--out DIR] [--only SECTION ...]

Most checks run side by side, and then each timing runs alone. Every section has its own process
and time limit, so that a failure costs that section only and the whole ends within eight minutes.
gpu.json, gpu.md and gpu.log are rewritten after each. Photographs come from DIR, or else from
scikit-image. `--rehearse` runs everything at tiny sizes on the tests' emulator, to check the
script itself: its times mean nothing.
"""

import argparse
import concurrent.futures
import contextlib
import importlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "kernels")]

from bench import common  # noqa: E402

TOTAL_SECONDS = 470

# Each section is a function, named after its module, that yields the rows of a table.
# The numbers are time limits in seconds.
CHECKS = {
    "checks.machine": 60,
    "checks.tests": 170,
    "checks.memcheck": 120,
    "checks.racecheck": 120,
    "checks.turing": 120,
    "checks.fits": 150,
    "checks.cupy_arrays": 120,
    "network.warm_ours": 120,
    "tv.warm_tv": 120,
    "network.warm_torch": 170,
}
TIMINGS = {
    "methods.defaults": 60,
    "methods.measuring": 40,
    "network.kernels": 40,
    "network.step": 80,
    "tv.bandwidth": 30,
    "tv.solve": 40,
    "tv.learn": 40,
    "methods.methods": 60,
    "checks.large": 40,  # alone because it needs most of the memory
    "methods.paper": TOTAL_SECONDS,  # It takes whatever is left.
}


def short(section):
    return section.partition(".")[2]


def serve(section, options):
    """Run one section in this process, and add each row to its file at once."""
    from bench.gpu.tools import Setting

    module = importlib.import_module(f"bench.gpu.{section.partition('.')[0]}")
    function = getattr(module, short(section))
    setting = Setting(options.data, options.scratch, options.seconds, options.rehearse)
    with (options.scratch / f"{section}.rows").open("w", buffering=1) as rows:
        print(json.dumps(function.__doc__.splitlines()[0]), file=rows)
        for row in function(setting):
            print(json.dumps(row, default=float), file=rows)


def run(section, limit, options, scratch):
    command = [sys.executable, "-u", __file__, "--serve", section, "--scratch", scratch]
    command += ["--seconds", str(limit)]
    command += ["--data", options.data] * bool(options.data) + ["--rehearse"] * options.rehearse
    log, rows = scratch / f"{section}.log", scratch / f"{section}.rows"
    rows.touch()
    began = time.monotonic()
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        status = "failed" if process.wait(max(limit, 0)) else "ok"
    except subprocess.TimeoutExpired:
        status = "out of time"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with whatever it started
    about, *found = [json.loads(line) for line in rows.read_text().splitlines()] or [""]
    if status == "ok" and not all(row.get("passed", True) for row in found):
        status = "failed"
    seconds = round(time.monotonic() - began, 1)
    result = {"about": about, "status": status, "seconds": seconds, "rows": found}
    return result, log.read_text(errors="replace")


def cell(value):
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return " ".join(str(value).split())


def markdown(name, result):
    lines = [f"## {name}: {result['status']} ({result['seconds']} s)", "", result["about"], ""]
    # Rows with other columns than the last start another table.
    for columns, rows in itertools.groupby(result["rows"], list):
        lines += [common.table(columns, [map(cell, row.values()) for row in rows]), ""]
    return "\n".join([*lines, ""])


def main():
    limits = CHECKS | TIMINGS
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a folder with kodak/ in it, or any photographs")
    parser.add_argument("--out", type=Path, default=Path("gpu-results"))
    parser.add_argument("--only", nargs="+", choices=[*map(short, limits), "checks", "timings"])
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes, on the emulator")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--seconds", type=float, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.serve, options)
    if options.data and not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")

    if nvcc := shutil.which("nvcc"):  # Numba may not find a toolkit that is not made of wheels
        os.environ.setdefault("CUDA_HOME", str(Path(nvcc).resolve().parents[1]))
    options.out.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + TOTAL_SECONDS
    results, logs = {}, {}

    def attempt(section):
        return section, *run(
            section, min(limits[section], deadline - time.monotonic()), options, Path(scratch)
        )

    def record(section, result, log):
        results[short(section)], logs[short(section)] = result, f"===== {section}\n{log}\n"
        (options.out / "gpu.json").write_text(json.dumps(results, indent=1))
        tables = "".join(markdown(*item) for item in results.items())
        (options.out / "gpu.md").write_text(tables, encoding="utf-8")
        (options.out / "gpu.log").write_text("".join(logs.values()), encoding="utf-8")
        print(markdown(short(section), result), end="", flush=True)
        if result["status"] != "ok":
            print(log[-1000:], flush=True)

    def chosen(sections, group):
        return [s for s in sections if not options.only or {short(s), group} & {*options.only}]

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        with concurrent.futures.ThreadPoolExecutor(1 if options.rehearse else len(CHECKS)) as pool:
            started = [pool.submit(attempt, section) for section in chosen(CHECKS, "checks")]
            for finished in concurrent.futures.as_completed(started):
                record(*finished.result())
        for section in chosen(TIMINGS, "timings"):
            record(*attempt(section))
    print(", ".join(f"{name}: {result['status']}" for name, result in results.items()))
    return any(result["status"] != "ok" for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
