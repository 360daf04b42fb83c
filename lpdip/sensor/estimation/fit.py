"""Fitting the noise model to a frame's cells, with only the parts that the evidence calls for.

Every candidate has the same parameters: the log of the read variance and of the gain (each a
common value, and a departure for each colour), the offset, and the log of the shading on a smooth
basis. A candidate is a Gaussian prior on them, which holds a parameter fixed where its spread is
zero. The one with the greatest marginal likelihood wins.
"""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from lpdip.sensor.estimation.cells import Cells
from lpdip.sensor.estimation.texture import Verdict
from lpdip.sensor.noise import Noise

# The priors' standard deviations, in natural logarithms.
UNKNOWN, BETWEEN_COLOURS, OF_FALLOFF, OF_BUMPS = 3.0, 0.7, 0.5, 0.25
BUMPS = 4  # along each side of the frame
GRID = 17  # samples along each side of a measured shading
ODDS = 4.0  # in χ², against each of gain, offset, separate colours, falloff and bumps
KEPT = (18, 18, 18, 8, 5, 3, 2, 2, 2, 1)  # the best candidates that go on, at each step
ABSENT = -100.0  # the logarithm of a zero


@dataclass(frozen=True, eq=False)
class Given:
    """What is known of one plane, in the units of its cells."""

    sigma: np.ndarray | None  # (colours,)
    gain: np.ndarray | None
    offset: np.ndarray  # zero, unless it is known
    shading: np.ndarray | None  # (cells, colours or 1)


def expected_quiet(cells: Cells, variance: np.ndarray) -> np.ndarray:
    """What noise of the `variance` (..., cells, colours) would put in `cells.quiet`."""
    return (cells.mixing @ variance[..., None])[..., 0]


def colour_misfit(cells: Cells, quiet: np.ndarray, share: np.ndarray) -> np.ndarray:
    """How the colours' parts in the quiet band differ from those of the noise `quiet`.

    Noise is `share` of the band, and texture is taken to fill the rest evenly.
    """
    even = _parts(cells.mixing.sum(axis=2))
    expected = even + np.minimum(share, 1)[:, None] * (_parts(quiet) - even)
    return (expected - _parts(cells.quiet)) / np.sqrt(even.clip(1e-9))


def fit_noise(cells: Cells, verdict: Verdict, given: Given) -> Noise:
    """The noise in the units of the cells, with a sigma and a gain for each colour."""
    equations = _Equations(cells, verdict, given)
    means, spreads, odds = _candidates(cells, verdict, given)
    # Gauss-Newton, reweighted for Cauchy's loss, so that a stray cell has no pull.
    # The unknowns are the parameters' distances from their priors' means, in spreads.
    unknowns = np.zeros(means.shape)
    for count in KEPT:
        misfits, jacobian = equations.at(means + spreads * unknowns)
        jacobian *= spreads[:, None]
        sizes = 1 + np.square(misfits)
        weighted = (jacobian / sizes[..., None]).mT
        curvature = weighted @ jacobian + np.eye(means.shape[1])
        costs = odds + np.log(sizes).sum(axis=1) + np.square(unknowns).sum(axis=1)
        slope = weighted @ misfits[..., None] + unknowns[..., None]
        unknowns -= np.linalg.solve(curvature, slope)[..., 0].clip(-0.7, 0.7)
        if count < len(means):
            kept = np.argsort(costs + np.linalg.slogdet(curvature)[1])[:count]
            means, spreads, odds, unknowns = (a[kept] for a in (means, spreads, odds, unknowns))

    read, gain, offset, shading = (p[0] for p in equations.unpacked(means + spreads * unknowns))
    read, gain = (np.where(part > np.exp(ABSENT / 2), part, 0) for part in (read, gain))
    grid = _grid(shading, equations.basis) if shading.any() else None
    return Noise(np.sqrt(read), gain, offset=given.offset + offset, shading=grid)


