"""Time and peak memory of each main job, as a function and as a command, at two sizes.

    python -m bench.speed.calls [DATA] [--only JOB ...] [--megapixels SMALL] [--cold]

The large input has ten times the pixels of the small one. Every setting is the default, and every
measurement has a process of its own. A function's time is that of a repeated call. A command's runs
from start to exit, between 16-bit TIFF files. Memory is the whole process's.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import lpdip
from bench import common
from bench.speed.race import noisy, photograph

SIGMA, BLUR, FRAMES, ALPHA = 0.03, 1.6, 8, 0.06
BLACK, SPAN = 8000, 48000  # of the files, so that the noise is not clipped
LONG_SECONDS = 2  # a call that takes longer is not repeated

# Each job's function of the files' contents, and its command.
JOBS = {
    "demosaic": (lambda raw, **o: lpdip.demosaic(raw, "RGGB", **o), "demosaic --cfa RGGB"),
    "denoise": (lambda image, **o: lpdip.denoise(image, **o), "denoise"),
    "restore": (
        lambda image, **o: lpdip.restore(image, lpdip.operators.Blur.gaussian(BLUR), **o),
        f"restore --blur {BLUR}",
    ),
    "merge": (lambda *frames, **o: lpdip.merge(frames, "RGGB", **o), "merge --cfa RGGB"),
    "denoise_tvp": (
        lambda image, **o: lpdip.denoise_tvp(image, ALPHA * SPAN, channel_axis=-1, **o),
        f"denoise --alpha {ALPHA * SPAN}",
    ),
}


def write_inputs(job, megapixels, data, folder):
    height = 2 * round((megapixels * 1e6 / 1.5) ** 0.5 / 2)
    width = 2 * round(0.75 * height)
    scene = photograph((height + FRAMES, width + 2 * FRAMES), data=data)
    for k in range(FRAMES if job == "merge" else 1):
        image = scene[k : k + height, 2 * k : 2 * k + width]
        if job == "restore":
            image = lpdip.operators.Blur.gaussian(BLUR).forward(image)
        if job in ("demosaic", "merge"):
            image = lpdip.mosaic(image, "RGGB")
        readings = BLACK + SPAN * noisy(image, SIGMA, k)
        lpdip.io.imwrite(f"{folder}/{k}.tif", readings.clip(0, 65535).astype(np.uint16))


def time_function(job, device, files):
    def call(inputs):
        return common.timed(lambda: JOBS[job][0](*inputs, device=device))[1]

    inputs = [lpdip.io.imread(file) for file in files]
    call([each[:128, :128] for each in inputs])  # loads the kernels
    times = [call(inputs)]
    while sum(times) < LONG_SECONDS and len(times) < 4:
        times.append(call(inputs))
    print(min(times))


def python(*arguments, **environment):
    """A new Python's seconds, peak GiB and output. Its peak starts from this small process's."""

    def run():
        line, settings = [sys.executable, *map(str, arguments)], os.environ | environment
        with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, env=settings) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{' '.join(line)} failed")
        return usage.ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20), output

    (memory, output), seconds = common.timed(run)
    return seconds, memory, output


def apart(function, *arguments):
    code = f"from bench.speed.calls import *; {function.__name__}(*json.loads(sys.argv[1]))"
    return python("-c", code, json.dumps(arguments, default=str))


def measure(job, megapixels, options, cold=False):
    """(seconds, GiB) of the function and of the command; or else of the command's first run."""
    with tempfile.TemporaryDirectory() as folder:
        apart(write_inputs, job, megapixels, options.data, folder)
        files = sorted(Path(folder).glob("*.tif"))
        command = "-m", "lpdip", *JOBS[job][1].split(), *files, "-o", Path(folder, "out.tif")
        command += "--device", options.device
        if cold:
            return python(*command, NUMBA_CACHE_DIR=folder)[:2]
        if megapixels == options.megapixels:
            python(*command)  # fills the compiler's cache
        _, memory, seconds = apart(time_function, job, options.device, files)
        return (float(seconds), memory), python(*command, "-f")[:2]


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--megapixels", type=float, default=0.25, help="of the small input")
    parser.add_argument("--cold", action="store_true", help="time the first run, which compiles")
    options = parser.parse_args()
    sizes = options.megapixels, 10 * options.megapixels
    header = ["Job", *(f"{size:g} MP, s" for size in sizes), "Growth"]
    header += [f"{size:g} MP, GiB" for size in sizes]
    print(common.table(["Command", "First run, s", "GiB"] if options.cold else header, []))
    for job in options.only:
        names = f"`{job}`", f"`lpdip {JOBS[job][1].removesuffix(f' {ALPHA * SPAN}')}`"
        if options.cold:
            print(common.line([names[1], *measure(job, sizes[0], options, True)], 1), flush=True)
            continue
        found = [measure(job, size, options) for size in sizes]
        for name, small, large in zip(names, *found, strict=True):
            growth = f"{large[0] / small[0]:.1f}×"
            print(common.line([name, small[0], large[0], growth, small[1], large[1]]), flush=True)


if __name__ == "__main__":
    main()
