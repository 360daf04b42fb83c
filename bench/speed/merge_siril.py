"""From a simulated night's folders to a stacked image, beside Siril: one run of each command.

    python -m bench.speed.merge_siril --frames 100

It needs siril-cli, and 6 GB in the temporary folder for Siril's intermediate files.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from astropy.io import fits

from bench import common
from bench.quality import merge_simulations as simulated

CALIBRATION_FRAMES = 10  # Of each kind.
SCRIPT = """requires 1.0.0
cd biases
convert bias -out=../work
cd ../flats
convert flat -out=../work
cd ../darks
convert dark -out=../work
cd ../lights
convert light -out=../work
cd ../work
stack bias rej 3 3 -nonorm
stack dark rej 3 3 -nonorm
preprocess flat -bias=bias_stacked
stack pp_flat rej 3 3 -norm=mul
preprocess light -dark=dark_stacked -flat=pp_flat_stacked -cfa -equalize_cfa -debayer
register pp_light
stack r_pp_light rej 3 3 -norm=addscale -out=../siril
"""


def measured(command, folder):
    """Its seconds, and its peak memory in MiB."""
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss // 1024


def write_night(folder, count, shape):
    rng, header = np.random.default_rng(0), {"BAYERPAT": "RGGB", "ROWORDER": "TOP-DOWN"}
    night = simulated.Night(shape, rng, *simulated.star_field(shape, rng, 600))
    down, across = np.indices(shape, np.float32) / np.float32(shape).reshape(2, 1, 1) - 0.5
    flat, bias = 1 - 0.6 * (down**2 + across**2), 500
    dark = bias + rng.exponential(5, shape)

    def noisy(image, sigma):
        return (rng.normal(image, sigma) for _ in range(CALIBRATION_FRAMES))

    for name, frames in {
        "lights": (raw * flat + dark for raw in night.frames(count, flip=False)),
        "darks": noisy(dark, simulated.READ),
        "flats": noisy(20000 * flat + bias, 140),
        "biases": noisy(bias + 0 * flat, simulated.READ),
    }.items():
        (folder / name).mkdir()
        for index, raw in enumerate(frames):
            values = np.uint16(raw.clip(0, 65535))
            fits.writeto(folder / name / f"{index:03}.fits", values, fits.Header(header))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100)
    parser.add_argument("--size", type=int, nargs=2, default=(1080, 1920), help="height, width")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        write_night(folder := Path(name), options.frames, tuple(options.size))
        (folder / "script.ssf").write_text(SCRIPT)
        ours = [sys.executable, "-m", "lpdip", "merge", "--device", "cpu", "-f", "-o", "ours.fits"]
        measured([*ours, "lights/000.fits", "lights/001.fits"], folder)  # This compiles.
        masters = ["--dark", "darks", "--flat", "flats", "--bias", "biases"]
        commands = {
            "lpdip merge": [*ours, "lights", *masters],
            "Siril": ["siril-cli", "-d", name, "-s", str(folder / "script.ssf")],
        }
        rows = [[label, *measured(command, folder)] for label, command in commands.items()]
        assert (folder / "siril.fit").exists(), "Siril made no stack"
    print(common.table(["", "Seconds", "Peak MiB"], rows, digits=1))


if __name__ == "__main__":
    main()
