"""Cells: blocks of like brightness and place, and what the network is told about each.

The network's weights depend on the features' meaning and order: after a change, train it again.
"""

from dataclasses import dataclass

import numpy as np

from lpdip.sensor.estimation.bands import Bands, measure, normalised
from lpdip.sensor.estimation.blocks import Blocks, beside
from lpdip.sensor.estimation.partition import Means, partition, stratify
from lpdip.sensor.estimation.ties import find_ties
from lpdip.sensor.opponent import opponent_basis
from lpdip_kernels import Array

BRIGHTNESS = 0.4  # a factor of e in brightness sets blocks as far apart as this share of the frame
ROUNDING = 100  # times the precision of the readings' type: a quieter block is blank
MOST_SATURATED = 0.1  # of a block's readings
IMPULSE = 12.0  # a kurtosis: noise has 3, and one hot pixel over 20
FARTHEST = 150  # deviations: the network has met no reading further outside a scene's range
MOST_ODD = 0.5  # of the blocks


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells of one plane. Levels and energies are in `unit`s, and of a cell's flatter half."""

    unit: float
    extremes: tuple[float, float]  # the lowest and highest readings of the sample
    is_counted: bool  # readings rise from the lowest in steps wider than their noise, as photons do
    mean: Means  # over the flatter halves
    levels: np.ndarray  # (cells, colours)
    quiet: np.ndarray  # (cells, colours)
    mixing: np.ndarray  # (cells, colours, colours)
    coarse: np.ndarray  # (cells,): the coarse band's energy for a direction
    clipped: np.ndarray  # (cells,): the share of readings at either extreme
    features: np.ndarray  # (cells, features), none of which depends on the units or on an offset
    places: np.ndarray  # (cells, 3): the centre and the brightness, on one scale

    @property
    def energy(self) -> np.ndarray:
        """The quiet band's, for a direction: the variance, if there is only white noise."""
        return self.quiet.sum(axis=1) / self.mixing.sum(axis=(1, 2))

    @property
    def roughness(self) -> np.ndarray:
        """The log of `energy` over that of the flattest blocks, from which the network starts."""
        return self.features[:, 0]


def find_cells(blocks: Blocks) -> list[Cells | None]:
    """The cells of each plane, or None for one that has only blank blocks."""
    others = _other_views(blocks)
    return [_cells(blocks, plane, others) for plane in blocks.values]


def _other_views(blocks: Blocks) -> np.ndarray:
    """(4, blocks, 3): log spectra of luminance and chrominance, fine and then binned, or NaN."""
    planes, _, count = blocks.values.shape
    spectra = np.full((2, 2, count, 3), np.nan)
    scales = (blocks.values if planes > 1 else None, slice(None)), (blocks.binned, blocks.patch)
    for views, (values, rows) in zip(spectra, scales, strict=True):
        if values is None:
            continue
        values, unit = normalised(values)
        basis = beside(values, opponent_basis(planes).astype(values.dtype))
        hues = (basis @ values.reshape(planes, -1)).reshape(values.shape)
        luminance, *chrominances = (measure(blocks, hue).spectrum for hue in hues)
        for view, spectrum in zip(views, ([luminance], chrominances), strict=True):
            if spectrum:
                view[...] = _log(np.mean(spectrum, axis=0))[rows] + 2 * np.log(unit)
    return spectra.reshape(4, count, 3)


