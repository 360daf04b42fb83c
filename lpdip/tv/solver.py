"""The primal-dual solver, for many problems at once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lpdip_kernels import Array, Kernels


@dataclass(frozen=True, eq=False)
class Solutions:
    """One row a problem. `u` and `dual` are on the device; the rest are NumPy arrays."""

    u: Array  # (count, *shape), in the images' units and type
    dual: Array  # (count, ndim, *shape): |φ|_q ≤ 1, and v = f + (α/2) divergence(φ, weights)
    gap: np.ndarray  # ‖u − u*‖² + ‖v − u*‖² ≤ gap, a sum over pixels, with rounding allowed for
    distance: np.ndarray  # a proved bound on the RMS of u − u*; at most sqrt(gap / pixels)
    iterations: np.ndarray
    converged: np.ndarray


def solve(
    kernels: Kernels,
    images: Array,
    alpha: ArrayLike,
    p: ArrayLike,
    tol: ArrayLike,
    *,
    source: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    start: tuple[Array, Array] | None = None,
    max_iter: int | None = None,
) -> Solutions:
    """Minimise `‖u − images[source]‖² + alpha Σ |weights ∇u|_p` for each problem of a batch.

    `images` is (images, *shape), float32 or float64, on the device. `alpha`, `p`, `tol` and
    `source` broadcast to (count,), and `weights`, from `axis_weights`, to (count, ndim). By
    default `source` counts through the images. `start` is a `(u, dual)` like the result's, from
    any `alpha` and `p`, and is not modified. Each problem stops once its `distance <= tol`.
    """
    raise NotImplementedError
