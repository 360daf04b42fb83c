"""Labelled frames for the network that tells noise from texture."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lpdip.sensor import CFA, Noise, as_noise
from lpdip.sensor.estimation.blocks import sample_blocks
from lpdip.sensor.estimation.cells import Cells, find_cells
from lpdip.sensor.estimation.fit import colour_misfit, expected_quiet
from lpdip.sensor.opponent import opponent_basis
from lpdip.sensor.shading import shading_at
from lpdip.synthesis import subjects
from lpdip.synthesis.exposures import expose
from lpdip.synthesis.grain import bins, shared_grain, stored
from lpdip.synthesis.sensors import invented_array
from lpdip.synthesis.subjects import blurred, log_uniform

FRAMES_A_SCENE = 3
LEAST_CORRELATION = 0.2
ARRAYS = ("RGGB",) * 7 + ("xtrans", "xtrans", "quad", "kodak-rgbw", "hirakawa-a", "CYGM", "lukac")


@dataclass(frozen=True, eq=False)
class Example:
    """One plane's cells, and what the network should say of them. NaN is no label."""

    features: np.ndarray
    places: np.ndarray
    of_cells: np.ndarray  # (cells, 2): log noise over the flattest blocks' energy; colours' misfit
    of_frame: np.ndarray  # noiseless, floor, ceiling, and the logs of the two correlations


def examples(pictures: Sequence[np.ndarray], rng: np.random.Generator) -> Iterator[Example]:
    """The examples of one random scene, under several sensors. It needs no `pictures`."""
    scene = _scene(pictures, rng)
    for _ in range(FRAMES_A_SCENE):
        readings, cfa, noise = _frame(scene, rng)
        if rng.random() < 0.05:
            readings = readings.copy()
            readings[rng.random(scene.shape[:2]) < 0.85 * rng.random()] = np.nan
        readings = readings.astype(np.float32)
        if readings.shape[2:] == (1,) and rng.random() < 0.06:  # grey, but stored as colour
            readings = readings.repeat(3, axis=2)
            if noise is not None:
                shared = np.sqrt(3) * noise.correlation[0], LEAST_CORRELATION
                noise = dataclasses.replace(as_noise(noise, 3), correlation=shared)
        planes = [readings] if cfa else list(np.moveaxis(readings, 2, 0))
        is_white = noise is None or noise.correlation == (1, 1)
        if (
            is_white
            and not cfa
            and (noise is None or noise.shading is None)
            and rng.random() < 0.05
        ):
            planes = list(np.reshape(planes, (len(planes), -1))[:, : rng.integers(64, 2**14)])
        if not np.isfinite(planes).all(axis=0).any():
            continue
        blocks = sample_blocks(
            planes, cfa, binned=not cfa and (not is_white or rng.random() < 0.85)
        )
        if blocks.binned is None and not is_white:
            continue
        for channel, cells in enumerate(find_cells(blocks)):
            if cells is not None:
                yield _labelled(cells, blocks.centres, noise, slice(None) if cfa else [channel])


def _labelled(
    cells: Cells, centres: np.ndarray, noise: Noise | None, own: slice | list[int]
) -> Example:
    of_cells = np.full((len(cells.levels), 2), np.nan)
    of_frame = [1.0, *[np.nan] * 4]
    if noise is not None:
        shading = 1 if noise.shading is None else cells.mean(shading_at(noise.shading, centres))
        variance = noise.variance(cells.unit * cells.levels, shading)[:, own] / cells.unit**2
        quiet = expected_quiet(cells, variance).clip(1e-30)
        share = quiet.sum(axis=1) / cells.quiet.sum(axis=1)
        of_cells[:, 0] = np.log(share).clip(-7, 7) + cells.roughness
        if (colours := quiet.shape[1]) > 1:
            of_cells[:, 1] = abs(colour_misfit(cells, quiet, share)).sum(axis=1) / colours
        clipped = np.isclose(cells.extremes, noise.limits, rtol=1e-6, atol=0)
        of_frame = [0.0, *clipped, *np.log(noise.correlation)]
    arrays = cells.features, cells.places, of_cells, of_frame
    return Example(*(np.asarray(array, np.float32) for array in arrays))