def _cells(blocks: Blocks, plane: Array, others: np.ndarray) -> Cells | None:
    values, unit = normalised(plane)
    bands = measure(blocks, values)
    rounding = ROUNDING * np.finfo(values.dtype).eps * abs(bands.levels).max(axis=1)
    used = np.flatnonzero(bands.spectrum[:, 0] > np.square(rounding))
    if not used.size:
        return None
    ties = find_ties(plane, blocks.shape)
    # Such blocks hide the noise, unless they are the rule, as where photons are few.
    for odd in (ties.shares[:, 1] > MOST_SATURATED, bands.kurtosis > IMPULSE, ties.painted):
        used = used[~odd[used]] if odd[used].mean() < MOST_ODD else used
    bands = Bands(*(statistic[used] for statistic in vars(bands).values()))

    # Brightness is on a log scale, except within a deviation of the darkest blocks.
    level, spectrum = bands.levels.mean(axis=1), _log(bands.spectrum)
    darkest, brightest = np.quantile(level, (0.005, 0.995))
    grain = np.sqrt(np.quantile(bands.spectrum[:, 0], 0.25))
    brightness = BRIGHTNESS * np.log1p((level - darkest).clip(0) / grain)
    places = np.column_stack([blocks.centres[used], brightness])
    cell = partition(places)
    *strata, flat = stratify(cell, spectrum[:, 2])
    quiet, mixing, mean = flat(bands.quiet), flat(bands.mixing), flat(level)

    # The first features are logs of energies, less that of the flattest stratum's quiet band, and
    # logs of squared steps, less that of the cell's energy.
    energy = np.log(quiet.sum(axis=1) / mixing.sum(axis=(1, 2)))
    others = others[:, used] - 2 * np.log(unit)
    fine, binned = np.hstack([spectrum, *others[:2]]), np.hstack(others[2:])
    columns = [
        *(stratum(fine) for stratum in strata),
        *(stratum(binned) for stratum in stratify(cell, np.nan_to_num(binned[:, 2]))[:-1]),
        np.tile(np.quantile(energy, (0, 0.25, 0.5, 1)), (len(mean), 1)),
        np.where(mean >= mean[:, None], energy, np.inf).min(axis=1),  # the quietest brighter cell
    ]
    energies = np.column_stack(columns)
    flattest, energies[:, 0] = energies[:, 0].copy(), energy
    margin = brightest - darkest + FARTHEST * grain
    low, high = np.divide(ties.extremes, unit).clip(darkest - margin, brightest + margin)
    spans = mean - darkest, brightest - mean, mean - low, high - mean, brightest - darkest
    steps = flat(_log(ties.steps[used] / unit)), *map(_log, np.broadcast_arrays(*spans))
    by_colour = np.sort(_log(quiet / mixing.sum(axis=2).clip(1e-9)))[:, [0, -1]]
    shares = flat(ties.shares[used])
    of_frame = *np.log1p(ties.atoms), np.log(len(used)), len(used) / len(blocks.centres)
    features = [
        np.nan_to_num((energies - flattest[:, None]).clip(-16, 16)),  # 0 for a view that it lacks
        (2 * np.column_stack(steps) - energy[:, None]).clip(-8, 16),
        (by_colour - energy[:, None]).clip(-3, 16),
        shares,
        np.log(shares + 0.002),
        *(stratum(_log(bands.kurtosis).clip(0)) for stratum in strata),
        np.sqrt((flat(spectrum**2) - flat(spectrum) ** 2).clip(0)).clip(0, 3),
        np.square(flat(places[:, :2]) - 0.5).sum(axis=1),
        np.log(np.bincount(cell)),
        np.tile([*of_frame, np.log(mixing[0].sum()), *_kind(blocks)], (len(mean), 1)),
    ]
    means = flat(bands.levels), quiet, mixing, flat(bands.spectrum[:, 2]), shares[:, :2].sum(axis=1)
    over_all = Means(used[flat.blocks], flat.counts)
    wide = ties.steps[used, 1] / unit > np.sqrt(2 * bands.spectrum[:, 0])
    is_counted = bool(np.sum(ties.shares[used, 0] * (wide - 0.5)) > 0)
    described = np.column_stack(features), flat(places)
    return Cells(unit, ties.extremes, is_counted, over_all, *means, *described)


def _kind(blocks: Blocks) -> tuple[float, ...]:
    """The share missing, and whether blocks are irregular, filtered, in colour, binned, not 2-D."""
    return (
        blocks.missing.mean(),
        blocks.which.shape[1] > 1,
        len(blocks.filters) > 1,
        len(blocks.values) > 1,
        blocks.binned is not None,
        sum(side > 1 for side in blocks.shape) != 2,
    )


def _log(values: np.ndarray) -> np.ndarray:
    return np.log(values.clip(1e-30, 1e30))
