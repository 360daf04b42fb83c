"""Detecting banding: offsets that a sensor adds to whole rows. `pipeline/prepare.py` removes them.

They are random, or periodic where rows hold autofocus pixels. An offset is the same from one end of
its row to the other, is not much larger than the noise, and is independent of the next row's. Only
a frame that shows all of this is corrected, so that a horizon, stripes or wood grain are left
alone.

The tests work on the row means of `profiles`. A row's *rise* is its mean less that of the rows
`lag` above and below, which have the same colours. Offsets give the left and right halves of the
frame the same rises, and noise does not. If they are found, `row_offsets` fits them.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from lpdip.sensor.cfa import CFA
from lpdip.sensor.faults.profiles import NEIGHBOURHOOD, Profiles, row_profiles, running_sum
from lpdip.sensor.faults.row_offsets import fit_offsets
from lpdip.sensor.noise import Noise
from lpdip_kernels import Array, Kernels

SMALLEST_SIDE = 128  # Pixels. A smaller frame has too few rows to show offsets.
STUDIED_SIDE = 1024  # Pixels along a side of the middle part, which gives the evidence.
MOST_FILTERS = 16  # With more, a row has too few readings of each.
LONGEST_LAG = 8  # Rows between those with the same colours.
SIGNIFICANT = 5  # Standard errors.
FAINTEST = 0.05  # Standard deviations of one reading's noise. A fainter offset does not show.
STRONGEST = 3  # Likewise. A stronger offset is the scene's.
WHITENESS = 1.6  # Doubling the lag leaves the variance of offsets as it is, and doubles a scene's.
STILL = 0.15  # Of the noise's variance. A part that varies less was not read from the scene.
FEWEST_SEGMENTS = 4  # Of a row that is to be cut in halves.
PERIODS = range(6, 49)  # Rows from one row of focus pixels to the next.
MAD = 0.6745  # The median magnitude of a standard normal variable.


class Halves(NamedTuple):
    """How far each row stands above its neighbours, in the left and the right of the frame."""

    left: np.ndarray
    right: np.ndarray

    def shared_and_apart(self) -> np.ndarray:
        """Half their sum, which holds the offsets, and half their difference, which does not."""
        return np.array([self.left + self.right, self.left - self.right]) / 2

    def of_read_rows(self) -> np.ndarray:
        return self.shared_and_apart()[:, self.left != 0]


def row_offsets(raw: Array, cfa: CFA, noise: Noise, kernels: Kernels) -> np.ndarray | None:
    """What to subtract from each row, or None if there is no clear evidence of offsets."""
    if noise.is_zero or min(raw.shape) < SMALLEST_SIDE or len(cfa.filters) > MOST_FILTERS:
        return None
    starts = [max(length - STUDIED_SIDE, 0) // 2 for length in raw.shape]
    rows, columns = (slice(start, start + STUDIED_SIDE) for start in starts)
    middle = raw[rows, columns], cfa[rows, columns], noise.crop(raw.shape, rows, columns)
    profiles = row_profiles(*middle, kernels)
    if not (sigma := profiles.variance**0.5):
        return None
    lag = _lag(profiles)
    profiles = _without_still_parts(profiles, lag)
    if np.count_nonzero((fine := _rises_by_half(profiles, lag)).left) < SMALLEST_SIDE // 2:
        return None
    variances = np.zeros(len(raw))  # Of each row's offset: the random part, and then the periodic.
    if FAINTEST < (variance := _shared_variance(fine, lag)) ** 0.5 / sigma < STRONGEST:
        coarse = _rises_by_half(profiles, 2 * lag)
        near, far = (np.subtract(*_row_variances(rises)) for rises in (fine, coarse))
        variances += variance * (far < WHITENESS * near)
    # Only cameras have focus pixels.
    comb = _find_comb(fine, lag) if len(cfa.filters) > 1 else None
    is_plausible = comb and FAINTEST < abs(comb.height) / sigma < STRONGEST
    if comb and is_plausible and _moves_most_readings(comb, *middle[:2], kernels):
        variances[(starts[0] + comb.phase) % comb.period :: comb.period] += comb.height**2
    if not variances.any():
        return None
    if middle[0].shape != raw.shape:
        profiles = _without_still_parts(row_profiles(raw, cfa, noise, kernels), lag)
    return fit_offsets(profiles, variances, lag)


def column_offsets(raw: Array, cfa: CFA, noise: Noise, kernels: Kernels) -> np.ndarray | None:
    if noise.shading is not None:
        noise = dataclasses.replace(noise, shading=noise.shading.transpose(1, 0, 2))
    return row_offsets(raw.T, cfa.T, noise, kernels)


def _lag(profiles: Profiles) -> int:
    """The nearest that rows with the same colours lie."""
    seen = profiles.weights > 0
    both = (seen[..., lag:] & seen[..., :-lag] for lag in range(1, LONGEST_LAG + 1))
    pairs = np.array([np.count_nonzero(each) / each.size for each in both])
    return 1 + int(np.argmax(pairs >= 0.8 * pairs.max()))


def _rises(profiles: Profiles, lag: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row less the mean of those `lag` above and below, from the row `lag` on.

    With that come whether all three were read, and the variance that noise gives it, which is
    1 + ¼ + ¼ = 1.5 times that of one row's mean.
    """
    above, here, below = np.s_[..., : -2 * lag], np.s_[..., lag:-lag], np.s_[..., 2 * lag :]
    means, is_read = profiles.means, profiles.weights > 0
    seen = is_read[here] & is_read[above] & is_read[below]
    rises = means[here] - (means[above] + means[below]) / 2
    return rises * seen, seen, 1.5 / profiles.weights[here].clip(1e-300)


