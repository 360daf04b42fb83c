"""Steps before and after denoising a stacked star field, which `pipeline/merge.py` runs.

A denoiser fails at both ends of such an image's range. Beside a star of a thousand standard
deviations, an error of 1% is a black ring. And a filament below the noise is taken for noise. The
undenoised stack, `plain`, is right about both, so `highlights` and `lost_light` take them from it.

All arrays are (colours, height, width). `precision` is the inverse variance of `plain`, and 0 where
a colour was not read. `image` is the denoised result.
"""

import math

import cv2
import numpy as np
from scipy import ndimage

from lpdip.merging import guides

NOISE_MARGIN = 1.1  # The denoiser is told of this many times the measured standard deviation.
MIN_PRECISION = 0.3  # Of the local mean precision. A value with less is treated as missing.
MAX_HEIGHT = 12.0  # In deviations above the local sky. The method is shown no more.
STAR_WINDOW = 2.5  # In pixels, over which a bright star's colour is measured.
SOURCE_WINDOW = 2.0  # In pixels, over which faint light is sought.
SOURCE_THRESHOLD = 1.5  # In deviations. Connected pixels above this make a candidate.
MIN_SOURCE_MASS = 100.0  # In deviations times pixels. Noise gives about 3 such in a megapixel.


def trusted(precision: np.ndarray) -> np.ndarray:
    """The precision that a method is told of: a little less, and none where it is far below usual.

    The network draws hair in an empty sky if it is told of a few percent too little noise, and
    copies a lone weak reading's noise into its result.
    """
    usual = np.stack([guides.blurred(each, SOURCE_WINDOW) for each in precision])
    return precision * (precision > MIN_PRECISION * usual) / np.float32(NOISE_MARGIN**2)


def highlights(plain: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The light that stands more than `MAX_HEIGHT` above its surroundings: the cores of stars.

    It is taken out before the method and put back after. Its noise is too small a part to matter.
    """
    deviation = 1 / np.sqrt(guides.median(precision.mean(axis=0)).clip(1e-30))
    heights, is_read = plain - _backgrounds(plain), precision > 0
    # A colour that was not read follows the others, since a star has one colour throughout.
    colours = np.stack([guides.blurred(each, STAR_WINDOW) for each in heights]).clip(0) + deviation
    known = is_read * colours
    brightness = (known * heights).sum(axis=0) / (known * colours).sum(axis=0).clip(1e-30)
    heights = np.where(is_read | ~is_read.any(axis=0), heights, colours * brightness)
    return (heights - MAX_HEIGHT * deviation).clip(0)


def without_pits(image: np.ndarray) -> np.ndarray:
    """No value is left below all of its neighbours, since a sky has no sharp dark detail."""
    ring = np.pad([[0]], 1, constant_values=1).astype(np.uint8)
    return np.stack([np.maximum(each, cv2.erode(each, ring)) for each in image])


def lost_light(image: np.ndarray, plain: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """What `image` lacks of the flux of each source that the plain stack shows.

    A source is a cluster of pixels whose summed significance noise would hardly give, whatever its
    shape (Bullmore et al., 1999, "cluster mass"). The lack is spread as its significance is.
    """
    scores = (precision * (plain - _backgrounds(plain))).sum(axis=0)
    scores /= np.sqrt(precision.sum(axis=0).clip(1e-30))  # The noise is now white, of variance 1.
    # A difference of Gaussians finds the sources. A Gaussian σ divides white noise by 2 √π σ.
    scores = guides.blurred(scores, SOURCE_WINDOW) - guides.blurred(scores, 6 * SOURCE_WINDOW)
    excess = (scores * (2 * math.sqrt(math.pi) * SOURCE_WINDOW) - SOURCE_THRESHOLD).clip(0)
    clusters = ndimage.label(excess)[0]
    excess *= (np.bincount(clusters.ravel(), excess.ravel()) > MIN_SOURCE_MASS)[clusters]
    sources = ndimage.label(guides.dilated(excess > 0, 2))[0]

    def totals(planes: np.ndarray) -> np.ndarray:
        """Over each source, as (planes, sources)."""
        return np.stack([np.bincount(sources.ravel(), plane.ravel()) for plane in planes])

    lack = totals(plain - image)
    weights = totals(precision) / np.bincount(sources.ravel()).clip(1) ** 2  # Those of the sums.
    grey = (weights * lack).sum(axis=0) / weights.sum(axis=0).clip(1e-30)
    # The grey and the coloured part each get the Wiener gain `1 − chance / χ²`. `chance` is the χ²
    # of noise alone, which is doubled for the coloured part.
    kept = 0
    for part, chance in ((grey, 1), (lack - grey, 2 * len(lack) - 2)):
        chi_squared = (weights * part**2).sum(axis=0).clip(1e-9)
        kept = kept + part * (1 - chance / chi_squared).clip(0)
    shape = guides.blurred(excess, 1) * (sources > 0)
    return shape * (kept / totals(shape[None]).clip(1e-9)).astype(np.float32)[:, sources]


def _backgrounds(planes: np.ndarray) -> np.ndarray:
    size = planes.shape[:0:-1]
    return np.stack([cv2.resize(guides.background(cv2.pyrDown(each)), size) for each in planes])
