"""Polynomials over a guide, of as low a degree as explains some samples."""

import numpy as np
from numpy.polynomial import legendre

SAMPLES_A_TERM = 5
SIGNIFICANT = 3  # a further term must remove this many times the squared error that chance would


def fitted(
    places: np.ndarray, values: np.ndarray, weights: np.ndarray, shape: tuple[int, ...], most: int
) -> np.ndarray:
    """The least-squares surface of `shape` through `values` at `places`, which are (count, xy)."""
    across, down = (_basis(places[:, axis], shape[1 - axis], most) for axis in (0, 1))
    degrees, roots = np.add.outer(*[np.arange(most + 1)] * 2), np.sqrt(weights)
    terms = down[:, :, None] * across[:, None, :] * roots[:, None, None]
    best, least = np.zeros(degrees.shape), np.inf
    for degree in range(most + 1):
        used = degrees <= degree
        if degree and len(values) < SAMPLES_A_TERM * used.sum():
            break
        coefficients = np.linalg.lstsq(terms[:, used], values * roots)[0]
        squares = ((terms[:, used] @ coefficients - values * roots) ** 2).sum()
        if (cost := squares * np.exp(SIGNIFICANT * used.sum() / len(values))) < least:
            best, least = np.zeros(degrees.shape), cost
            best[used] = coefficients
    down, across = (_basis(np.arange(length), length, most) for length in shape)
    return np.einsum("yi,ix->yx", np.float32(down @ best), across.T.astype(np.float32, "C"))


def _basis(positions: np.ndarray, length: int, degree: int) -> np.ndarray:
    return legendre.legvander(2 * positions / length - 1, degree)
