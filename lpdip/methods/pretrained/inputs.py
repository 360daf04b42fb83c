"""The inputs of the pre-trained network. Trained weights depend on every constant here.

`passes` runs `pixel_features` and then `neighbour_features`, which write `FEATURES` values for each
pixel. They start from the readings, and from the three smooth colour images that `guess` fits to
them in a narrow, a middle and a wide window.
The network sees only differences between the readings and the first guesses, and inputs that are
scaled by those differences or by the noise. So flat colour without noise gives it only zeros. A
pixel's readings count as one, their weighted mean. What several readings tell beyond that, their
chrominance, has inputs of its own.

Pixels are counted over (batch, height, width), and each has `records` of `sites`. An image has
two `correlations`: how many times stronger than white noise its noise is at low frequencies, in
luminance and in chrominance. In a grey image, which has no chrominance, the second is 0.
"""

import math
from typing import Any

from numpy import float32

from lpdip.methods.pretrained.guess import GUARD, THIRD, from_planes, place_in_plane
from lpdip.sensor.sites import GAIN, SIGMA, SITE, TINY, WEIGHT, normalised
from lpdip.sensor.triples import dot, limited, plus, store, times, triple
from lpdip_kernels.formulas import HALF, ONE, ZERO, blend
from lpdip_kernels.jit import formula

VERSION = 2  # Version 1 of these inputs had the first 24, and knew only mosaics.

# Each pixel has a record of `GUESS_SIZE` floats, for the output stage. It starts with the colour.
GUESS_SIZE = 6
DEVIATION_OFFSET = 3  # The standard deviation of the noise in the mean of the pixel's readings.
SCALE_OFFSET = 4  # The RMS detail around the pixel, with half that deviation in quadrature.
CONSISTENCY_OFFSET = 5  # How closely the result is to reproduce the readings, from 0 to 1.

# The offsets of the network's inputs. A residual is a reading less the narrow guess's.
FEATURES = 32
RESIDUAL = 0  # The residual, times the response.
DETAIL = 3  # The narrow guess less the middle one.
SHADING = 6  # The middle guess less the wide one.
FILTER = 9  # The response, times the local scale.
COLOUR = 12  # The guess, compressed to the range ± the local scale.
NOISE = 15
ACROSS, DOWN = 16, 19  # The sums of two neighbours' residuals, times the response.
CORNERS_RED, CORNERS_BLUE = 22, 23  # The same of the four diagonal neighbours.
CHROMINANCE = 24  # Of the residuals. It is 0 for a single reading.
CHANNEL_NOISE = 27  # Each channel's noise. It is 0 for a single reading.
CORRELATED_NOISE = 30  # How far the noise at low frequencies exceeds white noise.
FULL_NOISE = 31  # `NOISE`, where the pixel is read in every colour.

TWO = float32(2)
LARGEST_FEATURE = float32(1024)  # This leaves 16-bit activations room to grow.
# Detail of this many standard deviations of the noise gets a `consistency` of one half.
MOSAIC_CONTRAST = float32(50)
COLOUR_CONTRAST = float32(20)
GREY_CONTRAST = float32(12)


@formula
def _squares(values: Any) -> Any:
    return values[0] * values[0], values[1] * values[1], values[2] * values[2]


@formula
def consistency(energy: Any, threshold: Any) -> Any:
    """A Wiener gain: near 1 where the detail's `energy` is far above `threshold` squared."""
    return ONE - threshold * threshold / (threshold * threshold + energy + TINY)


