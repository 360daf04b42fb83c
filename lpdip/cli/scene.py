"""A test scene, so that the demo needs no file."""

import numpy as np

SUPERSAMPLING = 3  # The scene is drawn this many times finer and averaged, to smooth its edges.
# The column and row of each ball's centre and its radius, as fractions of the side; then its
# colour.
BALLS = (
    (0.17, 0.76, 0.11, (0.85, 0.16, 0.14)),
    (0.42, 0.83, 0.09, (0.95, 0.78, 0.18)),
    (0.62, 0.73, 0.06, (0.20, 0.35, 0.85)),
    (0.82, 0.84, 0.10, (0.92, 0.92, 0.90)),
)


def draw(side: int) -> np.ndarray:
    """An RGB scene from 0 to 1: smooth sky, sharp edges, a fence that grows finer, shaded balls."""
    fine = side * SUPERSAMPLING
    y, x = (np.indices((fine, fine), np.float32) + 0.5) / fine
    image = _blend((0.25, 0.45, 0.85), (0.98, 0.82, 0.66), y / 0.55)  # The sky.

    def paint(where: np.ndarray, colour: tuple[float, ...] | np.ndarray) -> None:
        image[where] = np.broadcast_to(colour, image.shape)[where]

    angle, distance = np.arctan2(y - 0.2, x - 0.75), np.hypot(y - 0.2, x - 0.75)
    paint((distance < 0.15) & (np.sin(20 * angle) > 0), (1.0, 0.95, 0.70))  # The sun's rays.
    # Hills, a field with furrows, and a fence.
    paint(y > 0.40 + 0.07 * np.sin(7 * x + 2) + 0.02 * np.sin(23 * x), (0.30, 0.33, 0.45))
    furrows = 0.5 + 0.5 * np.sin(30 * (x + 0.2 * np.sin(6 * y)) / (y + 0.1))
    paint(y > 0.55 + 0.02 * np.sin(4 * x), _blend((0.20, 0.42, 0.16), (0.36, 0.56, 0.22), furrows))
    pickets = np.sin(side * (0.35 * x + 0.7 * x * x)) > 0
    paint((abs(y - 0.56) < 0.07 - 0.03 * x) & pickets, (0.93, 0.92, 0.88))
    for column, row, radius, colour in BALLS:
        across, down = (x - column) / radius, (y - row) / radius
        height = np.sqrt((1 - across**2 - down**2).clip(0))
        light = (0.45 * across - 0.5 * down + 0.74 * height).clip(0)[..., None]
        # Ambient light, diffuse light and a glint.
        paint(height > 0, (0.25 + 0.75 * light) * colour + 0.5 * light**40)
    blocks = image.clip(0, 1).reshape(side, SUPERSAMPLING, side, SUPERSAMPLING, 3)
    return blocks.mean(axis=(1, 3), dtype=np.float32)


def _blend(start: tuple[float, ...], end: tuple[float, ...], fraction: np.ndarray) -> np.ndarray:
    return start + fraction.clip(0, 1)[..., None] * np.subtract(end, start)
