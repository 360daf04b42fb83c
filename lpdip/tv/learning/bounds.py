"""Lower bounds on the denoising error over a rectangular *cell* of (alpha, p), for `certificate`.

The exact minimiser u* of `‖u − f‖² + α TV_p(u)` is never known. But if it lies in a ball, its error
is at least the clean image's distance from that ball. Norms and TV_p are means over pixels, and q
is the exponent dual to p.
For any image u, and any field φ with `|φ|_q ≤ 1`, let `correction = (α/2) div φ`, which is what φ
adds to the noisy image f, and `v = f + correction`. The duality gap puts the exact minimiser
in a ball:

    ‖u* − (u + v)/2‖²  ≤  ‖u − v‖²/4 + α TV_p(u)/2 + ⟨u, correction⟩.

Blending the pairs at the corners of a cell of parameters gives a pair for every point in it, and
a radius that shrinks in proportion to the cell. It asks nothing of the solver: an inexact pair
only makes the ball larger.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from lpdip.tv.learning.training_set import Stacks, TrainingSet
from lpdip.tv.norms import conjugate, gradient, lp_norm

ROUNDOFF = 2.0**-52
SUBCELLS = 16  # Along each side of a cell.


def blending_loss(p0: float, p1: float, skew: np.ndarray) -> float:
    """A factor κ with `|g|_p ≤ λ |g|_p0 + (1 − λ) |g|_p1 ≤ κ |g|_p` for `1/p = λ/p0 + (1 − λ)/p1`.

    With `s = 1/p` and the fractions `π_i ∝ a_i |g_i|^p`, the norm `F(s)` has
    `F''/F = KL(π‖a)² + Var(log(π/a))/s`. So it is convex, and its chord strays no further than
    that of a multiple of `s²/2` plus a multiple of `s log s`.
    """
    low, high = sorted((1 / p0, 1 / p1))
    if low == high:
        return 1.0
    width, logs = high - low, np.log(skew)
    divergence = max(abs(logs.min()), abs(math.log(skew.sum())))
    variance = (math.sqrt(_largest_varentropy(len(skew))) + np.ptp(logs) / 2) ** 2
    # The chord of s log s strays by at most width/e anywhere, and (s log s)'' is 1/s.
    stray = min(width / math.e, width**2 / (8 * low) if low else math.inf)
    excess = math.exp(divergence * width) * (divergence**2 * width**2 / 8 + variance * stray)
    return float(1 + excess + 4 * ROUNDOFF)


def _largest_varentropy(outcomes: int) -> float:
    """A bound on `Var(log π)`. Where it is largest, π takes two values, with log-odds `x`."""
    x = np.linspace(0, 8, 801)
    return 1.001 * float(np.max((x + math.log(max(outcomes - 1, 1))) / (2 * np.cosh(x / 2))) ** 2)


def rounding_allowance(pixels: int, size: float, penalty: float = 0, flow: float = 0) -> float:
    """The most by which float64 can have moved a squared distance or a squared radius.

    Each combines inner products of images with norms up to `size`, whose coefficients add up to
    at most 7, and a `penalty` α TV_p. All are sums over `pixels`, in any order. A correction is a
    difference of terms as large as `flow` in all, so its error is relative to those.
    """
    return ROUNDOFF * ((pixels + 100) * (8 * size**2 + penalty) + 100 * flow * size)


@dataclass(frozen=True, eq=False)
class Balls:
    """The balls of all blends of some pairs, as quadratic forms in the blend's weights."""

    distance: np.ndarray  # squared, from the centre to the clean image
    radius: np.ndarray  # squared
    rounding: float

    @classmethod
    def of(cls, gram: np.ndarray, penalties: np.ndarray, loss: float, rounding: float) -> Self:
        """From the inner products of `f, clean, u_1 … u_K, correction_1 … correction_K`.

        `penalties[k, l]` is `α_k TV_pk(u_l)`. By convexity in u and in 1/p, its blend is at least
        the blended image's penalty. The blended field is feasible once divided by `loss`.
        """
        basis = np.eye(len(gram))
        noisy, clean, (u, correction) = basis[0], basis[1], np.split(basis[2:], 2)
        correction = correction / loss
        offset, half = (u + noisy + correction) / 2 - clean, (u - noisy - correction) / 2
        radius = half @ gram @ half.T + penalties / 2 + correction @ gram @ u.T
        return cls(offset @ gram @ offset.T, (radius + radius.T) / 2, rounding)

    def around(self, corner: int) -> tuple[float, float]:
        """The error at one corner, and how far the exact minimiser's error may be from it."""
        squared = max(self.distance[corner, corner], 0)
        doubt = math.sqrt(squared + self.rounding) - math.sqrt(max(squared - self.rounding, 0))
        radius = math.sqrt(max(self.radius[corner, corner], 0) + self.rounding)
        return math.sqrt(squared), radius + doubt

    def least_error(self) -> float:
        """A lower bound over a cell, whose four corners are in the order of `itertools.product`.

        In a subcell the weights blend those at its corners, so each form lies between the least
        and the greatest of its values on pairs of them.
        """
        distance, radius = (
            _SUBCELL_WEIGHTS @ form @ _SUBCELL_WEIGHTS.mT for form in (self.distance, self.radius)
        )
        nearest = np.sqrt((distance.min(axis=(1, 2)) - self.rounding).clip(0))
        return float(np.min(nearest - np.sqrt(radius.max(axis=(1, 2)).clip(0) + self.rounding)))

    def looseness(self, first: int, second: int) -> float:
        """What blending two corners adds to the squared radius, with the subcells' coarseness."""
        edge = np.eye(4)[first] - np.eye(4)[second]
        return float(edge @ (self.distance / SUBCELLS**2 - self.radius / 4) @ edge)


