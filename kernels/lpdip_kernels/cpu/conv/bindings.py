"""Binding a convolution and its two gradients to their kernels.

Threads share either the tiles or, where the weights outweigh the image, the output channels. Each
then runs a narrower convolution of its own, and no transformed weight passes between cores.
"""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from lpdip_kernels.contract import Array, Launch, Norm, Operand, Pair, padded
from lpdip_kernels.cpu import batchnorm, rows
from lpdip_kernels.cpu.conv import blocks, panels
from lpdip_kernels.cpu.conv.blocks import Mixing, Workspace
from lpdip_kernels.cpu.conv.panels import Panels
from lpdip_kernels.cpu.conv.plans import BlockPlan, Convolution, channel_shares, plan, row_sums
from lpdip_kernels.cpu.conv.transforms import NO_MATRIX
from lpdip_kernels.cpu.runtime import threads
from lpdip_kernels.cpu.runtime.scratch import COMMON, Scratch, aligned_array
from lpdip_kernels.cpu.runtime.tasks import pointer
from lpdip_kernels.windows import Window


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
    setup: list[Launch] = []
    source = rows.source(dataclasses.replace(x, values=values), setup, window.stencil().edge)

    def bind(tiling: BlockPlan, thread: int, own: slice) -> list[Launch]:
        target = rows.target(out[..., own], None if addend is None else addend[..., own])
        totals = batchnorm.totals(norm is not None, tiling.parts, target.channels)
        launches = _convolve(scratch, tiling, thread, target, source, weights[..., own], totals)
        return launches + batchnorm.normalise(norm, totals, out, own)

    convolution = Convolution(window, "forward", out.shape[:3], *weights.shape[2:])
    return threads.graph([*setup, *_shared(convolution, bind)])


def conv_pair(scratch: Scratch, out: Array, x: Operand, pair: Pair, addend: Array | None) -> Launch:
    """Threads share the tiles, since the second convolution needs every channel of the first."""
    weights, window, slope, mixing = pair
    setup: list[Launch] = []
    source, target = rows.source(x, setup, window.stencil().edge), rows.target(out, addend)
    (inputs, width), wide = weights.shape[2:], target.channels
    convolution = Convolution(window, "forward", out.shape[:3], inputs, width, paired=True)
    tiling = plan(convolution, threads.count())
    values = pointer(aligned_array((wide**2,), np.float32))
    packed = Panels(values, 1, 1, NO_MATRIX, width, width, wide, wide, 0)
    side = tiling.layout.outputs
    after = Mixing(np.float32(slope), packed, row_sums(side, side.span))
    totals = batchnorm.totals(False, tiling.parts, target.channels)
    setup.append(threads.spread(panels.pack, 1, packed, panels.weights(mixing)))
    launches = _convolve(scratch, tiling, 0, target, source, weights, totals, after)
    return threads.graph([*setup, *launches])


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
    source, weights = rows.source(Operand(gradient), []), weights.swapaxes(2, 3)
    (batch, height, width, _), edge = out.shape, window.stencil().edge
    perimeter = 2 * (height + width + 2)
    if edge != "zero":
        # A stride of two never reads past an even length.
        height, width = (n + (n % 2 if window.resample == "down" else 1) for n in (height, width))

    def bind(tiling: BlockPlan, thread: int, own: slice) -> list[Launch]:
        ring = (
            np.empty((batch, perimeter, own.stop - own.start), np.float32)
            if convolution.ring
            else None
        )
        target = rows.target(out[..., own], None if addend is None else addend[..., own], ring)
        totals = batchnorm.totals(False, tiling.parts, target.channels)
        launches = _convolve(scratch, tiling, thread, target, source, weights[..., own], totals)
        if convolution.ring:
            folding = (target, batch, rows.INSETS[edge], height - 1, width - 1)
            launches.append(threads.spread(blocks.fold_ring, min(batch, tiling.parts), *folding))
        return launches

    convolution = Convolution(window, "input gradient", (batch, height, width), *weights.shape[2:])
    return threads.graph(_shared(convolution, bind))


