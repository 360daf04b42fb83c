"""Keeping a bright light out of the deep shadows beside it.

The network's error reaches some tens of pixels from strong detail. It is a minute share of that
detail, but swamps a shadow ten stops down. Where it may have, and the result does not fit the
nearest readings, the result gives way to the colour that those alone show.
"""

from typing import Any

from numpy import float32

from lpdip.methods.pretrained.guess import (
    NO_EVIDENCE,
    THIRD,
    added_evidence,
    fitted_colour,
    spot_of,
)
from lpdip.methods.pretrained.inputs import DEVIATION, GUESS, MOSAIC_CONTRAST, exactness
from lpdip.methods.pretrained.outputs import held
from lpdip.sensor.sites import SHARE, SITE, TINY, normalised
from lpdip.sensor.triples import dot, plus, store, triple
from lpdip_kernels.formulas import HALF, ONE, ZERO
from lpdip_kernels.jit import formula

SPACINGS = (2, 4, 8)  # of the blurs that spread the detail's energy; the first and last are used
NEAR_LEAK, FAR_LEAK = float32(0.01**2), float32(0.001**2)  # the most of those that becomes error
UNSEEN_NOISE, UNSEEN_LEVEL = float32(0.3**2), float32(0.003**2)  # smaller errors do not show
WINDOW = tuple(map(float32, (1, 4, 6, 4, 1)))
PULL = float32(0.004)
OWN_ERROR = float32(0.1)  # of the nearest readings' colour, as a share of their squared misfit


@formula
def _nearest(sites: Any, pixel: int, readings: int, height: int, width: int) -> Any:
    """The colour of the readings within two pixels, their mean squared misfit, and if any exist."""
    row = pixel // width
    column, row = pixel - row * width, row % height
    evidence, squares, total = NO_EVIDENCE, ZERO, TINY
    for down in range(max(-2, -row), min(3, height - row)):
        for across in range(max(-2, -column), min(3, width - column)):
            first = SITE * readings * (pixel + down * width + across)
            for at in range(first, first + SITE * readings, SITE):
                reading, w, factor = normalised(sites, at)
                share = sites[at + SHARE] * WINDOW[down + 2] * WINDOW[across + 2]
                evidence = added_evidence(evidence, reading, w, share)
                squares += share * reading * reading
                total += share if factor > ZERO else ZERO
    colour = fitted_colour(evidence, (ZERO, ZERO, ZERO), PULL)
    return colour, max(squares - dot(colour, evidence[2]), ZERO) / total, total > ONE


@formula
def shield(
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
    row = pixel // width
    spot = spot_of(row, pixel - row * width, height, width)
    leak = NEAR_LEAK * near[spot] + FAR_LEAK * far[spot]
    result, noise = triple(rgb, 3 * pixel), guess[GUESS * pixel + DEVIATION]
    level = triple(guess, GUESS * pixel)
    if leak <= UNSEEN_NOISE * noise * noise + UNSEEN_LEVEL * THIRD * dot(level, level):
        return
    colour, misfit, is_read = _nearest(sites, pixel, readings, height, width)
    for at in range(SITE * readings * pixel, SITE * readings * (pixel + 1), SITE):
        reading, w, _ = normalised(sites, at)
        residual = HALF * sites[at + SHARE] * (reading - dot(w, colour))
        colour = plus(colour, (residual, residual, residual), ONE)
    colour = held(colour, pixel, exactness(misfit, MOSAIC_CONTRAST * noise), sites, readings, ONE)
    change, own_error = plus(colour, result, -ONE), OWN_ERROR * misfit
    error = min(leak, THIRD * dot(change, change) - own_error)
    if is_read and error > ZERO:
        store(rgb, 3 * pixel, plus(result, change, error / (error + own_error)))
