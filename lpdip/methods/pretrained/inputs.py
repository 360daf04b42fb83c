"""What the pre-trained network is shown. Trained weights depend on every constant here.

It sees only differences between the readings and the first guesses, and inputs that shrink with
them, so flat colour gives it nothing to change. A pixel's readings count as one, which is their
weighted mean. What several readings tell beyond that, their chrominance, has inputs of its own.

Pixels are counted over (batch, height, width). Each image has a pair of `correlations`, as in
`Noise`; in a grey image, which has no chrominance, the second is 0.
"""

import math
from typing import Any

from numpy import float32

from lpdip.methods.pretrained.guess import GUARD, THIRD, from_planes, spot_of
from lpdip.sensor.sites import GAIN, SHARE, SIGMA, SITE, TINY, normalised
from lpdip.sensor.triples import dot, limited, plus, store, times, triple
from lpdip_kernels.formulas import HALF, ONE, ZERO, blend
from lpdip_kernels.jit import formula

VERSION = 2  # of these inputs. Version 1 had the first 24, and knew only mosaics

# The offsets in a pixel's guess. It starts with the colour.
GUESS = 6
DEVIATION = 3  # of the noise in the mean of the readings
SPREAD = 4  # the RMS of the detail around the pixel, and some of the noise
EXACTNESS = 5  # from 0 to 1: how closely the result is to agree with the readings

# The offsets of the network's inputs. "Residual" is a reading less the narrow guess's.
FEATURES = 32
RESIDUAL = 0  # times the response
DETAIL, SHADING = 3, 6  # the narrow guess less the middling one, and that less the wide one
FILTER, COLOUR, NOISE = 9, 12, 15
ACROSS, DOWN = 16, 19  # the neighbours' residuals, times the response
CORNERS_RED, CORNERS_BLUE = 22, 23
CHROMINANCE, CHANNEL_NOISE = 24, 27  # of the residuals; both are 0 for a single reading
SHARED_NOISE, FULL_NOISE = 30, 31  # NOISE, times how far it is shared and the pixel is full

TWO = float32(2)
LARGEST_FEATURE = float32(1024)  # leaves 16-bit activations room to grow
# Detail beyond so many sigmas is held to agree with the readings, in a mosaic, colour and grey.
MOSAIC_CONTRAST, COLOUR_CONTRAST, GREY_CONTRAST = float32(50), float32(20), float32(12)


@formula
def _squares(values: Any) -> Any:
    return values[0] * values[0], values[1] * values[1], values[2] * values[2]


@formula
def exactness(energy: Any, threshold: Any) -> Any:
    return ONE - threshold * threshold / (threshold * threshold + energy + TINY)


