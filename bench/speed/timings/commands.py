"""Starting lpdip, and each command from start to exit, with its kernels compiled.

A command's limit is a Python that imports the libraries it needs and does nothing. Where a short
script on other libraries does the same job, that script is the peer. Start-up takes one thread,
so a command gains less from a second one than its function does. A case of `ONE_SIZE` times the
small image in every column: another group times its work on large ones.
"""

import functools
import os

import numpy as np

import lpdip
from bench.speed.timings.case import SHAPES, Case, Python, noisy, photograph

ONE_SIZE = (SHAPES[0],) * 3
MODEST = (SHAPES[0], (233, 307), (737, 971))  # for what takes seconds a megapixel
SCORE = """
import sys, cv2
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
image, reference = map(cv2.imread, sys.argv[1:])
wang = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": -1}
print(peak_signal_noise_ratio(reference, image), structural_similarity(image, reference, **wang))
"""
MOSAIC = """
import sys, cv2, numpy as np
from colour_demosaicing import mosaicing_CFA_Bayer
raw = mosaicing_CFA_Bayer(cv2.imread(sys.argv[1], cv2.IMREAD_COLOR_RGB), "GRBG")
np.save("out.npy", np.float32(raw + np.random.default_rng(0).normal(0, 8, raw.shape)))
"""


def files(shape):
    """A folder with a clean image, a noisy one and a mosaic."""
    folder, clean = "{}x{}".format(*shape), photograph(shape)
    os.makedirs(f"{folder}/clean", exist_ok=True)
    raw = lpdip.mosaic(clean, "GRBG", 0.03, rng=0)
    images = {"clean/a": clean, "clean/b": clean[::-1], "noisy": noisy(clean), "raw": raw}
    for name, image in images.items():
        lpdip.io.imwrite(f"{folder}/{name}.png", image.clip(0, 1), np.uint8)
    return (folder,)


def python(*start, line=""):
    return lambda folder: Python(*start, *line.format(folder).split())


def importing(modules):
    return f"import {modules}", python("-c", f"import {modules}")


def command(name, line, **options):
    if "peers" not in options:
        options.setdefault("limit", importing("numba"))
    return Case(f"lpdip {name}", files, python("-m", "lpdip", line=line), **options)


fixed = functools.partial(command, sizes=ONE_SIZE, threaded=False)
CASES = [
    Case(
        "import lpdip",
        files,
        importing("lpdip")[1],
        limit=importing("sys"),
        sizes=ONE_SIZE,
        threaded=False,
    ),
    fixed("--help", "--help", limit=importing("argparse")),
    fixed("info", "info"),
    command(
        "mosaic",
        "mosaic {}/clean/a.png --cfa GRBG --sigma 8 -o out.npy -f",
        peers={"colour-demosaicing": python("-c", MOSAIC, line="{}/clean/a.png")},
        threaded=False,  # most of it is decoding the PNG
    ),
    command(
        "score",
        "score {0}/noisy.png {0}/clean/a.png",
        peers={"scikit-image, no FSIM": python("-c", SCORE, line="{0}/noisy.png {0}/clean/a.png")},
    ),
    command("denoise --alpha", "denoise {}/noisy.png --alpha 20 -o out.tif -f"),
    command("denoise", "denoise {}/noisy.png -o out.tif -f", sizes=MODEST, threaded=False),
    fixed("learn", "learn {0}/noisy.png {0}/clean/a.png"),
    command(
        "demosaic --steps 0", "demosaic {}/raw.png --cfa GRBG --steps 0 -o out.tif -f", sizes=MODEST
    ),
    fixed("demosaic", "demosaic {}/raw.png --cfa GRBG -o out.tif -f"),
    fixed("demo", "demo {}/clean/a.png -o out.png -f"),
    fixed(
        "train --steps 1", "train {}/clean --steps 1 --batch 1 --patch 32 -o out.npz -f --restart"
    ),
]
