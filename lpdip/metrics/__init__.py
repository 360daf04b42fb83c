"""Scores of an image against a reference: PSNR, CPSNR, SSIM, FSIM and FSIMc.

Each takes `(image, reference, data_range=None)`, as NumPy or CuPy arrays of one shape. A missing
`data_range` is the range of the type if either array holds integers, and 1 if not. Nothing is
clipped. Channels are the last axis, unless that is longer than 4 and the first axis is not.
"""

from lpdip.metrics.error import cpsnr, psnr
from lpdip.metrics.features import fsim, fsimc
from lpdip.metrics.structure import ssim

__all__ = ["cpsnr", "fsim", "fsimc", "psnr", "ssim"]
