"""Aligning a sky by its stars, at any angle. Places are complex: x + iy, in a guide's pixels."""

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from lpdip.merging import guides
from lpdip.merging.polynomials import Surface

SIGMAS, SMOOTHING = 5, 0.8
MOST_STARS, PAIRED, CHECKED = 400, 16, 50  # that are kept; that propose motions; that vote
ROUNDNESS = 0.5  # 1 for a round peak, and 0 along a satellite's trail
BORDER = 3
NEAR = 1.5  # the distance within which two stars are the same
CHANCE = 0.01  # of accepting a frame whose stars match by accident
ONE_SIDED = 8  # a sky has this many times more pixels far above its background than far below
RING = 6 * np.exp(2j * np.pi * np.arange(12) / 12)  # where a star's surroundings are sampled
UNEVEN_A_STAR = 0.01  # the share of a sky that may be nebula or galaxy, for each lone star
TEXTURED, CROWD = 4, 200  # a scene's relief in deviations of the noise; stars that make as much
FINEST = 0.02  # the error of a bright star's place, beside which its noise does not matter


class Stars(NamedTuple):
    places: np.ndarray  # the brightest first
    variances: np.ndarray  # of those places
    peaks: np.ndarray  # their heights above the background


def _relief(grey: np.ndarray, quantum: float) -> tuple[np.ndarray, np.ndarray, float]:
    """A smoothed guide, its heights above the background, and their noise."""
    smooth = guides.blurred(grey, SMOOTHING)
    heights = smooth - guides.background(grey)
    # Where most pixels count nothing, the noise is taken as two photons, so a star needs ten.
    least = max(4 * quantum * guides.noise_gain(SMOOTHING), 1e-5 * float(heights.max()), 1e-20)
    return smooth, heights, max(guides.robust_deviation(heights), least)


def find_stars(grey: np.ndarray, quantum: float = 0) -> Stars:
    return _stars_in(*_relief(grey, quantum))


def _stars_in(smooth: np.ndarray, heights: np.ndarray, noise: float) -> Stars:
    is_peak = (heights > SIGMAS * noise) & (smooth == guides.dilated(smooth, 2))
    is_peak = is_peak[BORDER:-BORDER, BORDER:-BORDER]
    rows, columns = np.add(np.divmod(np.flatnonzero(is_peak), is_peak.shape[1] or 1), BORDER)

    # A Gaussian's logarithm is a parabola, whose top three samples tell.
    steps, peaks = np.arange(-1, 2), heights[rows, columns].astype(float)
    around = heights[rows[:, None, None] + steps[:, None], columns[:, None, None] + steps]
    logs = np.log((around / peaks[:, None, None]).clip(1e-3))
    x, y = (logs[:, 1, 2] - logs[:, 1, 0]) / 2, (logs[:, 2, 1] - logs[:, 0, 1]) / 2
    xx, yy = logs[:, 1, 2] + logs[:, 1, 0], logs[:, 2, 1] + logs[:, 0, 1]
    xy = (logs[:, 2, 2] + logs[:, 0, 0] - logs[:, 0, 2] - logs[:, 2, 0]) / 4
    determinant = xx * yy - xy**2
    kept = np.flatnonzero(4 * determinant > ROUNDNESS * (xx + yy) ** 2 + 1e-6)
    kept = kept[np.argsort(-peaks[kept], kind="stable")[:MOST_STARS]]
    shifts = ((xy * y - yy * x) + 1j * (xy * x - xx * y))[kept] / determinant[kept]
    variances = 2 * (noise / peaks[kept]) ** 2 / abs(xx + yy)[kept] + FINEST**2
    return Stars(columns[kept] + 1j * rows[kept] + shifts, variances, peaks[kept])