def weight_gradient(
    scratch: Scratch, out: Array, x: Operand, gradient: Array, window: Window
) -> Launch:
    """Each part sums its own tiles into its own panels, and these are added in order."""
    values, gradient = _as_one_row(window, x.values, gradient)
    setup: list[Launch] = []
    source = rows.source(dataclasses.replace(x, values=values), setup, window.stencil().edge)

    def bind(tiling: BlockPlan, thread: int, own: slice) -> list[Launch]:
        images = source, rows.source(Operand(gradient[..., own]), setup)
        sums, workspace = _allot(scratch, tiling, thread, out[..., own], common_panels=False)
        result = panels.weights(out[..., own])
        return [
            threads.spread(blocks.correlate, tiling.parts, sums, *images, tiling.layout, workspace),
            threads.spread(
                panels.unpack, tiling.packers, result, sums, tiling.parts, workspace.stride
            ),
        ]

    convolution = Convolution(window, "weight gradient", gradient.shape[:3], *out.shape[2:])
    return threads.graph([*setup, *_shared(convolution, bind)])


def _shared(
    convolution: Convolution, bind: Callable[[BlockPlan, int, slice], list[Launch]]
) -> list[Launch]:
    """The launches of `bind(plan, first thread, output channels)`, for all of the channels."""
    shares = channel_shares(convolution, threads.count())
    if len(shares) == 1:
        return bind(plan(convolution, threads.count()), 0, shares[0])
    narrower = [
        convolution._replace(outputs=min(own.stop, convolution.outputs) - own.start)
        for own in shares
    ]
    return [
        threads.side_by_side([bind(plan(narrower[i], 1), i, own) for i, own in enumerate(shares)])
    ]


def _convolve(
    scratch: Scratch,
    tiling: BlockPlan,
    thread: int,
    out: rows.Target,
    x: rows.Input,
    weights: Array,
    totals: batchnorm.Totals,
    mixing: Mixing | None = None,
) -> list[Launch]:
    packed, workspace = _allot(scratch, tiling, thread, weights, common_panels=tiling.parts > 1)
    # An idle `Mixing` in place of None lets one compiled kernel serve both.
    mixing = mixing or Mixing(np.float32(1), packed, tiling.layout.sums._replace(size=0))
    arguments = out, x, packed, mixing, totals, tiling.layout, workspace
    return [
        threads.spread(panels.pack, tiling.packers, packed, panels.weights(weights)),
        threads.spread(blocks.convolve, tiling.parts, *arguments),
    ]


def _allot(
    scratch: Scratch, tiling: BlockPlan, thread: int, weights: Array, common_panels: bool
) -> tuple[Panels, Workspace]:
    sides = (tiling.layout.inputs, tiling.layout.outputs)
    sizes = [tiling.lead + sides[0].points ** 2 * sides[0].slot]
    sizes.append(max(max(side.points, side.span) * side.strip for side in sides))
    floats = tiling.weight_points**2 * tiling.weight_slot
    slots, *rest = scratch.take(thread, *sizes, floats)
    inputs, outputs, strip, packed = map(pointer, (slots[tiling.lead :], slots, *rest))
    if common_panels:
        packed = pointer(*scratch.take(COMMON, floats))
    size, _, depth, columns = weights.shape
    transform = (tiling.weight_points, tiling.weight_matrix)
    extent = (depth, columns, padded(depth), padded(columns), tiling.weight_slot)
    return Panels(packed, size, *transform, *extent), Workspace(
        inputs, outputs, strip, scratch.stride
    )


def _as_one_row(window: Window, *images: Array) -> list[Array]:
    """A window of one pixel has no use for rows, which would only cut its runs short."""
    if (window.size, window.resample) != (1, "same"):
        return list(images)
    pixels = math.prod(images[0].shape[:3])
    return [None if image is None else image.reshape(1, 1, pixels, -1) for image in images]
