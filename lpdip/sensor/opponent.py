"""Luminance and chrominances, for any number of bands."""

import numpy as np


def opponent_basis(bands: int) -> np.ndarray:
    """Orthonormal rows: grey first, then ever finer differences between neighbouring bands.

    It is the discrete cosine transform, which for red, green and blue gives the usual opponents.

    Examples
    --------
    >>> (opponent_basis(3) * np.sqrt([[3], [2], [6]])).round().astype(int).tolist()
    [[1, 1, 1], [1, 0, -1], [1, -2, 1]]
    """
    rows = np.cos(np.pi / bands * np.outer(np.arange(bands), np.arange(bands) + 0.5)).round(15)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