def looks_like_sky(grey: np.ndarray, variance: np.ndarray, quantum: float = 0) -> bool:
    """Whether peaks stand alone on an even background. The fewer, the more even it must be.

    `variance` is that of a reading.
    """
    smooth, heights, noise = _relief(grey, quantum)
    if (heights > SIGMAS * noise).sum() <= ONE_SIDED * (heights < -SIGMAS * noise).sum():
        return False
    (places, _, peaks), background = _stars_in(smooth, heights, noise), smooth - heights
    # Between its stars a sky shows only noise, unless they crowd it.
    expected = guides.median(variance) * guides.noise_gain(SMOOTHING)
    if guides.robust_deviation(heights) > TEXTURED * expected**0.5 and len(places) < CROWD:
        return False
    ring = places[:, None] + RING
    at = [np.rint(ring.imag).astype(int), np.rint(ring.real).astype(int)]
    ring = np.sort(smooth.ravel()[np.ravel_multi_index(at, smooth.shape, mode="clip")])
    alone = int((ring[:, -3] - ring[:, 0] < peaks / 8 + 4 * noise).sum())
    uneven = np.mean(abs(background - guides.blurred(background, 8)) > noise)
    return bool(2 * alone > len(places) and uneven < UNEVEN_A_STAR * alone)


def motion_by_stars(reference: Stars, other: Stars, shape: tuple[int, ...]) -> np.ndarray | None:
    """A turn and a shift, and as much distortion as the stars show; or None if they differ."""
    ours, theirs = reference.places, other.places
    if not len(ours) or not len(theirs):
        return None
    tree = KDTree(_xy(theirs))

    def matches(moved: np.ndarray, within: float) -> tuple[np.ndarray, np.ndarray]:
        """Whether each of our stars has a partner, and which."""
        distances, partners = tree.query(_xy(moved), distance_upper_bound=within)
        return distances < within, partners % len(theirs)

    turn, shift = 1 + 0j, theirs[0] - ours[0]  # all that one or two stars can tell
    if len(ours) > 2:
        turns, shifts = _proposals(ours[:PAIRED], theirs[:PAIRED])
        found = matches(turns[:, None] * ours[:CHECKED] + shifts[:, None], NEAR)[0]
        votes = found.sum(axis=1)
        accidents = (found.shape[1] - 2) * len(theirs) * np.pi * NEAR**2 / np.prod(shape)
        most = votes.max(initial=0)
        if most < 3 or len(votes) * special.gammainc(most - 2, accidents) > CHANCE:
            return None
        turn, shift = turns[votes.argmax()], shifts[votes.argmax()]

    bend = np.zeros_like(ours)
    for is_last in (False, True):
        moved = turn * ours + shift + bend
        found, partners = matches(moved, NEAR)
        if not found.any():
            return None
        weights = 1 / (reference.variances + other.variances[partners])
        if is_last:  # a star that a cosmic ray or a neighbour has moved counts for little
            misses = abs(theirs[partners] - moved) ** 2 * weights
            weights = weights / (1 + (misses / (4 * np.median(misses[found]) + 1e-9)) ** 2)
        here, there, weights = ours[found], theirs[partners[found]], weights[found]
        centre, new_centre = (np.average(each, weights=weights) for each in (here, there))
        if product := np.sum(weights * np.conj(here - centre) * (there - new_centre)):
            turn = product / abs(product) if len(here) > 1 else turn
        shift = new_centre - turn * centre
        surface = Surface.fitted(here, there - turn * here - shift, weights, shape, 3)
        bend = surface.at(ours)
    along, down = turn * np.arange(shape[1]) + shift, 1j * turn * np.arange(shape[0])
    rigid = np.add.outer(np.complex64(down), np.complex64(along))
    return surface.everywhere() + rigid.view(np.float32).reshape(*shape, 2)


def _proposals(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The turns and shifts that lay a pair of our stars on a pair of theirs as far apart."""
    first, second = np.triu_indices(len(ours), 1)
    third, fourth = np.nonzero(~np.eye(len(theirs), dtype=bool))
    spans, others = ours[second] - ours[first], theirs[fourth] - theirs[third]
    own, other = np.nonzero(abs(np.subtract.outer(abs(spans), abs(others))) < NEAR)
    turns = np.exp(1j * np.angle(others[other] * np.conj(spans[own])))
    middles = (ours[first] + spans / 2)[own], (theirs[third] + others / 2)[other]
    return turns, middles[1] - turns * middles[0]


def _xy(places: np.ndarray) -> np.ndarray:
    return np.stack([places.real, places.imag], axis=-1)
