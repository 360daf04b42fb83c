"""The last stage of a pass, which turns the network's output into a colour, and its adjoint.

`passes` launches these kernels, with one call for each pixel. `guess` holds the records that
`inputs` writes, and `sites` the readings, `records` to a pixel, as in `lpdip.sensor.sites`.

The network gives a correction to the first guess. Three steps follow, at each pixel:

1. The correction is clipped to a multiple of the local detail, so flat colour stays flat.
2. The corrected colour is projected towards the pixel's readings, as far as its consistency says.
   Without noise it then reproduces them exactly.
3. In a grey image, the three channels are averaged.
"""

import math
from typing import Any

from numpy import float32

from lpdip.methods.pretrained.guess import THIRD
from lpdip.methods.pretrained.inputs import (
    CONSISTENCY_OFFSET,
    DEVIATION_OFFSET,
    GUESS_SIZE,
    SCALE_OFFSET,
)
from lpdip.sensor.sites import SITE, TINY, WEIGHT, normalised
from lpdip.sensor.triples import dot, limited, plus, store, triple
from lpdip_kernels.formulas import HALF, INFINITY, ONE, ZERO
from lpdip_kernels.jit import formula

LARGEST_CORRECTION = float32(16)  # In units of the readings' local RMS detail, noise included.


@formula
def _correction_limit(guess: Any, pixel: int) -> Any:
    """Zero where the readings are flat. It also keeps a bright light out of distant shadows."""
    # The scale is the RMS detail and half the deviation in quadrature, so subtract the latter.
    scale = guess[GUESS_SIZE * pixel + SCALE_OFFSET]
    noise = HALF * guess[GUESS_SIZE * pixel + DEVIATION_OFFSET]
    return LARGEST_CORRECTION * math.sqrt(max((scale - noise) * (scale + noise), ZERO))


@formula
def projected(
    colour: Any, relaxation: Any, sites: Any, pixel: int, records: int, is_linear: bool
) -> Any:
    """One relaxed Kaczmarz step for each reading `y`: `colour += r w (y - wᵀ colour) / wᵀw`.

    `is_linear` takes every `y` as 0. That leaves the linear part of the step, which is its own
    adjoint as long as the pixel's responses `w` are orthogonal.
    """
    for at in range(SITE * records * pixel, SITE * records * (pixel + 1), SITE):
        reading, response, _ = normalised(sites, at)
        residual = (ZERO if is_linear else reading) - dot(response, colour)
        # A reading that is noisier than the pixel's others counts for less.
        step = relaxation * min(float32(records) * sites[at + WEIGHT], ONE)
        colour = plus(colour, response, step * residual / (dot(response, response) + TINY))
    return colour


@formula
def _averaged_if_grey(colour: Any, correlations: Any, image: int) -> Any:
    is_grey = correlations[2 * image + 1] == ZERO
    grey = THIRD * (colour[0] + colour[1] + colour[2])
    return (grey, grey, grey) if is_grey else colour


@formula
def apply_correction(
    pixel: int,
    rgb: Any,
    correction: Any,
    guess: Any,
    sites: Any,
    correlations: Any,
    records: int,
    image_pixels: int,
) -> None:
    """Write `rgb`, by the three steps above."""
    change = triple(correction, 3 * pixel)
    if not dot(change, change) < INFINITY:  # The network's 16-bit activations overflowed.
        change = (ZERO, ZERO, ZERO)
    change = limited(change, _correction_limit(guess, pixel))
    colour = plus(triple(guess, GUESS_SIZE * pixel), change, ONE)
    consistency = guess[GUESS_SIZE * pixel + CONSISTENCY_OFFSET]
    colour = projected(colour, consistency, sites, pixel, records, False)
    store(rgb, 3 * pixel, _averaged_if_grey(colour, correlations, pixel // image_pixels))


@formula
def correction_gradient(
    pixel: int,
    gradient: Any,
    correction: Any,
    guess: Any,
    sites: Any,
    correlations: Any,
    records: int,
    image_pixels: int,
) -> None:
    """Turn the `gradient` with respect to `rgb` into that with respect to `correction`, in place.

    These are the adjoints of the three steps, from the last to the first.
    """
    slope = _averaged_if_grey(triple(gradient, 3 * pixel), correlations, pixel // image_pixels)
    consistency = guess[GUESS_SIZE * pixel + CONSISTENCY_OFFSET]
    slope = projected(slope, consistency, sites, pixel, records, True)
    store(gradient, 3 * pixel, slope)
    limit = _correction_limit(guess, pixel)
    for at in range(3 * pixel, 3 * pixel + 3):
        if not abs(correction[at]) < limit:
            gradient[at] = ZERO
