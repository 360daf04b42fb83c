"""Hot pixels, which a network would spread: hidden from it, and put back afterwards.

Nothing is erased, so a star too sharp to tell from one keeps its reading.
"""

import math
from typing import Any

from numpy import float32

from lpdip_kernels.elementwise.guess import ONE, ZERO, dot, plus, put, times, triple
from lpdip_kernels.jit import formula

RADIUS = 2  # takes in the same colour on most arrays
CONTRAST = float32(8)  # over every neighbour; no lens makes a point so sharp
SIGMAS = float32(8)


@formula
def _white(responses: Any, pixel: Any) -> Any:
    return dot(triple(responses, 3 * pixel), (ONE, ONE, ONE))


@formula
def _stands_alone(pixel: Any, readings: Any, responses: Any, height: Any, width: Any) -> Any:
    row, own, seen = pixel // width, abs(readings[pixel]) / _white(responses, pixel), 0
    column = pixel - row * width
    for y in range(max(row - RADIUS, 0), min(row + RADIUS + 1, height)):
        for x in range(max(column - RADIUS, 0), min(column + RADIUS + 1, width)):
            other = y * width + x
            white = _white(responses, other)
            if other != pixel and white > ZERO:
                if CONTRAST * abs(readings[other]) >= own * white:
                    return False
                seen += 1
    return seen >= (RADIUS + 1) ** 2 - 1  # as many as a corner has


@formula
def hide_hot(
    pixel: Any,
    shown: Any,
    readings: Any,
    responses: Any,
    sigma: Any,
    gain: Any,
    height: Any,
    width: Any,
) -> None:
    """Copy `responses` into `shown`, with zeros for hot pixels."""
    size = abs(readings[pixel])
    noise = math.sqrt(sigma[pixel] * sigma[pixel] + gain[pixel] * size / CONTRAST)
    is_hot = size > SIGMAS * noise and _stands_alone(pixel, readings, responses, height, width)
    put(shown, 3 * pixel, times(triple(responses, 3 * pixel), ZERO if is_hot else ONE))


@formula
def show_hot(pixel: Any, rgb: Any, shown: Any, readings: Any, responses: Any) -> None:
    """Make each hidden pixel of `rgb` agree with its reading."""
    if _white(shown, pixel) != _white(responses, pixel):
        w, colour = triple(responses, 3 * pixel), triple(rgb, 3 * pixel)
        put(rgb, 3 * pixel, plus(colour, w, (readings[pixel] - dot(w, colour)) / dot(w, w)))
