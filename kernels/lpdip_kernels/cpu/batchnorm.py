"""Batch normalisation: statistics gathered as an image is written, and their gradients."""

import math
from typing import Any, NamedTuple

import numpy as np

from lpdip_kernels.contract import VARIANCE_FLOOR, Array, Launch, Norm
from lpdip_kernels.cpu.runtime import threads
from lpdip_kernels.cpu.runtime.compiler import native, routine
from lpdip_kernels.cpu.runtime.scratch import skewed
from lpdip_kernels.cpu.runtime.simd import STEP, load, splat, store, widen
from lpdip_kernels.cpu.runtime.tasks import pointer


class Totals(NamedTuple):
    """Two float64 sums for each channel, which every part keeps for itself."""

    wanted: bool
    sums: Any
    parts: int
    stride: int
    channels: int


class Statistics(NamedTuple):
    """A `Norm`'s arrays, as pointers."""

    gain: Any
    bias: Any
    mean: Any
    inverse_std: Any
    scale: Any
    shift: Any


class Correction(NamedTuple):
    """What the batch's statistics add to the gradient in x: `tilt * (x - mean) + offset`."""

    mean: Any
    tilt: Any
    offset: Any


def statistics(norm: Norm, channels: slice = slice(None)) -> Statistics:
    return Statistics(*(pointer(getattr(norm, name)[channels]) for name in Statistics._fields))


def totals(wanted: bool, parts: int, channels: int) -> Totals:
    stride = skewed(2 * channels + 1)
    return Totals(wanted, pointer(np.empty(parts * stride * wanted)), parts, stride, channels)


@routine
def clear(totals: Totals, part: int) -> None:
    for index in range(2 * totals.channels if totals.wanted else 0):
        totals.sums[part * totals.stride + index] = 0.0


@routine
def add(totals: Totals, part: int, channel: int, first: Any, second: Any) -> None:
    sums = totals.sums + part * totals.stride + channel
    store(sums, load(sums) + first)
    store(sums + totals.channels, load(sums + totals.channels) + second)


@routine
def _both(totals: Totals, channel: int) -> tuple[float, float]:
    first = second = 0.0
    for part in range(totals.parts):
        first += totals.sums[part * totals.stride + channel]
        second += totals.sums[part * totals.stride + totals.channels + channel]
    return first, second


@routine
def tally(totals: Totals, part: int, run: Any, pitch: int, count: int) -> None:
    """Add a run of pixels, and their squares, while they are still in the cache."""
    for c in range(0, totals.channels, STEP):
        # Measured from the first pixel, float32 squares keep the variance under a large mean.
        pivot = load(run + c)
        first = second = splat(0)
        for index in range(1, count):
            difference = load(run + index * pitch + c) - pivot
            first += difference
            second += difference * difference
        total = widen(first) + widen(pivot) * widen(splat(count))
        add(totals, part, c, total, widen(second) + widen(pivot) * (total + widen(first)))


@native
def _normalise(
    part: int, parts: int, totals: Totals, pixels: int, channels: int, norm: Statistics
) -> None:
    for c in range(channels):
        total, squares = _both(totals, c)
        mean = total / pixels
        inverse_std = 1 / math.sqrt(abs(squares / pixels - mean * mean) + VARIANCE_FLOOR)
        norm.mean[c], norm.inverse_std[c] = mean, inverse_std
        norm.scale[c] = norm.gain[c] * inverse_std
        norm.shift[c] = norm.bias[c] - mean * norm.scale[c]


def normalise(norm: Norm | None, totals: Totals, image: Array, channels: slice) -> list[Launch]:
    """Fill in some `channels` of `norm`, if there is one, from the `tally` of an image."""
    if norm is None:
        return []
    sizes = (math.prod(image.shape[:3]), norm.gain[channels].size)
    return [threads.spread(_normalise, 1, totals, *sizes, statistics(norm, channels))]


@native
def finish_bias_gradient(part: int, parts: int, totals: Totals, out: Any, channels: int) -> None:
    for c in range(channels):
        out[c] = _both(totals, c)[0]


@native
def finish_gradients(
    part: int,
    parts: int,
    gain_gradient: Any,
    bias_gradient: Any,
    correction: Correction,
    norm: Statistics,
    totals: Totals,
    pixels: int,
    channels: int,
) -> None:
    """From the sums of a gradient `g` and of `g * (x - mean)`, the gradients in gain and bias.

    The gradient in `x` is then `scale * g`, plus the `correction`.
    """
    for c in range(channels):
        total, moment = _both(totals, c)
        scale, inverse_std = norm.scale[c], norm.inverse_std[c]
        gain_gradient[c], bias_gradient[c] = moment * inverse_std, total
        correction.tilt[c] = -moment / pixels * scale * inverse_std * inverse_std
        correction.offset[c] = -total / pixels * scale
