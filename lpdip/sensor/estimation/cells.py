"""Cells: blocks of like brightness and place, and what the network is told about each.

The network's weights depend on the features' meaning and order: after a change, train it again.
"""

from dataclasses import dataclass

import numpy as np

from lpdip.sensor.estimation.bands import Bands, measure
from lpdip.sensor.estimation.blocks import Blocks, normalised, quantiles
from lpdip.sensor.estimation.partition import Strata, partition, stratify
from lpdip.sensor.estimation.ties import find_ties
from lpdip.sensor.opponent import opponent_basis

BRIGHTNESS = 0.4  # a factor of e in brightness sets blocks as far apart as this share of the frame
ROUNDING = 100  # times the precision of the readings' type: a quieter block is blank
MOST_SATURATED = 0.1  # of a block's readings
IMPULSE = 12.0  # a kurtosis: noise has 3, and one hot pixel over 20
FARTHEST = 150  # deviations: the network has met no reading further outside a scene's range
MOST_ODD = 0.5  # of the blocks
FLATTEST = np.array([0.03, 0.12, 0.4])  # shares of a whole frame's blocks
VIEWS = 6  # the quiet, middle and coarse bands of luminance, and of chrominance


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells of one plane. Levels and energies are in `unit`s, and of a cell's flatter half."""

    unit: float
    extremes: tuple[float, float]  # the lowest and highest readings of the sample
    is_counted: bool  # readings rise from the lowest in steps wider than their noise, as photons do
    has_eight_bits: bool  # their range is at most 255 of their least step
    mean: Strata  # over the flatter halves
    levels: np.ndarray  # (cells, colours)
    quiet: np.ndarray  # (cells, colours)
    mixing: np.ndarray  # (cells, colours, colours)
    contrast: np.ndarray  # (colours,): how strongly the scene varies in each
    energy: np.ndarray  # the quiet band's, for a direction: the variance, if there is only noise
    coarse: np.ndarray  # the same of the coarse band
    clipped: np.ndarray  # the share of readings at either extreme
    features: np.ndarray  # (cells, features), none of which depends on the units or on an offset
    places: np.ndarray  # (cells, 3): the centre and the brightness, on one scale

    @property
    def roughness(self) -> np.ndarray:
        """The log of `energy` over that of the flattest blocks, from which the network starts."""
        return self.features[:, 0]

    def expected(self, variance: np.ndarray) -> np.ndarray:
        """What noise of the `variance`, (cells, colours), would put in `quiet`."""
        return (self.mixing @ variance[..., None])[..., 0]


def find_cells(blocks: Blocks) -> list[Cells | None]:
    """The cells of each plane, or None for one that has only blank blocks."""
    hues = _views(blocks, blocks.values) if len(blocks.values) > 1 else None
    binned = None if blocks.binned is None else _views(blocks, blocks.binned)[:, blocks.patch]
    return [_cells(blocks, plane, hues, binned) for plane in blocks.values]


def _views(blocks: Blocks, planes: np.ndarray) -> np.ndarray:
    """(6, blocks): the log spectra of luminance and of chrominance, which is NaN for one plane."""
    values, unit = normalised(planes)
    hues = np.einsum("ij,j...->i...", opponent_basis(len(planes)).astype(values.dtype), values)
    luminance, *others = (measure(blocks, hue).spectrum[:3] for hue in hues.reshape(planes.shape))
    chrominance = np.mean(others, axis=0) if others else np.full_like(luminance, np.nan)
    return _log(np.concatenate([luminance, chrominance])) + 2 * np.log(unit)


