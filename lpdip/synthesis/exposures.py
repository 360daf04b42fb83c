"""Simulated sensors, with the faults of real ones, and the true noise of each frame."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from lpdip.sensor import CFA, Noise
from lpdip.sensor.shading import stretch
from lpdip.synthesis.subjects import log_uniform


@dataclass(frozen=True, eq=False)
class Exposure:
    readings: np.ndarray  # a mosaic, or (height, width, channels)
    truth: np.ndarray  # what a noiseless sensor would give, for every filter or channel
    noise: Noise
    exposed: np.ndarray  # (height, width): where the sensor saw the scene
    faults: list[str]


def expose(scene: np.ndarray, cfa: CFA | None, rng: np.random.Generator) -> Exposure:
    """Read a scene with a random sensor: through `cfa`, or else in every channel."""
    faults: list[str] = []

    def has(fault: str, chance: float) -> bool:
        if chosen := rng.random() < chance:
            faults.append(fault)
        return chosen

    def read(image: np.ndarray) -> np.ndarray:
        """The sensor's share of values for every pixel and colour."""
        image = np.broadcast_to(image, truth.shape)
        return image if cfa is None else np.take_along_axis(image, cfa.indices(shape)[..., None], 2)

    shape = scene.shape[0], scene.shape[1]
    truth = scene if cfa is None else scene @ cfa.filters.T.astype(np.float32)
    colours = np.ones(truth.shape[2])
    if rng.random() < 0.72:
        fewest, most = (0.1, 10) if rng.random() < 0.15 else (10, 3e4)  # photons at white
        gain = 1 / log_uniform(fewest, most, rng)
        sigma = gain * log_uniform(0.2, 15, rng) * (rng.random() < 0.8) * colours
        sigma = sigma.clip(0, max(0.25, 0.3 * gain))
        faults.append(f"{1 / gain:.3g} photons, read {sigma[0] / gain:.2g}")
    else:
        gain, sigma = 0.0, log_uniform(0.005, 0.4, rng) * colours
        sigma *= rng.lognormal(0, 0.3, len(colours)) if rng.random() < 0.4 else 1
        faults.append(f"sigma {sigma.mean():.2g}")
    falloff = _vignetting(rng) if has("vignetting", 0.35) else np.ones((1, 1, 1))
    flat = stretch(falloff, shape).astype(np.float32)
    truth = truth * flat

    exposed = np.ones(shape, bool)
    light = read(truth).copy()
    if has("overscan", 0.1):
        light[_strip(exposed, rng)] = 0
    readings = gain * rng.poisson(light.clip(0) / gain) if gain else light
    readings = readings + read(sigma) * rng.standard_normal(light.shape, np.float32)
    for fault, chance, lines in (("rows", 0.2, (shape[0], 1, 1)), ("columns", 0.07, (shape[1], 1))):
        if has(fault, chance):
            readings += rng.normal(0, rng.uniform(0.1, 0.7) * sigma.min(), lines)
    typical = np.sqrt(sigma.mean() ** 2 + gain * abs(light.mean()))
    if has("defects", 0.25):
        count = int(exposed.size * log_uniform(1e-4, 7e-3, rng))
        where = tuple(rng.integers(length, size=count) for length in readings.shape)
        excess = max(typical, gain) * np.exp(rng.uniform(1.5, 5, count))
        readings[where] = np.where(rng.random(count) < 0.8, readings[where] + excess, 0)

    floor, ceiling = -np.inf, np.inf
    if has("rounded", 0.5):
        step = log_uniform(0.05, 1.2, rng) * sigma.min() or gain
        readings = step * np.round(readings / step)
        sigma = np.hypot(sigma, step * sigma.any() / np.sqrt(12))
    if has("saturation", 0.35):
        ceiling = max(np.quantile(light[::3, ::3], 1 - log_uniform(0.003, 0.6, rng)), 0.3)
        ceiling = max(ceiling, np.quantile(light[::3, ::3], 0.2) + 3 * max(typical, gain))
        if has("saturated patch", 0.5):
            readings[_patch(exposed, rng)] = ceiling
    if sigma.any() and has("clipped at black", 0.25):
        floor = 0.0
    readings, truth = readings.clip(floor, ceiling), truth.clip(None, ceiling)
    if has("dark subtracted", 0.15):
        dark = log_uniform(0.02, 0.5, rng) * (sigma.min() or 0.05 * gain)
        readings = readings - dark * rng.standard_normal(readings.shape, np.float32)
        sigma, floor, ceiling = np.hypot(sigma, dark), -np.inf, np.inf

    shading = None
    if falloff.size > 1 and has("flat-fielded", 0.7):
        readings, truth, shading, ceiling = readings / flat, truth / flat, 1 / falloff, np.inf
    if len(colours) > 1 and has("balanced", 0.2):
        colours, ceiling = rng.uniform(1, 2.4, len(colours)), np.inf
        readings, truth = readings * read(colours), truth * colours
    offset = 0.0
    if has("offset", 0.4):
        offset = log_uniform(0.01, 3, rng) if rng.random() < 0.8 else -float(np.median(truth))
    readings, truth = readings + offset, truth + offset
    if has("border", 0.1):
        level = rng.choice([0, offset, readings.mean(), readings.max()])
        border = _strip(exposed, rng)
        jitter = typical * log_uniform(0.003, 0.1, rng) * (rng.random() < 0.5)
        readings[border] = rng.normal(level, jitter, readings[border].shape)

    noise = Noise(sigma * colours, gain * colours, offset=offset, shading=shading)
    noise = dataclasses.replace(noise, limits=(floor + offset, ceiling + offset))
    return Exposure(readings if cfa is None else readings[..., 0], truth, noise, exposed, faults)


def _vignetting(rng: np.random.Generator) -> np.ndarray:
    """A coarse map of the light that reaches the sensor: a lens's falloff, a slope or a beam."""
    y, x = np.meshgrid(*[np.linspace(-1, 1, 33)] * 2, indexing="ij")
    centre = rng.normal(0, 0.1 if rng.random() < 0.65 else 1, 2)
    squares = (y - centre[0]) ** 2 + rng.uniform(0.5, 2) * (x - centre[1]) ** 2
    radius = (squares - squares.min()) / np.ptp(squares)
    least = rng.uniform(0.25, 0.8)
    shapes = 1 - (1 - least) * radius, least ** (radius ** rng.uniform(0.5, 2))
    return shapes[rng.integers(2)][..., None]


def _strip(exposed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Takes a strip along one edge out of `exposed`, and returns its mask."""
    strip = np.zeros_like(exposed)
    turned = np.rot90(strip, int(rng.integers(4)))
    turned[: round(len(turned) * log_uniform(0.03, 0.4, rng))] = True
    exposed &= ~strip
    return strip


def _patch(exposed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The same for a disc or a rectangle."""
    y, x = (abs(np.linspace(0, 1, length) - rng.random()) for length in exposed.shape)
    distance = (np.hypot if rng.random() < 0.5 else np.maximum).outer(y, x)
    patch = distance < log_uniform(0.05, 0.45, rng)
    exposed &= ~patch
    return patch