@formula
def pixel_features(
    pixel: int,
    guess: Any,
    features: Any,
    energy: Any,
    residuals: Any,
    sites: Any,
    correlations: Any,
    colours: Any,
    records: int,
    height: int,
    width: int,
    plane_size: int,
) -> None:
    """Write the `guess`, and the `features` that need no neighbouring pixel.

    `colours` holds the planes of the narrow, the middle and the wide guess. `energy` and
    `residuals` are planes that are written for `neighbour_features`.
    """
    row = pixel // width
    column, image = pixel - row * width, row // height
    place, out = place_in_plane(row, column, height, width), FEATURES * pixel
    fine = from_planes(colours, 0, place, plane_size)
    medium = from_planes(colours, 3, place, plane_size)
    coarse = from_planes(colours, 6, place, plane_size)

    # Take weighted means over the pixel's readings.
    mean_response = backprojected = variances = (ZERO, ZERO, ZERO)
    residual = variance = trace = ZERO
    for at in range(SITE * records * pixel, SITE * records * (pixel + 1), SITE):
        reading, response, factor = normalised(sites, at)
        weight, sigma = sites[at + WEIGHT], sites[at + SIGMA] * factor
        # A few dark readings do not prove that no photons fall here.
        signal = max(max(dot(response, fine), dot(response, medium)), ZERO)
        its_variance = weight * weight * (sigma * sigma + sites[at + GAIN] * factor * signal)
        its_residual = weight * (reading - dot(response, fine))
        residual, variance = residual + its_residual, variance + its_variance
        trace += weight * dot(response, response)
        mean_response = plus(mean_response, response, weight)
        backprojected = plus(backprojected, response, its_residual)
        variances = plus(variances, _squares(response), its_variance)
    present = ONE if trace > ZERO else ZERO
    chrominance = plus(backprojected, mean_response, -residual)

    # `fullness` runs from 0 for one filter to 1 for a pixel that is read in every colour, or is
    # grey. Such a pixel is shown as if behind Bayer's filter, so that plain images profit from
    # what the network knows of the commonest array.
    correlation, colour_correlation = correlations[2 * image], correlations[2 * image + 1]
    # The responses' variance is 2/3 for equally weighted red, green and blue, and 0 for one filter.
    variety = float32(1.5) * (trace - dot(mean_response, mean_response))
    fullness = variety if colour_correlation else present
    parity = (row & 1) + (column & 1)
    bayer = float32(parity == 0), float32(parity == 1), float32(parity == 2)
    shown = plus(times(mean_response, ONE - fullness), bayer, fullness)

    detail = times(plus(fine, medium, -ONE), present)
    shading = times(plus(medium, coarse, -ONE), present)
    deviation = math.sqrt(variance)
    noise = min(correlation * deviation, LARGEST_FEATURE)
    store(features, out + RESIDUAL, limited(times(shown, TWO * residual), LARGEST_FEATURE))
    store(features, out + DETAIL, limited(times(detail, TWO), LARGEST_FEATURE))
    store(features, out + SHADING, limited(shading, LARGEST_FEATURE))
    store(features, out + FILTER, shown)
    if records > 1:  # Otherwise these stay 0.
        deviations = math.sqrt(variances[0]), math.sqrt(variances[1]), math.sqrt(variances[2])
        deviations = times(deviations, TWO * fullness * colour_correlation)
        store(features, out + CHANNEL_NOISE, limited(deviations, LARGEST_FEATURE))
        store(features, out + CHROMINANCE, limited(times(chrominance, float32(3)), LARGEST_FEATURE))
    features[out + NOISE], features[out + FULL_NOISE] = noise, fullness * noise
    features[out + CORRELATED_NOISE] = TWO * max(noise - deviation, ZERO)

    residuals[place] = residual
    colour_energy = dot(detail, detail) + dot(chrominance, chrominance)
    energy[place] = residual * residual + THIRD * colour_energy
    store(guess, GUESS_SIZE * pixel, plus(fine, (residual, residual, residual), HALF))
    guess[GUESS_SIZE * pixel + DEVIATION_OFFSET] = correlation * deviation
    plain_contrast = COLOUR_CONTRAST if colour_correlation else GREY_CONTRAST
    contrast = blend(MOSAIC_CONTRAST, plain_contrast, fullness)
    # `neighbour_features` turns this threshold into the consistency, once it knows the detail.
    guess[GUESS_SIZE * pixel + CONSISTENCY_OFFSET] = contrast * correlation * deviation


@formula
def neighbour_features(
    pixel: int, guess: Any, features: Any, energy: Any, residuals: Any, height: int, width: int
) -> None:
    """Finish the `guess` and the `features`, from the blurred `energy` and the `residuals`.

    The filter and the colour are scaled by the local detail, so that all inputs scale with the
    exposure. The neighbours' residuals are multiplied by the response here, since a network would
    need many units to form those products.
    """
    row = pixel // width
    place, at = place_in_plane(row, pixel - row * width, height, width), FEATURES * pixel
    record = GUESS_SIZE * pixel
    deviation = guess[record + DEVIATION_OFFSET]
    scale = math.sqrt(energy[place] + float32(0.25) * deviation * deviation)
    guess[record + SCALE_OFFSET] = scale
    threshold = guess[record + CONSISTENCY_OFFSET]
    guess[record + CONSISTENCY_OFFSET] = consistency(energy[place], threshold)

    response, colour = triple(features, at + FILTER), triple(guess, record)
    is_present = response[0] + response[1] + response[2] > ZERO
    amplitude = min(scale, LARGEST_FEATURE) if is_present else ZERO
    knee = HALF * math.sqrt(dot(colour, colour)) + float32(4) * scale + TINY
    store(features, at + FILTER, times(response, amplitude))
    for channel in range(3):
        value = guess[record + channel]
        features[at + COLOUR + channel] = amplitude * (value / (abs(value) + knee))

    pitch = width + GUARD
    above = triple(residuals, place - pitch - 1)
    beside = triple(residuals, place - 1)
    below = triple(residuals, place + pitch - 1)
    corners = HALF * (above[0] + above[2] + below[0] + below[2])
    neighbours = beside[0] + beside[2], above[1] + below[1], corners
    across, down, corners = limited(neighbours, LARGEST_FEATURE)
    store(features, at + ACROSS, times(response, across))
    store(features, at + DOWN, times(response, down))
    features[at + CORNERS_RED] = response[0] * corners
    features[at + CORNERS_BLUE] = response[2] * corners