class _Equations:
    """For each cell, the misfit of the noise's strength and of each colour's part in it."""

    def __init__(self, cells: Cells, verdict: Verdict, given: Given) -> None:
        self.cells, colours = cells, cells.levels.shape[1]
        self.levels = cells.levels - given.offset
        self.known = 1 if given.shading is None else given.shading
        self.common = np.column_stack([np.ones(colours), np.eye(colours)])
        self.basis = _basis(cells.places[:, :2])
        self.share = verdict.variance / cells.energy
        self.measured = (self.share * cells.quiet.sum(axis=1))[:, None]
        self.errors = np.column_stack([verdict.error, *[verdict.colour_error] * colours])
        even = _parts(cells.mixing.sum(axis=2)).clip(1e-9)
        self.to_colours = (np.minimum(self.share, 1)[:, None] / np.sqrt(even))[..., None]

    def unpacked(self, parameters: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each candidate's read variances, gains, offset and coefficients of shading."""
        each = self.common.shape[1]
        read, gain, offset, shading = np.split(parameters, [each, 2 * each, 2 * each + 1], axis=1)
        return np.exp(read @ self.common.T), np.exp(gain @ self.common.T), offset, shading

    def at(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The misfits over their errors, (candidates, equations), and their Jacobian."""
        read, gain, offset, shading = (part[:, None] for part in self.unpacked(parameters))
        shading = self.known * np.exp(shading @ self.basis.T).mT
        signal = np.maximum(self.levels - offset, 0)
        read, gain = shading**2 * read, shading * gain
        quiet = expected_quiet(self.cells, read + gain * signal)
        total = quiet.sum(axis=2, keepdims=True)
        misfits = np.log(total / self.measured), colour_misfit(self.cells, quiet, self.share)

        # The slopes of the misfits in the colours' variances, and from those in the parameters.
        mixing = self.cells.mixing
        of_total = np.broadcast_to(mixing.sum(axis=1), quiet.shape)[:, :, None]
        of_parts = self.to_colours * (mixing - (quiet / total)[..., None] * of_total)
        slopes = np.concatenate([of_total, of_parts], axis=2) / (total * self.errors)[..., None]
        of_read, of_gain = ((slopes * v[:, :, None]) @ self.common for v in (read, gain * signal))
        of_offset = slopes @ (-gain * (signal > 0))[..., None]
        of_shading = (2 * of_read[..., :1] + of_gain[..., :1]) * self.basis[:, None]
        jacobian = np.concatenate([of_read, of_gain, of_offset, of_shading], axis=3)
        count, size = parameters.shape
        return (np.dstack(misfits) / self.errors).reshape(count, -1), jacobian.reshape(
            count, -1, size
        )


def _candidates(cells: Cells, verdict: Verdict, given: Given) -> tuple[np.ndarray, ...]:
    """The means and spreads of the priors, (candidates, parameters), and the χ² against each."""
    colours = cells.levels.shape[1]
    levels, variance = cells.levels - given.offset, verdict.variance
    if given.shading is not None:
        variance = variance / given.shading.mean(axis=1) ** 2
    typical, lowest = np.quantile(variance, (0.5, 0.1))
    read = None if given.sigma is None else np.square(given.sigma)

    def prior(fixed: np.ndarray | None, guess: float, apart: int) -> list[tuple[float, float]]:
        """The mean and spread of a common value, and of each colour's departure from it."""
        if fixed is None:
            return [(np.log(guess), UNKNOWN)] + [(0, BETWEEN_COLOURS * apart)] * colours
        return [(0, 0)] + [(log, 0) for log in np.log(fixed.clip(np.exp(ABSENT)))]

    def sensor(origin: float | None, apart: int) -> list[tuple[float, float]]:
        """The priors of a sensor whose shot noise starts near `origin`, or which has none."""
        if origin is None:
            return prior(read, typical, apart) + prior(np.zeros(colours), 0, 0) + [(0, 0)]
        signal = max(np.median(levels.mean(axis=1)) - origin, 0) + np.sqrt(typical)
        offset = origin, signal if origin else 0
        return [
            *prior(read, lowest / 4, apart),
            *prior(given.gain, typical / signal, apart),
            offset,
        ]

    origins = [None] * (given.gain is None) + [0.0]
    if not given.offset.any() and (given.gain is None or given.gain.any()):
        origins.append(levels.min())
    shadings = (
        [(0, 0), (OF_FALLOFF, 0), (OF_FALLOFF, OF_BUMPS)] if given.shading is None else [(0, 0)]
    )
    priors, odds = [], []
    for (shot, origin), apart in itertools.product(enumerate(origins), range(min(colours, 2))):
        own = sensor(origin, apart)
        for uneven, (falloff, bumps) in enumerate(shadings):
            priors.append(own + [(0, falloff)] * 2 + [(0, bumps)] * BUMPS**2)
            odds.append(ODDS * (shot + apart + uneven))
    return (*np.moveaxis(np.array(priors), 2, 0), np.array(odds))


def _basis(places: np.ndarray) -> np.ndarray:
    """(places, functions): two powers of the radius, and Gaussian bumps, all 0 at the centre."""
    places = np.vstack([places, (0.5, 0.5)])
    radius = 2 * np.square(places - 0.5).sum(axis=1)
    distances = np.square(places[:, None] - _lattice(BUMPS)).sum(axis=2) * (BUMPS - 1) ** 2
    values = np.column_stack([radius, radius**2, np.exp(-distances / 2)])
    return values[:-1] - values[-1]


def _grid(shading: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The shading over the frame. Far from any cell, it stays near the range that the cells had."""
    seen = basis @ shading
    margin = np.ptp(seen) / 2
    logs = (_basis(_lattice(GRID)) @ shading).clip(seen.min() - margin, seen.max() + margin)
    return np.exp(logs).reshape(GRID, GRID)


@functools.cache
def _lattice(side: int) -> np.ndarray:
    return np.indices((side, side)).reshape(2, -1).T / (side - 1)


def _parts(values: np.ndarray) -> np.ndarray:
    return values / values.sum(axis=-1, keepdims=True)
