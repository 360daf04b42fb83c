"""Binding a convolution and its two gradients to their kernels."""

import dataclasses
import math

import numpy as np

from lpdip_kernels.contract import Array, Launch, Norm, Operand, padded
from lpdip_kernels.cpu import batchnorm, blocks, panels, rows, threads
from lpdip_kernels.cpu.blocks import Room
from lpdip_kernels.cpu.panels import Panels
from lpdip_kernels.cpu.plans import Plan, plan
from lpdip_kernels.cpu.scratch import Scratch, skewed
from lpdip_kernels.cpu.tasks import pointer
from lpdip_kernels.windows import Window

WEIGHTS_WORTH_A_THREAD = 4096


def conv(
    scratch: Scratch,
    out: Array,
    x: Operand,
    weights: Array,
    window: Window,
    addend: Array | None,
    norm: Norm | None,
) -> Launch:
    out, values, addend = _as_one_row(window, out, x.values, addend)
    launches: list[Launch] = []
    source = rows.source(dataclasses.replace(x, values=values), launches, window.stencil().edge)
    tiling = plan(window, "forward", out.shape[:3], weights.shape[2:])
    totals = batchnorm.totals(norm is not None, tiling.parts, out.shape[-1])
    launches += _convolve(scratch, tiling, rows.target(out, addend), source, weights, totals, False)
    return threads.graph([*launches, *batchnorm.normalise(norm, totals, out)])


def input_gradient(
    scratch: Scratch,
    out: Array,
    gradient: Array,
    weights: Array,
    window: Window,
    addend: Array | None,
) -> Launch:
    """Unless the edge is zero, the gradient is found in a ring around `out` too, and folded in."""
    out, gradient, addend = _as_one_row(window, out, gradient, addend)
    batch, height, width, channels = out.shape
    edge = window.stencil().edge
    ring = None
    if edge != "zero":
        ring = np.empty((batch, 2 * (height + width + 2), channels), np.float32)
        # A stride of two never reads past an even length.
        height, width = (n + (n % 2 if window.resample == "down" else 1) for n in (height, width))
    tiling = plan(
        window, "input gradient", (batch, height, width), weights.shape[:1:-1], ring is not None
    )
    launches: list[Launch] = []
    images = (rows.target(out, addend, ring), rows.source(Operand(gradient), launches))
    totals = batchnorm.totals(False, tiling.parts, channels)
    launches += _convolve(scratch, tiling, *images, weights, totals, True)
    if ring is not None:
        folding = (images[0], batch, rows.INSETS[edge], height - 1, width - 1)
        launches.append(threads.spread(blocks.fold_ring, min(batch, tiling.parts), *folding))
    return threads.graph(launches)


def weight_gradient(
    scratch: Scratch, out: Array, x: Operand, gradient: Array, window: Window
) -> Launch:
    """Each part sums its own tiles into its own panels, and these are added in order."""
    values, gradient = _as_one_row(window, x.values, gradient)
    launches: list[Launch] = []
    images = (
        rows.source(dataclasses.replace(x, values=values), launches, window.stencil().edge),
        rows.source(Operand(gradient), launches),
    )
    tiling = plan(window, "weight gradient", gradient.shape[:3], out.shape[2:])
    sums, room = _allot(scratch, tiling, out.shape, panels_for_each_part=True)
    launches += [
        threads.spread(blocks.correlate, tiling.parts, sums, *images, *tiling[1:5], room),
        threads.spread(panels.unpack, _parts(sums), pointer(out), sums, tiling.parts, room.stride),
    ]
    return threads.graph(launches)


def _convolve(
    scratch: Scratch,
    tiling: Plan,
    out: rows.Target,
    x: rows.Source,
    weights: Array,
    totals: batchnorm.Totals,
    adjoint: bool,
) -> list[Launch]:
    shape = weights.swapaxes(2, 3).shape if adjoint else weights.shape
    packed, room = _allot(scratch, tiling, shape, panels_for_each_part=False)
    return [
        threads.spread(panels.pack, _parts(packed), packed, pointer(weights), adjoint),
        threads.spread(blocks.convolve, tiling.parts, out, x, packed, totals, *tiling[1:5], room),
    ]


def _allot(
    scratch: Scratch, tiling: Plan, weights_shape: tuple[int, ...], panels_for_each_part: bool
) -> tuple[Panels, Room]:
    sides = (tiling.inputs, tiling.outputs)
    sizes = [tiling.weight_points**2 * tiling.weight_slot]
    sizes += [side.points**2 * side.slot for side in sides]
    sizes.append(max(max(side.points, side.span) * side.strip for side in sides))
    stride = sum(map(skewed, sizes if panels_for_each_part else sizes[1:]))
    arrays = scratch.take(*sizes, (tiling.parts - 1) * stride)
    weights, inputs, outputs, strip = map(pointer, arrays[:4])
    size, _, depth, columns = weights_shape
    transform = (tiling.weight_points, tiling.weight_matrix)
    extent = (depth, columns, padded(depth), padded(columns), tiling.weight_slot)
    return Panels(weights, size, *transform, *extent), Room(inputs, outputs, strip, stride)


def _parts(weights: Panels) -> int:
    return threads.parts_for(weights.points**2 * weights.slot, WEIGHTS_WORTH_A_THREAD)


def _as_one_row(window: Window, *images: Array) -> list[Array]:
    """A window of one pixel has no use for rows, which would only cut its runs short."""
    if (window.size, window.resample) != (1, "same"):
        return list(images)
    pixels = math.prod(images[0].shape[:3])
    return [None if image is None else image.reshape(1, 1, pixels, -1) for image in images]
