"""Pictures that are sharp to the pixel, as no photograph is: text, codes, lattices and line art."""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lpdip.synthesis.subjects import random_field

SIDE = 128  # pixels


def drawing(rng: np.random.Generator) -> np.ndarray:
    """One ink on one paper: (SIDE, SIDE, 3), from 0 to 1."""
    pattern = (_text, _text, _lattice, _lattice, _code, _halftone, _lines)[rng.integers(7)]
    ink, paper = rng.permutation([rng.uniform(0, 0.4), rng.uniform(0.5, 1)])[:, None] * np.ones(3)
    if rng.random() < 0.3:
        ink, paper = rng.random((2, 3))
    return paper + pattern(rng)[..., None] * (ink - paper)


def _text(rng: np.random.Generator) -> np.ndarray:
    page, size = Image.new("L", (SIDE, SIDE)), int(rng.integers(7, 22))
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(size)
    pen.fontmode = "L" if rng.random() < 0.7 else "1"  # with or without anti-aliasing
    letters = list(3 * string.ascii_lowercase + string.printable[:94] + 30 * " ")
    for top in range(0, SIDE, round(size * rng.uniform(1.1, 1.8))):
        pen.text((0, top), "".join(rng.choice(letters, 50)), 255, font)
    return np.asarray(page) / 255


def _lattice(rng: np.random.Generator) -> np.ndarray:
    """A small tile, repeated: a checkerboard, stripes, dots or a weave."""
    tile = np.eye(2) if rng.random() < 0.3 else rng.random(rng.integers(1, 7, 2)) < 0.5
    return _enlarged(np.tile(tile, (SIDE, SIDE)), rng)


def _code(rng: np.random.Generator) -> np.ndarray:
    """Random squares, sparse dots or bars."""
    bits = rng.random((SIDE, SIDE if rng.random() < 0.7 else 1)) < rng.choice([0.02, 0.5, 0.5])
    return _enlarged(np.broadcast_to(bits, (SIDE, SIDE)), rng)


def _halftone(rng: np.random.Generator) -> np.ndarray:
    """A smooth field, by ordered dithering."""
    order = np.array([[0, 2], [3, 1]])
    thresholds = (4 * np.tile(order, (2, 2)) + np.kron(order, np.ones((2, 2))) + 0.5) / 16
    shades = 0.5 + 0.25 * random_field((SIDE, SIDE), 100, 3, rng)
    return shades > np.tile(thresholds, (SIDE // 4, SIDE // 4))


def _lines(rng: np.random.Generator) -> np.ndarray:
    page = Image.new("L", (SIDE, SIDE))
    pen = ImageDraw.Draw(page)
    for _ in range(rng.integers(5, 40)):
        corners = rng.integers(-20, SIDE + 20, (2, 2))
        box, width = np.sort(corners, axis=0).ravel().tolist(), int(rng.choice([1, 1, 2]))
        if rng.random() < 0.5:
            pen.line(corners.ravel().tolist(), 255, width)
        else:
            (pen.ellipse if rng.random() < 0.5 else pen.rectangle)(box, None, 255, width)
    return np.asarray(page) / 255


def _enlarged(bits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    places = np.arange(SIDE) // rng.choice([1, 1, 1, 2, 3, 4])
    return bits[places][:, places]
