"""The models that compete to explain a frame's noise.

Each is a Gaussian prior on the parameters of `descent`, which holds a parameter fixed where it is
very narrow.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from lpdip.sensor.estimation import smooth

NO_SHOT, FROM_BLACK, FROM_ANYWHERE = range(3)  # the kinds of shot noise
EVEN, TONE, FALLOFF, BUMPS = range(4)  # and of shading

# The priors' standard deviations, in natural logarithms. A white balance scales both parts of a
# colour's noise, and its read noise may differ a little more.
UNKNOWN, OF_BALANCE, OF_READ, HELD = 3.0, 0.25, 0.15, 1e-4
OF_TONE, OF_FALLOFF, OF_BUMPS = 2.0, 0.5, 0.25
OF_LEAK = 0.35  # in errors: texture misleads the network alike in all cells
# In χ², against each kind of shot noise and of shading, and against colours that differ.
SHOT_ODDS, SHADING_ODDS, COLOUR_ODDS = (0, 4, 8), (0, 0, 4, 8), 2


class Candidates(NamedTuple):
    shot: np.ndarray  # each one's kind of shot noise
    apart: np.ndarray  # whether its colours differ
    shading: np.ndarray  # its kind of shading
    sizes: np.ndarray  # how many of the parameters it uses
    precisions: np.ndarray
    odds: np.ndarray  # the χ² against it, less the log determinant of its precision


@functools.cache
def candidates(
    colours: int,
    is_read_free: bool,
    is_gain_free: bool,
    shots: tuple[int, ...],
    shadings: tuple[int, ...],
) -> Candidates:
    """Every pair of these kinds, with colours alike and apart."""
    offset = 2 * colours
    ends = offset + np.cumsum([2, smooth.OF_TONE, smooth.OF_FALLOFF, smooth.BUMPS**2])
    rows = []
    for shot, apart, shading in itertools.product(shots, range(min(colours, 2)), shadings):
        spreads = np.zeros(ends[-1])
        spreads[offset : ends[EVEN]] = shot == FROM_ANYWHERE, OF_LEAK
        spreads[ends[EVEN] : ends[TONE]] = OF_TONE * (shading == TONE)
        spreads[ends[TONE] : ends[FALLOFF]], spreads[ends[FALLOFF] :] = OF_FALLOFF, OF_BUMPS
        covariance, size = np.diag(spreads**2 + HELD**2), ends[shading]
        free = np.array([is_read_free, is_gain_free and shot != NO_SHOT], float)
        balance = OF_BALANCE * free * (2, 1)
        of_each = np.outer(balance, balance) + np.diag(free * (OF_READ**2, 0))
        of_all = np.kron(np.diag(UNKNOWN**2 * free), np.ones((colours, colours)))
        covariance[:offset, :offset] += of_all + apart * np.kron(of_each, np.eye(colours))
        odds = SHOT_ODDS[shot] + SHADING_ODDS[shading] + COLOUR_ODDS * apart
        odds += np.linalg.slogdet(covariance[:size, :size])[1]
        rows.append((shot, apart, shading, size, np.linalg.inv(covariance), odds))
    return Candidates(*map(np.array, zip(*rows, strict=True)))
