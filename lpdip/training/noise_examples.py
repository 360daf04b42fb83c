"""Simulated frames, labelled for the two networks of the noise estimate."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from lpdip.sensor import CFA, Noise, as_noise, mosaic
from lpdip.sensor.clipping import height_before_clipping
from lpdip.sensor.estimation import spectrum
from lpdip.sensor.estimation.blocks import SIDE, safe_log
from lpdip.sensor.estimation.cells import Odds, log_photon
from lpdip.sensor.estimation.estimate import Plane, find_planes, fitted, mean_odds
from lpdip.sensor.estimation.fit import fractions
from lpdip.sensor.estimation.network import Elements
from lpdip.sensor.estimation.windows import WINDOW, power, sample_windows
from lpdip.synthesis import graphics, noises, subjects
from lpdip.synthesis.exposures import expose
from lpdip.synthesis.grain import bins
from lpdip.synthesis.sensors import invented_array
from lpdip.synthesis.subjects import blurred, log_uniform

ARRAYS = ("RGGB",) * 7 + ("xtrans", "xtrans", "quad", "kodak-rgbw", "hirakawa-a", "CYGM", "lukac")
# The chance of each kind of noise in a plain image. The rest are raw frames, with their faults.
CHANCES = {"clean": 12, "faint": 10, "white": 20, "developed": 25, "scanned": 8, "filtered": 7}
RAW_CHANCE = 18
COLOURED_CHANCES = {"developed": 66, "scanned": 13, "filtered": 15, "white": 3, "faint": 3}
MOST_CELLS = 40  # That are kept of a frame.


class Example(NamedTuple):
    """What a network reads of one frame, and what it should say. NaN is no label."""

    elements: Elements
    values: np.ndarray  # (elements, values)
    facts: np.ndarray


class SimulatedFrame(NamedTuple):
    readings: np.ndarray  # a mosaic, or (height, width, channels)
    cfa: CFA | None
    noise: Noise
    facts: dict[str, bool]


def cell_examples(pictures: Sequence[np.ndarray], rng: np.random.Generator) -> Iterator[Example]:
    """Those of one random scene, under three kinds of noise. There need be no `pictures`."""
    scene, is_drawn = random_scene(pictures, rng)
    for _ in range(3):
        is_mosaic = rng.random() < (0.2 if is_drawn else 0.45)
        frame = (_mosaic if is_mosaic else _plain)(scene, is_drawn, rng)
        readings = frame.readings.astype(np.float32)
        is_white = not frame.facts.get("coloured")
        if is_white and rng.random() < 0.05:
            readings[rng.random(readings.shape[:2]) < 0.85 * rng.random()] = np.nan
        images = [readings] if is_mosaic else list(np.moveaxis(readings, 2, 0))
        if is_white and not is_mosaic and frame.noise.shading is None and rng.random() < 0.04:
            images = list(np.reshape(images, (len(images), -1))[:, : rng.integers(64, 2**14)])
        if np.isfinite(images).all(axis=0).any():
            planes = find_planes(images, frame.cfa)
            for index in rng.permutation(len(planes))[: rng.integers(1, 3)]:
                yield _labelled(planes[index], frame, rng)


def rare_examples(pictures: Sequence[np.ndarray], rng: np.random.Generator) -> Iterator[Example]:
    """More of what is seldom drawn and costly to miss: few photons, a floor, and a stack's rim."""
    scene = random_scene(pictures, rng, least=2 * WINDOW)[0]
    for _ in range(3):
        cfa = CFA(ARRAYS[rng.integers(len(ARRAYS))]) if rng.random() < 0.6 else None
        seen = scene if cfa else _maybe_grey(scene, 0.8, rng)
        if cfa is None and rng.random() < 0.45:
            shoot, noise, facts = noises.white(seen, rng, kind="edges")
            frame = SimulatedFrame(shoot(rng), None, _over_blocks(noise or Noise()), facts)
        else:
            frames = (_raw(seen, cfa, rng) for _ in itertools.count())
            frame = next(each for each in frames if _has_few_photons_or_a_floor(each.noise))
        readings = frame.readings.astype(np.float32)
        for plane in find_planes([readings] if cfa else list(np.moveaxis(readings, 2, 0)), cfa)[:1]:
            yield _labelled(plane, frame, rng)


