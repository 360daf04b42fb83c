"""Noise that neighbours share, as demosaicing, resampling and compression leave it."""

import io

import numpy as np
from scipy import ndimage

from lpdip.sensor import CFA
from lpdip.sensor.opponent import opponent_basis
from lpdip.synthesis.subjects import Shape, blurred, log_uniform


def shared_grain(shape: Shape, channels: int, rng: np.random.Generator) -> tuple[np.ndarray, bool]:
    """Noise of unit variance, and whether it went through a camera's sharpening and smoothing."""
    zoom = rng.uniform(1, 2.5) if rng.random() < 0.25 else 1.0
    grain = rng.standard_normal((*(round(n / zoom) + 3 for n in shape), channels), np.float32)
    if rng.random() < 0.5:
        grain = _interpolated(grain, rng)
    else:
        grain = blurred(grain, rng.uniform(0.3, 1.1))
    if zoom > 1:
        order = rng.choice([1, 3])
        grain = np.dstack([ndimage.zoom(g, zoom, order=order) for g in np.moveaxis(grain, 2, 0)])
    grain, basis = grain[: shape[0], : shape[1]], opponent_basis(channels).T.astype(np.float32)
    if is_developed := rng.random() < 0.3 + 0.15 * channels:
        hues = grain @ basis
        hues[..., 0] += rng.uniform(-0.8, 0.7) * (blurred(hues[..., 0], 1.5) - hues[..., 0])
        hues[..., 1:] = blurred(hues[..., 1:], log_uniform(0.6, 4, rng))
        hues /= hues.std(axis=(0, 1))
        hues[..., 1:] *= log_uniform(0.15, 1, rng) * (rng.random() < 0.95)
        grain = hues @ basis.T
    return grain / grain.std(axis=(0, 1)), is_developed


def _interpolated(grain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Noise through a Bayer array and a demosaicing that shares some detail between colours."""
    weights = CFA("RGGB").weights(grain.shape[:2])
    raw = grain[..., :1] * weights
    tent, cross = (
        np.outer((1, 2, 1), (1, 2, 1)) / 4,
        np.array([(0, 1, 0), (1, 4, 1), (0, 1, 0)]) / 4,
    )
    rgb = np.dstack([ndimage.convolve(raw[..., c], k) for c, k in enumerate((tent, cross, tent))])
    if rng.random() < 0.6:
        own = (rgb * weights).sum(axis=2) - (blurred(rgb, 1.2) * weights).sum(axis=2)
        rgb = blurred(rgb, 0.7) + rng.uniform(0.2, 1) * own[..., None]
    if rng.random() < 0.4:  # stacked, at other phases of the array
        shifts = np.ndindex(2, 2)
        rgb = np.sum([np.roll(rgb, (y + 14 * x, x + 22 * y), (0, 1)) for y, x in shifts], axis=0)
    return rgb if grain.shape[2] == 3 else rgb @ rng.dirichlet((1, 2, 1))[:, None]


def stored(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An image after a trip through an 8-bit file, which may be a JPEG."""
    from PIL import Image

    levels = (255 * image.clip(0, 1)).round().astype(np.uint8)
    if rng.random() < 0.75:
        file, picture = (
            io.BytesIO(),
            Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels),
        )
        picture.save(
            file,
            "JPEG",
            quality=int(rng.integers(70, 99)),
            subsampling=int(rng.choice([0, 1, 2, 2])),
        )
        levels = np.atleast_3d(np.asarray(Image.open(file)))
    return levels / np.float32(255)


def bins(image: np.ndarray, side: int) -> np.ndarray:
    """The means of squares."""
    rows, columns = image.shape[0] // side, image.shape[1] // side
    whole = image[: rows * side, : columns * side].astype(np.float32)
    return np.mean([whole[y::side, x::side] for y, x in np.ndindex(side, side)], axis=0)
