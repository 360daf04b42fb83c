"""What the pre-trained network is shown. Trained weights depend on every constant here.

A first guess explains the readings around each pixel by one colour, under three windows of
growing size. The network sees only differences between these and the readings, and inputs that
shrink with them, so flat colour gives it nothing to change.

Pixels are counted over (batch, height, width). Arrays that are blurred hold the same pixels with
`GUARD` rows and columns of zeros between the images, so a blur need not know where those end.
"""

import math
from typing import Any

from numpy import float32

from lpdip.sensor.local_colour import fit_colour, moment_count, store_moments
from lpdip.sensor.sites import GAIN, READING, RESPONSE, SIGMA, SITE
from lpdip.sensor.triples import dot, limited, plus, store, times, triple
from lpdip_kernels.formulas import HALF, ONE, ZERO
from lpdip_kernels.jit import formula

TAPS = tuple(count / 64 for count in (1, 6, 15, 20, 15, 6, 1))
SPACINGS = (1, 2, 4)  # of the taps; each window blurs the one before
GUARD = 3 * sum(SPACINGS) + 1
MOMENTS = moment_count(3)

# The offsets in a pixel's guess. It starts with the colour.
GUESS = 6
DEVIATION = 3  # of the reading's noise
SPREAD = 4  # the RMS of the detail around the pixel, and some of the noise
EXACTNESS = 5  # from 0 to 1: how closely the result is to agree with the reading

# The offsets of the network's inputs. "Residual" is a reading less the first guess's.
FEATURES = 24
RESIDUAL = 0  # times the response
DETAIL, SHADING = 3, 6  # the narrow guess less the middling one, and that less the wide one
FILTER, COLOUR, NOISE = 9, 12, 15
ACROSS, DOWN = 16, 19  # the neighbours' residuals, times the response
CORNERS_RED, CORNERS_BLUE = 22, 23

TWO, THIRD, TINY = float32(2), float32(1 / 3), float32(1e-30)
LARGEST_FEATURE = float32(1024)  # leaves 16-bit activations room to grow
EXACT_CONTRAST = float32(50)  # in sigmas; detail beyond it is held to agree with the readings


@formula
def guarded(pixel: int, height: int, width: int) -> int:
    row = pixel // width
    return pixel + row * GUARD + (row // height + 1) * GUARD * (width + GUARD)


@formula
def normalised(sites: Any, pixel: int) -> Any:
    """A reading and its response, scaled so that white reads 1, and the factor; 0 if missing."""
    response = triple(sites, SITE * pixel + RESPONSE)
    white = response[0] + response[1] + response[2]
    factor = ONE / white if white > ZERO else ZERO
    return sites[SITE * pixel + READING] * factor, times(response, factor), factor


@formula
def site_moments(pixel: int, moments: Any, sites: Any, height: int, width: int) -> None:
    reading, w, _ = normalised(sites, pixel)
    store_moments(moments, MOMENTS * guarded(pixel, height, width), reading, w, 0, ONE, 3)


@formula
def _refined(guess: Any, pixel: int, moments: Any, spot: int, pull: float) -> Any:
    fit_colour(guess, GUESS * pixel, moments, MOMENTS * spot, float32(pull), 3)
    return triple(guess, GUESS * pixel)


@formula
def first_guess(
    pixel: int,
    guess: Any,
    features: Any,
    energy: Any,
    residuals: Any,
    sites: Any,
    narrow: Any,
    middling: Any,
    wide: Any,
    height: int,
    width: int,
) -> None:
    """Write the guess, its deviation, the first nine features, and the residual and its energy."""
    spot, at = guarded(pixel, height, width), FEATURES * pixel
    store(guess, GUESS * pixel, (ZERO, ZERO, ZERO))
    coarse = _refined(guess, pixel, wide, spot, 1e-5)
    medium = _refined(guess, pixel, middling, spot, 0.002)
    fine = _refined(guess, pixel, narrow, spot, 0.004)
    reading, w, factor = normalised(sites, pixel)
    present = ONE if factor > ZERO else ZERO
    residual = reading - dot(w, fine)
    detail = times(plus(fine, medium, -ONE), present)
    shading = times(plus(medium, coarse, -ONE), present)
    store(features, at + RESIDUAL, limited(times(w, TWO * residual), LARGEST_FEATURE))
    store(features, at + DETAIL, limited(times(detail, TWO), LARGEST_FEATURE))
    store(features, at + SHADING, limited(shading, LARGEST_FEATURE))
    residuals[spot] = residual
    energy[spot] = residual * residual + THIRD * dot(detail, detail)

    # A few dark readings do not prove that no photons fall here.
    signal = max(max(dot(w, fine), dot(w, medium)), ZERO)
    sigma, gain = sites[SITE * pixel + SIGMA] * factor, sites[SITE * pixel + GAIN] * factor
    store(guess, GUESS * pixel, plus(fine, (residual, residual, residual), HALF))
    guess[GUESS * pixel + DEVIATION] = math.sqrt(sigma * sigma + gain * signal)


@formula
def context(
    pixel: int,
    guess: Any,
    features: Any,
    energy: Any,
    residuals: Any,
    sites: Any,
    height: int,
    width: int,
) -> None:
    """Write the features that tell of the filter, the colour, the noise and the neighbours.

    The first two are scaled by the spread of the detail, so all scale with the exposure. The last
    are products with the response, which a network would need many units to form.
    """
    _, w, factor = normalised(sites, pixel)
    spot, pitch, at = guarded(pixel, height, width), width + GUARD, FEATURES * pixel
    detail, sigma = energy[spot], guess[GUESS * pixel + DEVIATION]
    spread = math.sqrt(detail + float32(0.25) * sigma * sigma)
    threshold = (EXACT_CONTRAST * sigma) * (EXACT_CONTRAST * sigma)
    guess[GUESS * pixel + SPREAD] = spread
    guess[GUESS * pixel + EXACTNESS] = ONE - threshold / (threshold + detail + TINY)

    shown = min(spread, LARGEST_FEATURE) if factor > ZERO else ZERO
    colour = triple(guess, GUESS * pixel)
    base = HALF * math.sqrt(dot(colour, colour)) + float32(4) * spread + TINY
    store(features, at + FILTER, times(w, shown))
    for channel in range(3):
        value = guess[GUESS * pixel + channel]
        features[at + COLOUR + channel] = shown * (value / (abs(value) + base))
    features[at + NOISE] = min(sigma, LARGEST_FEATURE)

    above, beside, below = (
        triple(residuals, spot - pitch - 1),
        triple(residuals, spot - 1),
        triple(residuals, spot + pitch - 1),
    )
    corners = HALF * (above[0] + above[2] + below[0] + below[2])
    neighbours = beside[0] + beside[2], above[1] + below[1], corners
    across, down, corners = limited(neighbours, LARGEST_FEATURE)
    store(features, at + ACROSS, times(w, across))
    store(features, at + DOWN, times(w, down))
    features[at + CORNERS_RED] = w[0] * corners
    features[at + CORNERS_BLUE] = w[2] * corners
