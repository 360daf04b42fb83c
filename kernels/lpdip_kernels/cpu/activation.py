"""The kernels that treat each pixel alone: loading, combining, and an operand's gradient."""

import math
from typing import Any

import numpy as np

from lpdip_kernels.contract import Array, Launch, Norm, Operand
from lpdip_kernels.cpu import batchnorm, rows
from lpdip_kernels.cpu.batchnorm import Correction, Totals, add, clear, tally
from lpdip_kernels.cpu.rows import Input, Target, pixel_at, read, write
from lpdip_kernels.cpu.runtime import simd, threads
from lpdip_kernels.cpu.runtime.compiler import native
from lpdip_kernels.cpu.runtime.scratch import Scratch
from lpdip_kernels.cpu.runtime.simd import STEP, prefetch, splat, store, widen
from lpdip_kernels.cpu.runtime.tasks import pointer
from lpdip_kernels.formulas import leaky_relu_derivative

FLOATS_WORTH_A_THREAD = 8192
RUN_FLOATS = 2048  # a few runs of pixels fit in the first-level cache


def _run_length(channels: int) -> int:
    return max(RUN_FLOATS // channels, 1)


@native
def _load(
    part: int, parts: int, out: Target, values: Any, shape: tuple[int, ...], factor: Any
) -> None:
    batch, height, width, channels = shape
    scale = factor[0]
    for line in range(batch * out.height * part // parts, batch * out.height * (part + 1) // parts):
        n, y = line // out.height, line % out.height
        row = out.values + line * out.width * out.channels
        given = values + (n * height + y) * width * channels
        filled = width if y < height else 0
        if channels == out.channels:
            for index in range(filled * channels):
                row[index] = scale * given[index]
        else:
            for x in range(filled):
                store(row + ((x + 1) * out.channels - STEP), splat(0))
                for c in range(channels):
                    row[x * out.channels + c] = scale * given[x * channels + c]
        for index in range(filled * out.channels, out.width * out.channels):
            row[index] = 0


def load(out: Array, values: Array, factor: Array | None = None) -> Launch:
    scale = pointer(np.ones(1, np.float32) if factor is None else factor)
    parts = threads.parts_for(out.size, FLOATS_WORTH_A_THREAD)
    return threads.spread(_load, parts, rows.target(out), pointer(values), values.shape, scale)


@native
def _combine(
    part: int,
    parts: int,
    out: Target,
    x: Input,
    totals: Totals,
    batch: int,
    run: int,
    scratch: Any,
    stride: int,
) -> None:
    channels = out.channels
    copy = scratch + part * stride
    other = copy + run * channels
    # Upsampling writes each pixel to `repeat`² places, and its adjoint sums `block`² of them.
    repeat, block = max(out.height // x.height, 1), max(x.height // out.height, 1)
    runs = -(-out.width // (run * repeat))
    count = batch * out.height * runs
    clear(totals, part)
    for index in range(count * part // parts, count * (part + 1) // parts):
        n, y = index // runs // out.height, index // runs % out.height
        first = index % runs * run
        pixels = min(run, out.width // repeat - first)
        for corner in range(block * block):
            into = other if corner else copy
            i, j = y * block // repeat + corner // 2, first * block + corner % 2
            read(into, channels, x, n, i, j, block, pixels)
            for place in range(0, pixels * channels if corner else 0, STEP):
                store(copy + place, simd.load(copy + place) + simd.load(other + place))
        for phase in range(repeat):
            write(out, n, y, first * repeat + phase, repeat, pixels, copy, channels)
        if totals.wanted:
            tally(totals, part, pixel_at(out, n, y, first * repeat), out.pitch, pixels * repeat)


def combine(
    scratch: Scratch, out: Array, x: Operand, addend: Array | None, norm: Norm | None
) -> Launch:
    channels, setup = out.shape[-1], list[Launch]()
    parts = threads.parts_for(out.size, FLOATS_WORTH_A_THREAD)
    totals = batchnorm.totals(norm is not None, parts, channels)
    run = _run_length(channels)
    workspace = pointer(*scratch.take(0, 2 * run * channels)), scratch.stride
    images = (rows.target(out, addend), rows.source(x, setup))
    main = threads.spread(_combine, parts, *images, totals, len(out), run, *workspace)
    return threads.graph([*setup, main, *batchnorm.normalise(norm, totals, out, slice(None))])


@native
def _operand_gradient(
    part: int,
    parts: int,
    out: Target,
    gradient: Any,
    x: Input,
    correction: Correction,
    pixels: int,
    run: int,
    totals: Totals,
    writes: bool,
) -> None:
    """Gather the sums that `batchnorm.finish_gradients` needs, or write the result, or both."""
    channels, slope = x.channels, splat(x.slope)
    end = pixels * (part + 1) // parts
    clear(totals, part)
    for first in range(pixels * part // parts, end, run):
        # Eight channels at a time through a run of pixels, so that their sums stay in registers.
        for c in range(0, channels, STEP):
            scale, shift = simd.load(x.scale + c), simd.load(x.shift + c)
            mean, tilt = simd.load(correction.mean + c), simd.load(correction.tilt + c)
            offset = simd.load(correction.offset + c)
            total = moment = splat(0)
            ahead = (first + run) * channels + c * run
            for index in range(min(run, end - first)):
                # This order defeats the hardware's prefetcher, so fetch the next run in order.
                prefetch(x.values + ahead + index * STEP, STEP)
                prefetch(gradient + ahead + index * STEP, STEP)
                place = (first + index) * channels + c
                value, outer = simd.load(x.values + place), simd.load(gradient + place)
                inner = outer * leaky_relu_derivative(value * scale + shift, slope)
                total += inner
                moment += inner * (value - mean)
                if writes:
                    result = scale * inner + (tilt * (value - mean) + offset)
                    if out.has_addend:
                        result += simd.load(out.addend + place)
                    store(out.values + place, result)
            if totals.wanted:
                add(totals, part, c, widen(total), widen(moment))


def operand_gradient(
    out: Array,
    gradient: Array,
    x: Operand,
    addend: Array | None = None,
    norm: Norm | None = None,
    gain_gradient: Array | None = None,
    bias_gradient: Array | None = None,
) -> Launch:
    pixels, channels, launches = math.prod(out.shape[:3]), out.shape[-1], list[Launch]()
    parts = threads.parts_for(out.size, FLOATS_WORTH_A_THREAD)
    totals = batchnorm.totals(norm is not None or bias_gradient is not None, parts, channels)
    mean = rows.whole_vectors(norm.mean if norm else None, channels, 0, launches)
    correction = Correction(mean, *map(pointer, np.zeros((2, channels), np.float32)))
    images = (rows.target(out, addend), pointer(gradient), rows.source(x, launches))
    shared = (*images, correction, pixels, _run_length(channels))

    # Through a norm it takes two passes, as the result needs sums over every pixel.
    launches.append(threads.spread(_operand_gradient, parts, *shared, totals, norm is None))
    if norm:
        wanted = (gain_gradient, bias_gradient)
        results = [pointer(np.empty_like(norm.gain) if each is None else each) for each in wanted]
        given = batchnorm.statistics(norm), totals, pixels, norm.gain.size
        launches += [
            threads.spread(batchnorm.finish_gradients, 1, *results, correction, *given),
            threads.spread(_operand_gradient, parts, *shared, totals._replace(wanted=False), True),
        ]
    elif bias_gradient is not None:
        result = (pointer(bias_gradient), bias_gradient.size)
        launches.append(threads.spread(batchnorm.finish_bias_gradient, 1, totals, *result))
    return threads.graph(launches)
