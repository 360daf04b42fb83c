"""Fitting the noise model to blocks. Texture only ever adds energy, so noise is the lower envelope.

The parameters are each colour's read variance and then each colour's gain. Energies are linear in
them.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from lpdip.sensor.bands import Bands, quantile

MOST_BRIGHTNESS_BINS = 5
SMALLEST_GROUP = 8  # blocks
FLATNESS_QUANTILES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)

# Found on photographs: the quiet band holds up to LEAK times the middle band's excess over it.
LEAK = 0.8
FALL = 1.5  # a first guess at that share is FALL times the excess over the coarse band's energy
MOST_LEAK = 0.7  # of the quiet band's energy
# The leak's standard error, from each band's excess. The errors of groups do not cancel.
MIDDLE_DOUBT, COARSE_DOUBT = 0.7, 0.2
MODEL_DOUBT = 0.02  # relative: no group counts as more exact than this
COLOUR_DOUBT = 0.04  # the share of that variance in which colours differ

FAIR = 0.75  # the χ² a colour that is plain chance
OUTLIER = 2.0  # the χ² beyond that at which a group above the model counts half
EVIDENCE = 5.0  # the fall in χ² that earns a model one more parameter
LEAST_SHARE = 0.1  # of the colours' mean: texture can otherwise take all of one colour's noise
GRAIN = 0.1  # of the quiet band's energy in all blocks
WHITE = 1.3  # the most that the middle band holds of white noise, beside the quiet one
ROUNDS = 2
REWEIGHTINGS = 6
RIDGE = 1e-12  # shares out what the groups cannot tell apart


def fit_noise(blocks: Bands, shot: bool) -> np.ndarray:
    """Sigma and gain, (2, colours), of the simplest model that explains the flattest blocks."""
    colours = blocks.levels.shape[1]
    if not blocks.quiet.any():
        return np.zeros((2, colours))
    groups = _Groups.of(blocks)
    # A gain shows only where the brightness varies by more than the noise.
    brightness = blocks.levels.mean(axis=1)
    span = quantile(brightness, 0.95) - quantile(brightness, 0.05)
    models = _models(colours)[: None if shot and span**2 > quantile(blocks.middle) else 2]

    equations = groups.equations(np.zeros(2 * colours))
    for _ in range(ROUNDS):
        equations = groups.equations(equations.solve(models[1:2])[0][0])
    fits, costs = equations.solve(models)
    best = fits[np.argmin(costs + EVIDENCE * models.any(axis=1).sum(axis=1))].reshape(2, colours)
    variance, gain = np.maximum(best, LEAST_SHARE * best.mean(axis=1, keepdims=True))
    if colours > 1 and _is_grain(blocks, variance + gain * blocks.levels.clip(0)):
        return np.zeros((2, colours))
    return np.array([np.sqrt(variance), gain]) * blocks.unit


@functools.cache
def _models(colours: int) -> np.ndarray:
    """(models, parameters, unknowns): which parameters each unknown sets, the gainless first."""
    separate, absent, shared = np.eye(colours), *np.zeros((2, colours, colours))
    shared[:, 0] = 1
    kinds = [(shared, absent), (separate, absent)]
    kinds += [(shared, shared), (separate, shared), (separate, separate)]
    return np.array([np.block([[read, absent], [absent, gain]]) for read, gain in kinds])


def _is_grain(blocks: Bands, variances: np.ndarray) -> bool:
    """Whether what was measured is only the scene's finest texture.

    It is then faint beside the rest of the texture and, unlike a sensor's noise, not white even in
    the flattest blocks. Demosaicing gains more from trusting such readings than from smoothing.
    """
    noise = (blocks.quiet_response.sum(axis=1) * variances).sum()
    energy = blocks.quiet.sum(axis=1)
    if noise >= GRAIN * np.minimum(energy, quantile(energy, 0.99)).sum():
        return False
    flat = blocks.coarse <= quantile(blocks.coarse, 0.1)
    middle = (blocks.middle * blocks.quiet_response.sum(axis=(1, 2)))[flat].sum()
    return bool(middle > WHITE * energy[flat].sum())


@dataclass(frozen=True, eq=False)
class _Groups:
    """Blocks of like brightness and flatness, taken together."""

    quiet: np.ndarray  # (groups, colours): total energy
    quiet_response: np.ndarray  # (groups, colours, parameters)
    middle: np.ndarray  # (groups,): energy for each direction of the band
    middle_response: np.ndarray  # (groups, parameters)
    coarse: np.ndarray  # like `middle`

    @classmethod
    def of(cls, blocks: Bands) -> _Groups:
        order, starts = _grouping(blocks)

        def total(values: np.ndarray) -> np.ndarray:
            return np.add.reduceat(values.take(order, axis=0), starts)

        sizes, signal = np.diff(starts, append=len(order))[:, None], blocks.levels.clip(0)

        def to_parameters(response: np.ndarray) -> np.ndarray:
            if len(response) == 1:
                parts = response * sizes[:, None], response * total(signal)[:, None]
            else:
                parts = total(response), total(response * signal[:, None])
            return np.concatenate(parts, axis=2)

        return cls(
            total(blocks.quiet),
            to_parameters(blocks.quiet_response),
            total(blocks.middle) / sizes[:, 0],
            to_parameters(blocks.middle_response[:, None])[:, 0] / sizes,
            total(blocks.coarse) / sizes[:, 0],
        )

    def equations(self, rough: np.ndarray) -> _Equations:
        """The quiet energies less the texture that leaks into them, with their errors.

        Noise fills all bands alike, so what the others hold beyond the quiet one is texture.
        `rough` holds the parameters found so far, or zeros.
        """
        colours = self.quiet.shape[1]
        mixing = self.quiet_response[..., :colours]
        freedom = mixing.sum(axis=2)
        directions = freedom.sum(axis=1).clip(1e-9)
        quiet = self.quiet.sum(axis=1) / directions
        tiny = 1e-12 * quantile(quiet) + 1e-60
        expected = self.quiet_response.sum(axis=1) @ rough / directions
        texture = self.middle - quiet * (self.middle_response @ rough + tiny) / (expected + tiny)
        # Edges and blur leak less than fine grain does. The textured groups show which this image
        # has: at first by how fast their bands fall, and then by what they hold beyond the noise.
        leaked = quiet - expected if rough.any() else FALL * texture**2 / (self.coarse + tiny)
        telling = texture > (expected if rough.any() else quiet / 2)
        share = quantile(leaked[telling] / texture[telling]) if telling.any() else LEAK
        chance = 24 * quiet**2 / directions  # two standard errors of `texture`, squared
        leak = np.clip(share, 0, LEAK) * texture**3 / (texture**2 + chance + tiny**2)
        leak = leak.clip(-MOST_LEAK * quiet, MOST_LEAK * quiet)

        noise = quiet - leak + tiny
        doubt = MIDDLE_DOUBT * texture.clip(0) + COARSE_DOUBT * (self.coarse - quiet).clip(0)
        doubt = np.hypot(doubt / noise, MODEL_DOUBT).clip(0, 1e4)[:, None, None]
        alike = freedom[:, None] * freedom[..., None] * (1 + COLOUR_DOUBT * np.eye(colours))
        # Sums of squared Gaussians have the covariance 2 * mixing, in units of the noise.
        covariance = 2 * mixing + doubt**2 * alike + 1e-6 * np.eye(colours)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)) / noise[:, None, None]
        return _Equations(self.quiet_response, self.quiet - leak[:, None] * freedom, whitening)


@dataclass(frozen=True, eq=False)
class _Equations:
    """For each group, `whitening @ (energy - response @ parameters)` is of unit variance."""

    response: np.ndarray  # (groups, colours, parameters)
    energy: np.ndarray  # (groups, colours)
    whitening: np.ndarray  # (groups, colours, colours)

    def solve(self, models: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each model's parameters and cost: χ² below the model, and Cauchy's loss above it."""
        groups, colours = self.energy.shape
        design = (self.whitening @ self.response).reshape(groups * colours, -1) @ models
        target = (self.whitening @ self.energy[..., None]).reshape(-1, 1)
        response = self.response.sum(axis=1) @ models
        energy = self.energy.sum(axis=1, keepdims=True)
        excess = np.zeros((len(models), groups, 1))
        for _ in range(REWEIGHTINGS):
            weighted = (design / (1 + excess / OUTLIER).repeat(colours, axis=1)).mT
            unknowns = _nonnegative_solution(weighted @ design, weighted @ target)
            squares = ((target - design @ unknowns) ** 2).reshape(-1, groups, colours)
            squares = squares.sum(axis=2, keepdims=True)
            excess = (energy > response @ unknowns) * np.maximum(squares - FAIR * colours, 0)
        costs = np.where(excess > 0, FAIR * colours, squares) + OUTLIER * np.log1p(excess / OUTLIER)
        return (models @ unknowns)[..., 0], costs.sum(axis=(1, 2))