def photon_examples(pictures: Sequence[np.ndarray], rng: np.random.Generator) -> Iterator[Example]:
    """Single photons over a quiet baseline, which look much like sparse content on blank paper."""
    scene = random_scene(pictures, rng, least=2 * WINDOW)[0][:256, :256]
    for _ in range(2):
        shoot, _, facts = noises.scanned(_maybe_grey(scene, 1, rng), rng, most=6)
        first, second = (shoot(rng).astype(np.float32) for _ in range(2))
        noise = _over_blocks(Noise(1, shading=abs(first - second) / np.sqrt(2)))
        for plane in find_planes([first[..., 0]], None):
            yield _labelled(plane, SimulatedFrame(first, None, noise, facts), rng)
    for least, most, floor in (0.003, 0.5, -np.inf), (0.1, 1, 0):  # Read noise, in electrons.
        cfa, gain = CFA(ARRAYS[rng.integers(len(ARRAYS))]), log_uniform(0.05, 10, rng)
        noise = Noise(gain * log_uniform(least, most, rng), gain, limits=(floor, np.inf))
        readings = mosaic(scene, cfa, noise, rng).clip(floor)
        frame = SimulatedFrame(readings, cfa, noise, _white_facts(noise, False))
        for plane in find_planes([readings], cfa):
            yield _labelled(plane, frame, rng)


def _has_few_photons_or_a_floor(noise: Noise) -> bool:
    return bool(np.min(noise.gain) > 0.1 or noise.limits[0] > -np.inf)


def spectrum_examples(
    pictures: Sequence[np.ndarray], rng: np.random.Generator
) -> Iterator[Example]:
    """Those of one random scene, divided by the level that the shipped estimate finds in it."""
    scene = random_scene(pictures, rng, least=2 * WINDOW)[0]
    for _ in range(2):
        source = noises.KINDS[_drawn(COLOURED_CHANCES, rng)](_maybe_grey(scene, 0.3, rng), rng)
        first, second = _maybe_as_colour([source.shoot(rng) for _ in range(2)], rng)
        planes = find_planes(list(np.moveaxis(first, 2, 0)), None)
        if not planes or mean_odds(planes, "absent") > 1 or mean_odds(planes, "coloured") < -1:
            continue
        noise, channels = fitted(planes, Noise(), first.shape[2]), [plane.index for plane in planes]
        windows, of_noise = (
            sample_windows([image[..., c] for c in channels], spectrum.MOST_WINDOWS)
            for image in (first, (first - second) / np.float32(np.sqrt(2)))
        )
        if not windows or not of_noise:
            continue
        deviations = spectrum.deviations(noise, windows, channels)
        # Either may have blank windows that the other lacks.
        places = ((1, 1j) @ each.centres for each in (windows, of_noise))
        _, ours, theirs = np.intersect1d(*places, return_indices=True)  # type: ignore[call-overload]
        if len(ours):
            scales = deviations[:, ours] * windows.unit / of_noise.unit
            values = _spectrum_labels(spectrum.standardised(of_noise.waves[:, theirs], scales))
            elements = spectrum.spectrum_elements(spectrum.standardised(windows.waves, deviations))
            yield _compact(elements, values, np.empty(0))


def _spectrum_labels(waves: np.ndarray) -> np.ndarray:
    """(bands, 6). A window whose level was far underestimated counts only as a rather noisy one."""
    totals = power(waves).mean(axis=(0, 2))
    waves = waves / np.sqrt(np.maximum(totals / (2 * np.median(totals)), 1))[:, None]
    values = spectrum.as_values(spectrum.band_covariances(waves).mean(axis=1))
    logs = np.log(power(waves).mean(axis=1) + spectrum.EMPTY) - _mean_removal()
    logs[:, 0] = logs[:, spectrum.BAND_MEANS[:, 0] > 0][:, 1:].mean(
        axis=1
    )  # As the rest of its band.
    values[: len(waves)] = logs @ spectrum.BAND_MEANS
    values[: len(waves)] += 0.5 / waves.shape[1]  # The bias of the logarithm of a mean.
    if len(waves) == 1:
        values[1:] = np.nan
    return values.T


@functools.cache
def _mean_removal() -> np.ndarray:
    """The log power that white noise keeps at each frequency, once a window's mean is gone."""
    impulses = np.eye(WINDOW**2, dtype=np.float32).reshape(-1, WINDOW, WINDOW)
    windows = sample_windows([impulses], len(impulses))
    assert windows is not None
    return safe_log(power(windows.waves[0]).sum(axis=0))


