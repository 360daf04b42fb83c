"""The TV_p kernels that both back ends have, reached as `kernels.tv`.

They work on a batch of problems of one shape, in any number of dimensions, each of them

    minimise  ‖u − target‖² + 2 Σ |c ∇u|_p        over u, summed over pixels.

`∇` is the forward difference, zero at each axis's far edge, and `c` holds one weight an axis.
The dual field φ has `|φ|_q ≤ 1` at each pixel, and component k is zero at the far edge of axis k.
It stands for the image `v = target + div(c φ)`, where `div = −∇ᵀ`.

No problem's result depends on the others in its batch, or on the number of threads.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from lpdip_kernels.aliases import Array, Launch

# Each named tuple below is a row of a table. On the host, `Row(*table.T)` names its columns.


class Schedule(NamedTuple):
    """The step sizes of one problem: iteration k has `1/τ = inverse_tau + k growth`."""

    inverse_tau: Any  # zero for a problem that is to be left alone
    growth: Any
    sigma_tau: Any  # the product of the dual step σ and the primal step τ
    rho: Any  # the relaxation, below 2


class Ball(NamedTuple):
    """The set `|φ|_q ≤ 1`, where `1/p + 1/q = 1`."""

    p: Any
    q: Any
    inverse_p: Any
    inverse_q: Any


class GapTerms(NamedTuple):
    """Sums over the pixels of one problem. Its duality gap is `apart + 2 slack`."""

    apart: Any  # ‖u − v‖²
    slack: Any  # Σ |c ∇u|_p − ⟨c ∇u, φ⟩
    variation: Any  # Σ |c ∇u|_p
    energy: Any  # ‖v‖²


GAP_TERMS = len(GapTerms._fields)


@dataclass(frozen=True, eq=False)
class TVBatch:
    """The arrays of `count` problems. Those of floats on the device are all float32 or float64."""

    targets: Array  # (images, *shape)
    source: Array  # (count,) int64: which target each problem has
    p: np.ndarray  # (count,), on the host
    weights: Array  # (count, ndim): c
    schedules: Array  # (count, 4): a `Schedule` each
    u: Array  # (count, *shape)
    dual: Array  # (count, ndim, *shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.u.shape[1:]

    @property
    def strides(self) -> tuple[int, ...]:
        """Of one image, in pixels."""
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    def interior(self, length: int) -> np.ndarray:
        """(ndim, length): for the first pixels, 0 at an inner axis's far edge and 1 elsewhere."""
        flags = np.ones((len(self.shape), length), self.u.dtype)
        for row, side, stride in list(zip(flags, self.shape, self.strides, strict=True))[1:]:
            row.reshape(-1, side, stride)[:, -1] = 0
        return flags


def describe_balls(p: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """A `Ball` for each p. A p that `dtype` cannot tell from infinity counts as that."""
    inverse = np.where(p * np.finfo(dtype).eps > 16, 0, 1 / p)  # type: ignore[arg-type]
    with np.errstate(divide="ignore"):
        balls = Ball(1 / inverse, 1 / (1 - inverse), inverse, 1 - inverse)
    return np.stack(balls, -1).astype(dtype)


class TVKernels(Protocol):
    segments: tuple[int, ...]  # the lengths worth trying in `solve_lines`, shortest first

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """An array aligned as the kernels like it. Any other works too."""

    def round_length(self, pixels: int) -> int:
        """How many iterations are worth one launch of `iterate`, for images of this size."""

    def iterate(self, batch: TVBatch, iterations: int) -> Launch:
        """Advance `batch.u` and `batch.dual` by an even number of Chambolle–Pock iterations.

        With τ this iteration's step and τ' the next one's, `θ = τ'/τ` and `σ = sigma_tau / τ'`:

            u' = (u + τ v) / (1 + τ)
            ū = u' + θ (u' − u)
            φ' = project(φ + σ c ∇ū)
            (u, φ) += ρ ((u', φ') − (u, φ))

        The last is not relaxed, so it leaves a dual field, even from a φ that starts outside the
        ball. That must still be zero at the far edges. `batch.schedules` is not advanced.
        """

    def dual_step(self, divergence: Array, batch: TVBatch, relax: bool) -> Launch:
        """The dual half of one iteration, for a solver that has a primal step of its own.

        It takes `batch.u` for ū, advances `batch.dual`, and then writes `div(c φ)` to
        `divergence`, which is like `batch.u`. The targets are not read.
        """

    def gap(self, out: Array, batch: TVBatch) -> Launch:
        """The `GapTerms` of each problem."""

    def solve_lines(self, batch: TVBatch, segment: int) -> Launch:
        """Write `u` and `dual` for problems in one dimension, in linear time.

        Segments are solved side by side, each with a halo. The result is exact if one segment
        holds the line. If not, it is exact unless a flat stretch spans a halo, which `gap` shows.
        """
