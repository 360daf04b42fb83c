"""Photometric matching: a frame's brightness, background and noise against the reference frame's.

`registration` calls these on aligned half-size images (*guides*), with NaN for what is unknown.
Brightness comes from `star_ratio` or `scene_ratio`, the background from `level_difference`, and the
noise from `noise_power`.

A difference that noise could explain is taken as none. Otherwise the reference's own noise would be
copied into every frame, and no number of frames would average it away.
"""

import cv2
import numpy as np

from lpdip.merging import guides
from lpdip.merging.polynomials import Surface

APERTURE = 9  # The side of the box that holds a star's flux, in a guide's pixels.
SURROUND = 17  # The side of the box that gives its sky.
MIN_FLUX_SNR = 6  # The ratio of fainter fluxes would be biased.
FLUX_ERROR = 0.02  # The fraction by which seeing changes a flux, however bright the star is.
SIGNIFICANT = 3.5  # In standard errors, for a difference of brightness or of level.
BLOCKS = 24  # Along the longer side of a guide. Their mean levels are compared.
MIN_BLOCKS = 30  # Fewer cannot tell a change of exposure from a moving subject.
TRIALS = 64  # The pairs of blocks that propose a slope between two scenes.
MIN_IMPROVEMENT = 1.4  # The factor by which that slope must fit better than equal exposures.
PAIRS = 2**15  # Of neighbouring readings, whose differences measure a frame's noise.


def fluxes(grey: np.ndarray, places: tuple[np.ndarray, ...]) -> np.ndarray:
    """The mean of a box at each place less that of its surround, which blur hardly changes."""
    is_missing = np.isnan(grey)
    grey = np.where(is_missing, 0, grey)
    inner, outer = (cv2.blur(grey, (side, side))[places] for side in (APERTURE, SURROUND))
    return np.where(guides.dilated(is_missing, SURROUND // 2)[places], np.nan, inner - outer)


def star_ratio(reference: np.ndarray, other: np.ndarray, variances: np.ndarray) -> float:
    """The other frame's `fluxes` over the reference's, as a weighted mean clipped at 3σ; or 1.

    `variances` are those of one reading of the reference, at each star.
    """
    is_seen = np.isfinite(reference + other)
    # The rows are the two fluxes and their variance. An aperture is 2 APERTURE readings wide.
    stars = np.stack([reference, other, variances / (2 * APERTURE) ** 2])[:, is_seen]
    is_clear = stars[0] > MIN_FLUX_SNR * np.sqrt(stars[2])
    # The faint stars count together, as one more.
    stars = np.column_stack([stars[:, is_clear], stars[:, ~is_clear].sum(axis=1)])
    reference, other, variances = stars[:, stars[0] > MIN_FLUX_SNR * np.sqrt(stars[2])]
    if not len(reference):
        return 1.0
    ratios = other / reference
    weights = 1 / (2 * variances / reference**2 + FLUX_ERROR**2)
    median = np.quantile(ratios, 0.5, weights=weights, method="inverted_cdf")
    # The fluxes of stars that a mosaic undersamples scatter by more than their noise.
    chi_squared = (ratios - median) ** 2 * weights
    excess = max(2.2 * np.median(chi_squared), 1)  # The median χ² of Gaussian errors is 1 / 2.2.
    weights *= (chi_squared < 9 * excess) / excess
    mean = float(np.average(ratios, weights=weights))
    return mean if (mean - 1) ** 2 * weights.sum() > SIGNIFICANT**2 else 1.0


def scene_ratio(reference: np.ndarray, other: np.ndarray) -> float:
    """The slope of one grey guide against the reference's, or 1 if that fits nearly as well.

    It is the line that fits half the blocks best, since the rest may show a moving subject
    (Rousseeuw's least median of squares).
    """
    x, y = (guides.block_means(e, _block_side(e)).ravel().astype(float) for e in (reference, other))
    x, y = x[np.isfinite(x + y)], y[np.isfinite(x + y)]
    if len(x) < MIN_BLOCKS:
        return 1.0
    first, second = np.random.default_rng(0).integers(len(x), size=(2, TRIALS))
    rises, runs = y[first] - y[second], x[first] - x[second]
    slopes = np.append(1, rises[rises * runs > 0] / runs[rises * runs > 0])[:, None]
    residuals = (y - slopes * x) / np.sqrt(slopes)  # The root favours neither axis.
    residuals = abs(residuals - np.median(residuals, axis=1, keepdims=True))
    errors = np.median(residuals, axis=1)
    if errors[0] <= MIN_IMPROVEMENT * errors.min():
        return 1.0
    near = residuals[errors.argmin()] <= 4 * errors.min()
    # Both axes are noisy, so the inliers' slope is that of the reduced major axis.
    return float(y[near].std() / x[near].std()) if np.ptp(x[near]) * np.ptp(y[near]) else 1.0


def _block_side(plane: np.ndarray) -> int:
    return min(max(max(plane.shape) // BLOCKS, 4), *plane.shape)


def level_difference(difference: np.ndarray, degree: int, photon: float) -> np.ndarray:
    """The smooth part of one colour's difference from the reference, which is NaN where unknown.

    It is a polynomial of up to `degree`, fitted robustly to the means of blocks, or zeros if that
    is not significant. `photon` is what one photon adds to the sum over a guide.
    """
    is_known, side = ~np.isnan(difference), _block_side(difference)
    known = guides.block_means(is_known.astype(np.float32), side)
    blocks = guides.block_means(np.where(is_known, difference, 0), side) / known.clip(0.5)
    down, across = np.nonzero(known >= 0.5)
    if not len(down):
        return np.full(difference.shape, guides.median(difference))
    places, levels = (across + 1j * down) * side + (1 + 1j) * (side - 1) / 2, blocks[down, across]
    residuals = abs(levels - np.median(levels))
    for _ in range(2):
        # 4.5 median residuals are 3σ. The six photons allow for the long tail of low counts.
        near = residuals <= 4.5 * np.median(residuals) + 6 * photon / side**2
        weights = np.ones(near.sum())
        surface = Surface.fitted(places[near], levels[near], weights, difference.shape, degree)
        residuals = abs(levels - (fitted := surface.at(places)))
    # A guide's window ties neighbouring blocks together, which about doubles a mean's variance.
    is_real = (fitted**2).sum() > 2 * SIGNIFICANT**2 * np.mean(residuals[near] ** 2)
    return surface.everywhere() if is_real else np.zeros_like(difference)


def like_pairs(colours: np.ndarray) -> np.ndarray:
    """The flat indices of a sample of pairs of near readings of one colour, as (2, count)."""
    flat, channels = colours.ravel(), colours.shape[2]
    first = np.sort(np.random.default_rng(0).integers(flat.size, size=PAIRS))
    pairs = (np.stack([first, (first + step * channels) % flat.size]) for step in range(1, 5))
    alike = (pair[:, flat[pair[0]] == flat[pair[1]]] for pair in pairs)
    return max(alike, key=lambda pair: pair.shape[1])


def noise_power(values: np.ndarray, pairs: np.ndarray) -> float:
    """Proportional to the noise's variance: from the two thirds of the pairs that differ least."""
    first, second = values.ravel()[pairs].astype(float)
    squares = np.sort((first - second) ** 2)
    squares = squares[squares > 0]  # This drops the pairs that are missing or clipped.
    return float(squares[: 1 + 2 * len(squares) // 3].mean()) if len(squares) else 0.0