def _nonnegative_solution(normal: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solves a stack of normal equations, dropping each one's most negative unknown in turn."""
    scales = np.maximum(normal.diagonal(axis1=1, axis2=2), 1e-300)[..., None] ** -0.5
    ridge = RIDGE * np.eye(normal.shape[1])
    while True:
        solution = np.linalg.solve(normal * scales * scales.mT + ridge, right * scales)
        worst = solution.min(axis=1, keepdims=True)
        if not worst.min() < 0:
            return solution * scales
        scales[(solution == worst) & (worst < 0)] = 0


def _grouping(blocks: Bands) -> tuple[np.ndarray, np.ndarray]:
    """An order of the blocks, by brightness and then by flatness, and where its groups start."""
    bins = int(np.clip(len(blocks.coarse) // (4 * SMALLEST_GROUP), 1, MOST_BRIGHTNESS_BINS))
    order: list[np.ndarray] = []
    starts = []
    for alike in np.array_split(np.argsort(blocks.levels.sum(axis=1)), bins):
        cuts = [0]
        for share in FLATNESS_QUANTILES:
            if (cut := round(share * len(alike))) >= cuts[-1] + SMALLEST_GROUP:
                cuts.append(cut)
        starts += [sum(map(len, order)) + cut for cut in cuts]
        order.append(alike[np.argsort(blocks.coarse[alike])])
    return np.concatenate(order), np.array(starts)
