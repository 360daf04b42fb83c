"""What the pre-trained network is shown, and how its output becomes a colour.

A first guess explains the readings around each pixel by one colour, under three windows of
growing size. The network sees only differences between these and the readings, and inputs that
shrink with them, so flat colour gives it nothing to change.

Pixels are counted over (batch, height, width). Arrays that are blurred hold the same pixels with
`GUARD` rows and columns of zeros between the images, so a blur need not know where those end.
"""

import math
from typing import Any

from numpy import float32

from lpdip_kernels.jit import formula

SPACINGS = (1, 2, 4)  # of the seven taps; each window blurs the one before
GUARD = 3 * sum(SPACINGS) + 1

SITE = 6  # a reading, its response to red, green and blue, its sigma and its gain
MOMENTS = 9  # the upper triangle of w wᵀ, then w times the reading
FEATURES = 24
GUESS = 6  # red, green, blue, then:
SIGMA, SPREAD, TRUST = 3, 4, 5

ZERO, HALF, ONE, TWO = float32(0), float32(0.5), float32(1), float32(2)
THIRD = float32(1 / 3)
TINY, INFINITY = float32(1e-30), float32(math.inf)
LARGEST_FEATURE = float32(1024)  # leaves 16-bit activations room to grow
LARGEST_CHANGE = float32(16)  # times the RMS of the readings' detail, their noise included
TRUSTED_CONTRAST = float32(50)  # in sigmas; detail beyond it is held to agree with the readings