def _subcell_weights() -> np.ndarray:
    """(subcells, 4, 4): the bilinear weights of a cell's corners, at each subcell's corners."""
    ends = (np.arange(SUBCELLS)[:, None] + [0, 1]) / SUBCELLS
    linear = np.stack([1 - ends, ends], axis=-1)
    return np.einsum("aik,bjl->abijkl", linear, linear).reshape(-1, 4, 4)


_SUBCELL_WEIGHTS = _subcell_weights()


class Flattening:
    """The alpha from which denoising leaves only each plane's mean, and the dual field there.

    The mean is the minimiser if some φ with `|φ|_q ≤ 1` has `(α/2) div φ = mean − f`. Poisson's
    equation gives one field with that divergence, and a large enough α scales it into the ball.
    """

    def __init__(self, images: TrainingSet, skew: np.ndarray) -> None:
        self.kernels, self.skew = images.kernels, skew
        self.flows = [
            np.stack([_poisson_flow(plane, images.spacing) for plane in stack])
            for stack in map(self.kernels.to_host, images.noisy)
        ]

    def alpha(self, *orders: float) -> float:
        """An alpha from which the minimiser is the mean, for every p between these (Prop. 2.10).

        The dual norm is convex in 1/p, so it is largest at an end.
        """
        return max(
            float(lp_norm(field.swapaxes(0, 1), float(conjugate(p))).max())
            for p in orders
            for field in self._fields(p)
        )

    def dual(self, alpha: float, p: float) -> Stacks:
        """The dual field of the mean, which is feasible from `self.alpha(p)` on."""
        return [self.kernels.asarray(field / alpha) for field in self._fields(p)]

    def _fields(self, p: float) -> list[np.ndarray]:
        scale = 2 / self.skew ** (1 / p)
        return [flow * scale.reshape(-1, *[1] * len(scale)) for flow in self.flows]


def _poisson_flow(plane: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The least field whose divergence is `mean − plane`. The DCT diagonalises the Laplacian."""
    from scipy import fft

    by_axis = [
        (2 * np.sin(np.pi * np.arange(length) / (2 * length)) / step) ** 2
        for length, step in zip(plane.shape, spacing, strict=True)
    ]
    eigenvalues = sum(np.ix_(*by_axis), np.zeros(plane.shape))
    eigenvalues.flat[0] = np.inf
    return gradient(fft.idctn(fft.dctn(plane) / eigenvalues), 1 / spacing)
