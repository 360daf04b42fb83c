"""The TV_p kernels that both back ends have, reached as `kernels.tv`.

They work on a batch of problems of one shape, in any number of dimensions, each of them

    minimise  ‖u − target‖² + 2 Σ |c ∇u|_p        over u, summed over pixels.

`∇` is the forward difference, zero at each axis's far edge, and `c` holds one weight an axis.
The dual field φ has `|φ|_q ≤ 1` at each pixel, and component k is zero at the far edge of axis k.
It stands for the image `v = target + div(c φ)`, where `div = −∇ᵀ`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from lpdip_kernels.contract import Array, Launch


@dataclass(frozen=True, eq=False)
class TVBatch:
    """The arrays of `count` problems. All but `source` are float32, or all are float64."""

    targets: Array  # (images, *shape)
    source: Array  # (count,) int64: which target each problem has
    weights: Array  # (count, ndim): c
    balls: Array  # (count, BALL_FIELDS): from `describe_balls`
    u: Array  # (count, *shape)
    dual: Array  # (count, ndim, *shape)


class TVKernels(Protocol):
    def iterate(
        self, batch: TVBatch, steps: Array, refit: Callable[[Array], Launch] | None = None
    ) -> Launch:
        """Advance `batch.u` and `batch.dual` by an even number of primal-dual iterations."""

    def gap(self, out: Array, batch: TVBatch) -> Launch:
        """The sums of which the duality gap is made."""
