"""From simulated lights to a stacked image, beside Siril: one run of each command.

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

SCRIPT = """requires 1.0.0
cd lights
convert light -debayer -out=../work
cd ../work
register light
stack r_light rej 3 3 -norm=addscale -out=../siril
"""


def measured(command, folder):
    """Its seconds, and its peak memory in MiB."""
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss // 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100)
    count, shape, rng = parser.parse_args().frames, (1080, 1920), np.random.default_rng(0)
    night = simulated.Night(shape, rng, *simulated.star_field(shape, rng, 600))
    with tempfile.TemporaryDirectory() as name:
        folder, header = Path(name), fits.Header({"BAYERPAT": "RGGB", "ROWORDER": "TOP-DOWN"})
        (folder / "lights").mkdir()
        for index, raw in enumerate(night.frames(count, flip=False)):
            fits.writeto(folder / f"lights/{index:03}.fits", np.uint16(raw.clip(0, 65535)), header)
        (folder / "script.ssf").write_text(SCRIPT)
        ours = [sys.executable, "-m", "lpdip", "merge", "--device", "cpu", "-f", "-o", "ours.fits"]
        measured(
            [*ours, "lights/000.fits", "lights/001.fits", "--strength", "0"], folder
        )  # compile
        commands = {
            "lpdip merge": [*ours, "lights"],
            "Siril": ["siril-cli", "-d", name, "-s", str(folder / "script.ssf")],
        }
        rows = [[label, *measured(command, folder)] for label, command in commands.items()]
        assert (folder / "siril.fit").exists(), "Siril made no stack"
    print(common.table(["", "Seconds", "Peak MiB"], rows, digits=1))


if __name__ == "__main__":
    main()
