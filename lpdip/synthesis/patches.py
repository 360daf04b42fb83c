"""Training patches, rendered as a table of recipes says.

A scene is two layers, each a warped and recoloured photograph, mixed through the product of two
square waves. That makes edges, discs, fences, zone plates, grids and points of light.
A field of faint sources may lie over it.
"""

import math
from typing import Any

from numpy import float32, int64

from lpdip.sensor.triples import clamp, dot, plus, store, triple
from lpdip.synthesis.atlas import Atlas
from lpdip.synthesis.recipes import (
    BLACK,
    BLUR,
    CHANNELS,
    COLOUR,
    DUTY,
    GAINS,
    GAMMA,
    KEY,
    LAYER_SIZE,
    LAYERS,
    LIMITS,
    PHASE,
    PHOTOGRAPH,
    RECIPE_SIZE,
    SOFTNESS,
    SOURCES,
    TAIL,
    WARP,
    WAVE_SIZE,
    WAVES,
)
from lpdip.synthesis.sources import light_of_sources
from lpdip_kernels import Array, Kernels, Launch
from lpdip_kernels.formulas import HALF, ONE, ZERO
from lpdip_kernels.jit import formula

TWO, THIRD = float32(2), float32(1 / 3)
# An error on a source has this much extra weight in the loss. With equal weights, the least
# squared error comes from spreading a doubtful source's flux over the background.
SOURCE_EMPHASIS = float32(1.5)


@formula
def place_of(pixel: Any, side: Any) -> Any:
    """Where a pixel's recipe starts, and its (y, x, 1)."""
    row = pixel // side
    patch = row // side
    return RECIPE_SIZE * patch, (float32(row - patch * side), float32(pixel - row * side), ONE)


@formula
def _mirrored(index: Any, length: Any) -> Any:
    index = abs(index)
    return max(min(index, 2 * (length - 1) - index), 0)


@formula
def _taps(distance: Any) -> Any:
    """The weights of a Catmull-Rom spline and of a tent, both two pixels in radius."""
    d = abs(distance)
    near = ONE + d * d * (float32(1.5) * d - float32(2.5))
    far = HALF * (ONE - d) * (TWO - d) * (TWO - d)
    return near if d < ONE else far, float32(0.25) * (TWO - d)


@formula
def _toned(recipes: Any, at: Any, channel: Any, colour: Any) -> Any:
    row = at + COLOUR + 4 * channel
    value = dot(triple(recipes, row), colour) + recipes[row + 3]
    value = clamp(value, recipes[at + LIMITS], recipes[at + LIMITS + 1])
    if recipes[at + GAMMA] != ONE and value > ZERO:
        value = math.exp(recipes[at + GAMMA] * math.log(value))
    return min(value * recipes[at + GAINS + channel], recipes[at + LIMITS + 1])


@formula
def _layer(recipes: Any, at: Any, point: Any, pixels: Any, extents: Any) -> Any:
    start, height, width = triple(extents, 3 * int64(recipes[at + PHOTOGRAPH]))
    y, x = dot(triple(recipes, at + WARP), point), dot(triple(recipes, at + WARP + 3), point)
    top, left = int64(math.floor(y)) - 1, int64(math.floor(x)) - 1
    sharp = soft = (ZERO, ZERO, ZERO)
    for row in range(top, top + 4):
        row_sharp, row_soft = _taps(float32(row) - y)
        for column in range(left, left + 4):
            column_sharp, column_soft = _taps(float32(column) - x)
            source = start + _mirrored(row, height) * width + _mirrored(column, width)
            red, green, blue = triple(pixels, 3 * source)
            colour = float32(red), float32(green), float32(blue)
            sharp = plus(sharp, colour, row_sharp * column_sharp)
            soft = plus(soft, colour, row_soft * column_soft)
    change = plus(soft, sharp, -ONE)
    grey = THIRD * (change[0] + change[1] + change[2])
    colour = plus(sharp, change, recipes[at + BLUR + 1])
    colour = plus(colour, (grey, grey, grey), recipes[at + BLUR] - recipes[at + BLUR + 1])
    return (
        _toned(recipes, at, 0, colour),
        _toned(recipes, at, 1, colour),
        _toned(recipes, at, 2, colour),
    )


@formula
def _time_on(phase: Any, duty: Any) -> Any:
    """The integral of a square wave."""
    turns = float32(math.floor(phase))
    return turns * duty + min(phase - turns, duty)


@formula
def _wave(recipes: Any, at: Any, point: Any) -> Any:
    """A square wave, averaged across a pixel."""
    duty = recipes[at + DUTY]
    if duty <= ZERO or duty >= ONE:
        return duty
    y, x, _ = point
    linear, (yy, xy, xx) = triple(recipes, at + PHASE), triple(recipes, at + PHASE + 3)
    phase = dot(linear, point) + yy * y * y + xy * x * y + xx * x * x
    phase -= float32(math.floor(phase))
    down, across = linear[0] + TWO * yy * y + xy * x, linear[1] + xy * y + TWO * xx * x
    span = recipes[at + SOFTNESS] * math.sqrt(down * down + across * across) + float32(1e-3)
    if recipes[at + TAIL] > ZERO:
        distance = (phase - HALF) / span
        return math.exp(-recipes[at + TAIL] * math.log(ONE + distance * distance))
    if HALF * span < phase < duty - HALF * span:
        return ONE  # exactly, or rounding would leak a bright layer into a dark one
    return (_time_on(phase + HALF * span, duty) - _time_on(phase - HALF * span, duty)) / span


def bind_render(
    kernels: Kernels, truth: Array, emphasis: Array, recipes: Array, photographs: Atlas, seed: int
) -> Launch:
    """Write the true colours of square patches, and each pixel's weight in the loss."""
    pixels, extents, side = photographs.pixels, photographs.extents, truth.shape[1]
    return kernels.each(
        _render, emphasis.size, truth, emphasis, recipes, pixels, extents, side, seed
    )


@formula
def _render(
    pixel: int,
    truth: Any,
    emphasis: Any,
    recipes: Any,
    pixels: Any,
    extents: Any,
    side: int,
    seed: int,
) -> None:
    at, point = place_of(pixel, side)
    cover = ONE
    for wave in range(2):
        cover *= _wave(recipes, at + WAVES + wave * WAVE_SIZE, point)
    light, nearness = light_of_sources(recipes, at + SOURCES, point, seed, int64(recipes[at + KEY]))
    emphasis[pixel] = ONE + SOURCE_EMPHASIS * nearness
    colour = plus(triple(recipes, at + BLACK), light, ONE)
    for layer in range(2):
        opacity = cover if layer else ONE - cover
        if opacity > ZERO:
            where = at + LAYERS + layer * LAYER_SIZE
            colour = plus(colour, _layer(recipes, where, point, pixels, extents), opacity)
    grey = float32(0.3) * colour[0] + float32(0.55) * colour[1] + float32(0.15) * colour[2]
    store(truth, 3 * pixel, (grey, grey, grey) if recipes[at + CHANNELS] == ONE else colour)
