"""How a frame's exposure, sky level and noise compare with the reference's."""

import cv2
import numpy as np

from lpdip.merging import guides
from lpdip.merging.polynomials import Surface

APERTURE, SURROUND = 9, 17  # the sides of two boxes, in a guide's pixels
LEAST_SIGMAS = 6  # of a flux that is compared
FLUX_ERROR = 0.02  # what seeing and sampling do to one, however bright it is
BLOCKS = 24  # along the longer side, whose levels are compared
LEAST_BLOCKS, TRIALS = 30, 64  # for the slope between two scenes
CLEARLY = 1.4  # how much better than equal exposures that slope must fit
PAIRS = 2**15


def fluxes(grey: np.ndarray, places: tuple[np.ndarray, ...]) -> np.ndarray:
    """The mean of a box at each place less that of its surround, which blur hardly changes."""
    is_missing = np.isnan(grey)
    grey = np.where(is_missing, 0, grey)
    inner, outer = (cv2.blur(grey, (side, side))[places] for side in (APERTURE, SURROUND))
    is_cut = guides.widened(is_missing.view(np.uint8), SURROUND // 2)[places]
    return np.where(is_cut, np.nan, inner - outer)


def star_ratio(ours: np.ndarray, theirs: np.ndarray, variances: np.ndarray) -> float:
    """Their `fluxes` over ours, or 1 if that cannot be told from 1. `variances` are of readings."""
    errors = variances / (2 * APERTURE) ** 2
    is_clear = (ours**2 > LEAST_SIGMAS**2 * errors) & (ours * theirs > 0)
    if not is_clear.any():
        return 1.0
    logs = np.log(theirs[is_clear] / ours[is_clear])
    weights = 1 / (2 * errors[is_clear] / ours[is_clear] ** 2 + FLUX_ERROR**2)
    middle = np.quantile(logs, 0.5, weights=weights, method="inverted_cdf")
    weights *= (logs - middle) ** 2 * weights < 9  # saturated stars
    mean = np.average(logs, weights=weights)
    return float(np.exp(mean)) if mean**2 * weights.sum() > 1 else 1.0


def scene_ratio(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The slope of their grey against ours, or 1 if that fits nearly as well.

    It is the line that fits half the blocks best, since the rest may show a moving subject.
    """
    x, y = (_block_means(each)[0].ravel().astype(float) for each in (ours, theirs))
    x, y = x[np.isfinite(x + y)], y[np.isfinite(x + y)]
    if len(x) < LEAST_BLOCKS:
        return 1.0
    first, second = np.random.default_rng(0).integers(len(x), size=(2, TRIALS))
    rises, runs = y[first] - y[second], x[first] - x[second]
    slopes = np.append(1, rises[rises * runs > 0] / runs[rises * runs > 0])[:, None]
    misses = (y - slopes * x) / np.sqrt(slopes)  # neither axis is favoured
    misses = abs(misses - np.median(misses, axis=1, keepdims=True))
    spreads = np.median(misses, axis=1)
    if spreads[0] <= CLEARLY * spreads.min():
        return 1.0
    near = misses[spreads.argmin()] <= 4 * spreads.min()
    return float(y[near].std() / x[near].std()) if np.ptp(x[near]) * np.ptp(y[near]) else 1.0


def _block_means(plane: np.ndarray) -> tuple[np.ndarray, int]:
    """And the side of a block."""
    side = min(max(max(plane.shape) // BLOCKS, 4), *plane.shape)
    rows, columns = (length // side for length in plane.shape)
    blocks = plane[: rows * side, : columns * side].reshape(rows, side, -1).mean(axis=1)
    return blocks.reshape(rows, columns, side).mean(axis=2), side


def level_difference(difference: np.ndarray, degree: int) -> np.ndarray:
    """The smooth part of one colour's difference from the reference, which is NaN where unknown."""
    blocks, side = _block_means(difference)
    down, across = np.nonzero(~np.isnan(blocks))
    if not len(down):
        return np.full(difference.shape, guides.median(difference))
    places, levels = (across + 1j * down) * side + (1 + 1j) * (side - 1) / 2, blocks[down, across]
    misses = abs(levels - np.median(levels))
    for _ in range(2):
        near = misses <= 4.5 * np.median(misses)
        weights = np.ones(near.sum())
        surface = Surface.fitted(places[near], levels[near], weights, difference.shape, degree)
        misses = abs(levels - surface.at(places))
    return surface.everywhere()


def like_pairs(colours: np.ndarray) -> np.ndarray:
    """The flat indices of a sample of pairs of near readings of one colour, as (2, count)."""
    flat, channels = colours.ravel(), colours.shape[2]
    first = np.random.default_rng(0).integers(flat.size, size=PAIRS)
    first.sort()
    pairs = (np.stack([first, (first + step * channels) % flat.size]) for step in range(1, 5))
    alike = (pair[:, flat[pair[0]] == flat[pair[1]]] for pair in pairs)
    return max(alike, key=lambda pair: pair.shape[1])


def roughness(values: np.ndarray, pairs: np.ndarray) -> float:
    """A measure of the noise's variance, from the pairs that the scene parts least."""
    first, second = values.ravel()[pairs].astype(float)
    squares = np.sort((first - second) ** 2)
    squares = squares[squares > 0]  # not those that are missing or clipped
    return float(squares[: 1 + 2 * len(squares) // 3].mean()) if len(squares) else 0.0
