"""Linear work on merged means and their weights, which are (colours, height, width)."""

import cv2
import numpy as np

from lpdip.merging import guides

FINE_DETAIL = 2.5  # how much a discrete Laplacian understates the finest detail: π²/4
WINDOWS = (24.0, 6.0, 1.5)  # pixels, over which a colour is sought where it was not read
PROPORTION = 1.4  # how far a colour's weight may depart from its usual share, for one pass to serve
NEIGHBOURHOOD = 4.0  # pixels, over which coverage and the colour of detail are averaged
# The guess's squared error, in variances of the noise: that up to which it is relied on at a pixel,
# and that beyond which a frame's gaps are left to the method, at ten times the work.
MISFIT, MOST_MISFIT, MOST_GAPS = 3.0, 5.0, 0.02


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


def evened(means: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means and weights that tell as much, with noise that is even from pixel to pixel.

    From mosaics, one pixel gets five red readings and the next none. Scaling each mean's departure
    from a guess by its weight lets every reading count alike, as a plain denoiser assumes. That
    magnifies the guess's error too, so it is done only where noise is the greater.
    """
    guess, total = sharp_guess(means, weights), weights.sum(axis=0)
    misfits = (weights * (means - guess) ** 2).clip(0, 25)
    read = np.count_nonzero(weights)
    if read < (1 - MOST_GAPS) * weights.size and misfits.sum() > MOST_MISFIT * read:
        return means, weights
    even = np.empty_like(weights)
    for colour, weight in enumerate(weights):
        share = guides.blurred(weight / total.clip(1e-30), NEIGHBOURHOOD)
        even[colour] = np.where(share > 0.02 / len(weights), share * total, weight)
        misfit = guides.blurred(misfits[colour], 1.5) / MISFIT
        factor = weight / even[colour].clip(1e-30)
        factor = np.where(weight > 0, 1 + (factor - 1) / misfit.clip(1) ** 2, 0)
        guess[colour] += factor * (means[colour] - guess[colour])
        usual = guides.median(share) * total
        own = even[colour]
        np.clip(own, usual / PROPORTION, usual * PROPORTION, out=own, where=(own > 0) & (usual > 0))
    return guess, even


def sharpen(planes: np.ndarray, blur: np.ndarray) -> None:
    """Undo a slight `blur` in place. This is for a restored image, since it amplifies noise."""
    for plane in planes:
        plane -= FINE_DETAIL * blur / 2 * cv2.Laplacian(plane, -1)
