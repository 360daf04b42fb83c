"""Simulating a sensor's readings of clean training patches, on the device.

Each patch has a *recipe*: a row of floats whose fields, named in capitals, `recipes` describes. It
says whether the patch is read as a mosaic, as grey, as colour or as merged frames, and with what
noise and gaps. `arrays` is an atlas of filter arrays, and `grains` one of correlated noise.
A field of several floats is read at its offset plus 0, 1, 2 and so on.
"""

import math
from typing import Any

from numpy import float32, int64

from lpdip.sensor import sites as site
from lpdip.sensor.triples import dot, store, triple
from lpdip.synthesis.atlas import Atlas
from lpdip.synthesis.patches import THIRD, place_of
from lpdip.synthesis.recipes import (
    ARRAY,
    ARRAY_WARP,
    CHANNELS,
    COLOUR_SIGMA,
    CORRELATION,
    DEAD,
    FRAME,
    GAIN,
    GRAIN,
    HOLE,
    KEY,
    MERGED,
    OVERLAP,
    RECIPE_SIZE,
    ROWS,
    SIGMA,
    TOLERANCE,
    UNTOLD,
)
from lpdip_kernels import Array, Kernels, Launch
from lpdip_kernels.elementwise.noise import normal, uniform
from lpdip_kernels.formulas import HALF, ONE, ZERO
from lpdip_kernels.jit import formula

FEW_ELECTRONS = float32(16)  # above this, shot noise is drawn as Gaussian
LARGEST_TURN = float32(0.08)  # in radians, between merged frames
DRAWS = 8  # indices of random numbers that a pixel has to itself


@formula
def _shot_noise(electrons: Any, seed: Any, key: Any, index: Any) -> Any:
    if electrons > FEW_ELECTRONS:
        return math.sqrt(electrons) * normal(seed, key, index)
    chance, count = math.exp(-electrons), ZERO
    left = uniform(seed, key, index) - chance
    while left > ZERO and chance > float32(1e-8):
        count += ONE
        chance *= electrons / count
        left -= chance
    return count - electrons


@formula
def _tiled(recipes: Any, at: Any, point: Any, extents: Any, image: Any) -> Any:
    """The pixel of an atlas that lies over a patch's `point`, when one of its images repeats."""
    start, height, width = triple(extents, 3 * int64(image))
    row = int64(dot(triple(recipes, at + ARRAY_WARP), point)) % height
    return start + row * width + int64(dot(triple(recipes, at + ARRAY_WARP + 3), point)) % width


@formula
def _coverage(frames: Any, point: Any, seed: Any, key: Any) -> Any:
    """How many red, green and blue readings fall in a pixel, of shifted and turned Bayer frames."""
    y, x, _ = point  # Adding 64 below keeps places positive, so that `int64` rounds them down.
    red = blue = ZERO
    for frame in range(int64(frames)):
        turn = LARGEST_TURN * (uniform(seed + 1, key, 3 * frame) - HALF)
        row = int64(float32(64) + float32(2) * uniform(seed + 1, key, 3 * frame + 1) + y + turn * x)
        column = int64(
            float32(64) + float32(2) * uniform(seed + 1, key, 3 * frame + 2) + x - turn * y
        )
        place = (row & 1) + (column & 1)
        red, blue = red + float32(place == 0), blue + float32(place == 2)
    return red, frames - red - blue, blue


@formula
def _is_in_hole(recipes: Any, at: Any, point: Any) -> Any:
    y, x, height = triple(recipes, at)
    width = recipes[at + 3]
    down, across = (point[0] - y) * width, (point[1] - x) * height
    return down * down + across * across < height * height * width * width


@formula
def tell_correlations(patch: Any, correlations: Any, recipes: Any) -> None:
    at = RECIPE_SIZE * patch
    correlations[2 * patch] = recipes[at + CORRELATION]
    is_grey = recipes[at + CHANNELS] == ONE
    correlations[2 * patch + 1] = ZERO if is_grey else recipes[at + CORRELATION + 1]


