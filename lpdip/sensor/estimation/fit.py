"""Fitting the noise model to a frame's cells, with only the parts that the evidence calls for.

Every candidate is fitted, and the one with the greatest marginal likelihood wins.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lpdip.sensor.estimation import candidates as kinds
from lpdip.sensor.estimation import descent, smooth
from lpdip.sensor.estimation.blocks import quantiles
from lpdip.sensor.estimation.cells import Cells
from lpdip.sensor.estimation.texture import Verdict
from lpdip_kernels import Array, open_kernels

# For a cell's variance, its photon and each colour's part: the weight of Cauchy's loss, and its
# width in errors. The weights are low since the cells' errors are far from independent.
WEIGHTS, WIDTHS = np.array([2, 0.5, 1]), np.array([2, 2, 1])
TRUST = 2.0  # the χ² that a unit of the network's log odds is worth
WHITE_TONE_ODDS = 8.0  # in χ²: white noise has seldom been through a tone curve
LEAST_BEND = 0.3  # of a tone curve's rise: with less fall after it, this is shot noise or texture
ROUNDS = ((5, 6), (14, 1))  # steps, and the best candidates that then go on
FEWEST_SHADED = 16  # cells
LEAST_TONAL_RANGE = 10  # deviations
ABSENT = -100.0  # the logarithm of a zero


@dataclass(frozen=True, eq=False)
class Given:
    """What is known of one plane, in the units of its cells."""

    sigma: np.ndarray | None  # (colours,)
    gain: np.ndarray | None
    offset: np.ndarray
    is_offset_known: bool  # or else it is only the likeliest
    shading: np.ndarray | None  # (cells, colours or 1)


class Fit(NamedTuple):
    sigma: np.ndarray  # (colours,)
    gain: np.ndarray
    offset: np.ndarray
    shading: np.ndarray | None  # (rows, columns)


def fit_noise(cells: Cells, verdict: Verdict, given: Given, image: Array) -> Fit:
    """The noise of an `image`, in the units of its cells."""
    (count, colours), by_cell, by_colour, mixing = (
        cells.levels.shape,
        *_tables(cells, verdict, given),
    )
    starts, reach = _starts(cells, verdict, given)
    shots = (kinds.NO_SHOT,) * (given.gain is None) + (kinds.FROM_BLACK,)
    if not given.is_offset_known and (given.gain is None or given.gain.any()):
        shots += (kinds.FROM_ANYWHERE,)
    shadings: tuple[int, ...] = (kinds.EVEN,)
    basis, level = np.zeros((count, smooth.FUNCTIONS)), np.vecdot(cells.levels, mixing.sum(axis=2))
    if given.shading is None and count >= FEWEST_SHADED:
        shadings += kinds.FALLOFF, kinds.BUMPS
        basis[:, smooth.OF_TONE :] = smooth.of_place(cells.places[:, :2])
        has_range = np.ptp(level) ** 2 > LEAST_TONAL_RANGE**2 * quantiles(verdict.variance, 0.5)[0]
        if has_range and image.ndim == 2 and min(image.shape) >= 4 * smooth.SPOT:
            shadings += (kinds.TONE,)
            basis[:, : smooth.OF_TONE] = smooth.of_tone((level - level.min()) / np.ptp(level))
    models = kinds.candidates(colours, given.sigma is None, given.gain is None, shots, shadings)

    odds, is_toned = models.odds, models.shading == kinds.TONE
    if verdict.is_white:  # the network has not learnt the parts of other noise
        parts = np.array([models.shot != kinds.NO_SHOT, models.shading > kinds.TONE, models.apart])
        odds = odds + WHITE_TONE_ODDS * is_toned - TRUST * verdict.parts @ parts
    means, shaded = starts[models.shot], 2 * colours + 2
    parameters, costs, chosen = means.copy(), np.full(len(means), np.inf), np.arange(len(means))
    normal = np.empty((len(means), means.shape[1] + 1, means.shape[1]))
    scratch = np.zeros((len(means), descent.OF_SCRATCH, means.shape[1]))
    state = parameters, costs, means, models.precisions, models.sizes, normal, scratch
    problem = by_cell, by_colour, mixing, basis, count, colours, means.shape[1], reach
    for steps, kept in ROUNDS[len(means) <= ROUNDS[0][1] :]:
        open_kernels("cpu").each(descent.descend, len(chosen), chosen, *state, *problem, steps)()
        rise, fall = parameters[:, shaded], -parameters[:, shaded + 1]
        scores = np.where(
            is_toned & (fall < LEAST_BEND * np.maximum(rise, 0)), np.inf, costs + odds
        )
        chosen = chosen[np.argsort(scores[chosen])[:kept]]

    (best,) = chosen
    logs = parameters[best, : 2 * colours].reshape(2, colours)
    logs = logs if models.apart[best] else logs[:, :1].repeat(colours, axis=1)
    read, gain = np.where(logs > ABSENT / 2, np.exp(logs), 0)
    offset = 0.0
    if models.shot[best] == kinds.FROM_ANYWHERE:
        offset = reach * parameters[best, 2 * colours]
        if given.sigma is None and (excess := offset - _highest_black(cells, verdict, given)) > 0:
            offset, read = offset - excess, np.maximum(read - gain * excess, read / 4)
    shading, coefficients = None, parameters[best, shaded:]
    if is_toned[best]:
        shading = smooth.map_by_tone(coefficients, image, cells.unit * level)
    elif models.shading[best] != kinds.EVEN:
        shading = smooth.map_by_place(coefficients, basis)
    return Fit(np.sqrt(read), gain, given.offset + offset, shading)


def _tables(cells: Cells, verdict: Verdict, given: Given) -> tuple[np.ndarray, ...]:
    """The `by_cell`, `by_colour` and `mixing` of `descent`."""
    mixing = np.ascontiguousarray(cells.mixing / cells.mixing.sum(axis=(1, 2), keepdims=True))
    share = np.minimum(verdict.variance / cells.energy, 1)
    by_cell = np.empty((len(share), descent.OF_CELL))
    by_cell.T[: descent.ERROR] = np.log(verdict.variance), verdict.photon, share
    errors = np.array([verdict.error, verdict.photon_error, verdict.colour_error])
    by_cell[:, descent.ERROR : descent.WEIGHT] = WIDTHS * errors.T
    by_cell[:, descent.WEIGHT :] = WEIGHTS * (1, verdict.is_white and given.gain is None, 1)
    by_colour = np.empty((*cells.levels.shape, descent.OF_COLOUR))
    by_colour[..., descent.LEVEL] = cells.levels - given.offset
    by_colour[..., descent.KNOWN] = 1 if given.shading is None else given.shading
    by_colour[..., descent.EVEN] = mixing.sum(axis=2)
    texture = (1 - share[:, None]) * parts_of(mixing @ cells.contrast**2)
    by_colour[..., descent.FOUND] = parts_of(cells.quiet) - texture
    return by_cell, by_colour, mixing


def _starts(cells: Cells, verdict: Verdict, given: Given) -> tuple[np.ndarray, np.float64]:
    """The priors' means for each kind of shot noise, and the unit of the offset."""
    levels, variance = cells.levels - given.offset, verdict.variance
    if given.shading is not None:
        variance = variance / given.shading.mean(axis=1) ** 2
    (typical, lowest), colours, darkest = quantiles(variance, 0.5, 0.1), len(levels.T), levels.min()
    middle = quantiles(levels.sum(axis=1), 0.5) / colours
    signals = np.maximum(middle - (0, darkest), 0) + np.sqrt(typical)
    means = np.zeros((3, 2 * colours + 2 + smooth.FUNCTIONS))
    read, gain = means[:, :colours], means[:, colours : 2 * colours]
    read[:] = [[typical], [lowest / 4], [lowest / 4]] if given.sigma is None else given.sigma**2
    gain[1:] = typical / signals[:, None] if given.gain is None else given.gain
    means[:, : 2 * colours] = np.log(np.maximum(means[:, : 2 * colours], np.exp(ABSENT)))
    means[kinds.FROM_ANYWHERE, 2 * colours] = darkest / signals[1]
    return means, signals[1]


def _highest_black(cells: Cells, verdict: Verdict, given: Given) -> float:
    """Methods take the offset for black, so no part of the scene may lie far below it."""
    tops = (cells.levels - given.offset).min(axis=1) + np.sqrt(verdict.variance)
    of_scene = verdict.error < 2 * quantiles(verdict.error, 0.5)  # and not of a painted border
    return float(tops[of_scene].min())


def parts_of(values: np.ndarray) -> np.ndarray:
    """Each colour's part in (cells, colours)."""
    return values / values.sum(axis=1, keepdims=True)