@formula
def own_features(
    pixel: int,
    guess: Any,
    features: Any,
    energy: Any,
    residuals: Any,
    sites: Any,
    correlations: Any,
    narrow: Any,
    middling: Any,
    wide: Any,
    readings: int,
    height: int,
    width: int,
    plane: int,
) -> None:
    """Write the guess and all that needs no neighbour. `context` finishes FILTER and EXACTNESS."""
    row = pixel // width
    column, image = pixel - row * width, row // height
    spot, out = spot_of(row, column, height, width), FEATURES * pixel
    fine, medium = from_planes(narrow, 0, spot, plane), from_planes(middling, 0, spot, plane)

    response = weighted = variances = (ZERO, ZERO, ZERO)
    residual = variance = trace = ZERO
    for at in range(SITE * readings * pixel, SITE * readings * (pixel + 1), SITE):
        reading, w, factor = normalised(sites, at)
        share, sigma = sites[at + SHARE], sites[at + SIGMA] * factor
        # A few dark readings do not prove that no photons fall here.
        signal = max(max(dot(w, fine), dot(w, medium)), ZERO)
        noise = share * share * (sigma * sigma + sites[at + GAIN] * factor * signal)
        error = share * (reading - dot(w, fine))
        residual, variance, trace = residual + error, variance + noise, trace + share * dot(w, w)
        response, weighted = plus(response, w, share), plus(weighted, w, error)
        variances = plus(variances, _squares(w), noise)
    present = ONE if trace > ZERO else ZERO
    chrominance = plus(weighted, response, -residual)

    # A pixel that is read in full has no filter. It is shown through Bayer's, so that plain images
    # share what the network knows of the commonest array.
    shared, shared_colour = correlations[2 * image], correlations[2 * image + 1]
    fullness = float32(1.5) * (trace - dot(response, response)) if shared_colour else present
    place = (row & 1) + (column & 1)
    bayer = float32(place == 0), float32(place == 1), float32(place == 2)
    shown = plus(times(response, ONE - fullness), bayer, fullness)

    detail = times(plus(fine, medium, -ONE), present)
    shading = times(plus(medium, from_planes(wide, 0, spot, plane), -ONE), present)
    deviation = math.sqrt(variance)
    noise = min(shared * deviation, LARGEST_FEATURE)
    store(features, out + RESIDUAL, limited(times(shown, TWO * residual), LARGEST_FEATURE))
    store(features, out + DETAIL, limited(times(detail, TWO), LARGEST_FEATURE))
    store(features, out + SHADING, limited(shading, LARGEST_FEATURE))
    store(features, out + FILTER, shown)
    if readings > 1:  # or else they stay 0
        deviations = math.sqrt(variances[0]), math.sqrt(variances[1]), math.sqrt(variances[2])
        deviations = times(deviations, TWO * fullness * shared_colour)
        store(features, out + CHANNEL_NOISE, limited(deviations, LARGEST_FEATURE))
        store(features, out + CHROMINANCE, limited(times(chrominance, float32(3)), LARGEST_FEATURE))
    features[out + NOISE], features[out + FULL_NOISE] = noise, fullness * noise
    features[out + SHARED_NOISE] = TWO * max(noise - deviation, ZERO)

    residuals[spot] = residual
    colour_energy = dot(detail, detail) + dot(chrominance, chrominance)
    energy[spot] = residual * residual + THIRD * colour_energy
    store(guess, GUESS * pixel, plus(fine, (residual, residual, residual), HALF))
    guess[GUESS * pixel + DEVIATION] = shared * deviation
    contrast = blend(MOSAIC_CONTRAST, COLOUR_CONTRAST if shared_colour else GREY_CONTRAST, fullness)
    guess[GUESS * pixel + EXACTNESS] = contrast * shared * deviation


@formula
def context(
    pixel: int, guess: Any, features: Any, energy: Any, residuals: Any, height: int, width: int
) -> None:
    """Write the features that tell of the filter, the colour and the neighbours.

    The first two are scaled by the spread of the detail, so all scale with the exposure. The last
    are products with the response, which a network would need many units to form.
    """
    row = pixel // width
    spot, at = spot_of(row, pixel - row * width, height, width), FEATURES * pixel
    detail, sigma = energy[spot], guess[GUESS * pixel + DEVIATION]
    spread = math.sqrt(detail + float32(0.25) * sigma * sigma)
    guess[GUESS * pixel + SPREAD] = spread
    guess[GUESS * pixel + EXACTNESS] = exactness(detail, guess[GUESS * pixel + EXACTNESS])

    w, pitch = triple(features, at + FILTER), width + GUARD
    shown = min(spread, LARGEST_FEATURE) if w[0] + w[1] + w[2] > ZERO else ZERO
    colour = triple(guess, GUESS * pixel)
    base = HALF * math.sqrt(dot(colour, colour)) + float32(4) * spread + TINY
    store(features, at + FILTER, times(w, shown))
    for channel in range(3):
        value = guess[GUESS * pixel + channel]
        features[at + COLOUR + channel] = shown * (value / (abs(value) + base))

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