def _cells(
    blocks: Blocks, plane: np.ndarray, hues: np.ndarray | None, binned: np.ndarray | None
) -> Cells | None:
    values, unit = normalised(plane)
    bands = measure(blocks, values)
    rounding = ROUNDING * np.finfo(values.dtype).eps * abs(bands.levels).max(axis=0)
    used = np.flatnonzero(bands.spectrum[0] > np.square(rounding))
    if not used.size:
        return None
    ties = find_ties(plane, blocks.shape)
    # Such blocks hide the noise, unless they are the rule, as where photons are few.
    for odd in (ties.shares[1] > MOST_SATURATED, bands.kurtosis[0] > IMPULSE, ties.painted):
        usual = used[~odd[used]]
        used = usual if len(usual) > (1 - MOST_ODD) * len(used) else used

    # Brightness is on a log scale. Within a deviation of the darkest blocks it hardly counts, since
    # cells that chance had sorted would show too little gain.
    live = blocks.filters.any(axis=1) if len(bands.levels) > 1 else np.ones(1, bool)
    level, spectrum = (live / live.sum()) @ bands.levels, _log(bands.spectrum)
    darkest, brightest = quantiles(level[used], 0.005, 0.995)
    grain = np.sqrt(quantiles(bands.spectrum[0, used], 0.25)[0])
    brightness = BRIGHTNESS / 2 * np.log1p(np.square(np.maximum(level - darkest, 0) / grain))
    places = np.concatenate([blocks.centres, brightness[None]])
    cell = partition(places[:, used])
    strata = stratify(used, cell, spectrum[2, used])
    flat = strata.flatter_half

    kurtosis, steps = _log(np.maximum(bands.kurtosis, 1)), _log(ties.steps / unit)
    spectra, skewness, kurtosis, *means = strata.of_each(
        *(spectrum, bands.skewness, kurtosis, bands.levels, bands.quiet, places),
        *(ties.shares, steps, spectrum**2, bands.spectrum[2:3]),
    )
    levels, quiet, centres, shares, steps, squares, (coarse,) = (each[:, -1] for each in means)
    count, mean = len(coarse), (live / live.sum()) @ levels
    mixing = flat(bands.mixing) if len(blocks.which) > 1 else bands.mixing.repeat(count, axis=2)
    responses = mixing.sum(axis=1)
    energy = quiet.sum(axis=0) / responses.sum(axis=0)

    # The first features are logs of energies, less that of the flattest stratum's quiet band, and
    # logs of squared steps, less that of the cell's energy.
    own, flattest = np.log(energy), spectra[0, 0]
    views = np.full((2, VIEWS, 4, count), np.nan)
    if hues is not None:
        views[0] = strata(hues)[:, :4] - 2 * np.log(unit)
    if binned is not None:
        by_bins = stratify(used, cell, np.nan_to_num(binned[2, used]))
        views[1] = by_bins(binned)[:, :4] - 2 * np.log(unit)
    pooled = _pooled(bands, used)
    of_frame = np.concatenate([quantiles(own, 0, 0.25, 0.5, 1), pooled[0]])
    energies: list = [
        [own, np.where(mean >= mean[:, None], own, np.inf).min(axis=1)],  # of the brighter cells
        spectra.reshape(-1, count)[1:],
        views.reshape(-1, count),
        of_frame[:, None].repeat(count, axis=1),
    ]
    relative = (np.concatenate(energies) - flattest).clip(-16, 16)
    relative[np.isnan(relative)] = 0  # for a view that it lacks
    margin = brightest - darkest + FARTHEST * grain
    low, high = (min(max(v / unit, darkest - margin), brightest + margin) for v in ties.extremes)
    spans = [
        mean - darkest,
        brightest - mean,
        mean - low,
        high - mean,
        np.ptp(levels[live], axis=0),
    ]
    spans.append(np.full(count, brightest - darkest))
    by_colour = (_log(quiet / np.maximum(responses, 1e-9)) - own) * (responses > 0)
    counts = [*ties.atoms, len(used), responses[:, 0].sum()]
    facts = [*np.log1p(counts), len(used) / len(level), *_kind(blocks)]
    of_frame = np.concatenate([facts, (pooled[1:] - pooled[0]).clip(-2, 3).ravel()])
    features = [
        relative,
        (2 * np.concatenate([steps, _log(np.array(spans))]) - own).clip(-8, 16),
        np.array([by_colour.min(axis=0), by_colour.max(axis=0)]).clip(-3, 16),
        shares,
        np.log(shares + 0.002),
        skewness[:, :4].reshape(-1, count),
        kurtosis[:, :4].reshape(-1, count),
        np.sqrt((squares - spectra[:, -1] ** 2).clip(0, 9)),
        [np.square(centres[:2] - 0.5).sum(axis=0), np.log(np.bincount(cell))],
        of_frame[:, None].repeat(count, axis=1),
    ]
    wide = ties.steps[1, used] / unit > np.sqrt(2 * bands.spectrum[0, used])
    is_counted = bool(ties.shares[0, used] @ (wide - 0.5) > 0)
    has_eight_bits = bool(ties.extremes[1] - ties.extremes[0] < 256 * ties.steps[0].min())
    measured = levels.T, quiet.T, mixing.transpose(2, 0, 1), bands.contrast, energy, coarse
    described = shares[0] + shares[1], np.concatenate(features).T, centres.T
    return Cells(unit, ties.extremes, is_counted, has_eight_bits, flat, *measured, *described)


def _pooled(bands: Bands, used: np.ndarray) -> np.ndarray:
    """(4, 3): the log spectra of a frame's flattest blocks, which show whether it is white."""
    order, ends = used[np.argsort(bands.spectrum[2, used])], np.ceil(FLATTEST * len(used))
    sums = bands.spectrum.take(order[: int(ends[-1])], axis=1).cumsum(axis=1)
    return _log(sums[:, ends.astype(int) - 1] / ends)


def _kind(blocks: Blocks) -> tuple[float, ...]:
    """The share missing, and whether blocks are irregular, filtered, in colour, binned, not 2-D."""
    return (
        np.count_nonzero(blocks.missing) / blocks.missing.size,
        len(blocks.which) > 1,
        len(blocks.filters) > 1,
        len(blocks.values) > 1,
        blocks.binned is not None,
        sum(side > 1 for side in blocks.shape) != 2,
    )


def _log(values: np.ndarray) -> np.ndarray:
    return np.log(np.minimum(np.maximum(values, 1e-30), 1e30))
