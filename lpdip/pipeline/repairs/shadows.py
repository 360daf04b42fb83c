"""Keeping a bright light out of the deep shadows beside it, after a network has demosaiced a tile.

A network's error reaches some tens of pixels from strong detail. That *leak* is a minute fraction
of the detail, but swamps a shadow ten stops down. Where it could show, the result is blended with a
least-squares fit of one colour to the 5×5 readings around the pixel:

    image += (fit − image) × error / (error + fit's error)

Both errors are estimated mean squares, so each estimate is weighted by the inverse of its own.
"""

import math
from typing import Any

from numpy import float32

from lpdip.methods.pretrained.guess import (
    NO_MOMENTS,
    REGULARISATIONS,
    TAPS,
    THIRD,
    fitted_colour,
    with_reading,
)
from lpdip.methods.pretrained.inputs import MOSAIC_CONTRAST, consistency
from lpdip.observation import Tile
from lpdip.sensor.sites import TINY
from lpdip.sensor.triples import dot, plus, store, triple
from lpdip.smoothing import bind_separable
from lpdip_kernels import Array
from lpdip_kernels.formulas import HALF, ONE, ZERO
from lpdip_kernels.jit import formula

# At most these fractions of the detail's energy, within about 6 and 42 pixels, leak into a result.
NEAR_LEAK = 0.01**2
FAR_LEAK = 0.001**2
# A squared error below these fractions of the noise's variance and of the squared level is unseen.
UNSEEN_NOISE = float32(0.3**2)
UNSEEN_LEVEL = float32(0.003**2)
WINDOW = tuple(map(float32, (1, 4, 6, 4, 1)))  # The local fit's, down and across.
REGULARISATION = float32(REGULARISATIONS[0])  # The local fit is like the narrowest first guess.
FIT_ERROR = float32(0.1)  # The local fit's squared error, as a fraction of its squared residual.


def protect_shadows(image: Array, tile: Tile) -> None:
    """Correct a mosaic's `image` of three bands in place."""
    kernels, (height, width) = tile.kernels, tile.shape
    near, far, scratch = kernels.xp.empty((3, height, width), "float32")
    kernels.each(_detail_energy, near.size, near, image, height, width)()
    # Blurs with ever wider gaps between their taps spread the energy to those two distances.
    for out, source, spacing in ((near, near, 1), (near, near, 2), (far, near, 4), (far, far, 8)):
        bind_separable(kernels, out, scratch, source, (TAPS, TAPS), "constant", spacing=spacing)()
    leak = NEAR_LEAK * near + FAR_LEAK * far
    readings, responses, sigma, gain = tile.readings, tile.responses, tile.sigma, tile.gain
    kernels.each(_blend, leak.size, image, leak, readings, responses, sigma, gain, height, width)()


@formula
def _detail_energy(pixel: int, energy: Any, image: Any, height: int, width: int) -> None:
    """Half the mean squared step to the next pixel. For white noise that is its variance."""
    row, colour = pixel // width, triple(image, 3 * pixel)
    down = plus(colour, triple(image, 3 * (pixel + width * (row + 1 < height))), -ONE)
    across = plus(colour, triple(image, 3 * (pixel + (pixel + 1 < width * (row + 1)))), -ONE)
    energy[pixel] = HALF * HALF * THIRD * (dot(down, down) + dot(across, across))


@formula
def _local_fit(pixel: int, readings: Any, responses: Any, height: int, width: int) -> Any:
    """The colour of the readings within two pixels, their mean squared residual, and whether
    there are any. Readings are scaled so that white reads 1."""
    row, column = pixel // width, pixel % width
    moments, squares, total = NO_MOMENTS, ZERO, TINY
    for down in range(max(-2, -row), min(3, height - row)):
        for across in range(max(-2, -column), min(3, width - column)):
            at = pixel + down * width + across
            response = triple(responses, 3 * at)
            white = response[0] + response[1] + response[2]
            if white > ZERO:
                weight = WINDOW[down + 2] * WINDOW[across + 2]
                moments = with_reading(moments, readings[at], response, weight / (white * white))
                squares += weight * (readings[at] / white) * (readings[at] / white)
                total += weight
    colour = fitted_colour(moments, (ZERO, ZERO, ZERO), REGULARISATION)
    return colour, max(squares - dot(colour, moments[2]), ZERO) / total, total >= ONE


@formula
def _blend(
    pixel: int,
    image: Any,
    leak: Any,
    readings: Any,
    responses: Any,
    sigma: Any,
    gain: Any,
    height: int,
    width: int,
) -> None:
    """Apply the module's blend at one pixel. `leak` bounds the network's squared error there."""
    reading, response = readings[pixel], triple(responses, 3 * pixel)
    white, result = response[0] + response[1] + response[2], triple(image, 3 * pixel)
    factor = ONE / white if white > ZERO else ZERO
    variance = factor * factor * (sigma[pixel] * sigma[pixel] + gain[pixel] * max(reading, ZERO))
    level = min(THIRD * dot(result, result), factor * factor * reading * reading)
    if leak[pixel] <= UNSEEN_NOISE * variance + UNSEEN_LEVEL * level:
        return
    # As in the network's first guess and output, the fit takes half of the pixel's own residual
    # as grey, and is projected onto the reading where the detail is far above the noise.
    colour, misfit, is_read = _local_fit(pixel, readings, responses, height, width)
    colour = plus(colour, (ONE, ONE, ONE), HALF * factor * (reading - dot(response, colour)))
    relaxation = consistency(misfit, MOSAIC_CONTRAST * math.sqrt(variance))
    step = relaxation / (dot(response, response) + TINY)
    colour = plus(colour, response, step * (reading - dot(response, colour)))

    # The squared difference of two independent estimates is the sum of their squared errors. That
    # gives the network's error, which cannot be more than the leak.
    difference, fit_error = plus(colour, result, -ONE), FIT_ERROR * misfit
    error = min(leak[pixel], THIRD * dot(difference, difference) - fit_error)
    if is_read and error > ZERO:
        store(image, 3 * pixel, plus(result, difference, error / (error + fit_error)))
