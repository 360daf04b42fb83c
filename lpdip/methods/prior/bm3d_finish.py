"""The last step of the method "vdip+bm3d": denoising the luminance with the `bm3d` package.

The fit's result keeps its chrominance. Its luminance, plus what the readings differ from it by, is
a noisy grey image, which BM3D denoises.

References
----------
Dabov, Foi, Katkovnik and Egiazarian, "Image denoising by sparse 3-D transform-domain collaborative
filtering", IEEE Transactions on Image Processing 16 (2007).
"""

import importlib.util

import numpy as np

from lpdip.methods.prior.statistics import TileStats
from lpdip.operators import Operator
from lpdip_kernels import Array

MIN_SIDE = 16  # In pixels. BM3D needs room for its blocks.
MIN_WEIGHT = 1e-6  # A pixel whose readings' squared responses add up to less is unread.


def require_bm3d(operator: Operator) -> None:
    if not operator.pointwise:
        raise ValueError("vdip+bm3d needs readings of single pixels; use vdip with this operator")
    if importlib.util.find_spec("bm3d") is None:
        raise ModuleNotFoundError(
            "vdip+bm3d needs the bm3d package, whose licence is non-commercial: pip install bm3d",
            name="bm3d",
        )


def finish(image: Array, statistics: TileStats) -> Array:
    """Keep the chrominance, and denoise the luminance that the readings then imply."""
    import bm3d

    tile, kernels = statistics.tile, statistics.tile.kernels
    white = tile.predicted(kernels.xp.ones_like(statistics.colour))

    def by_pixel(values: Array) -> np.ndarray:
        return kernels.to_host(values.reshape(*tile.shape, -1).sum(axis=2))

    # The grey that best explains each pixel's residuals, and its noise.
    weight = by_pixel(white * white)
    is_read = weight > MIN_WEIGHT
    weight = weight.clip(MIN_WEIGHT)
    residual = by_pixel(white * tile.residual(image)) / weight
    noise = np.sqrt(by_pixel(white * white * statistics.variance)) / weight
    if not is_read.any() or not (sigma := float(np.median(noise[is_read]))):
        return image
    luminance = kernels.to_host(image.mean(axis=2))
    # BM3D takes one noise level, so noisier readings count for less.
    noisy = luminance + residual * sigma / np.maximum(noise, sigma)
    height, width = noisy.shape
    room = [(0, max(MIN_SIDE - length, 0)) for length in noisy.shape]
    profile = bm3d.BM3DProfile()
    profile.num_threads = 1  # with more, its sums come in any order and runs do not repeat
    denoised = bm3d.bm3d(np.pad(noisy, room, "symmetric") / sigma, 1.0, profile) * sigma
    change = denoised[:height, :width] - luminance
    return image + kernels.asarray(change, np.float32)[..., None]
