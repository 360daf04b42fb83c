"""Finishing a fit with the `bm3d` package."""

import importlib.util

import numpy as np

from lpdip.methods.protocol import Tile
from lpdip_kernels import Array, Kernels

SMALLEST_SIDE = 16  # it needs room for its blocks


def require_bm3d() -> None:
    if importlib.util.find_spec("bm3d") is None:
        raise ModuleNotFoundError(
            "vdip+bm3d needs the bm3d package, whose licence is non-commercial: pip install bm3d",
            name="bm3d",
        )


def finish(image: Array, tile: Tile, variance: Array, kernels: Kernels) -> Array:
    """Keep the chrominance, and denoise the luminance that the readings then imply."""
    import bm3d

    gains = tile.responses.sum(axis=2).clip(np.float32(1e-3), None)
    residual = kernels.to_host(tile.residual(image) / gains)
    noise = np.sqrt(kernels.to_host(variance / (gains * gains)))
    sigma = float(np.median(noise))
    if sigma == 0:
        return image
    luminance = kernels.to_host(image.mean(axis=2))
    # BM3D takes one noise level, so noisier readings are trusted less.
    noisy = luminance + residual * sigma / np.maximum(noise, sigma)
    height, width = noisy.shape
    room = [(0, max(SMALLEST_SIDE - length, 0)) for length in noisy.shape]
    profile = bm3d.BM3DProfile()
    profile.num_threads = 1  # with more, its sums come in any order and runs do not repeat
    denoised = bm3d.bm3d(np.pad(noisy, room, "symmetric") / sigma, 1.0, profile) * sigma
    change = denoised[:height, :width] - luminance
    return image + kernels.asarray(change, np.float32)[..., None]
