"""Linear work on merged means and their weights, which are (colours, height, width)."""

import numpy as np

from lpdip.merging import guides
from lpdip.merging.evidence import Evidence

WINDOWS = (24.0, 6.0, 1.5)  # pixels, over which a colour is sought where it was not read
NEIGHBOURHOOD = 4.0  # pixels, over which the colour of detail is averaged


def interpolated(plane: np.ndarray, is_read: np.ndarray, finest: float = 0.7) -> np.ndarray:
    """The mean of what was read, in the narrowest window that holds anything."""
    mask = is_read.astype(np.float32)
    result, values = (plane * mask).sum() / max(mask.sum(), 1), plane * mask
    is_near = guides.widened(is_read.view(np.uint8), 2).all()
    for window in (*WINDOWS[2 * bool(is_near) :], finest):
        total, count = guides.blurred(values, window), guides.blurred(mask, window)
        result = (total + 1e-4 * result) / (count + 1e-4)
    return result


def sharp_guess(means: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each colour's local mean, and its part of the detail that all the colours show together."""
    pairs = zip(means, weights > 0, strict=True)
    guess = np.stack([interpolated(plane, is_read, 1.0) for plane, is_read in pairs])
    total = weights.sum(axis=0).clip(1e-30)
    detail = (weights * (means - guess)).sum(axis=0) / total
    for plane, mean, weight in zip(guess, means, weights, strict=True):
        # A part is 1, unless the detail is far enough above the noise to show otherwise.
        shared = guides.blurred(weight * detail * (mean - plane - detail), NEIGHBOURHOOD)
        plane += detail * (1 + shared / (guides.blurred(weight * detail**2, NEIGHBOURHOOD) + 1))
    return guess


def plain_stack(evidence: Evidence) -> np.ndarray:
    """Each colour at each pixel's centre. One that was not read there is interpolated."""
    planes = evidence.centred(sharp_guess(evidence.means(), evidence.weights))
    for plane, is_read in zip(planes, evidence.weights > 0, strict=True):
        if not is_read.all():
            np.copyto(plane, interpolated(plane, is_read), where=~is_read)
    return planes
