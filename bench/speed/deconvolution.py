"""The time of deconvolution, on simulated cells.

python -m bench.speed.deconvolution rl [--deconwolf PROGRAM]   # to the same error, beside the peers
python -m bench.speed.deconvolution volume [--shape 64 512 512]   # in passes of the network
"""

import argparse
import functools
import itertools
import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from skimage import restoration

import lpdip
from bench import common
from bench.quality.deconvolution import OPTICS, cell_stack
from lpdip.operators import Blur

WIDEFIELD = next(iter(OPTICS))
TARGET_STEPS = 100  # The error to reach is scikit-image's after so many steps.


def rl(options):
    counts, kernel, truth = cell_stack(WIDEFIELD, 1000, 0, (32, 64, 64))
    # Cells in the middle of a dark field. scikit-image takes all beyond the frame to be black.
    truth = np.pad(truth, [(8, 8), (64, 64), (64, 64)])
    counts = np.float32(np.random.default_rng(0).poisson(Blur(kernel).forward(truth).clip(0)))

    def error(image):
        return float(np.sqrt(np.mean(np.square(image - truth))))

    def ours(steps):
        method, noise = lpdip.RichardsonLucy(steps), lpdip.Noise(0, 1)
        return lpdip.restore(counts, Blur(kernel), method=method, sigma=noise, device="cpu")

    def deconwolf(steps):
        flags = (
            "--overwrite",
            "--float",
            "--xyfactor",
            "0",
            "--iter",
            str(steps),
            "--out",
            "out.tif",
        )
        command = [options.deconwolf.absolute(), *flags, "stack.tif", "psf.tif"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return tifffile.imread(Path(folder, "out.tif"))

    plain = functools.partial(restoration.richardson_lucy, counts, np.float32(kernel), clip=False)
    image, seconds = common.timed(lambda: plain(num_iter=TARGET_STEPS))
    print(common.table(["Program", "Steps", "RMS error", "Seconds"], []))
    print(common.line(["scikit-image", TARGET_STEPS, target := error(image), seconds]), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        tifffile.imwrite(Path(folder, "stack.tif"), counts)
        tifffile.imwrite(Path(folder, "psf.tif"), np.float32(kernel))
        for name, run in {"lpdip": ours, "deconwolf": options.deconwolf and deconwolf}.items():
            if run:
                steps = next(n for n in itertools.count(14, 2) if error(run(n)) <= target or n > 40)
                image, seconds = common.timed(functools.partial(run, steps))
                print(common.line([name, steps, error(image), seconds]), flush=True)


def volume(options):
    blur = Blur.widefield(wavelength=0.52, **OPTICS[WIDEFIELD])
    counts = cell_stack(WIDEFIELD, 100, 0)[0]
    lpdip.restore(counts[:8, :16, :16], blur, device="cpu")  # It compiles the kernels.
    more = [(0, max(n - m, 0)) for n, m in zip(options.shape, counts.shape, strict=True)]
    counts = np.pad(counts, more, "symmetric")[tuple(map(slice, options.shape))]
    one_pass = len(counts) * common.best_time(
        lambda: lpdip.denoise(counts[0], sigma=5, device="cpu")
    )
    seconds = common.timed(lambda: lpdip.restore(counts, blur, device="cpu"))[1]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    header = ["Volume", "Seconds", "In passes of the network", "Peak, GiB"]
    print(
        common.table(
            header, [["×".join(map(str, counts.shape)), seconds, seconds / one_pass, peak]]
        )
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=["rl", "volume"])
    parser.add_argument("--deconwolf", type=Path, help="its program, dw")
    parser.add_argument("--shape", type=int, nargs=3, default=[64, 512, 512])
    arguments = parser.parse_args()
    globals()[arguments.part](arguments)
