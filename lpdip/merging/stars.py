"""Detecting stars, and registering a star field by them at any rotation, for `registration`.

The input `grey` is a frame's half-size grey image, its *guide*. Places are complex numbers, x + iy,
in its pixels, so a rotation and a shift are `turn * place + shift` with `|turn| = 1`. `quantum` is
the value of one photon, and a *deviation* is a standard deviation.
"""

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from lpdip.merging import guides
from lpdip.merging.polynomials import Surface

THRESHOLD = 5  # In deviations of the noise, for a star's peak.
SMOOTHING = 0.8  # The deviation of the Gaussian that brings stars out of the noise.
MAX_STARS = 400  # The brightest, which are kept.
PAIRED_STARS = 16  # The brightest, whose pairs propose motions.
VOTING_STARS = 50  # The brightest, which vote on those.
MIN_ROUNDNESS = 0.5  # Of `4 det / trace²` of a peak's Hessian: 1 if it is round, 0 on a trail.
BORDER = 3  # No star is sought so near to an edge.
MATCH_DISTANCE = 1.5  # Within this, two stars are the same.
CLOSE_MATCH = 0.3  # Three or four stars in a small frame are convincing only if they fit this well.
FALSE_MATCH = 0.01  # The chance of accepting a frame whose stars match by accident.
MIN_PLACE_ERROR = 0.02  # Sampling moves even a bright star's place by about this much.
MIN_ASYMMETRY = 8  # A sky has this many times more pixels far above its background than far below.
RING = 6 * np.exp(2j * np.pi * np.arange(12) / 12)  # Where a star's surroundings are sampled.
NEBULA_PER_STAR = 0.01  # The fraction of a sky that may be nebula or galaxy, for each lone star.
MAX_TEXTURE = 4  # In deviations of the noise. A rougher background is no sky's.
CROWDED = 200  # With this many stars, a sky may be rougher than that.


class Stars(NamedTuple):
    places: np.ndarray  # The brightest come first.
    variances: np.ndarray  # Those of the places.
    peaks: np.ndarray  # Their heights above the background.


def _above_background(grey: np.ndarray, quantum: float) -> tuple[np.ndarray, np.ndarray, float]:
    """A smoothed guide, its heights above the background, and their noise."""
    smooth = guides.blurred(grey, SMOOTHING)
    heights = smooth - guides.background(grey)
    # Where most pixels count nothing, the noise is taken as two photons, so a star needs ten.
    least = max(4 * quantum * guides.noise_gain(SMOOTHING), 1e-5 * float(heights.max()), 1e-20)
    return smooth, heights, max(guides.robust_deviation(heights), least)


def find_stars(grey: np.ndarray, quantum: float = 0) -> Stars:
    """The round peaks that stand `THRESHOLD` above the background, to a fraction of a pixel."""
    return _stars_in(*_above_background(grey, quantum))


def _stars_in(smooth: np.ndarray, heights: np.ndarray, noise: float) -> Stars:
    is_peak = (heights > THRESHOLD * noise) & (smooth == guides.dilated(smooth, 2))
    is_peak = is_peak[BORDER:-BORDER, BORDER:-BORDER]
    rows, columns = np.add(np.divmod(np.flatnonzero(is_peak), is_peak.shape[1] or 1), BORDER)

    # A Gaussian's logarithm is a parabola, so 3×3 samples give its top and its curvature.
    steps, peaks = np.arange(-1, 2), heights[rows, columns].astype(float)
    around = heights[rows[:, None, None] + steps[:, None], columns[:, None, None] + steps]
    logs = np.log((around / peaks[:, None, None]).clip(1e-3))
    # These are its gradient and its Hessian. The middle logarithm is 0.
    x, y = (logs[:, 1, 2] - logs[:, 1, 0]) / 2, (logs[:, 2, 1] - logs[:, 0, 1]) / 2
    xx, yy = logs[:, 1, 2] + logs[:, 1, 0], logs[:, 2, 1] + logs[:, 0, 1]
    xy = (logs[:, 2, 2] + logs[:, 0, 0] - logs[:, 0, 2] - logs[:, 2, 0]) / 4
    determinant = xx * yy - xy**2
    kept = np.flatnonzero(4 * determinant > MIN_ROUNDNESS * (xx + yy) ** 2 + 1e-6)
    kept = kept[np.argsort(-peaks[kept], kind="stable")[:MAX_STARS]]
    # The top is one Newton step away: −Hessian⁻¹ gradient.
    shifts = ((xy * y - yy * x) + 1j * (xy * x - xx * y))[kept] / determinant[kept]
    variances = 2 * (noise / peaks[kept]) ** 2 / abs(xx + yy)[kept] + MIN_PLACE_ERROR**2
    return Stars(columns[kept] + 1j * rows[kept] + shifts, variances, peaks[kept])