def _scene(pictures: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    side = log_uniform(*[(6, 64), (64, 300), (300, 560)][rng.choice(3, p=(0.1, 0.83, 0.07))], rng)
    shape = round(side * rng.uniform(0.8, 1.25)), round(side)
    if rng.random() < 0.38 or not pictures:
        return (subjects.sky, subjects.cells, subjects.chart)[min(int(rng.integers(4)), 2)](
            shape, rng
        )
    picture = np.rot90(pictures[int(rng.integers(len(pictures)))], int(rng.integers(4)))
    if rng.random() < 0.15:  # so that a small frame can hold a whole picture, in fine detail
        picture = bins(picture, 2)
    scene = subjects.photograph(picture, shape, rng)
    if rng.random() < 0.4:  # softened or sharpened
        scene = (scene + rng.uniform(-0.6, 1) * (blurred(scene, rng.uniform(0.6, 2)) - scene)).clip(
            0
        )
    if rng.random() < 0.3:  # as a camera sees it
        scene = scene**2.2 * rng.uniform((0.35, 1, 0.4), (0.7, 1, 0.8)).astype(np.float32)
    return scene


def _frame(
    scene: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, CFA | None, Noise | None]:
    """Readings, their filter array if they are a mosaic, and their noise if they have any."""
    cfa, kind = None, rng.random()
    if kind < 0.52:
        cfa = CFA(ARRAYS[rng.integers(len(ARRAYS))]) if kind > 0.03 else invented_array(rng)
        cfa = CFA.random(scene.shape, rng=rng) if kind > 0.49 else cfa
    elif kind < 0.8:
        scene = scene @ rng.dirichlet((2, 4, 1))[:, None].astype(np.float32)
    if rng.random() < 0.15:
        scene = (255 * scene).round().clip(0, 255) if rng.random() < 0.5 else scene
        return (scene * cfa.weights(scene.shape)).sum(axis=2) if cfa else scene, cfa, None
    if cfa is None and min(scene.shape[:2]) >= 32 and rng.random() < 0.17 + 0.11 * scene.shape[2]:
        readings, noise = _processed(scene, rng)
        return readings, None, noise
    exposure = expose(scene, cfa, rng)
    return exposure.readings, cfa, exposure.noise


def _processed(scene: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, Noise]:
    """A scene under noise that neighbours share, as a camera or a stacking program leaves it."""
    shape, channels = scene.shape[:2], scene.shape[2]
    scene = blurred(scene, log_uniform(0.4, 3, rng))  # what spreads noise softens the scene too
    scene = scene * min(log_uniform(0.25, 2, rng), 1)
    grain, is_developed = shared_grain(shape, channels, rng)
    basis = opponent_basis(channels).T.astype(np.float32)

    level = log_uniform(0.007, 0.04 if is_developed else 0.12, rng)
    shot = rng.random() * (rng.random() < 0.6)
    nominal = Noise(level * np.sqrt(1 - shot), level**2 * shot / max(scene.mean(), 0.05))
    deviation = np.sqrt(nominal.variance(scene)).astype(np.float32)
    readings = scene + deviation * grain
    if is_developed and rng.random() < 0.5:  # a tone curve flattens the noise of highlights
        readings -= deviation * grain * 0.6 * scene.clip(0, 1) ** 2
    if is_developed and scene.max() < 1.5 and rng.random() < 0.8:
        scene, readings = scene.clip(0, 1), stored(readings, rng)
    grain = (readings - scene) / deviation
    strength = np.sqrt(np.square(grain).mean(axis=(0, 1)))
    noise = Noise(nominal.sigma * strength, nominal.gain * strength**2)
    grain, detail = (part @ basis / strength.mean() for part in (grain, scene / deviation.mean()))
    luminance = _correlation(grain[..., :1], detail[..., :1], (3, 5, 8))
    chrominance = (
        _correlation(grain[..., 1:], detail[..., 1:], (5, 8)) if channels > 1 else luminance
    )
    return readings, dataclasses.replace(noise, correlation=(luminance, chrominance))


def _correlation(grain: np.ndarray, scene: np.ndarray, sides: Sequence[int]) -> float:
    """The white noise that is as strong as `grain`, in the least bins in which the scene shows.

    A denoiser decides at the scale where the scene rises above the noise. The smallest sides are
    those at which real camera JPEGs were best restored.
    """
    for side in sides:
        left = bins(grain, side).std()
        if np.diff(bins(scene, side), 2, axis=0).std() > np.sqrt(6) * left:
            break
    return max(float(side * left), LEAST_CORRELATION)
