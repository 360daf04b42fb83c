"""Keeping a bright light out of the deep shadows beside it.

The network's error reaches some tens of pixels from strong detail. That leak is a minute fraction
of the detail, but swamps a shadow ten stops down. Where it could show, the result is blended with
a local least-squares fit to the readings, each weighted by the inverse of its likely error.
"""

from typing import Any

from numpy import float32

from lpdip.methods.pretrained.guess import (
    NO_MOMENTS,
    THIRD,
    fitted_colour,
    place_in_plane,
    with_reading,
)
from lpdip.methods.pretrained.inputs import DEVIATION, GUESS, MOSAIC_CONTRAST, consistency
from lpdip.methods.pretrained.outputs import projected
from lpdip.sensor.sites import SITE, TINY, WEIGHT, normalised
from lpdip.sensor.triples import dot, plus, store, triple
from lpdip_kernels.formulas import HALF, ONE, ZERO
from lpdip_kernels.jit import formula

# At most these fractions of the detail's energy, within about 9 and 45 pixels, leak into a result.
NEAR_LEAK = float32(0.01**2)
FAR_LEAK = float32(0.001**2)
# A squared error below these fractions of the noise's variance and of the squared level is unseen.
UNSEEN_NOISE = float32(0.3**2)
UNSEEN_LEVEL = float32(0.003**2)
WINDOW = tuple(map(float32, (1, 4, 6, 4, 1)))  # The local fit's, down and across.
REGULARISATION = float32(0.004)  # This is that of the first guess's narrow window.
FIT_ERROR = float32(0.1)  # The local fit's squared error, as a fraction of its squared residual.


@formula
def _local_fit(sites: Any, pixel: int, readings: int, height: int, width: int) -> Any:
    """The colour of the readings within two pixels, their mean squared residual, and whether
    there are any."""
    row = pixel // width
    column, row = pixel - row * width, row % height
    moments, squares, total = NO_MOMENTS, ZERO, TINY
    for down in range(max(-2, -row), min(3, height - row)):
        for across in range(max(-2, -column), min(3, width - column)):
            first = SITE * readings * (pixel + down * width + across)
            for at in range(first, first + SITE * readings, SITE):
                reading, response, factor = normalised(sites, at)
                weight = sites[at + WEIGHT] * WINDOW[down + 2] * WINDOW[across + 2]
                moments = with_reading(moments, reading, response, weight)
                squares += weight * reading * reading
                total += weight if factor > ZERO else ZERO
    colour = fitted_colour(moments, (ZERO, ZERO, ZERO), REGULARISATION)
    return colour, max(squares - dot(colour, moments[2]), ZERO) / total, total > ONE


@formula
def protect_shadow(
    pixel: int,
    rgb: Any,
    guess: Any,
    near: Any,
    far: Any,
    sites: Any,
    readings: int,
    height: int,
    width: int,
) -> None:
    """Blend `rgb` in place. `near` and `far` are planes of the detail's energy, blurred."""
    row = pixel // width
    place = place_in_plane(row, pixel - row * width, height, width)
    leak = NEAR_LEAK * near[place] + FAR_LEAK * far[place]
    level, noise = triple(guess, GUESS * pixel), guess[GUESS * pixel + DEVIATION]
    if leak <= UNSEEN_NOISE * noise * noise + UNSEEN_LEVEL * THIRD * dot(level, level):
        return
    # Like the first guess, the fit takes half of the pixel's own residual, as grey.
    colour, misfit, is_read = _local_fit(sites, pixel, readings, height, width)
    for at in range(SITE * readings * pixel, SITE * readings * (pixel + 1), SITE):
        reading, response, _ = normalised(sites, at)
        residual = HALF * sites[at + WEIGHT] * (reading - dot(response, colour))
        colour = plus(colour, (residual, residual, residual), ONE)
    relaxation = consistency(misfit, MOSAIC_CONTRAST * noise)
    colour = projected(colour, relaxation, sites, pixel, readings, False)

    # The network's squared error is what the fit's does not explain of their difference.
    result = triple(rgb, 3 * pixel)
    difference, fit_error = plus(colour, result, -ONE), FIT_ERROR * misfit
    error = min(leak, THIRD * dot(difference, difference) - fit_error)
    if is_read and error > ZERO:
        store(rgb, 3 * pixel, plus(result, difference, error / (error + fit_error)))
