"""How the pre-trained network's output corrects the first guess, and the loss that trains it."""

import math
from typing import Any

from numpy import float32

from lpdip.methods.pretrained.guess import THIRD
from lpdip.methods.pretrained.inputs import DEVIATION, EXACTNESS, GUESS, SPREAD
from lpdip.sensor.sites import SHARE, SITE, TINY, normalised
from lpdip.sensor.triples import dot, limited, plus, store, times, triple
from lpdip_kernels.formulas import HALF, INFINITY, ONE, ZERO
from lpdip_kernels.jit import formula

LARGEST_CHANGE = float32(16)  # times the RMS of the readings' detail, their noise included


@formula
def held(colour: Any, pixel: int, exactness: Any, sites: Any, readings: int, target: Any) -> Any:
    """`colour`, moved by `exactness` towards explaining `target` times the pixel's readings.

    A `target` of 0 gives the linear part of the move, which is its own adjoint.
    """
    for at in range(SITE * readings * pixel, SITE * readings * (pixel + 1), SITE):
        reading, w, _ = normalised(sites, at)
        trust = exactness * min(float32(readings) * sites[at + SHARE], ONE)
        colour = plus(colour, w, trust * (target * reading - dot(w, colour)) / (dot(w, w) + TINY))
    return colour


@formula
def _greyed(colour: Any, image: int, correlations: Any) -> Any:
    """`colour`, without its chrominance if the image is grey."""
    grey = THIRD * (colour[0] + colour[1] + colour[2])
    return colour if correlations[2 * image + 1] else (grey, grey, grey)


@formula
def largest_change(guess: Any, pixel: int) -> Any:
    """Zero where the readings are flat. It also keeps a bright light out of distant shadows."""
    spread, noise = guess[GUESS * pixel + SPREAD], HALF * guess[GUESS * pixel + DEVIATION]
    return LARGEST_CHANGE * math.sqrt(max((spread - noise) * (spread + noise), ZERO))


@formula
def corrected(
    pixel: int,
    rgb: Any,
    correction: Any,
    guess: Any,
    sites: Any,
    correlations: Any,
    readings: int,
    image_pixels: int,
) -> None:
    change = triple(correction, 3 * pixel)
    if not dot(change, change) < INFINITY:  # 16-bit activations overflowed
        change = (ZERO, ZERO, ZERO)
    change = limited(change, largest_change(guess, pixel))
    colour = plus(triple(guess, GUESS * pixel), change, ONE)
    colour = held(colour, pixel, guess[GUESS * pixel + EXACTNESS], sites, readings, ONE)
    store(rgb, 3 * pixel, _greyed(colour, pixel // image_pixels, correlations))


@formula
def error_weight(pixel: int, guess: Any, tolerance: Any) -> Any:
    """One over the square of the error that is to be expected here, whatever the network does."""
    noise = float32(0.3) * guess[GUESS * pixel + DEVIATION]
    detail = float32(0.05) * guess[GUESS * pixel + SPREAD]
    return THIRD / (noise * noise + detail * detail + tolerance[pixel] * tolerance[pixel])


@formula
def weighted_error(pixel: int, out: Any, rgb: Any, truth: Any, guess: Any, tolerance: Any) -> None:
    error = plus(triple(rgb, 3 * pixel), triple(truth, 3 * pixel), -ONE)
    out[pixel] = dot(error, error) * error_weight(pixel, guess, tolerance)


@formula
def correction_gradient(
    pixel: int,
    out: Any,
    correction: Any,
    rgb: Any,
    truth: Any,
    guess: Any,
    tolerance: Any,
    patch_errors: Any,
    sites: Any,
    correlations: Any,
    readings: int,
    patch_pixels: int,
) -> None:
    """The gradient of the sum over the patches of `log(1 + mean(weighted_error)) / 2`."""
    count = float32(patch_pixels)
    total = count + patch_errors[pixel // patch_pixels]
    error = plus(triple(rgb, 3 * pixel), triple(truth, 3 * pixel), -ONE)
    gradient = times(error, error_weight(pixel, guess, tolerance) / total)
    gradient = _greyed(gradient, pixel // patch_pixels, correlations)
    gradient = held(gradient, pixel, guess[GUESS * pixel + EXACTNESS], sites, readings, ZERO)
    store(out, 3 * pixel, gradient)
    most = largest_change(guess, pixel)
    for channel in range(3):
        if not abs(correction[3 * pixel + channel]) < most:
            out[3 * pixel + channel] = ZERO
