"""Estimating each row's offset, once `banding` has found that a frame has such offsets.

A *profile* m is the mean of one colour in one vertical strip of the frame, row by row. It is a
scene s of its own, plus the offsets o that all profiles share, plus noise. The estimate minimises

    Σ over profiles (Σ weight (m − s − o)² + Σ stiffness (D s)²)  +  Σ o² / variance

where D takes second differences down the rows. The stiffness is measured from each profile, so flat
sky says much and foliage little. A banded Cholesky factor eliminates the scenes, and conjugate
gradients solve for the offsets.
"""

import numpy as np

from lpdip.sensor.faults.profiles import Profiles, running_sum

SCALE = 6  # Rows, over which curvature is measured.
SMOOTHEST = 0.1  # The least curvature, as a fraction of what noise alone would show.


def fit_offsets(profiles: Profiles, variances: np.ndarray, lag: int) -> np.ndarray:
    """Each row's offset, in the frame's units.

    `variances` are the offsets' prior variances, by row. Rows `lag` apart have the same colours.
    """
    from scipy import linalg  # slow to import, and seldom needed
    from scipy.sparse.linalg import LinearOperator, cg

    sigma, rows = profiles.variance**0.5, len(variances)
    means, deviations = profiles.means.reshape(-1, rows) / sigma, np.sqrt(variances) / sigma
    weights = _with_texture(means, profiles.weights.reshape(-1, rows) * sigma**2, deviations, lag)
    factor = linalg.cholesky_banded(_normal_matrix(weights, _stiffness(means, weights)), lower=True)

    def unexplained(values: np.ndarray) -> np.ndarray:
        """By row, the weighted sum of what smooth scenes leave of `values`."""
        scenes = linalg.cho_solve_banded((factor, True), (weights * values).ravel())
        return deviations * (weights * (values - scenes.reshape(-1, rows))).sum(axis=0)

    # The unknowns are the offsets over their deviations, which may be zero.
    system = LinearOperator((rows, rows), lambda z: z + unexplained(deviations * z), dtype=float)
    return sigma * deviations * cg(system, unexplained(means), rtol=1e-2)[0]


def _curvature(values: np.ndarray, lag: int) -> np.ndarray:
    """Second differences, `lag` rows apart. They multiply white noise's variance by 6."""
    inner = values[:, : -2 * lag] - 2 * values[:, lag:-lag] + values[:, 2 * lag :]
    return np.pad(inner, ((0, 0), (lag, lag)), "reflect")


def _with_texture(
    means: np.ndarray, weights: np.ndarray, deviations: np.ndarray, lag: int
) -> np.ndarray:
    """Lower the weights where a profile changes by more than its noise and the offsets explain."""
    variances, is_read = np.zeros(means.shape), weights > 0
    # A vertical edge gives the greens of odd and even rows different means, which `lag` hides.
    for step in {1, lag}:
        squares = _curvature(np.where(is_read, means, np.nan), step) ** 2 / 6
        seen = np.isfinite(squares)
        mean = running_sum(np.where(seen, squares, 0)) / running_sum(seen).clip(1)
        variances = np.maximum(variances, mean)
    variances -= np.mean(deviations**2)
    # What even the quietest profiles show, such as a horizon, does not average out among them.
    common = np.quantile(variances[is_read.any(axis=1)], 0.1, axis=0) - 4 * np.mean(deviations**2)
    return weights / (weights * (variances + len(means) * common.clip(0))).clip(1)


def _stiffness(means: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One over the variance of the scene's second difference, at each row of each profile."""
    totals = running_sum(weights, SCALE).clip(1e-6)
    smooth, noise = running_sum(weights * means, SCALE) / totals, 6 / totals
    counts = running_sum(np.ones(len(smooth.T)))
    roughness = running_sum(_curvature(smooth, SCALE) ** 2 - noise) / counts
    # A second difference over L rows sums about 2 L³ / 3 of those over one.
    return 2 * SCALE**3 / 3 / np.maximum(roughness, SMOOTHEST * noise)


def _normal_matrix(weights: np.ndarray, stiffness: np.ndarray) -> np.ndarray:
    """`diag(weights) + Dᵀ diag(stiffness) D`, for all profiles end to end, as lower bands."""
    stiffness[:, [0, -1]] = 0  # which parts each profile from the next
    here = stiffness.ravel()
    before, after = np.roll(here, 1), np.roll(here, -1)
    diagonal = weights.ravel() + before + 4 * here + after
    # The small ridge keeps it positive definite where a profile has no readings.
    return np.array([diagonal * (1 + 1e-12) + 1e-9, -2 * (here + after), after])
