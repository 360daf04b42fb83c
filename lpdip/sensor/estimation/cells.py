"""Cells, which are sets of blocks of like brightness and place, and the noise in each.

The network's weights depend on the features' meaning and order: after a change, train it again.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lpdip.sensor.cfa import CFA
from lpdip.sensor.estimation.bands import Bands, measure
from lpdip.sensor.estimation.blocks import (
    SIDE,
    Blocks,
    normalised,
    quantiles,
    safe_log,
    sample_blocks,
)
from lpdip.sensor.estimation.network import Elements, predict, shipped
from lpdip.sensor.estimation.partition import Strata, partition, stratify
from lpdip.sensor.estimation.ties import find_ties
from lpdip.sensor.estimation.windows import power, sample_windows, spectral_summary
from lpdip.sensor.opponent import opponent_basis
from lpdip_kernels import Array

BRIGHTNESS = 0.4  # A factor of e in brightness sets blocks as far apart as this much of the frame.
ROUNDING = 100  # Times the precision of the readings' type. A quieter block is blank.
MOST_SATURATED = 0.1  # The fraction of a usable block's readings that may be saturated.
IMPULSE = 12.0  # A kurtosis. Noise has 3, and a block with one hot pixel over 20.
FARTHEST = 150  # Standard deviations. The network has met no reading further outside the scene.
FLATTEST = np.array([0.03, 0.12, 0.4])  # Fractions of a whole frame's blocks.
MOST_WINDOWS = 64  # Enough for the outline of the spectrum, which is all that cells need.
SMALL_PHOTON = 0.1  # Standard deviations. A smaller photon hardly skews the noise.


class Odds(NamedTuple):
    """The log odds of some facts about a plane's noise. In training, the facts themselves."""

    absent: float
    floor: float  # The lowest reading is where readings were clipped.
    ceiling: float
    coloured: float  # Neighbouring pixels or channels share noise.
    gain: float  # There is shot noise.
    colours: float  # A mosaic's colours differ.
    place: float  # The level changes smoothly across the frame.
    tone: float  # It follows brightness through a tone curve.
    edges: float  # It changes abruptly with place.


class Judgement(NamedTuple):
    """What the network makes of a plane's cells. An error is a mean absolute error."""

    variance: np.ndarray  # (cells,): the noise's, over the colours as the quiet band weighs them
    error: np.ndarray  # of its logarithm
    photon: np.ndarray  # `log_photon`, mostly from the third and fourth moments
    photon_error: np.ndarray
    colour_error: np.ndarray  # of the colours' fractions of the quiet band
    odds: Odds


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells of one plane. Levels and energies are in `unit`s, and of a cell's flatter half."""

    unit: float
    extremes: tuple[float, float]  # the lowest and highest readings of the sample
    is_counted: bool  # readings rise from the lowest in steps wider than their noise, as photons do
    centres: np.ndarray  # (2, blocks), as in `Blocks`
    mean: Strata  # takes values of blocks to those of cells
    levels: np.ndarray  # (cells, colours)
    quiet: np.ndarray  # (cells, colours): the quiet band's energy, by the colour where it lands
    mixing: np.ndarray  # (cells, colours, colours): what a unit variance of each adds to `quiet`
    contrast: np.ndarray  # (colours,): how strongly the scene varies in each
    energy: np.ndarray  # the quiet band's, for each component: the variance, if all is white noise
    coarse: np.ndarray  # the same of the coarse band
    elements: Elements  # none of which depends on the units or on an offset

    def expected(self, variance: np.ndarray) -> np.ndarray:
        """What white noise of the `variance`, (cells, colours), would put in `quiet`."""
        return (self.mixing @ variance[..., None])[..., 0]

    @functools.cached_property
    def judged(self) -> Judgement:
        values, errors, odds, _ = predict(shipped("cells"), self.elements)
        variance, colour_error = self.energy * np.exp(values[:, 0]), np.exp(values[:, 2])
        photon = values[:, 1], errors[:, 1]
        return Judgement(variance, errors[:, 0], *photon, colour_error, Odds(*odds))