def looks_like_sky(grey: np.ndarray, variance: np.ndarray, quantum: float = 0) -> bool:
    """Whether peaks stand alone on an even background. The fewer, the more even it must be.

    `variance` is that of a reading, and `quantum` the value of one photon.
    """
    smooth, heights, noise = _above_background(grey, quantum)
    if (heights > THRESHOLD * noise).sum() <= MIN_ASYMMETRY * (heights < -THRESHOLD * noise).sum():
        return False
    (places, _, peaks), background = _stars_in(smooth, heights, noise), smooth - heights
    # Between its stars a sky shows only noise, unless they crowd it.
    expected = guides.median(variance) * guides.noise_gain(SMOOTHING)
    if guides.robust_deviation(heights) > MAX_TEXTURE * expected**0.5 and len(places) < CROWDED:
        return False
    ring = places[:, None] + RING
    at = [np.rint(ring.imag).astype(int), np.rint(ring.real).astype(int)]
    ring = np.sort(smooth.ravel()[np.ravel_multi_index(at, smooth.shape, mode="clip")])
    # A star is alone if its ring is level, leaving out the two highest samples for a neighbour.
    alone = int((ring[:, -3] - ring[:, 0] < peaks / 8 + 4 * noise).sum())
    # Done twice, this takes out any gradient and curvature, such as a glow's or vignetting's.
    for _ in range(2):
        trend = guides.blurred(np.pad(background, 24, "reflect", reflect_type="odd"), 8)
        background = background - trend[24:-24, 24:-24]
    uneven = np.mean(abs(background) > noise)
    return bool(2 * alone > len(places) and uneven < NEBULA_PER_STAR * alone)


def motion_by_stars(reference: Stars, other: Stars, shape: tuple[int, ...]) -> np.ndarray | None:
    """The other frame's motion, as `guides` defines it; or None if the stars do not match.

    As in RANSAC, pairs of stars propose rigid motions, and the one that matches the most other
    stars wins. Weighted least squares then refines it, and adds as much cubic distortion as the
    stars show.
    """
    sources, targets = reference.places, other.places
    if not len(sources) or not len(targets):
        return None
    tree = KDTree(_xy(targets))

    def matches(moved: np.ndarray, within: float) -> tuple[np.ndarray, np.ndarray]:
        """Whether each of the reference's stars has a partner, and which."""
        distances, partners = tree.query(_xy(moved), distance_upper_bound=within)
        return distances < within, partners % len(targets)

    turn, shift = 1 + 0j, targets[0] - sources[0]  # One or two stars can tell no more.
    if len(sources) > 2:
        turns, shifts = _proposals(sources[:PAIRED_STARS], targets[:PAIRED_STARS])
        voters = turns[:, None] * sources[:VOTING_STARS] + shifts[:, None]
        for radius in (MATCH_DISTANCE, CLOSE_MATCH):
            votes = matches(voters, radius)[0].sum(axis=1)
            # The votes for a wrong motion follow a Poisson distribution with this mean.
            accidents = (voters.shape[1] - 2) * len(targets) * np.pi * radius**2 / np.prod(shape)
            # Two votes are the proposing pair's own. `gammainc(k, mean)` is the chance of k or
            # more.
            most = votes.max(initial=0)
            if most > 2 and len(votes) * special.gammainc(most - 2, accidents) < FALSE_MATCH:
                break
        else:
            return None
        turn, shift = turns[votes.argmax()], shifts[votes.argmax()]

    distortion = np.zeros_like(sources)
    for is_last in (False, True):
        moved = turn * sources + shift + distortion
        found, partners = matches(moved, MATCH_DISTANCE)
        if not found.any():
            return None
        weights = 1 / (reference.variances + other.variances[partners])
        if is_last:  # A star that a cosmic ray or a neighbour has moved counts for little.
            chi_squared = abs(targets[partners] - moved) ** 2 * weights
            half_weight_at = 4 * np.median(chi_squared[found]) + 1e-9
            weights = weights / (1 + (chi_squared / half_weight_at) ** 2)
        here, there, weights = sources[found], targets[partners[found]], weights[found]
        centre, new_centre = (np.average(each, weights=weights) for each in (here, there))
        # The least-squares rotation is the phase of the centred places' inner product.
        if product := np.sum(weights * np.conj(here - centre) * (there - new_centre)):
            turn = product / abs(product) if len(here) > 1 else turn
        shift = new_centre - turn * centre
        surface = Surface.fitted(here, there - turn * here - shift, weights, shape, 3)
        distortion = surface.at(sources)
    along, down = turn * np.arange(shape[1]) + shift, 1j * turn * np.arange(shape[0])
    rigid = np.add.outer(np.complex64(down), np.complex64(along))
    return surface.everywhere() + rigid.view(np.float32).reshape(*shape, 2)


def _proposals(sources: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The turns and shifts that lay a pair of `sources` on a pair of `targets` as far apart."""
    first, second = np.triu_indices(len(sources), 1)
    third, fourth = np.nonzero(~np.eye(len(targets), dtype=bool))
    spans, others = sources[second] - sources[first], targets[fourth] - targets[third]
    matched, other = np.nonzero(abs(np.subtract.outer(abs(spans), abs(others))) < MATCH_DISTANCE)
    turns = np.exp(1j * np.angle(others[other] * np.conj(spans[matched])))
    middles = (sources[first] + spans / 2)[matched], (targets[third] + others / 2)[other]
    return turns, middles[1] - turns * middles[0]


def _xy(places: np.ndarray) -> np.ndarray:
    return np.stack([places.real, places.imag], axis=-1)
