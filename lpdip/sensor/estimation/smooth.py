"""The smooth functions, of brightness and of place, that a measured log shading is made of.

Those of brightness stand for a tone curve, which flattens the noise of highlights.
"""

import functools

import numpy as np

from lpdip.sensor.estimation.blocks import gather
from lpdip_kernels import Array

BUMPS = 4  # along each side of the frame
OF_TONE, OF_FALLOFF = 2, 2  # functions, which come in this order, before the bumps
FUNCTIONS = OF_TONE + OF_FALLOFF + BUMPS**2
GRID = 17  # samples along each side of a shading by place
SPOT, MOST_SPOTS = 4, 256  # pixels along a side of a sample of brightness, and samples along a side


def of_tone(brightness: np.ndarray) -> np.ndarray:
    """(..., 2): two powers of a brightness that runs from 0 to 1."""
    return np.stack([np.sqrt(brightness), brightness], axis=-1)


def of_place(places: np.ndarray) -> np.ndarray:
    """(places, functions): two powers of the radius, and Gaussian bumps, all 0 at the centre."""
    places = np.concatenate([places, [(0.5, 0.5)]])
    radius = 2 * np.square(places - 0.5).sum(axis=1, keepdims=True)
    down, across = np.exp(-np.square(places.T[..., None] * (BUMPS - 1) - np.arange(BUMPS)) / 2)
    bumps = (down[:, :, None] * across[:, None]).reshape(len(places), -1)
    values = np.concatenate([radius, radius**2, bumps], axis=1)
    return values[:-1] - values[-1]


def map_by_place(coefficients: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Over the frame. It stays near its range in the cells, whose functions are the `basis`."""
    coefficients = coefficients[OF_TONE:]
    seen = basis[:, OF_TONE:] @ coefficients
    margin = np.ptp(seen) / 2
    logs = (_on_grid() @ coefficients).clip(seen.min() - margin, seen.max() + margin)
    return np.exp(logs).reshape(GRID, GRID)


def map_by_tone(coefficients: np.ndarray, image: Array, seen: np.ndarray) -> np.ndarray:
    """Over an image, whose brightness runs from 0 to 1 over the levels `seen` in its cells."""
    sides = [min(length // SPOT, MOST_SPOTS) for length in image.shape]
    starts = (np.linspace(0, n - SPOT, s).round() for n, s in zip(image.shape, sides, strict=True))
    corners = np.array(np.meshgrid(*starts, indexing="ij"), int).reshape(2, -1)
    with np.errstate(over="ignore", invalid="ignore"):
        levels = gather(image, corners, (SPOT, SPOT)).mean(axis=1, dtype=float)
        brightness = np.nan_to_num((levels - seen.min()) / np.ptp(seen), nan=0.5).clip(0, 1)
    return np.exp(of_tone(brightness) @ coefficients[:OF_TONE]).reshape(sides)


@functools.cache
def _on_grid() -> np.ndarray:
    return of_place(np.indices((GRID, GRID)).reshape(2, -1).T / (GRID - 1))
