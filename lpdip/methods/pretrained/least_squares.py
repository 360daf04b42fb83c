"""The data step of `splitting`: damped least squares for any operator, by conjugate gradients."""

import numpy as np

from lpdip.methods.protocol import Tile
from lpdip_kernels import Array

MOST_ITERATIONS = 12  # More gained nothing in deblurring, since the next round carries on.
TOLERANCE = 1e-3  # The share of the first residual at which to stop. Binning takes a step or two.


def least_squares(tile: Tile, precision: Array, prior: Array, penalty: float) -> Array:
    """The x that minimises `Σ precision (A x − readings)² + penalty ‖x − prior‖²`.

    It solves `(Aᵀ precision A + penalty) (x − prior) = Aᵀ precision (readings − A prior)`. The sums
    are float32, so `precision` should be of about the size of `1 / ‖A‖²`.
    """
    x, residual = prior.copy(), tile.backprojected(precision * tile.residual(prior))
    direction = residual.copy()
    first = squares = float((residual * residual).sum())
    for _ in range(MOST_ITERATIONS):
        if squares <= TOLERANCE**2 * first:
            break
        product = tile.backprojected(precision * tile.predicted(direction))
        product += np.float32(penalty) * direction
        step = squares / (float((direction * product).sum()) or np.inf)
        x += step * direction
        residual -= step * product
        last, squares = squares, float((residual * residual).sum())
        direction = residual + squares / last * direction
    return x
