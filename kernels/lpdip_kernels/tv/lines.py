"""Total variation in one dimension, solved directly by Johnson's dynamic programme (2013).

The least cost of the samples so far, as a function of the last one's value, has a piecewise linear
derivative. Its knots form a deque of (position, change of slope, change of offset), so clipping
it to ±c takes amortised constant time. The clipped ends limit each value, given the next.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float64

from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import larger, smaller
from lpdip_kernels.tv.contract import TVBatch
from lpdip_kernels.tv.formulas import is_running

HALOS_IN_A_SEGMENT = 16
HUGE = 1e300  # drives the flow to its limit at any jump, without a branch


class Lines(NamedTuple):
    """A batch of lines of `n` samples, cut into segments, with a slot of scratch a thread."""

    n: int
    segment: int
    longest: int  # segment, with its halos
    knots: Any  # (slots, 2 * longest, 3): the deque starts in the middle
    limits: Any  # (slots, longest, 2): each sample's least and greatest value
    u: Any
    dual: Any
    targets: Any
    source: Any
    weights: Any
    schedules: Any


class Stretch(NamedTuple):
    """The samples `range(start, stop)` of one segment and its halos."""

    start: int
    stop: int
    c: float
    target: int  # where sample 0 of the line is in `Lines.targets`
    limit: int  # and where its limits would be in `Lines.limits`


def segment_count(batch: TVBatch, segment: int) -> int:
    return len(batch.u) * -(-batch.shape[0] // segment)


def lines_of(xp: Any, batch: TVBatch, segment: int, slots: int) -> Lines:
    n = batch.shape[0]
    longest = min(n, segment + 2 * (segment // HALOS_IN_A_SEGMENT))
    knots = xp.empty((slots, 2 * longest, 3), np.float64)  # few of its pages are ever touched
    limits = xp.empty((slots, longest, 2), np.float64)
    inputs = batch.targets, batch.source, batch.weights, batch.schedules
    return Lines(n, segment, longest, knots, limits, batch.u, batch.dual, *inputs)


@formula
def solve_segment(index: int, slot: int, lines: Lines) -> None:
    problem, place = divmod(index, -(-lines.n // lines.segment))
    if is_running(lines.schedules, problem):
        first, halo = place * lines.segment, lines.segment // HALOS_IN_A_SEGMENT
        start, stop = max(first - halo, 0), min(first + lines.segment + halo, lines.n)
        c, target = float64(lines.weights[problem]), lines.source[problem] * lines.n
        span = Stretch(start, stop, c, target, 2 * (slot * lines.longest - start))
        _find_limits(lines, span, 3 * lines.longest * (2 * slot + 1))
        _apply_limits(lines, span, problem, first)


@formula
def _find_limits(lines: Lines, span: Stretch, left: int) -> None:
    """The forward pass. `left` and `right` index the knots at the deque's ends."""
    knots, c, right, edge = lines.knots, span.c, left - 3, 0.0
    for i in range(span.start, span.stop):
        sample = float64(lines.targets[span.target + i])
        floor = -c if i < span.stop - 1 else 0.0  # the last value is where the derivative is zero
        # Beyond its knots the derivative is `x − sample ∓ edge`. Walk in from either end,
        # dropping knots, to the pieces on which it crosses `floor` and c.
        slope, offset = 1.0, -sample - edge
        while left <= right and slope * knots[left] + offset < floor:
            slope, offset, left = slope + knots[left + 1], offset + knots[left + 2], left + 3
        top_slope, top_offset = 1.0, edge - sample
        while left <= right and top_slope * knots[right] + top_offset > c:
            top_slope, top_offset = top_slope - knots[right + 1], top_offset - knots[right + 2]
            right -= 3
        # The two crossings are the new end knots, beyond which it is flat.
        lowest, highest = (floor - offset) / slope, (c - top_offset) / top_slope
        left, right, edge = left - 3, right + 3, c
        knots[left], knots[left + 1], knots[left + 2] = lowest, slope, offset + c
        knots[right], knots[right + 1], knots[right + 2] = highest, -top_slope, c - top_offset
        lines.limits[span.limit + 2 * i], lines.limits[span.limit + 2 * i + 1] = lowest, highest


@formula
def _apply_limits(lines: Lines, span: Stretch, problem: int, first: int) -> None:
    """The backward pass, which writes u and φ for the segment that starts at `first`."""
    limits, c, last = lines.limits, span.c, span.stop - 1
    # c φ is the running sum of u − target. It is ±c at a jump, which keeps errors from piling up.
    value, flow, inverse = limits[span.limit + 2 * last], 0.0, 1.0 / c
    for i in range(last, first - 1, -1):
        if i < last:
            at = span.limit + 2 * i
            kept = smaller(larger(value, limits[at]), limits[at + 1])
            flow = smaller(larger(flow + HUGE * (value - kept), -c), c)
            value = kept
        if i < first + lines.segment:
            lines.u[problem * lines.n + i] = value
            lines.dual[problem * lines.n + i] = smaller(larger(flow * inverse, -1.0), 1.0)
        flow += float64(lines.targets[span.target + i]) - value
