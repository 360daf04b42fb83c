"""The time and peak memory of `lpdip demosaic IN.dng -o OUT.tif`, from 2.4 to 24 megapixels.

    python -m bench.speed.large DATA
    python -m bench.speed.large DATA --beside FOLDER    # and another checkout, on the same files

Each run is a new process with default settings, after one that fills the compiler's cache. The
camera file is made from the photographs in DATA/kodak, side by side, with the noise of a high ISO.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from bench import common
from tests.reference.cameras import write_dng

SIDE = 256
WARM_UP = 0.1  # megapixels


def photograph(path, megapixels, data):
    height = 2 * round((megapixels * 1e6 / 1.5) ** 0.5 / 2)
    width = 2 * round(0.75 * height)
    parts = [image**2.2 for image in common.photographs(data, "kodak", crop=SIDE).values()]
    picks = np.random.default_rng(0).integers(
        len(parts), size=(height // SIDE + 1, width // SIDE + 1)
    )
    scene = np.vstack([np.hstack([parts[pick] for pick in row]) for row in picks])
    write_dng(path, scene[:height, :width], black=2048, white=16383, noise=150)


def measure(source, options, checkout=None):
    """Seconds, the processor's seconds, and the peak resident memory in GiB."""
    command = [sys.executable, "-m", "lpdip", "demosaic", source, "-f", "--device", options.device]
    command += ["-o", source.with_suffix(".tif")]
    command += ["--method", options.method] if options.method else []
    command += ["--weights", options.weights] if options.weights else []
    paths = checkout and os.pathsep.join(
        str(checkout.absolute() / part) for part in ("", "kernels")
    )
    environment = os.environ | {"PYTHONPATH": paths} if paths else None
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=checkout, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("the command failed")
    gibibyte = 2**30 if sys.platform == "darwin" else 2**20
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / gibibyte


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--megapixels", nargs="+", type=float, default=[2.4, 6, 12, 24])
    parser.add_argument("--method")
    parser.add_argument("--weights")
    parser.add_argument("--beside", type=Path, metavar="FOLDER", help="a checkout of lpdip")
    options = parser.parse_args()
    header = ["Megapixels", "Seconds", "Processor seconds", "Peak GiB"]
    if options.beside:
        header += ["Other's seconds", "Its processor seconds", "Its peak GiB", "Share of its time"]
    print(common.table(header, []))
    # A child's peak memory starts from its parent's, so the files are made in another process.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as maker:
        for index, megapixels in enumerate((WARM_UP, *options.megapixels)):
            source = Path(folder, "frame.dng")
            maker.submit(photograph, source, megapixels, options.data).result()
            row = list(measure(source, options))
            if options.beside:
                other = measure(source, options, options.beside)
                row += [*other, row[0] / other[0]]
            if index:
                print(common.line([f"{megapixels:g}", *row]), flush=True)


if __name__ == "__main__":
    main()
