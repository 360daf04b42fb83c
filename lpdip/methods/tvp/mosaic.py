"""The steps before and after TV_p demosaicing, for `solve.TileSolver.demosaic`.

`first_guess` starts the iteration, and `recoloured` restores the colour that it loses. Both fit one
colour to the readings in a Gaussian window around each pixel. Images are (height, width, bands).
"""

import math
from typing import Any

import numpy as np

from lpdip.observation import Tile
from lpdip.sensor import CFA
from lpdip.sensor.local_colour import local_colour
from lpdip.sensor.reading import bands_of, bind_read, reading
from lpdip.smoothing import gaussian, smoothed
from lpdip.tv.general.mosaic import TINY
from lpdip_kernels import Array
from lpdip_kernels.jit import formula

WINDOW = 1.6  # A Gaussian's deviation in pixels, for up to four filters that are one pixel wide.
MAX_WINDOW = 6.0  # The same, for any filters.


def window_for(cfa: CFA) -> np.ndarray:
    """Gaussian taps, wide enough to take in every colour of this array."""
    sites = cfa.indices((64, 64))
    # The share of neighbours whose filters differ. Larger blocks of one filter need a wider window.
    changes = np.mean([np.diff(sites, axis=0) != 0, np.diff(sites, axis=1).T != 0])
    deviation = WINDOW * math.sqrt(max(cfa.bands / 4, 1))
    return gaussian(deviation / max(changes, deviation / MAX_WINDOW))


def first_guess(tile: Tile, window: np.ndarray) -> Array:
    """The local colour, with each pixel's own row and column left out.

    Shot noise is judged from it. A noise level that followed the pixel's own reading would give
    low readings more weight than high ones, and darken the image.
    """
    taps = window.copy()
    taps[len(taps) // 2] = 0
    return local_colour(tile.kernels, tile.readings, tile.responses, taps)


def recoloured(tile: Tile, image: Array, window: np.ndarray) -> Array:
    """Move an image's local mean to the local colour of the readings that it predicts, in place.

    On a slope, total variation does not charge for a faint lattice in the luminance. The minimiser
    hides some chrominance in one, which would turn small bright features grey. This trades the
    lattice back, so no predicted reading changes.
    """
    kernels, responses, predicted = tile.kernels, tile.responses, tile.readings.copy()
    bind_read(kernels, predicted, responses, image)()
    mean = smoothed(kernels, image, window)
    mean /= smoothed(kernels, kernels.xp.ones_like(image), window)
    fitted = local_colour(kernels, predicted, responses, window, mean)
    kernels.each(_recolour, predicted.size, image, fitted, mean, responses, *bands_of(image))()
    return image


@formula
def _recolour(i: int, image: Any, fitted: Any, mean: Any, responses: Any, *bands: int) -> None:
    """Add `fitted − mean` to a pixel, less the grey that cancels its effect on the reading."""
    first, count, to_grey = len(bands) * i, len(bands), TINY
    for band in range(count):
        to_grey += responses[first + band]
    grey = (reading(responses, fitted, i, count) - reading(responses, mean, i, count)) / to_grey
    for at in range(first, first + count):
        image[at] += fitted[at] - mean[at] - grey