def bind_sense(
    kernels: Kernels,
    sites: Array,
    tolerance: Array,
    truth: Array,
    recipes: Array,
    arrays: Atlas,
    grains: Atlas,
    seed: int,
) -> Launch:
    """Read `truth` into `sites`, which is (batch, side, side, readings) records, and write the
    error that the loss is to tolerate at each pixel."""
    _, side, _, readings, _ = sites.shape
    return kernels.each(
        _sense,
        tolerance.size,
        sites,
        tolerance,
        truth,
        recipes,
        arrays.pixels,
        arrays.extents,
        grains.pixels,
        grains.extents,
        readings,
        side,
        seed,
    )


@formula
def _sense(
    pixel: Any,
    sites: Any,
    tolerance: Any,
    truth: Any,
    recipes: Any,
    arrays: Any,
    array_extents: Any,
    grains: Any,
    grain_extents: Any,
    readings: Any,
    side: Any,
    seed: Any,
) -> None:
    at, point = place_of(pixel, side)
    key, channels, frames = int64(recipes[at + KEY]), recipes[at + CHANNELS], recipes[at + MERGED]
    source = site.SITE * _tiled(recipes, at, point, array_extents, recipes[at + ARRAY])
    # The pixel may lie outside the frame, be dead, or be beyond the rim where all frames overlap.
    top, left, bottom = triple(recipes, at + FRAME)
    inside = top <= point[0] < bottom and left <= point[1] < recipes[at + FRAME + 3]
    alive = uniform(seed, key, DRAWS * pixel + 6) > recipes[at + DEAD]
    alive = alive and not _is_in_hole(recipes, at + HOLE, point)
    is_beyond = dot(triple(recipes, at + OVERLAP), point) > ZERO
    exposure = ONE - recipes[at + OVERLAP + 3] if is_beyond else ONE
    counts = _coverage(float32(math.ceil(exposure * frames)), point, seed, key)
    red, green, blue = triple(recipes, at + COLOUR_SIGMA)

    for channel in range(readings):
        # Write one record: zeros if nothing is read, or else a response, its noise and a reading.
        out = site.SITE * (readings * pixel + channel)
        if not (inside and alive and (channel == 0 or channels > ONE)) or (
            frames > ZERO and counts[channel] == ZERO
        ):
            for field in range(site.SITE):
                sites[out + field] = ZERO
            continue
        w = triple(arrays, source + site.RESPONSE)
        if channels == ONE:
            w = THIRD, THIRD, THIRD
        elif channels > ONE:
            w = float32(channel == 0), float32(channel == 1), float32(channel == 2)
        # The recipe's noise is that of a merged pixel with the average number of readings.
        scarcity = THIRD * frames / counts[channel] if frames > ZERO else ONE / exposure
        passed = w[0] * red, w[1] * green, w[2] * blue
        read = arrays[source + site.SIGMA] * recipes[at + SIGMA]
        sigma = math.sqrt(scarcity * (read * read + dot(passed, passed)))
        gain = arrays[source + site.GAIN] * dot(w, triple(recipes, at + GAIN))
        gain *= scarcity / max(w[0] + w[1] + w[2], site.TINY)
        signal, index = dot(w, triple(truth, 3 * pixel)), DRAWS * pixel + 2 * channel
        if recipes[at + GRAIN]:
            grain = grains[
                3 * _tiled(recipes, at, point, grain_extents, recipes[at + GRAIN]) + channel
            ]
            noise = grain * math.sqrt(sigma * sigma + gain * max(signal, ZERO))
        else:
            noise = sigma * normal(seed, key, index)
            if gain > ZERO and signal > ZERO:
                noise += gain * _shot_noise(signal / gain, seed, key, index + 1)
        if recipes[at + ROWS]:
            noise += sigma * recipes[at + ROWS] * normal(seed + 2, key, int64(point[0]))
        # The noise is stronger than the network is told, by the fraction `UNTOLD`.
        sites[out + site.READING] = signal + noise * (ONE + recipes[at + UNTOLD])
        store(sites, out + site.RESPONSE, w)
        sites[out + site.SIGMA], sites[out + site.GAIN] = sigma, gain
    site.set_weights(sites, site.SITE * readings * pixel, readings)
    # The loss ignores what is outside the frame, and forgives more where a reading is missing.
    leeway = float32(1e9) if not inside else ONE if alive else float32(3)
    tolerance[pixel] = leeway * recipes[at + TOLERANCE]
