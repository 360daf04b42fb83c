"""Labelled frames for the network that tells noise from texture."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from lpdip.sensor import CFA, Noise, as_noise
from lpdip.sensor.clipping import mean_before_clipping
from lpdip.sensor.estimation.blocks import SIDE, sample_blocks
from lpdip.sensor.estimation.cells import Cells, find_cells
from lpdip.sensor.estimation.fit import parts_of
from lpdip.sensor.estimation.texture import log_photon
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
    of_cells: np.ndarray  # log noise over the flattest blocks' energy; photon; colours' misfit
    of_frame: np.ndarray  # noiseless, floor, ceiling, gain, shading, colours; log correlations


def examples(pictures: Sequence[np.ndarray], rng: np.random.Generator) -> Iterator[Example]:
    """The examples of one random scene, under several sensors. It needs no `pictures`."""
    scene = _scene(pictures, rng)
    for _ in range(FRAMES_A_SCENE):
        readings, cfa, noise, is_linear = _frame(scene, rng)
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
                own = slice(None) if cfa else [channel]
                yield _labelled(cells, blocks.centres, noise, own, is_linear)


def _labelled(
    cells: Cells, centres: np.ndarray, noise: Noise | None, own: slice | list[int], is_linear: bool
) -> Example:
    of_cells, of_frame = np.full((len(cells.levels), 3), np.nan), np.full(8, np.nan)
    of_frame[0] = noise is None
    if noise is not None:
        of_frame[1:3] = np.isclose(cells.extremes, noise.limits, rtol=1e-6, atol=0)
        of_frame[6:] = np.log(noise.correlation)
        noise, shading = noise.scaled(1 / cells.unit), np.ones((1, 1))
        if noise.shading is not None:
            shading = cells.mean(shading_at(noise.shading, centres.T).T).T
        levels = cells.levels
        if noise.limits[0] > -np.inf:
            deviation = np.sqrt(noise.variance(levels, shading)[:, own])
            levels = mean_before_clipping(levels, deviation, noise.limits[0])
        variance = noise.variance(levels, shading)
        gain = np.broadcast_to(noise.gain * shading, variance.shape)[:, own]
        quiet = cells.expected(variance[:, own]).clip(1e-30)
        share = quiet.sum(axis=1) / cells.quiet.sum(axis=1)
        of_cells[:, 0] = np.log(share).clip(-7, 7) + cells.roughness
        even = parts_of(cells.mixing.sum(axis=2))
        if (colours := quiet.shape[1]) > 1:
            # Texture is taken to fill the rest of the band evenly.
            parts = even + np.minimum(share, 1)[:, None] * (parts_of(quiet) - even)
            of_cells[:, 2] = (abs(parts - parts_of(cells.quiet)) / np.sqrt(even + 1e-9)).mean(
                axis=1
            )
        if is_linear:
            of_cells[:, 1] = log_photon((gain * even).sum(axis=1), share * cells.energy).clip(0, 6)
            of_frame[3:5] = gain.any(), noise.shading is not None
            of_frame[5] = np.ptp(noise.sigma) + np.ptp(noise.gain) > 0 if colours > 1 else np.nan
    arrays = cells.features, cells.places, of_cells, of_frame
    return Example(*(np.asarray(array, np.float32) for array in arrays))


def _scene(pictures: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    side = log_uniform(*[(6, 64), (64, 300), (300, 560)][rng.choice(3, p=(0.12, 0.76, 0.12))], rng)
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
) -> tuple[np.ndarray, CFA | None, Noise | None, bool]:
    """Readings, their array if they are a mosaic, their noise if any, and whether it is linear."""
    cfa, kind = None, rng.random()
    if kind < 0.58:
        cfa = CFA(ARRAYS[rng.integers(len(ARRAYS))]) if kind > 0.02 else invented_array(rng)
        cfa = CFA.random(scene.shape, rng=rng) if kind > 0.56 else cfa
    elif kind < 0.82:
        scene = scene @ rng.dirichlet((2, 4, 1))[:, None].astype(np.float32)
    if cfa is None and min(scene.shape[:2]) >= 32 and rng.random() < 0.14 + 0.09 * scene.shape[2]:
        readings, noise = _processed(scene, rng)
        return readings, None, noise, False
    kind = rng.random()
    if kind > 0.45:
        exposure = expose(scene, cfa, rng)
        return exposure.readings, cfa, exposure.noise, True

    # The rest are pictures, with white noise or none. In a mosaic, only what is white is noise.
    if cfa is not None and rng.random() < 0.5:
        scene = _filmed(scene, rng)
    if rng.random() < 0.6:
        scene = (255 * scene).round().clip(0, 255) / np.float32(255)
    weights = np.ones(1) if cfa is None else cfa.weights(scene.shape).astype(np.float32)
    readings = scene if cfa is None else (scene * weights).sum(axis=2)
    if kind < 0.17:
        return readings, cfa, None, True
    colours = scene.shape[2] if cfa is None else len(cfa.filters)
    sigma = log_uniform(0.006, 0.3, rng) * np.ones(colours)
    sigma *= rng.lognormal(0, 0.25, colours) if rng.random() < 0.4 else 1
    noise = Noise(sigma)
    if is_toned := kind > 0.42:
        noise = _toned(scene.mean(axis=2, keepdims=True), min(sigma[0], 0.05), rng)
    elif kind > 0.36:
        noise = Noise(sigma.mean() * rng.uniform(0.1, 0.6), sigma.mean() ** 2 * rng.uniform(1, 3))
    noise = as_noise(noise, cfa or colours)
    sigma, gain, _ = noise.maps(readings, cfa, channel_axis=None if cfa else 2)
    if gain.any():
        readings = gain * rng.poisson(readings.clip(0) / gain)
    readings = readings + sigma * rng.standard_normal(readings.shape, np.float32)
    if rng.random() < 0.2 and scene.max() <= 1 and not gain.any():  # kept in an 8-bit file
        readings = (255 * readings).round().clip(0, 255) / 255
        noise = dataclasses.replace(noise, limits=(0, 1))
    return readings, cfa, _over_blocks(noise) if is_toned else noise, not is_toned


def _filmed(scene: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With a grain of its own, as a film or an earlier camera left it."""
    shape = *scene.shape[:2], 1
    grain = blurred(rng.standard_normal(shape, np.float32), rng.uniform(0.42, 0.9))
    grain = grain / (grain.std() or 1)
    if rng.random() < 0.7:
        hues = blurred(rng.standard_normal(scene.shape, np.float32), rng.uniform(0.8, 2))
        grain = grain + rng.uniform(0.1, 0.8) * hues / (hues.std() or 1)
    return (scene + np.float32(log_uniform(0.002, 0.016, rng)) * grain).clip(0)