@formula
def guarded(pixel: Any, height: Any, width: Any) -> Any:
    row = pixel // width
    return pixel + row * GUARD + (row // height + 1) * GUARD * (width + GUARD)


@formula
def dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@formula
def triple(values: Any, at: Any) -> Any:
    return values[at], values[at + 1], values[at + 2]


@formula
def put(out: Any, at: Any, colour: Any) -> None:
    out[at], out[at + 1], out[at + 2] = colour


@formula
def times(colour: Any, factor: Any) -> Any:
    return colour[0] * factor, colour[1] * factor, colour[2] * factor


@formula
def plus(colour: Any, other: Any, factor: Any) -> Any:
    red, green, blue = times(other, factor)
    return colour[0] + red, colour[1] + green, colour[2] + blue


@formula
def clamp(value: Any, least: Any, most: Any) -> Any:
    return least if value < least else most if value > most else value


@formula
def limited(colour: Any, most: Any) -> Any:
    red, green, blue = colour
    return clamp(red, -most, most), clamp(green, -most, most), clamp(blue, -most, most)


@formula
def normalised(sites: Any, pixel: Any) -> Any:
    """A reading and its response, scaled so that white reads 1, and the factor; 0 if missing."""
    response = triple(sites, SITE * pixel + 1)
    white = response[0] + response[1] + response[2]
    factor = ONE / white if white > ZERO else ZERO
    return sites[SITE * pixel] * factor, times(response, factor), factor


@formula
def site_moments(pixel: Any, moments: Any, sites: Any, height: Any, width: Any) -> None:
    reading, w, _ = normalised(sites, pixel)
    at = MOMENTS * guarded(pixel, height, width)
    put(moments, at, times(w, w[0]))
    put(moments, at + 3, (w[1] * w[1], w[1] * w[2], w[2] * w[2]))
    put(moments, at + 6, times(w, reading))


@formula
def binomial(index: Any, out: Any, values: Any, step: Any) -> None:
    """`out` starts three steps into the array that it belongs to."""
    out[index] = (
        float32(1 / 64) * (values[index] + values[index + 6 * step])
        + float32(6 / 64) * (values[index + step] + values[index + 5 * step])
        + float32(15 / 64) * (values[index + 2 * step] + values[index + 4 * step])
        + float32(20 / 64) * values[index + 3 * step]
    )


@formula
def best_colour(moments: Any, at: Any, prior: Any, pull: Any) -> Any:
    """The colour that fits a window's readings best, its chroma pulled towards that of `prior`."""
    rr, rg, rb = triple(moments, at)
    gg, gb, bb = triple(moments, at + 3)
    total = rr + gg + bb + TWO * (rg + rb + gb)
    if total < float32(1e-9):
        return prior
    red = moments[at + 6] - dot((rr, rg, rb), prior)
    green = moments[at + 7] - dot((rg, gg, gb), prior)
    blue = moments[at + 8] - dot((rb, gb, bb), prior)
    third = pull * total * THIRD
    rr, gg, bb = rr + TWO * third, gg + TWO * third, bb + TWO * third
    rg, rb, gb = rg - third, rb - third, gb - third
    # Elimination, since Cramer's rule cancels badly where a window lacks a colour.
    over_rr = ONE / rr
    rg_ratio, rb_ratio = rg * over_rr, rb * over_rr
    gb, green = gb - rg_ratio * rb, green - rg_ratio * red
    over_gg = ONE / (gg - rg_ratio * rg)
    gb_ratio = gb * over_gg
    blue = (blue - rb_ratio * red - gb_ratio * green) / (bb - rb_ratio * rb - gb_ratio * gb)
    green = green * over_gg - gb_ratio * blue
    red = red * over_rr - rg_ratio * green - rb_ratio * blue
    return prior[0] + red, prior[1] + green, prior[2] + blue


@formula
def first_guess(
    pixel: Any,
    guess: Any,
    features: Any,
    energy: Any,
    residuals: Any,
    sites: Any,
    narrow: Any,
    middling: Any,
    wide: Any,
    height: Any,
    width: Any,
) -> None:
    """Write the guess, its sigma, the first nine features, and the residual and its energy."""
    spot = guarded(pixel, height, width)
    coarse = best_colour(wide, MOMENTS * spot, (ZERO, ZERO, ZERO), float32(1e-5))
    medium = best_colour(middling, MOMENTS * spot, coarse, float32(0.002))
    fine = best_colour(narrow, MOMENTS * spot, medium, float32(0.004))
    reading, w, factor = normalised(sites, pixel)
    present = ONE if factor > ZERO else ZERO
    residual = reading - dot(w, fine)
    detail = times(plus(fine, medium, -ONE), present)
    shading = times(plus(medium, coarse, -ONE), present)
    put(features, FEATURES * pixel, limited(times(w, TWO * residual), LARGEST_FEATURE))
    put(features, FEATURES * pixel + 3, limited(times(detail, TWO), LARGEST_FEATURE))
    put(features, FEATURES * pixel + 6, limited(shading, LARGEST_FEATURE))
    residuals[spot] = residual
    energy[spot] = residual * residual + THIRD * dot(detail, detail)

    # A few dark readings do not prove that no photons fall here.
    signal = max(max(dot(w, fine), dot(w, medium)), ZERO)
    sigma, gain = sites[SITE * pixel + 4] * factor, sites[SITE * pixel + 5] * factor
    put(guess, GUESS * pixel, plus(fine, (residual, residual, residual), HALF))
    guess[GUESS * pixel + SIGMA] = math.sqrt(sigma * sigma + gain * signal)


@formula
def context(
    pixel: Any,
    guess: Any,
    features: Any,
    energy: Any,
    residuals: Any,
    sites: Any,
    height: Any,
    width: Any,
) -> None:
    """Write the features that tell of the filter, the colour, the noise and the neighbours.

    The first two are scaled by the spread of the detail, so all scale with the exposure. The last
    are products with the response, which a network would need many units to form.
    """
    _, w, factor = normalised(sites, pixel)
    spot, pitch = guarded(pixel, height, width), width + GUARD
    detail, sigma = energy[spot], guess[GUESS * pixel + SIGMA]
    spread = math.sqrt(detail + float32(0.25) * sigma * sigma)
    doubt = (TRUSTED_CONTRAST * sigma) * (TRUSTED_CONTRAST * sigma)
    guess[GUESS * pixel + SPREAD] = spread
    guess[GUESS * pixel + TRUST] = ONE - doubt / (doubt + detail + TINY)

    shown = min(spread, LARGEST_FEATURE) if factor > ZERO else ZERO
    colour = triple(guess, GUESS * pixel)
    base = HALF * math.sqrt(dot(colour, colour)) + float32(4) * spread + TINY
    put(features, FEATURES * pixel + 9, times(w, shown))
    for channel in range(3):
        value = guess[GUESS * pixel + channel]
        features[FEATURES * pixel + 12 + channel] = shown * (value / (abs(value) + base))
    features[FEATURES * pixel + 15] = min(sigma, LARGEST_FEATURE)

    above, beside, below = (
        triple(residuals, spot - pitch - 1),
        triple(residuals, spot - 1),
        triple(residuals, spot + pitch - 1),
    )
    corners = HALF * (above[0] + above[2] + below[0] + below[2])
    neighbours = beside[0] + beside[2], above[1] + below[1], corners
    across, down, corners = limited(neighbours, LARGEST_FEATURE)
    put(features, FEATURES * pixel + 16, times(w, across))
    put(features, FEATURES * pixel + 19, times(w, down))
    features[FEATURES * pixel + 22] = w[0] * corners
    features[FEATURES * pixel + 23] = w[2] * corners


@formula
def along_response(w: Any, amount: Any, guess: Any, pixel: Any) -> Any:
    """The multiple of `w` that changes a reading by the trusted share of `amount`."""
    return guess[GUESS * pixel + TRUST] * amount / (dot(w, w) + TINY)


@formula
def largest_change(guess: Any, pixel: Any) -> Any:
    """Zero where the readings are flat. It also keeps a bright light out of distant shadows."""
    spread, noise = guess[GUESS * pixel + SPREAD], HALF * guess[GUESS * pixel + SIGMA]
    return LARGEST_CHANGE * math.sqrt(max((spread - noise) * (spread + noise), ZERO))


@formula
def corrected(pixel: Any, rgb: Any, correction: Any, guess: Any, sites: Any) -> None:
    change = triple(correction, 3 * pixel)
    if not dot(change, change) < INFINITY:  # 16-bit activations overflowed
        change = (ZERO, ZERO, ZERO)
    change = limited(change, largest_change(guess, pixel))
    colour = plus(triple(guess, GUESS * pixel), change, ONE)
    reading, w, _ = normalised(sites, pixel)
    put(rgb, 3 * pixel, plus(colour, w, along_response(w, reading - dot(w, colour), guess, pixel)))


@formula
def error_weight(pixel: Any, guess: Any, tolerance: Any) -> Any:
    """One over the square of the error that is to be expected here, whatever the network does."""
    noise = float32(0.3) * guess[GUESS * pixel + SIGMA]
    detail = float32(0.05) * guess[GUESS * pixel + SPREAD]
    return THIRD / (noise * noise + detail * detail + tolerance[pixel] * tolerance[pixel])


@formula
def weighted_error(pixel: Any, out: Any, rgb: Any, truth: Any, guess: Any, tolerance: Any) -> None:
    error = plus(triple(rgb, 3 * pixel), triple(truth, 3 * pixel), -ONE)
    out[pixel] = dot(error, error) * error_weight(pixel, guess, tolerance)


@formula
def correction_gradient(
    pixel: Any,
    out: Any,
    correction: Any,
    rgb: Any,
    truth: Any,
    guess: Any,
    tolerance: Any,
    sites: Any,
    patch_errors: Any,
    patch_pixels: Any,
) -> None:
    """The gradient of the sum over the patches of `log(1 + mean(weighted_error)) / 2`."""
    count = float32(patch_pixels)
    total = count + patch_errors[pixel // patch_pixels]
    error = plus(triple(rgb, 3 * pixel), triple(truth, 3 * pixel), -ONE)
    gradient = times(error, error_weight(pixel, guess, tolerance) / total)
    _, w, _ = normalised(sites, pixel)
    put(out, 3 * pixel, plus(gradient, w, -along_response(w, dot(w, gradient), guess, pixel)))
    most = largest_change(guess, pixel)
    for channel in range(3):
        if not abs(correction[3 * pixel + channel]) < most:
            out[3 * pixel + channel] = ZERO