def _without_still_parts(profiles: Profiles, lag: int) -> Profiles:
    """A border, or saturation at an unknown level, has no offsets and would get the most weight."""
    rises, seen, noise = _rises(profiles, lag)
    is_still = running_sum((rises**2 / noise).sum(axis=1)) < STILL * running_sum(seen.sum(axis=1))
    if not is_still.any():
        return profiles
    # So is every row that went into such a sum.
    is_still = np.pad(is_still, ((0, 0), (lag, lag)), "edge")
    is_live = running_sum(is_still, NEIGHBOURHOOD + 2 * lag)[:, None] == 0
    return profiles._replace(means=profiles.means * is_live, weights=profiles.weights * is_live)


def _rises_by_half(profiles: Profiles, lag: int) -> Halves:
    """The rises of the two halves of what was read of each row, or zeros if that is too little.

    Each segment counts by how quiet it is around that row, so that flat parts have the most weight.
    """
    rises, seen, noise = _rises(profiles, lag)
    ranks = seen.any(axis=1, keepdims=True).cumsum(axis=0)
    is_left, counts = 2 * ranks <= ranks[-1], running_sum(seen).clip(1)
    left = right = np.zeros(rises.shape[2])
    for _ in range(2):  # The second time, the offsets do not count as a segment's variation.
        variation = running_sum(seen * (rises - np.where(is_left, left, right)) ** 2) / counts
        weights = seen / np.maximum(variation, 2 * noise)
        totals, sums = (each.sum(axis=1, keepdims=True) for each in (weights, weights * rises))
        left, right = (
            (sums * half).sum(axis=(0, 1)) / (totals * half).sum(axis=(0, 1)).clip(1e-300)
            for half in (is_left, ~is_left)
        )
    is_enough = ranks[-1, 0] >= FEWEST_SEGMENTS
    return Halves(left * is_enough, right * is_enough)


def _row_variances(rises: Halves) -> np.ndarray:
    """The variances of rows that would give the halves' shared rises, and their differing ones."""
    return (np.median(abs(rises.of_read_rows()), axis=1) / MAD) ** 2 / 1.5


