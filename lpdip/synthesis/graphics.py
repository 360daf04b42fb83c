"""Scenes that are unlike photographs, and whose fine detail is easily taken for noise.

Each of `PATTERNS` gives (height, width) from 0 to 1, and `graphic` gives one its colours.
"""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from lpdip.synthesis.subjects import Shape, blurred, log_uniform, random_field

LETTERS = list(
    2 * string.ascii_lowercase + string.ascii_uppercase[::2] + "0123456789.,-" + 12 * " "
)


def text(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    size, page = round(log_uniform(7, 24, rng)), Image.new("L", shape[::-1])
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(size)
    draw.fontmode = "1" if rng.random() < 0.25 else "L"
    margin = int(rng.integers(shape[1] // 3 + 1)) * (rng.random() < 0.3)
    for top in range(-3, shape[0], round(size * rng.uniform(1, 1.7))):
        draw.text((margin, top), "".join(rng.choice(LETTERS, 3 * shape[1] // size)), 255, font)
    ink = np.asarray(page) / 255
    return np.maximum(ink, np.roll(ink, 1, 1)) if size > 11 and rng.random() < 0.3 else ink


def code(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Random modules, as in a QR code or a bar code."""
    y, x = _turned(shape, rng, 0.25) / rng.choice([1, 2, 2, 3, 4, 6, rng.uniform(1.5, 6)])
    modules = rng.random((257, 257)) < rng.uniform(0.3, 0.6)
    rows = np.floor(y / rng.choice([1, 1, 1, 30, 1000])).astype(int)
    return 1.0 * modules[rows % 257, np.floor(x).astype(int) % 257]


def line_art(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Strokes, circles and boxes, from a few to a dense scribble."""
    zoom = int(rng.integers(1, 3))
    page = Image.new("L", (zoom * shape[1], zoom * shape[0]))
    draw, reach = ImageDraw.Draw(page), zoom * log_uniform(6, 150, rng)
    width, is_grey = int(rng.integers(1, 2 * zoom + 1)), rng.random() < 0.4
    for _ in range(1 + int(zoom * shape[0] * shape[1] / reach * log_uniform(0.005, 0.2, rng))):
        start, kind = rng.random(2) * page.size, rng.random()
        step, ink = reach * rng.normal(size=2), int(rng.integers(60, 256)) if is_grey else 255
        if kind < 0.8:
            draw.line([*start, *start + step], ink, width)
        else:
            outline = draw.ellipse if kind < 0.9 else draw.rectangle
            outline([*start, *start + abs(step)], None, ink, width)
    return np.asarray(page.reduce(zoom)) / 255


def plot(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Jagged traces over a grid, with labels."""
    page = Image.new("L", shape[::-1])
    draw, pitch = ImageDraw.Draw(page), int(rng.integers(4, 40))
    for _ in range(rng.integers(1, 14)):
        walk = rng.normal(0, log_uniform(0.3, 4, rng), (2, shape[1]))
        trace = rng.random() * shape[0] + walk[0].cumsum() + 3 * rng.random() * walk[1]
        draw.line(list(enumerate(trace.tolist())), int(rng.integers(100, 256)))
        draw.text(tuple(rng.random(2) * page.size), f"{rng.normal():.3f}", 255)
    grid = (np.indices(shape) % pitch == 0).any(axis=0)
    return np.maximum(np.asarray(page) / 255, rng.random() * grid)


def halftone(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Tones as a screen of dots or lines, or as a dither."""
    tones = (0.5 + 0.25 * random_field(shape, log_uniform(30, 300, rng), 3, rng)).clip(0, 1)
    if rng.random() < 0.3:
        picture = Image.fromarray((255 * tones).astype(np.uint8))
        return np.asarray(picture.convert("1"), float)
    y, x = np.cos(2 * np.pi / log_uniform(2.5, 10, rng) * _turned(shape, rng, 0.7))
    screen = 0.5 + ((y + x) / 4 if rng.random() < 0.7 else x / 2)
    return (0.5 + (tones - screen) * log_uniform(2, 100, rng)).clip(0, 1)


def lattice(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Crystals, gratings and meshes, which may be bent or fade."""
    period, count = log_uniform(2, 12, rng), int(rng.integers(1, 5))
    bend = log_uniform(0.05, 4, rng) * (rng.random() < 0.5)
    y, x = _turned(shape, rng, 0.75) + bend * random_field(shape, 200, 4, rng)
    angles = np.pi / count * np.arange(count) + rng.normal(0, 0.2, count) * (rng.random() < 0.3)
    waves = np.mean(
        [np.cos(2 * np.pi / period * (y * np.sin(a) + x * np.cos(a))) for a in angles], 0
    )
    if rng.random() < 0.4:
        waves = np.tanh(log_uniform(1, 30, rng) * (waves - rng.uniform(0, 0.7)))
    if rng.random() < 0.4:
        waves = waves * (0.7 + 0.3 * random_field(shape, 150, 4, rng)).clip(0, 1)
    return 0.5 + waves / 2


def spectrum(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Lines that cross the whole frame: a slit's or an echelle's spectrum, or a kymograph."""
    length = 4 * sum(shape)
    lines = rng.exponential(size=length) * (rng.random(length) < log_uniform(0.03, 1, rng))
    lines = ndimage.gaussian_filter1d(lines, log_uniform(0.2, 2, rng))
    y, x = _turned(shape, rng, 0.2)
    x = x + (y / shape[0]) ** 2 * rng.normal(0, 5) * (rng.random() < 0.4)
    image = np.interp(x, np.arange(length) - length // 2, lines / (lines.max() or 1))
    if rng.random() < 0.4:
        image = (1 - image) * np.cos(y / log_uniform(1.5, 40, rng)) ** 2
    return image


def sinogram(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """The projections of some discs, angle after angle."""
    angles, x = np.linspace(0, np.pi, shape[0])[:, None], np.arange(shape[1]) - shape[1] / 2
    image = np.zeros(shape)
    for _ in range(rng.integers(3, 50)):
        radius = log_uniform(0.7, shape[1] / 3 + 1, rng)
        centre = rng.random() * shape[1] / 2 * np.sin(angles + rng.uniform(0, 2 * np.pi))
        image += np.sqrt((1 - ((x - centre) / radius) ** 2).clip(0)) * rng.random()
    return image / (image.max() or 1)


def soft_texture(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Speckle, fibres or granules, with nothing at the finest scales."""
    field = rng.standard_normal(shape)
    field = field if rng.random() < 0.6 else field * abs(field) ** rng.uniform(0.5, 3)
    widths = log_uniform(1.1, 4, rng) * np.array([1, rng.choice([1, 1, rng.uniform(1, 5)])])
    field = ndimage.gaussian_filter(field, widths)
    field = abs(field) if rng.random() < 0.25 else field
    return (field - field.min()) / (np.ptp(field) or 1)


def spots(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Sparse spots of a pixel or so, at random or on a grid."""
    is_lit = rng.random(shape) < log_uniform(3e-4, 0.02, rng)
    if rng.random() < 0.3:
        is_lit = (np.indices(shape) % rng.integers(3, 20, (2, 1, 1)) == 1).all(axis=0)
        heights = rng.uniform(rng.choice([0.1, 1]), 1, shape)
    else:
        heights = rng.uniform(0.1, 1, shape)
    image = blurred(is_lit * heights, rng.choice([0, 0, rng.uniform(0.3, 1)]))
    return image / (image.max() or 1)


PATTERNS = (text, code, line_art, plot, halftone, lattice, spectrum, sinogram, soft_texture, spots)


def graphic(pattern: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(height, width, 3): a pattern as ink on paper, as light on black, or in false colour."""
    pattern = pattern.astype(np.float32)[..., None]
    pattern = pattern.swapaxes(0, 1) if rng.random() < 0.2 else pattern
    if rng.random() < 0.25:  # Scanned or photographed.
        pattern = blurred(pattern, rng.uniform(0.3, 0.9))
    paper, ink = rng.uniform(0.65, 0.97), rng.uniform(0.03, 0.5)
    paper, ink = (1.0, 0.0) if rng.random() < 0.25 else (paper, ink)
    ends = np.array([paper, ink] if rng.random() < 0.55 else [ink, paper])[:, None] * np.ones(3)
    if rng.random() < 0.5:
        ends = (ends + rng.normal(0, 0.15, (2, 3))).clip(0, 1)
    image = ends[0] + pattern * (ends[1] - ends[0])
    if rng.random() < 0.1:
        image = 0.5 + 0.45 * np.cos(rng.uniform(2, 6, 3) * pattern + rng.uniform(0, 6, 3))
    if rng.random() < 0.25:  # Unevenly lit.
        light = random_field((image.shape[0], image.shape[1]), 500, 6, rng)
        image = image * (0.85 + 0.07 * light[..., None]).clip(0, 1)
    return image.astype(np.float32)


def _turned(shape: Shape, rng: np.random.Generator, chance: float) -> np.ndarray:
    """Each pixel's row and column, which with some `chance` are turned by a random angle."""
    y, x = np.indices(shape, np.float32)
    angle = rng.uniform(0, np.pi) * (rng.random() < chance)
    return np.array([y * np.cos(angle) + x * np.sin(angle), x * np.cos(angle) - y * np.sin(angle)])