def _toned(scene: np.ndarray, level: float, rng: np.random.Generator) -> Noise:
    """Noise after a tone curve: it may rise through the shadows, and falls in the highlights."""
    shot, scene = rng.random() * (rng.random() < 0.7), scene.clip(0)
    rise = np.sqrt(1 - shot + shot * scene / max(scene.mean(), 0.05))
    fall = np.exp(-rng.uniform(0.3, 1.6) * scene.clip(0, 1) ** rng.uniform(0.7, 3))
    return Noise(level, shading=rise * fall)


def _over_blocks(noise: Noise) -> Noise:
    """With a shading that gives a block's noise at its centre."""
    squares = ndimage.uniform_filter(np.square(noise.shading), SIDE, axes=(0, 1))
    return dataclasses.replace(noise, shading=np.sqrt(squares.clip(0)))


def _processed(scene: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, Noise]:
    """A scene under noise that neighbours share, as a camera or a stacking program leaves it."""
    shape, channels = scene.shape[:2], scene.shape[2]
    scene = blurred(scene, log_uniform(0.4, 3, rng))  # what spreads noise softens the scene too
    scene = scene * min(log_uniform(0.25, 2, rng), 1)
    grain, is_developed = shared_grain(shape, channels, rng)
    basis = opponent_basis(channels).T.astype(np.float32)

    level = log_uniform(0.007, 0.04 if is_developed else 0.12, rng)
    if is_developed and rng.random() < 0.7:
        deviation = level * _toned(scene, level, rng).shading
    else:
        shot = rng.random() * (rng.random() < 0.6)
        deviation = level * np.sqrt(1 - shot + shot * scene.clip(0) / max(scene.mean(), 0.05))
    readings = scene + deviation * grain
    if is_developed and scene.max() < 1.5 and rng.random() < 0.8:
        scene, readings = scene.clip(0, 1), stored(readings, rng)
    grain = (readings - scene) / deviation
    strength = np.sqrt(np.square(grain).mean(axis=(0, 1)))
    noise = _over_blocks(Noise(strength, shading=deviation))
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
