"""Matrix products that stay on the calling thread.

After a large product, BLAS's threads spin for a tenth of a second. That takes their cores from the
kernels that follow the estimate, and costs several times what the estimate does.
"""

import numpy as np

MOST_TERMS = 2**18  # OpenBLAS gives a product of more to several threads


def product(left: np.ndarray, right: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """`left @ right`, some rows at a time."""
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    step = max(MOST_TERMS // max(depth * columns, 1), 1)
    if rows <= step:
        return np.matmul(left, right, out=out)
    if out is None:
        stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        out = np.empty((*stack, rows, columns), np.result_type(left, right))
    for first in range(0, rows, step):
        np.matmul(left[..., first : first + step, :], right, out=out[..., first : first + step, :])
    return out