def _shared_variance(rises: Halves, lag: int) -> float:
    """The variance of the offsets that both halves show, or 0 if that is not clear.

    Medians over the rows ignore a horizon, and medians over the frequencies ignore stripes.
    """
    both = rises.of_read_rows()
    rows, window = both.shape[1], np.hanning(both.shape[1])
    response = 1 - np.cos(2 * np.pi * lag * np.fft.rfftfreq(rows))  # of taking rises
    powers = abs(np.fft.rfft(window * both)[:, response > 0.5] / response[response > 0.5]) ** 2
    # The median of a periodogram is log 2 times its mean.
    by_frequency = np.median(powers, axis=1) / (np.log(2) * window @ window)
    shared, apart = _row_variances(rises)
    # The logarithm of a ratio of two such variances has a standard error of 3.3 / √rows.
    least = np.exp(SIGNIFICANT * 3.3 / np.sqrt(rows))
    is_clear = shared > least * apart and by_frequency[0] > least**0.5 * by_frequency[1]
    return min(shared - apart, by_frequency[0] - by_frequency[1]) if is_clear else 0.0


class Comb(NamedTuple):
    """Periodic offsets: from the row `phase` on, one row in `period` is off by `height`."""

    period: int
    phase: int
    height: float


def _find_comb(rises: Halves, lag: int) -> Comb | None:
    """Evenly spaced single rows that are all high or all low, if there clearly are such."""
    shared = rises.shared_and_apart()[0]
    if not (deviation := np.median(abs(rises.of_read_rows()[0])) / MAD):
        return None

    # The mean at each phase, in standard errors. Edges fewer than a period's rows are clipped.
    periods, bins = _folding(len(shared))
    cycles = len(shared) / periods[:, None]
    limits = np.sort(abs(shared))[-(cycles / 2).astype(int)]
    clipped = np.maximum(np.minimum(shared, limits), -limits)
    sums = np.bincount(bins, clipped.ravel(), len(periods) * PERIODS.stop).reshape(len(periods), -1)
    folded = sums / (deviation * np.sqrt(cycles))
    best = int(abs(folded).max(axis=1).argmax())
    period = int(periods[best])
    scores = folded[best, :period]
    place = int(abs(scores).argmax())
    # A row that is off moves its own rise, and by half as much those `lag` above and below.
    others = np.delete(scores, np.array([place, place - lag, place + lag]) % period)
    is_single = abs(others).max() < abs(scores[place]) / 4 + 3
    if abs(scores[place]) < 2 * SIGNIFICANT or not is_single:  # twice, for the many tries
        return None
    return Comb(period, place + lag, float(shared[place::period].mean()))


@functools.lru_cache(maxsize=8)
def _folding(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The periods that repeat often enough; and for each period and row, the bin of that phase."""
    periods = np.array([period for period in PERIODS if 8 * period <= rows])
    phases = np.arange(rows) % periods[:, None]
    return periods, (phases + PERIODS.stop * np.arange(len(periods))[:, None]).ravel()


def _moves_most_readings(comb: Comb, raw: Array, cfa: CFA, kernels: Kernels) -> bool:
    """Whether its rows are off all along, unlike a regular row of stars or studs."""
    lag = len(cfa.tile) if len(cfa.tile) <= LONGEST_LAG else 1
    rows = np.arange(lag, len(raw) - lag)
    rows = rows[rows % comb.period == comb.phase % comb.period] + np.array([[0], [-lag], [lag]])
    readings, colours = kernels.to_host(raw[kernels.asarray(rows)]), cfa.indices(raw.shape)[rows]
    steps = (readings[0].astype(float) - readings[1:])[colours[0] == colours[1:]]
    # The interquartile mean ignores stars, and must show most of the comb's height.
    quarters = np.array_split(np.sort(steps[np.isfinite(steps)]), 4)
    return np.concatenate(quarters[1:3]).mean() / comb.height > 0.7
