"""Finishing a sky by what its plain stack shows, whose local means have no bias.

A denoiser takes faint light for noise, and leaves broad noise that shows as coloured mottle. So
wherever the stack shows a source at some scale, the result gets that scale's local means, and the
source keeps its flux and colour. Where it shows nothing, the colour is that of the sky around.
"""

import math

import cv2
import numpy as np

from lpdip.merging import guides

SCALES = (1.5, 3.0)  # the deviations of Gaussian windows, in pixels
ALWAYS = 16.0  # at this scale the noise is so low that the stack's means are kept everywhere
TINT = 5.0  # the window for a source's colour
DIMMEST, FAINT = 0.01, 8.0  # deviations: a source's least light; the most for a single tint
DETAIL_NOISE = 0.92  # what is left of the noise at a scale, without that at four times the scale
DOUBTFUL, SURE = 3.5, 4.5  # deviations of the noise
LENGTH, WIDTH, ANGLES = 7.0, 0.6, 12  # of the windows that find filaments, in pairs of pixels
BLOCK = 4  # pixels, in which the next are counted
SKY, GLOWS, FINEST_GLOW = 12.0, (4.0, 4.0, 2.0, 2.0), 1.0  # windows for ever less broad light
MOST_EXCESS = 1.5  # the factor by which a sensor's broad noise may exceed that of white noise


def finish_sky(image: np.ndarray, means: np.ndarray, weights: np.ndarray) -> None:
    """All three are (colours, height, width). `image` is changed in place."""
    skies, parts = np.stack([_sky(plane) for plane in means]), weights.mean(axis=(1, 2))
    shares, is_read = _sources(means - skies, weights), (weights > 0).astype(np.float32)

    def lost(scale: float, within: np.ndarray | float = 1.0) -> np.ndarray:
        sums = _each_blurred(within * is_read * (means - image), scale)
        return sums / (_each_blurred(is_read, scale) + 1e-3)

    image += lost(ALWAYS)
    for scale, share in zip(SCALES[::-1], shares[::-1], strict=True):
        image += share * guides.grey_of(lost(scale), parts)
    if len(image) > 1:
        sources = np.maximum.reduce(shares)
        _calm_colour(image, means, weights, sources)
        # Colour is too noisy for those windows. It is summed more widely, and laid on the light.
        grey = guides.grey_of(image - skies, parts)
        light = guides.blurred(grey, 1).clip(0) * np.sqrt(parts.sum())  # in deviations of the noise
        is_faint = 1 / (1 + (guides.widened(light, round(TINT)) / FAINT).clip(0, 100) ** 4)
        image += sources * is_faint * (grey + skies - image)
        light = sources * (light + DIMMEST)
        shape = light / guides.blurred(light, TINT).clip(1e-30)
        for _ in range(2):
            image += shape * lost(TINT, sources)


def _sources(above: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """For each of `SCALES`, from 0 to 1: whether a pixel is near a source."""
    # Colours are `above` their skies, lest different skies and uneven weights make a pattern.
    scores = (weights * above).sum(axis=0) / np.sqrt(weights.sum(axis=0).clip(1e-30))  # white, 1
    shares: list[np.ndarray] = []
    for scale in SCALES:
        # Less what is broader, or all of a galaxy would get this scale's grain.
        detail = (scores - guides.blurred(scores, 4 * scale)) / DETAIL_NOISE
        found = guides.blurred(detail, scale) * (2 * math.sqrt(math.pi) * scale)
        shares.append(_near(np.maximum(found, _filaments(detail)) if not shares else found, scale))
    return shares


def _near(deviations: np.ndarray, scale: float) -> np.ndarray:
    share = ((deviations - DOUBTFUL) / (SURE - DOUBTFUL)).clip(0, 1)
    return guides.blurred(guides.widened(share, round(1 + scale)), scale)


def _calm_colour(
    image: np.ndarray, means: np.ndarray, weights: np.ndarray, sources: np.ndarray
) -> None:
    """Away from sources, make the colour as smooth as the stack allows, and the detail grey."""
    size = image.shape[:0:-1]

    def summed(plane: np.ndarray) -> np.ndarray:
        blocks = [-(-length // BLOCK) for length in size]
        return BLOCK**2 * cv2.resize(plane * (1 - sources), blocks, interpolation=cv2.INTER_AREA)

    totals = np.stack([summed(w * m) for w, m in zip(weights, means, strict=True)])
    counts = np.stack([summed(each) for each in weights]).clip(0)

    def unexplained(colours: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """The local means of what `colours` miss, and from 0 to 1 whether that is significant."""
        excess, count = (_each_blurred(each, scale) for each in (totals - counts * colours, counts))
        variance = count / (4 * math.pi * scale**2) + 1e-30
        found = [excess.sum(0) / np.sqrt(variance.sum(0)), *(excess / np.sqrt(variance))]
        found = [abs(f) / min(max(guides.deviation_of(f), 1), MOST_EXCESS) for f in found]
        return excess / (count + 1e-30), _near(np.maximum.reduce(found), scale)

    free = np.ones_like(counts[0])
    for _ in range(2):  # the second sky is free of the light that the first one revealed
        colours = _each_blurred(free * totals, SKY) / _each_blurred(free * counts, SKY).clip(1e-30)
        free = 1.001 - unexplained(colours, GLOWS[0])[1]
    for scale in GLOWS:
        colours += np.multiply(*unexplained(colours, scale))
    detailed = np.maximum(sources, cv2.resize(unexplained(colours, FINEST_GLOW)[1], size))
    above = image - [cv2.resize(colour, size) for colour in colours]
    image += (1 - detailed) * (guides.grey_of(above, weights.mean(axis=(1, 2))) - above)


def _each_blurred(planes: np.ndarray, deviation: float) -> np.ndarray:
    return np.stack([guides.blurred(plane, deviation) for plane in planes])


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