def _labelled(plane: Plane, frame: SimulatedFrame, rng: np.random.Generator) -> Example:
    cells, facts = plane.cells, dict.fromkeys(Odds._fields, np.nan) | frame.facts
    values = np.full((len(cells.levels), 3), np.nan)
    if not facts["absent"]:
        is_clipped = np.isclose(cells.extremes, frame.noise.limits, rtol=1e-6, atol=0)
        facts["floor"], facts["ceiling"] = is_clipped.tolist()
        whole, shading = frame.noise.scaled(1 / cells.unit), plane.shading(frame.noise)
        noise = Noise(*map(plane.part, (whole.sigma, whole.gain)), offset=plane.part(whole.offset))
        levels, shading = cells.levels, np.ones((1, 1)) if shading is None else shading
        if (floor := whole.limits[0]) > -np.inf:
            sigma, gain = shading * noise.sigma, shading * noise.gain
            levels = floor + height_before_clipping(levels - floor, sigma, gain)
        quiet = cells.expected(noise.variance(levels, shading)).clip(1e-30)
        ratio = quiet.sum(axis=1) / cells.quiet.sum(axis=1)
        values[:, 0] = np.log(ratio).clip(-12, 10)
        even = fractions(cells.mixing.sum(axis=2))
        if quiet.shape[1] > 1:
            # Texture is taken to fill the rest of the band evenly.
            parts = even + np.minimum(ratio, 1)[:, None] * (fractions(quiet) - even)
            misfit = abs(parts - fractions(cells.quiet)) / np.sqrt(even + 1e-9)
            values[:, 2] = np.log(misfit.mean(axis=1) + 0.005)
            facts["colours"] = bool(np.ptp(noise.sigma) + np.ptp(noise.gain))
        if not (facts["coloured"] or facts["tone"]):
            gain = (noise.gain * shading * even).sum(axis=1)
            if facts["gain"] and not gain.any():  # Pulses of random height: variance over signal.
                gain = ratio * cells.energy / levels[:, 0].clip(1e-6)
            values[:, 1] = log_photon(gain, ratio * cells.energy).clip(0, 6)
    kept = rng.permutation(len(values))[:MOST_CELLS]
    elements = Elements(*(array[kept] for array in cells.elements))
    return _compact(elements, values[kept], np.array(list(facts.values()), float))


def _compact(elements: Elements, values: np.ndarray, facts: np.ndarray) -> Example:
    halves = Elements(*(np.ascontiguousarray(array, np.float16) for array in elements))
    return Example(halves, values.astype(np.float32), facts.astype(np.float32))


def random_scene(
    pictures: Sequence[np.ndarray], rng: np.random.Generator, least: int = 6
) -> tuple[np.ndarray, bool]:
    """A scene in colour, and whether it was drawn, and so has no grain of its own."""
    sides = [(least, 65), (64, 280), (280, 540)][rng.choice(3, p=(0.08, 0.82, 0.1))]
    side = log_uniform(*sides, rng)
    shape, kind = (round(side * rng.uniform(0.8, 1.25)), round(side)), rng.random()
    if kind < 0.3:
        patterns = [graphics.text, *graphics.PATTERNS]
        pattern = patterns[rng.integers(len(patterns))](shape, rng)
        if rng.random() < 0.25:  # Beside or over another.
            other = patterns[rng.integers(len(patterns))](shape, rng)
            cut = rng.integers(shape[0])
            pattern[cut:] = np.maximum(other[cut:], rng.integers(2) * pattern[cut:])
        return graphics.graphic(pattern, rng), True
    if kind < 0.54 or not pictures:
        simulate = (subjects.sky, subjects.cells, subjects.chart)[min(int(rng.integers(4)), 2)]
        return simulate(shape, rng), True
    picture = np.rot90(pictures[int(rng.integers(len(pictures)))], int(rng.integers(4)))
    if rng.random() < 0.15:  # So that a small frame can hold a whole picture, in fine detail.
        picture = bins(picture[: 2 * max(shape) + 100, : 2 * max(shape) + 100], 2)
    scene = subjects.photograph(picture, shape, rng).astype(np.float32)
    if rng.random() < 0.4:  # Softened or sharpened.
        scene += rng.uniform(-0.6, 1) * (blurred(scene, rng.uniform(0.6, 2)) - scene)
    return scene.clip(0, 1), False


def _plain(scene: np.ndarray, is_drawn: bool, rng: np.random.Generator) -> SimulatedFrame:
    kind = _drawn(CHANCES | {"raw": RAW_CHANCE}, rng)
    scene = (
        _maybe_grey(scene, 0.75 if kind == "scanned" else 0.55, rng)
        if kind != "developed"
        else scene
    )
    if kind == "raw" or (kind in ("developed", "filtered") and min(scene.shape[:2]) < WINDOW):
        return _raw(scene, None, rng)
    if kind == "faint" and not is_drawn:  # Fainter noise would be lost in the photograph's own.
        source = noises.white(scene, rng, log_uniform(0.005, 0.015, rng))
    else:
        source = noises.KINDS[kind](scene, rng)
    shots = [source.shoot(rng) for _ in range(1 if source.noise else 2)]
    readings, *others = _maybe_as_colour(shots, rng)
    facts = source.facts
    if readings.shape != shots[0].shape and not facts["absent"]:
        facts = facts | {"coloured": True}
    noise = source.noise or Noise(1, shading=abs(readings - others[0]) / np.sqrt(2))
    return SimulatedFrame(readings, None, _over_blocks(noise), facts)


