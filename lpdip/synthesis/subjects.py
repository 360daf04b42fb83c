"""Simulated scenes for whole frames: (height, width, 3), from 0 to about 1."""

import numpy as np
from scipy import fft, ndimage

Shape = tuple[int, int]


def log_uniform(least: float, most: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(least), np.log(most))))


def blurred(image: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(image, sigma, axes=(0, 1), truncate=3)


def random_field(shape: Shape, scale: float, slope: float, rng: np.random.Generator) -> np.ndarray:
    """Of unit variance. At scales below `scale` pixels, amplitudes fall as frequency**-slope."""
    frequency = np.hypot(fft.fftfreq(shape[0])[:, None], fft.rfftfreq(shape[1]))
    amplitude = (1 + (scale * frequency) ** 2) ** (-slope / 2)
    field = fft.irfft2(fft.rfft2(rng.standard_normal(shape, np.float32)) * amplitude, shape)
    return ((field - field.mean()) / (field.std() or 1)).astype(np.float32)


def photograph(picture: np.ndarray, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Part of an 8-bit picture, which is mirrored if it is too small."""
    for axis, length in enumerate(shape):
        size = picture.shape[axis]
        places = (rng.integers(max(size - length, 0) + 1) + np.arange(length)) % (2 * size)
        picture = picture.take(np.minimum(places, 2 * size - 1 - places), axis)
    return picture / np.float32(255)


def sky(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """A glow with a gradient, a nebula, and stars of which a few lie far above 1."""
    count = int(shape[0] * shape[1] * log_uniform(1e-4, 1e-2, rng)) + 1
    stars, width = np.zeros((*shape, 3), np.float32), rng.uniform(0.8, 2.2)
    peaks = (0.02 * rng.pareto(0.9, (count, 1))).clip(0, 5) * rng.uniform(0.6, 1, (count, 3))
    stars[tuple(rng.integers(length, size=count) for length in shape)] = 6 * width**2 * peaks
    nebula = np.exp(random_field(shape, 200, 2, rng)) * log_uniform(0.001, 0.05, rng)
    glow = log_uniform(0.01, 0.3, rng) * (1 + rng.uniform(0, 0.5) * _slope(shape, rng))
    colours = rng.uniform(0.4, 1, (2, 3)).astype(np.float32)
    return blurred(stars, width) + np.stack([glow, nebula], axis=2) @ colours


def cells(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Fluorescence on a dark ground: mottled nuclei, filaments and spots, each with its dye."""
    bodies = random_field(shape, rng.uniform(60, 200), 5, rng) - rng.uniform(-0.5, 1)
    mottle = random_field(shape, rng.uniform(8, 30), 3, rng)
    nuclei = (4 * (bodies - 0.6)).clip(0, 1) * (0.6 + 0.15 * mottle).clip(0)
    filaments = np.exp(-np.square(4 * random_field(shape, 40, 4, rng))) * (2 * bodies).clip(0, 1)
    spots = 10 * (rng.random(shape) < 0.002 * (bodies > 0)) + 0.1 * bodies.clip(0)
    dyes = rng.permutation(np.eye(3)) + rng.uniform(0, 0.3, (3, 3))
    image = (np.stack([nuclei, filaments, spots], axis=2) @ dyes).astype(np.float32)
    return blurred(image, rng.uniform(0.7, 2)) + log_uniform(0.002, 0.1, rng)


def chart(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """What tests and drawings are made of: a flat, a ramp, patches, waves or a random texture."""
    colour = rng.uniform(0.3, 1, 3) if rng.random() < 0.5 else np.ones(3)
    kind = rng.integers(7)
    if kind == 0:
        side = rng.integers(5, 80)
        patches = rng.random((shape[0] // side + 1, shape[1] // side + 1, 3), np.float32)
        patches = patches.round() if rng.random() < 0.3 else patches
        return patches[np.arange(shape[0]) // side][:, np.arange(shape[1]) // side]
    if kind == 1:
        grey = np.full(shape, rng.random() * (rng.random() < 0.8))
    elif kind == 2:
        grey = _slope(shape, rng) ** rng.choice([1, 1, 2, 6])
    elif kind == 3:
        grey = 0.5 + 0.5 * np.sin(_slope(shape, rng) * max(shape) / log_uniform(1, 30, rng))
    elif kind == 4:
        inside = random_field(shape, log_uniform(50, 500, rng), 6, rng) > rng.normal()
        grey = 0.7 * inside + rng.choice([0, 0.1, 0.3]) * _slope(shape, rng) ** rng.integers(2)
    else:
        slope = rng.uniform(1, 2) if kind == 5 else 8
        field = random_field(shape, log_uniform(25, 200, rng), slope, rng)
        grey = (0.5 + rng.uniform(0.05, 0.2) * field).clip(0)
    return (grey[..., None] * colour).astype(np.float32)


def _slope(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """A plane from 0 to 1, in any direction."""
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.5 else rng.integers(4) * np.pi / 2
    plane = np.add.outer(np.sin(angle) * np.arange(shape[0]), np.cos(angle) * np.arange(shape[1]))
    return ((plane - plane.min()) / max(np.ptp(plane), 1e-3)).astype(np.float32)