def log_photon(gain: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The size of a photon relative to the noise, on a log scale that includes zero."""
    return np.log1p(gain / np.sqrt(variance) / SMALL_PHOTON)


def find_cells(planes: Sequence[Array], cfa: CFA | None) -> list[Cells | None]:
    """The cells of a mosaic, of one channel, or of each of three. A blank plane gets None."""
    blocks, count = sample_blocks(planes, cfa), len(planes)
    # Log energies of luminance and chrominance in blocks, and those and each plane's in windows.
    hues, spectra = np.full((6, blocks.values.shape[1]), np.nan), np.full((5, 3, 14), np.nan)
    basis = opponent_basis(count).astype(np.float32)
    if count > 1:
        values, unit = normalised(blocks.values)
        luminance, *others = (
            measure(blocks, hue).spectrum[:3] for hue in np.einsum("ij,j...->i...", basis, values)
        )
        hues = safe_log(np.concatenate([luminance, np.mean(others, axis=0)])) + 2 * np.log(unit)
    if windows := sample_windows(planes, MOST_WINDOWS):
        spectra[:count] = [spectral_summary(power(waves)) for waves in windows.waves]
        if count > 1:
            powers = power(np.einsum("ij,j...->i...", basis, windows.waves))
            spectra[3:] = spectral_summary(powers[0]), spectral_summary(powers[1:].mean(axis=0))
        spectra += 2 * np.log(windows.unit)
    of_hues = spectra[3:, :2, :5].ravel()
    return [
        _cells(blocks, plane, hues, np.append(spectrum, of_hues))
        for plane, spectrum in zip(blocks.values, spectra, strict=False)
    ]


def _cells(
    blocks: Blocks, plane: np.ndarray, hues: np.ndarray, of_windows: np.ndarray
) -> Cells | None:
    values, unit = normalised(plane)
    ties = find_ties(plane, blocks.shape)
    # These two show the noise between the strokes of small print, where no block is flat.
    gaps = np.array([ties.mode_width / unit, _small_differences(blocks, values)])
    bands = measure(blocks, values)
    rounding = ROUNDING * np.finfo(values.dtype).eps * abs(bands.levels).max(axis=0)
    is_blank = ~(bands.spectrum[0] > np.square(rounding))
    if not (used := np.flatnonzero(~is_blank)).size:
        return None
    # Such blocks hide the noise, unless they are the rule, as where photons are few.
    for odd in (ties.fractions[1] > MOST_SATURATED, bands.kurtosis[0] > IMPULSE, ties.painted):
        usual = used[~odd[used]]
        used = usual if 2 * len(usual) > len(used) else used

    # Brightness is on a log scale. Within a deviation of the darkest blocks it hardly counts, since
    # cells that chance had sorted would show too little gain.
    live = blocks.filters.any(axis=1) if len(bands.levels) > 1 else np.ones(1, bool)
    level, spectrum = (live / live.sum()) @ bands.levels, safe_log(bands.spectrum)
    darkest, brightest = quantiles(level[used], 0.005, 0.995)
    grain = np.sqrt(quantiles(bands.spectrum[0, used], 0.25)[0])
    brightness = BRIGHTNESS / 2 * np.log1p(np.square(np.maximum(level - darkest, 0) / grain))
    places = np.concatenate([blocks.centres, brightness[None]])
    cell = partition(places[:, used])
    strata = stratify(used, cell, spectrum[2, used])
    flat = strata.flatter_half

    moments = np.concatenate([bands.skewness, safe_log(np.maximum(bands.kurtosis, 1))])
    spectra, hues, gaps, moments = map(strata, (spectrum, hues - 2 * np.log(unit), gaps, moments))
    levels, quiet, centres, tied = map(flat, (bands.levels, bands.quiet, places, ties.fractions))
    steps, squares, coarse = map(
        flat, (safe_log(ties.steps / unit), spectrum**2, bands.spectrum[2])
    )
    count, mean = len(coarse), (live / live.sum()) @ levels
    mixing = flat(bands.mixing) if len(blocks.which) > 1 else bands.mixing.repeat(count, axis=2)
    responses = mixing.sum(axis=1)
    energy = quiet.sum(axis=0) / responses.sum(axis=0)

    def relative(*logs: np.ndarray) -> np.ndarray:
        """Rows of log energies, less each cell's `energy`. One that was not measured becomes 0."""
        rows = np.concatenate([each.reshape(-1, each.shape[-1]) - log_energy for each in logs])
        return np.nan_to_num(rows).clip(-12, 12)

    log_energy, gaps, pooled = np.log(energy), 2 * safe_log(gaps), _pooled(bands, used)
    of_windows = of_windows - 2 * np.log(unit)
    floors = np.append(quantiles(gaps[:, -1], 0.1, 0.5), quantiles(log_energy, 0, 0.25, 0.5, 1))
    of_frame = np.array([pooled[0, 1], pooled[2, 1], of_windows[4], floors[1]])[:, None]
    measurements = np.zeros((count, 3, 10))
    measurements[:, 0, 1:] = relative(spectra[0, 0], spectra[1:3, -1], gaps[:, -1], of_frame).T

    margin = brightest - darkest + FARTHEST * grain
    low, high = (min(max(v / unit, darkest - margin), brightest + margin) for v in ties.extremes)
    spans = [mean - darkest, brightest - mean, mean - low, high - mean]
    spans += [np.ptp(levels[live], axis=0), np.full(count, brightest - darkest)]
    of_brighter = np.where(mean >= mean[:, None], log_energy, np.inf).min(axis=1)
    by_colour = (safe_log(quiet / np.maximum(responses, 1e-9)) - log_energy) * (responses > 0)
    # Clipping can blank a block at an extreme. Blank blocks between the extremes have no noise.
    is_inside = is_blank & (ties.fractions[:2].sum(axis=0) == 0)
    counts = [*ties.atoms, len(used), responses[:, 0].sum(), is_blank.sum(), is_inside.sum()]
    shape = np.append(pooled[1:] - pooled[0], np.nan_to_num(of_windows - of_windows[2]))
    facts = np.concatenate(
        [np.log1p(counts), [len(used) / len(level)], _kind(blocks), shape.clip(-12, 12)]
    )
    features = [
        relative(spectra, hues[:, :4], gaps, of_brighter, 2 * steps, 2 * safe_log(np.array(spans))),
        relative(np.concatenate([floors, pooled[0], of_windows[2:5]])[:, None]),
        np.array([by_colour.min(axis=0), by_colour.max(axis=0)]).clip(-3, 16),
        tied,
        np.log(tied + 0.002),
        moments[:, :4].reshape(-1, count),
        np.sqrt((squares - spectra[:, -1] ** 2).clip(0, 9)),
        [np.square(centres[:2] - 0.5).sum(axis=0), np.log(np.bincount(cell))],
        facts[:, None].repeat(count, axis=1),
    ]
    elements = Elements(np.concatenate(features).T, centres.T, measurements)
    is_wide = ties.steps[1, used] / unit > np.sqrt(2 * bands.spectrum[0, used])
    is_counted = bool(ties.fractions[0, used] @ (is_wide - 0.5) > 0)
    measured = levels.T, quiet.T, mixing.transpose(2, 0, 1), bands.contrast, energy, coarse
    return Cells(unit, ties.extremes, is_counted, blocks.centres, flat, *measured, elements)


def _small_differences(blocks: Blocks, values: np.ndarray) -> np.ndarray:
    """The lower quartile of each block's absolute diagonal Haar details, if it has such."""
    if blocks.shape[-2:] != (SIDE, SIDE) or len(blocks.filters) > 1 or blocks.missing.any():
        return np.full(len(values), np.nan)
    down = values[:, SIDE:] - values[:, :-SIDE]
    details = abs(down[:, 1:] - down[:, :-1])
    details[:, SIDE - 1 :: SIDE] = np.inf  # These pair the end of a row with the next one's start.
    return quantiles(details, 0.25)[:, 0]


def _pooled(bands: Bands, used: np.ndarray) -> np.ndarray:
    """(4, 3): the log energy of each band in a frame's flattest blocks."""
    order, ends = used[np.argsort(bands.spectrum[2, used])], np.ceil(FLATTEST * len(used))
    sums = bands.spectrum.take(order[: int(ends[-1])], axis=1).cumsum(axis=1)
    return safe_log(sums[:, ends.astype(int) - 1] / ends)


def _kind(blocks: Blocks) -> list[float]:
    """The fraction missing, and whether blocks are irregular, filtered, in colour, or not 2-D."""
    return [
        np.count_nonzero(blocks.missing) / blocks.missing.size,
        len(blocks.which) > 1,
        len(blocks.filters) > 1,
        len(blocks.values) > 1,
        sum(side > 1 for side in blocks.shape) != 2,
    ]