def _mosaic(scene: np.ndarray, is_drawn: bool, rng: np.random.Generator) -> SimulatedFrame:
    kind = rng.random()
    cfa = CFA(ARRAYS[rng.integers(len(ARRAYS))]) if kind > 0.035 else invented_array(rng)
    cfa = CFA.random(scene.shape, rng=rng) if kind > 0.965 else cfa
    if (kind := rng.random()) > 0.45:
        return _raw(scene, cfa, rng)
    # The rest are pictures, with white noise or none. In a mosaic, only what is white is noise.
    if is_filmed := rng.random() < 0.5:
        scene = _filmed(scene, rng)
    if rng.random() < 0.6:
        scene = (255 * scene).round().clip(0, 255) / np.float32(255)
    readings = (scene * cfa.weights(scene.shape).astype(np.float32)).sum(axis=2)
    if kind < 0.17:
        return SimulatedFrame(readings, cfa, Noise(), {"absent": True})
    level = log_uniform(0.003 if is_drawn and not is_filmed else 0.008, 0.3, rng)
    noise = Noise(level * rng.lognormal(0, 0.25 * (rng.random() < 0.4), len(cfa.filters)))
    if is_toned := kind > 0.4:
        noise = Noise(min(level, 0.05), shading=noises.toned(scene, rng))
    elif kind > 0.35:
        noise = Noise(level * rng.uniform(0.1, 0.6), level**2 * rng.uniform(1, 3))
    noise = as_noise(noise, cfa)
    sigma, gain, _ = noise.maps(readings, cfa)
    if gain.any():
        readings = gain * rng.poisson(readings.clip(0) / gain)
    readings = readings + sigma * rng.standard_normal(readings.shape, np.float32)
    if rng.random() < 0.2 and scene.max() <= 1 and not gain.any():  # Kept in an 8-bit file.
        readings = (255 * readings).round().clip(0, 255) / 255
        noise = dataclasses.replace(noise, limits=(0, 1))
    return SimulatedFrame(readings, cfa, _over_blocks(noise), _white_facts(noise, is_toned))


def _raw(scene: np.ndarray, cfa: CFA | None, rng: np.random.Generator) -> SimulatedFrame:
    if scene.shape[2] == 3 and rng.random() < 0.4:  # As a camera sees it.
        scene = scene.clip(0) ** 2.2 * rng.uniform((0.35, 1, 0.4), (0.7, 1, 0.8)).astype(np.float32)
    exposure = expose(scene, cfa, rng)
    return SimulatedFrame(
        exposure.readings, cfa, exposure.noise, _white_facts(exposure.noise, False)
    )


def _white_facts(noise: Noise, is_toned: bool) -> dict[str, bool]:
    facts = {"gain": bool(np.any(noise.gain)), "place": noise.shading is not None and not is_toned}
    return facts | {"tone": is_toned} | dict.fromkeys(("absent", "coloured", "edges"), False)


def _drawn(chances: dict[str, int], rng: np.random.Generator) -> str:
    weights = np.array(list(chances.values()))
    return str(rng.choice(list(chances), p=weights / weights.sum()))


def _maybe_grey(scene: np.ndarray, chance: float, rng: np.random.Generator) -> np.ndarray:
    weights = rng.dirichlet((2, 4, 1))[:, None].astype(np.float32)
    return (scene @ weights).clip(None, scene.max()) if rng.random() < chance else scene


def _maybe_as_colour(shots: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Now and then a grey picture is stored in three equal channels."""
    copies = 3 if shots[0].shape[2] == 1 and rng.random() < 0.06 else 1
    return [shot.astype(np.float32).repeat(copies, axis=2) for shot in shots]


def _filmed(scene: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With a grain of its own, as a film or an earlier camera left it."""
    shape = *scene.shape[:2], 1
    grain = blurred(rng.standard_normal(shape, np.float32), rng.uniform(0.42, 0.9))
    grain = grain / (grain.std() or 1)
    if rng.random() < 0.7:
        hues = blurred(rng.standard_normal(scene.shape, np.float32), rng.uniform(0.8, 2))
        grain = grain + rng.uniform(0.1, 0.8) * hues / (hues.std() or 1)
    return (scene + np.float32(log_uniform(0.002, 0.016, rng)) * grain).clip(0)


def _over_blocks(noise: Noise) -> Noise:
    """With a shading that gives a block's noise at its centre."""
    if noise.shading is None:
        return noise
    squares = ndimage.uniform_filter(np.square(noise.shading), SIDE, axes=(0, 1))
    return dataclasses.replace(noise, shading=np.sqrt(squares.clip(0)))
