"""What the benchmarks of learning share: noisy pairs, and errors measured apart from the search."""

import math
import zlib
from pathlib import Path

import numpy as np

import lpdip
from bench import common

LUMINANCE = np.array([0.299, 0.587, 0.114])


def parser(description, name):
    options = common.parser(description)
    options.add_argument("--results", type=Path, default=Path("results", name), help="a folder")
    return options


def store(arguments):
    """The results so far, for this data folder and device."""
    source = "bundled" if arguments.data is None else arguments.data.resolve().name
    return common.Store(arguments.results / f"{source}-{arguments.device.replace(':', '')}.json")


def noisy_pair(name, photograph, sigma):
    """Luminance with unclipped Gaussian noise, seeded by its name, and without."""
    clean = photograph @ LUMINANCE
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    return clean + rng.normal(0, sigma, clean.shape), clean


def error_at(pair, alpha, p, device, tol=2e-4, **options):
    denoised = lpdip.denoise_tvp(pair[0], alpha, p, tol=tol, device=device, **options)
    return math.sqrt(np.mean((denoised - pair[1]) ** 2))


def psnr(error):
    return -20 * math.log10(error)
