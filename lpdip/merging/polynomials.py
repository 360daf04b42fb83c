"""Fitting a 2-D polynomial to scattered samples, for a frame's distortion or its background.

Places are complex numbers, x + iy, in the pixels of an image whose (rows, columns) are `shape`.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

MIN_SAMPLES_PER_TERM = 5
PENALTY = 3  # A further term must remove this many times the squared error that chance would.


class Surface(NamedTuple):
    """A polynomial over an image. Its values are real, or complex for a motion in x and y."""

    coefficients: np.ndarray  # Those of Legendre's polynomials, down and across.
    shape: tuple[int, ...]

    @classmethod
    def fitted(
        cls,
        places: np.ndarray,
        values: np.ndarray,
        weights: np.ndarray,
        shape: tuple[int, ...],
        max_degree: int,
    ) -> "Surface":
        """By weighted least squares, with the degree chosen by a criterion like Akaike's.

        For n samples it minimises `n log(squared error) + PENALTY × terms`.
        """
        roots, degrees = np.sqrt(weights), _degrees(max_degree)
        best, least = np.zeros(degrees.shape, values.dtype), np.inf
        for degree in range(max_degree + 1):
            terms = cls.terms(places, shape, degree) * roots[:, None]
            if degree and len(values) < MIN_SAMPLES_PER_TERM * terms.shape[1]:
                break
            coefficients = np.linalg.lstsq(terms, values * roots)[0]
            squares = (abs(terms @ coefficients - values * roots) ** 2).sum()
            if (cost := squares * np.exp(PENALTY * terms.shape[1] / len(values))) < least:
                best[degrees <= degree], least = coefficients, cost
        return cls(best, shape)

    @staticmethod
    def terms(places: np.ndarray, shape: tuple[int, ...], degree: int) -> np.ndarray:
        """Each polynomial up to `degree` at each place, as (places, terms)."""
        down, across = _basis(places.imag, shape[0], degree), _basis(places.real, shape[1], degree)
        return (down[:, :, None] * across[:, None, :])[:, _degrees(degree) <= degree]

    def at(self, places: np.ndarray) -> np.ndarray:
        down, across = self._factors(places.imag, places.real)
        return (down * across).sum(axis=1)

    def everywhere(self) -> np.ndarray:
        """Float32 of (rows, columns), with a last axis of x and y if the values are complex."""
        down, across = self._factors(*map(np.arange, self.shape))
        if np.iscomplexobj(across):
            across = np.stack([across.real, across.imag], axis=1)
        across = np.moveaxis(across, -1, 0).astype(np.float32, "C")
        return np.einsum("yi,i...->y...", np.float32(down), across)

    def _factors(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        degree = len(self.coefficients) - 1
        across = _basis(columns, self.shape[1], degree) @ self.coefficients.T
        return _basis(rows, self.shape[0], degree), across


def _degrees(max_degree: int) -> np.ndarray:
    return np.add.outer(*[np.arange(max_degree + 1)] * 2)


def _basis(positions: np.ndarray, length: int, degree: int) -> np.ndarray:
    return legendre.legvander(2 * positions / length - 1, degree)
