"""Whole simulated cameras: a Bayer sensor, and all that a developer or the camera then does."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy import ndimage

from lpdip.sensor import CFA
from lpdip.sensor.opponent import opponent_basis
from lpdip.synthesis.subjects import blurred, log_uniform

# From a seed of noise, or None for no noise, to a (height, width, channels) picture.
Shot = Callable[[np.random.Generator | None], np.ndarray]

OPPONENTS = opponent_basis(3).astype(np.float32)
TENT = [0.5, 1, 0.5]


def camera(scene: np.ndarray, level: float, rng: np.random.Generator) -> Shot:
    """A random camera, aimed at an sRGB `scene`. A midtone's raw noise is `level` of white."""
    weights = CFA("RGGB").weights(scene.shape[:2]).astype(np.float32)
    matrix = rng.uniform(0.5, 1.4) * np.array([[0, -0.55, -0.1], [-0.2, 0, -0.35], [0, -0.55, 0]])
    matrix += rng.normal(0, 0.05, (3, 3))
    matrix = ((matrix - np.diag(matrix.sum(axis=1))) * (rng.random() < 0.9) + np.eye(3)).astype("f")
    balance = weights @ np.array([rng.uniform(1.2, 2.6), 1, rng.uniform(1.2, 2.8)], np.float32)
    light = scene.clip(0) ** 2.2 * min(log_uniform(0.15, 2, rng), 1.1) + log_uniform(
        1e-4, 0.02, rng
    )
    clean = np.vecdot(light @ np.linalg.inv(matrix).T, weights).clip(0) / balance
    shot = rng.uniform(0.5, 1) if rng.random() < 0.7 else rng.random()
    gain, read = shot * level**2 / 0.1, np.sqrt(1 - shot) * level * rng.uniform(0.3, 1)
    floor = 0 if rng.random() < 0.5 else -1
    demosaic = (_bilinear, _gradient_corrected, _gradient_corrected, _directional, _directional)[
        rng.integers(5)
    ]
    gamma, toe, contrast = rng.uniform(1.8, 2.6), log_uniform(5e-4, 0.02, rng), rng.random()
    contrast *= rng.random() < 0.6
    is_finished = rng.random() < 0.45  # By the camera, which smooths, sharpens and compresses.
    chroma_blur = log_uniform(0.6, 4, rng) * (rng.random() < (0.85 if is_finished else 0.12))
    smoothing = rng.uniform(0.3, 0.9) * (rng.random() < (0.65 if is_finished else 0.08))
    sharpening = rng.uniform(0.2, 1.2) * (rng.random() < (0.7 if is_finished else 0.3))
    radius, chroma_left = rng.uniform(0.6, 1.5), rng.random() ** 4
    zoom = log_uniform(0.5, 1.8, rng) if rng.random() < 0.2 else 1
    resampling = Image.Resampling(int(rng.integers(1, 4)))
    store = storage(rng, 0.9 if is_finished else 0.2)
    is_grey = rng.random() < 0.15

    def shoot(noise: np.random.Generator | None) -> np.ndarray:
        raw = clean
        if noise is not None:
            raw = raw + np.sqrt(gain * raw + read**2) * noise.standard_normal(raw.shape, np.float32)
        rgb = demosaic((raw * balance).clip(floor, 1).astype(np.float32), weights) @ matrix.T
        rgb = (rgb.clip(0, 1) + toe) ** np.float32(1 / gamma) - toe ** (1 / gamma)
        rgb /= (1 + toe) ** (1 / gamma) - toe ** (1 / gamma)
        planes = (rgb + contrast * rgb * (1 - rgb) * (2 * rgb - 1)) @ OPPONENTS.T
        luma, chroma = planes[..., 0], planes[..., 1:]
        if chroma_blur:
            chroma += (1 - chroma_left) * (blurred(chroma, chroma_blur) - chroma)
        if smoothing:  # Only detail that is as faint as the noise is smoothed.
            detail = luma - blurred(luma, 2 * radius)
            luma -= smoothing * detail / (1 + blurred(detail**2, 1) / (6 * level) ** 2)
        if sharpening:
            luma += sharpening * (luma - blurred(luma, radius))
        rgb = luma[..., None] / np.float32(np.sqrt(3)) if is_grey else planes @ OPPONENTS
        return store(resized(rgb, zoom, resampling))

    return shoot


def resized(image: np.ndarray, zoom: float, resampling: Image.Resampling) -> np.ndarray:
    if zoom == 1:
        return image
    size = round(zoom * image.shape[1]), round(zoom * image.shape[0])
    planes = np.moveaxis(image.astype(np.float32), 2, 0)
    return np.dstack(
        [np.asarray(Image.fromarray(plane).resize(size, resampling)) for plane in planes]
    )


def storage(rng: np.random.Generator, lossy: float) -> Callable[[np.ndarray], np.ndarray]:
    """A trip through a file. With the chance `lossy` it is a JPEG, or a frame of VP8 video."""
    is_lossy, is_deep, is_video = rng.random(3) < (lossy, 0.15, 0.15)
    quality = 100 - int(log_uniform(2, 40, rng))
    options = {"quality": quality, "subsampling": int(rng.choice([0, 1, 2, 2])), "method": 0}

    def store(image: np.ndarray) -> np.ndarray:
        if is_deep and not is_lossy:
            return image.clip(0, 1)
        levels = (255 * image.clip(0, 1)).round().astype(np.uint8)
        if is_lossy:
            file, picture = io.BytesIO(), Image.fromarray(levels.squeeze())
            picture.save(file, "WEBP" if is_video else "JPEG", **options)
            levels = np.atleast_3d(np.asarray(Image.open(file).convert(picture.mode)))
        return levels / np.float32(255)

    return store


def _tent(values: np.ndarray) -> np.ndarray:
    for axis in (0, 1):
        values = ndimage.convolve1d(values, TENT, axis, mode="mirror")
    return values


def _along(raw: np.ndarray, taps: list[float]) -> list[np.ndarray]:
    return [ndimage.convolve1d(raw, taps, axis, mode="mirror") for axis in (0, 1)]


def _bilinear(raw: np.ndarray, weights: np.ndarray) -> np.ndarray:
    rgb = _tent(raw[..., None] * weights)
    rgb[..., 1] = np.where(weights[..., 1], raw, rgb[..., 1] / 2)
    return rgb


def _gradient_corrected(raw: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A linear demosaicing that shares detail between colours, much like Malvar's."""
    return _from_green(raw, weights, np.add(*_along(raw, [-0.125, 0.25, 0.25, 0.25, -0.125])))


def _directional(raw: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Hamilton and Adams's, which interpolates along edges and turns noise into mazes."""
    down, across = _along(raw, [-0.25, 0.5, 0.5, 0.5, -0.25])
    change = abs(np.array([_along(raw, [1, 0, -1]), _along(raw, [1, 0, -2, 0, 1])])).sum(axis=0)
    return _from_green(raw, weights, np.where(change[0] < change[1], down, across))


def _from_green(raw: np.ndarray, weights: np.ndarray, green: np.ndarray) -> np.ndarray:
    green = np.where(weights[..., 1], raw, green)
    return green[..., None] + _tent((raw - green)[..., None] * weights)
