"""The kinds of noise in plain images. Each turns a scene into a `NoisyScene`."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from lpdip.sensor import Noise
from lpdip.synthesis.cameras import Shot, camera, resized, storage
from lpdip.synthesis.subjects import blurred, log_uniform


class NoisyScene(NamedTuple):
    shoot: Shot  # `shoot(rng)` is one noisy exposure, and `shoot(None)` the truth.
    noise: Noise | None  # It is None where only repeated shots can show it.
    facts: dict[str, bool]  # Those that are known, by their names in the estimate's `Odds`.


def clean(scene: np.ndarray, rng: np.random.Generator) -> NoisyScene:
    """No noise, though a file may round or compress the picture."""
    is_stored = scene.max() <= 1 and rng.random() < 0.75
    picture = storage(rng, lossy=0.15)(scene) if is_stored else scene
    return NoisyScene(lambda random: picture if random else scene, Noise(), {"absent": True})


def faint(scene: np.ndarray, rng: np.random.Generator) -> NoisyScene:
    """White noise of a level or two out of 255."""
    return white(scene, rng, log_uniform(0.001, 0.01, rng))


def white(
    scene: np.ndarray, rng: np.random.Generator, level: float | None = None, kind: str = ""
) -> NoisyScene:
    """It may include shot noise, follow a tone curve, or change abruptly with place."""
    level = level or log_uniform(0.006, 0.3, rng)
    sigma = level * rng.lognormal(0, 0.25 * (rng.random() < 0.3), scene.shape[2])
    kind = kind or rng.choice(["even", "gain", "tone", "edges"], p=(0.66, 0.16, 0.08, 0.1))
    noise = Noise(sigma)
    if kind == "gain":
        noise = Noise(sigma * rng.uniform(0.1, 0.6), level**2 * rng.uniform(1, 3))
    elif kind != "even":
        noise = Noise(sigma / 2, shading=(toned if kind == "tone" else _rim)(scene, rng))
    is_rounded = kind == "even" and level > 0.002 and scene.max() <= 1 and rng.random() < 0.4
    if is_rounded:
        noise = dataclasses.replace(noise, limits=(0, 1))
    read, gain, _ = noise.maps(scene, channel_axis=2)

    def shoot(random: np.random.Generator | None) -> np.ndarray:
        if random is None:
            return scene
        image = gain * random.poisson(scene.clip(0) / gain) if kind == "gain" else scene
        image = image + read * random.standard_normal(scene.shape, np.float32)
        return (255 * image).round().clip(0, 255) / 255 if is_rounded else image

    rounded = dataclasses.replace(noise, sigma=np.hypot(noise.sigma, is_rounded / 255 / 12**0.5))
    return NoisyScene(shoot, rounded, _facts(kind))


def developed(scene: np.ndarray, rng: np.random.Generator) -> NoisyScene:
    """Through a lens, a camera and a developer, from base ISO to a phone at night."""
    scene = blurred(np.broadcast_to(scene, (*scene.shape[:2], 3)), log_uniform(0.35, 2, rng))
    return NoisyScene(
        camera(scene, log_uniform(0.002, 0.07, rng), rng), None, _facts("coloured", "tone")
    )


def scanned(scene: np.ndarray, rng: np.random.Generator, most: float = 200) -> NoisyScene:
    """A photomultiplier gives each photon a random height, and smears it along the scan line.

    The brightest pixel gets up to `most` photons.
    """
    scene = blurred(scene, rng.uniform(0.5, 2)) ** rng.uniform(1, 2)
    scene = scene - rng.random() * scene.min()
    photons = log_uniform(0.3, most, rng) * scene / (scene.max() or 1) + log_uniform(0.02, 1, rng)
    spikiness, axis = log_uniform(0.03, 1.5, rng), int(rng.random() < 0.75)
    is_smeared, tail = rng.random() < 0.7, log_uniform(0.08, 0.6, rng)
    taps = tail ** np.arange(6) if rng.random() < 0.5 else np.array([tail, 1, tail])
    taps = taps / taps.sum() if is_smeared else np.ones(1)
    read = log_uniform(0.005, 0.4, rng) * (rng.random() < 0.75)
    step = log_uniform(0.001, 0.3, rng)
    # The baseline is near zero, and clipped there, or else on a pedestal.
    offset = rng.choice([0, rng.normal(0, 0.15), rng.uniform(3, 8) * read], p=(0.25, 0.2, 0.55))
    compression = log_uniform(0.03, 0.6, rng) / (photons.mean() + 1) * (rng.random() < 0.4)
    ceiling = (photons.max() + 1) * rng.uniform(1, 2.5) if rng.random() < 0.4 else np.inf

    def shoot(random: np.random.Generator | None) -> np.ndarray:
        if random is None and compression:  # The amplifier's saturation leaves no formula.
            return np.mean([shoot(np.random.default_rng(seed)) for seed in range(64)], axis=0)
        if random is None:
            return ndimage.convolve1d(photons, taps, axis) + offset
        pulses = ndimage.convolve1d(
            random.gamma(random.poisson(photons) / spikiness, spikiness), taps, axis
        )
        signal = pulses / (1 + compression * pulses) + random.normal(offset, read, scene.shape)
        return (step * (signal / step).round()).clip(0, ceiling)

    return NoisyScene(shoot, None, _facts("gain") | {"coloured": is_smeared})


def filtered(scene: np.ndarray, rng: np.random.Generator) -> NoisyScene:
    """White noise that was then resampled, softened or compressed with the scene, as in a stack."""
    scene = blurred(scene, log_uniform(0.4, 2, rng))
    source = white(scene, rng, log_uniform(0.015, 0.2, rng))
    kind = rng.choice(["softened", "resized", "compressed"], p=(0.5, 0.25, 0.25))
    width, zoom = rng.uniform(0.45, 0.95), rng.uniform(1.05, 2)
    resampling = Image.Resampling(int(rng.integers(1, 4)))  # Lanczos, bilinear or bicubic.
    store = storage(rng, lossy=1) if kind == "compressed" and scene.max() <= 1 else None

    def shoot(random: np.random.Generator | None) -> np.ndarray:
        image = source.shoot(random)
        if store:
            return store(image)
        return resized(image, zoom, resampling) if kind == "resized" else blurred(image, width)

    return NoisyScene(shoot, None, source.facts | {"coloured": True})


KINDS: dict[str, Callable[[np.ndarray, np.random.Generator], NoisyScene]] = {
    kind.__name__: kind for kind in (clean, faint, white, developed, scanned, filtered)
}


def toned(scene: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The shading that a tone curve leaves: it may rise through the shadows, and then it falls."""
    shot, grey = rng.random() * (rng.random() < 0.7), scene.mean(axis=2).clip(0)
    rise = np.sqrt(1 - shot + shot * grey / max(grey.mean(), 0.05))
    return rise * np.exp(-rng.uniform(0.3, 1.6) * grey.clip(0, 1) ** rng.uniform(0.7, 3))


def _rim(scene: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The shading of a stack, some of whose frames are shifted and turned."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in scene.shape[:2]), indexing="ij")
    counts = np.ones(y.shape)
    for _ in range(rng.integers(1, 4)):
        angle, (down, across) = rng.normal(0, 0.3), rng.normal(0, 0.35, 2)
        u, v = y * np.cos(angle) + x * np.sin(angle), x * np.cos(angle) - y * np.sin(angle)
        counts += log_uniform(1, 6, rng) * (np.maximum(abs(u - down), abs(v - across)) < 1)
    return np.sqrt(counts.max() / counts)


def _facts(*true: str) -> dict[str, bool]:
    return {fact: fact in true for fact in ("absent", "coloured", "gain", "place", "tone", "edges")}
