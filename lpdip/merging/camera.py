"""Refining the camera's global motion between two frames, to a few hundredths of a pixel.

`flow` calls this with a motion that is already within a pixel. The images are grey and of half the
frames' size, and a motion is a (rows, columns, 2) map of x and y, as in `guides`. Each iteration

1. warps the other image, and sets up Lucas and Kanade's equations for each block's remaining shift
   d: `(Σ w ∇I ∇Iᵀ) d = Σ w ∇I (I − warped)`, where I is the reference;
2. fits a shift, a rigid motion and polynomials to all blocks, and keeps the one with the least
   `χ² + PENALTY × parameters`.

Places are complex numbers, x + iy, in pixels.

References
----------
Lucas and Kanade, "An iterative image registration technique", 1981.
"""

import itertools

import cv2
import numpy as np

from lpdip.merging import guides
from lpdip.merging.polynomials import Surface

MIN_BLOCK = 4  # The least side of a block.
MAX_BLOCKS = 64  # Along the longer side of the guide.
MAX_ITERATIONS = 6
TOLERANCE = 0.004  # The mean change of the motion at which the iteration stops.
DEGREE = 3  # This covers perspective, a rolling shutter and a lens's distortion.
BANDS = (0.0, 0.7, 1.5, 3.0)  # The blurs that divide the guide into bands of frequency.
OUTLIER = 12.0  # The χ² at which a block counts half.
PENALTY = 20.0  # The χ² that each further parameter must remove. Blocks share some of their noise.


class CameraMotion:
    """Aligns grey guides with `reference`, whose readings have the given `variance`."""

    def __init__(self, reference: np.ndarray, variance: np.ndarray) -> None:
        self.reference, self.noise = reference, variance * np.float32(guides.noise_gain(0))
        # The gradients of the noise would only shake the result.
        clean = _wiener(reference, variance)
        self.gradients = [cv2.Sobel(clean, -1, *axis, ksize=1) / 2 for axis in ((1, 0), (0, 1))]
        side = max(MIN_BLOCK, max(reference.shape) // MAX_BLOCKS)
        # A long thin frame still needs enough rows of blocks to fix the polynomial.
        self.blocks = [max(length // side, DEGREE + 1) for length in reference.shape[::-1]]
        x, y = self._block_means(guides.no_motion(reference.shape)).T
        self.places, self.area = x + 1j * y, reference.size / len(x)

    def refined(self, start: np.ndarray, other: np.ndarray, is_still: np.ndarray) -> np.ndarray:
        """A better motion than `start`, from the mask `is_still` of what moves with the camera."""
        x, y = self._block_means(start).T
        motion, found = start, x + 1j * y
        for _ in range(MAX_ITERATIONS):
            equations = self._normal_equations(motion, other, is_still)
            if (surface := self._best_model(found, *equations)) is None:
                break
            found, before = surface.at(self.places), found
            motion = surface.everywhere()
            if abs(found - before).mean() < TOLERANCE:
                break
        return motion

    def _normal_equations(
        self, motion: np.ndarray, other: np.ndarray, is_still: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each block's normal equations for a further shift: (count, 2, 2) and (count, 2)."""
        moved = guides.warped(other, motion, cv2.INTER_LANCZOS4)
        is_used = is_still & (~guides.dilated(np.isnan(moved), 2))
        is_used[:2] = is_used[-2:] = is_used[:, :2] = is_used[:, -2:] = False
        (mean, deviation), (other_mean, other_deviation) = (
            cv2.meanStdDev(guides.blurred(np.where(is_used, each, 0), 1), mask=_eroded(is_used))
            for each in (self.reference, moved)
        )
        gain = deviation.item() / (other_deviation.item() or 1)  # The exposure may have changed.
        residuals = np.where(is_used, self.reference - gain * moved, 0)
        residuals = is_used * (residuals - (mean - gain * other_mean).item())
        # Inverse variances: a difference has two frames' noise, or more where it fits badly.
        weights = is_used / np.maximum(2 * self.noise, guides.blurred(residuals**2, 3) / 2)
        x, y = self.gradients
        xx, xy, yy, *right_sides = (
            self.area * self._block_means(weights * a * b)[:, 0]
            for a, b in ((x, x), (x, y), (y, y), (x, residuals), (y, residuals))
        )
        return np.stack([xx, xy, xy, yy], axis=1).reshape(-1, 2, 2), np.stack(right_sides, axis=1)

    def _best_model(
        self, found: np.ndarray, tensors: np.ndarray, right_sides: np.ndarray
    ) -> Surface | None:
        """The motion that best explains the equations. `found` is where each block now maps to."""
        # Each block measures its shift along the two eigenvectors v of its structure tensor.
        # With the eigenvalue λ, `√λ v·d = score` is then an equation with unit variance. `normals`
        # holds `√λ conj(v)`, so that its left side is the real part of `normal * d`.
        eigenvalues, axes = np.linalg.eigh(tensors)
        if not (roots := np.sqrt(eigenvalues.clip(0))).any():
            return None
        scores = np.einsum("nia,ni->na", axes, right_sides) / roots.clip(1e-3 * roots.max())
        damping = 1 / np.sqrt(1 + (scores**2).sum(axis=1, keepdims=True) / OUTLIER)
        normals, scores = damping * roots * (axes[:, 0] - 1j * axes[:, 1]), damping * scores

        # A model is a start, and the columns of the changes that it allows.
        shape, ones = self.reference.shape, np.ones(len(found))
        centred = self.places - self.places.mean()
        turned = centred * np.exp(1j * np.angle(np.vdot(centred, found)))
        rigid = np.stack([ones, 1j * ones, 1j * turned], axis=1)
        models = [(centred + found.mean(), rigid[:, :2]), (turned + found.mean(), rigid)]
        for degree in range(1, DEGREE + 1):
            terms = Surface.terms(self.places, shape, degree)
            start = terms @ np.linalg.lstsq(terms, found)[0]
            models.append((start, np.hstack([terms, 1j * terms])))
        best, least = found, np.inf
        for start, terms in models:
            matrix = (normals[..., None] * terms[:, None]).real.reshape(scores.size, -1)
            wanted = (scores + (normals * (found - start)[:, None]).real).ravel()
            change = np.linalg.lstsq(matrix, wanted, 1e-6)[0]
            if (cost := ((matrix @ change - wanted) ** 2).sum() + PENALTY * len(change)) < least:
                best, least = start + terms @ change, cost
        return Surface.fitted(self.places, best, ones, shape, DEGREE)

    def _block_means(self, planes: np.ndarray) -> np.ndarray:
        """Over each block, as (count, channels)."""
        means = cv2.resize(planes, self.blocks, interpolation=cv2.INTER_AREA)
        return means.reshape(self.blocks[0] * self.blocks[1], -1).astype(float)


def _eroded(mask: np.ndarray) -> np.ndarray:
    return cv2.erode(mask.view(np.uint8), np.ones((7, 7), np.uint8))


def _wiener(grey: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Each band of frequencies, shrunk by the fraction of its local power that is noise."""
    smooth = [grey, *(guides.blurred(grey, deviation) for deviation in BANDS[1:])]
    result = smooth[-1].copy()
    for (fine, finer), (coarse, coarser) in itertools.pairwise(zip(BANDS, smooth, strict=True)):
        band = finer - coarser
        power = guides.blurred(band**2, 2 + 2 * coarse).clip(1e-30)
        result += band * (1 - guides.band_gain(fine, coarse) * variance / power).clip(0)
    return result
