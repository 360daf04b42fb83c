"""Giving a sky back the faint light that a denoiser takes for noise.

Wherever the plain stack shows a source at some scale, the result gets that scale's local means
from the stack. Those have no bias, so a source keeps its flux and its colour.
"""

import math

import cv2
import numpy as np

from lpdip.merging import guides

SCALES = (1.5, 3.0)  # the deviations of Gaussian windows, in pixels
ALWAYS = 16.0  # at this scale the noise is so low that the stack's means are kept everywhere
DETAIL_NOISE = 0.92  # what is left of the noise at a scale, without that at four times the scale
DOUBTFUL, SURE = 3.5, 4.5  # deviations of the noise
LENGTH, WIDTH, ANGLES = 7.0, 0.6, 12  # of the windows that find filaments, in pairs of pixels


def restore_faint_light(image: np.ndarray, means: np.ndarray, weights: np.ndarray) -> None:
    """All three are (colours, height, width). `image` is changed in place."""
    total = weights.sum(axis=0)
    is_read = (weights > 0).astype(np.float32)
    # Each colour less its sky, lest their different skies and uneven weights make a pattern.
    above = sum(w * (m - _sky(m)) for m, w in zip(means, weights, strict=True))
    scores = above / np.sqrt(total.clip(1e-30))  # whose noise is white, and 1
    for scale in (*SCALES, ALWAYS):
        share: np.ndarray | float = 1.0
        if scale != ALWAYS:
            # Less what is broader, or all of a galaxy would get this scale's grain.
            detail = scores - guides.blurred(scores, 4 * scale)
            found = guides.blurred(detail, scale) * (2 * math.sqrt(math.pi) * scale / DETAIL_NOISE)
            found = (
                np.maximum(found, _filaments(detail) / DETAIL_NOISE)
                if scale == SCALES[0]
                else found
            )
            share = ((found - DOUBTFUL) / (SURE - DOUBTFUL)).clip(0, 1)
            share = guides.blurred(guides.widened(share, round(1 + scale)), scale)
        for plane, mean, mask in zip(image, means, is_read, strict=True):
            lost = guides.blurred(mask * (mean - plane), scale)
            plane += share * lost / (guides.blurred(mask, scale) + 1e-3)


def _sky(plane: np.ndarray) -> np.ndarray:
    return cv2.resize(guides.background(cv2.pyrDown(cv2.pyrDown(plane))), plane.shape[::-1])


def _filaments(scores: np.ndarray) -> np.ndarray:
    """The significance of the best line through each pixel."""
    small, reach = cv2.pyrDown(scores), math.ceil(2.5 * LENGTH)
    down, across = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    best = np.zeros_like(small)
    for angle in np.arange(ANGLES) * np.pi / ANGLES:
        turned = (across + 1j * down) * np.exp(1j * angle)
        window = np.exp(-((turned.real / LENGTH) ** 2 + (turned.imag / WIDTH) ** 2) / 2)
        # Clipped, or each bright star would be found along every line through it.
        sums = cv2.filter2D(small.clip(-1, 1), -1, window / window.sum())
        np.maximum(best, sums, out=best)
    area = 4 * math.pi * math.hypot(2 * LENGTH, 1) * math.hypot(2 * WIDTH, 1)
    return cv2.pyrUp(best)[: scores.shape[0], : scores.shape[1]] * math.sqrt(area)
