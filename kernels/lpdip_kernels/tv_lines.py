"""Total variation in one dimension, solved directly by Johnson's dynamic programme (2013).

The least cost of the samples so far, as a function of the last one's value, has a piecewise linear
derivative. Its knots form a deque of (position, change of slope, change of offset), so clipping
it to ±c takes amortised constant time. The clipped ends limit each value, given the next.
"""

from typing import Any

import numpy as np
from numpy import float64

from lpdip_kernels.contract import Kernels
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import larger, smaller
from lpdip_kernels.tv_contract import TVBatch
from lpdip_kernels.tv_formulas import is_running

HALOS_IN_A_SEGMENT = 16
HUGE = 1e300  # drives the flow to its limit at any jump, without a branch


def segment_count(batch: TVBatch, segment: int) -> int:
    return len(batch.u) * -(-batch.shape[0] // segment)


def segment_arguments(
    kernels: Kernels, batch: TVBatch, segment: int, slots: int
) -> tuple[Any, ...]:
    """The `arguments` of the formulas below, with room for `slots` segments at a time."""
    n = batch.shape[0]
    room = min(n, segment + 2 * (segment // HALOS_IN_A_SEGMENT))
    knots = kernels.xp.empty((slots, 2 * room, 3), np.float64)  # few of its pages are ever touched
    limits = kernels.xp.empty((slots, room, 2), np.float64)
    inputs = batch.targets, batch.source, batch.weights, batch.rates
    return n, segment, room, knots, limits, batch.u, batch.dual, *inputs


@formula
def is_wanted(index: int, arguments: Any) -> bool:
    n, segment, rates = arguments[0], arguments[1], arguments[-1]
    return is_running(rates, index // -(-n // segment))


@formula
def line_of(index: int, slot: int, arguments: Any) -> Any:
    """A segment with its halos: its samples, its weight, and its room for limits and knots."""
    n, segment, room, knots, limits, _, _, targets, source, weights, _ = arguments
    problem, place = divmod(index, -(-n // segment))
    first, halo = place * segment, segment // HALOS_IN_A_SEGMENT
    start, stop = max(first - halo, 0), min(first + segment + halo, n)
    c, target, table = float64(weights[problem]), source[problem] * n, 2 * (slot * room - start)
    return targets, target, start, stop, c, limits, table, knots, 3 * room * (2 * slot + 1)


@formula
def limit_by_knots(line: Any) -> None:
    targets, target, start, stop, c, limits, table, knots, left = line
    right, edge = left - 3, 0.0
    for i in range(start, stop):
        sample, floor = float64(targets[target + i]), -c if i < stop - 1 else 0.0
        slope, offset = 1.0, -sample - edge
        while left <= right and slope * knots[left] + offset < floor:
            slope, offset, left = slope + knots[left + 1], offset + knots[left + 2], left + 3
        top_slope, top_offset = 1.0, edge - sample
        while left <= right and top_slope * knots[right] + top_offset > c:
            top_slope, top_offset = top_slope - knots[right + 1], top_offset - knots[right + 2]
            right -= 3
        lowest, highest = (floor - offset) / slope, (c - top_offset) / top_slope
        left, right, edge = left - 3, right + 3, c
        knots[left], knots[left + 1], knots[left + 2] = lowest, slope, offset + c
        knots[right], knots[right + 1], knots[right + 2] = highest, -top_slope, c - top_offset
        limits[table + 2 * i], limits[table + 2 * i + 1] = lowest, highest


@formula
def apply_limits(index: int, line: Any, arguments: Any) -> None:
    """Write u and φ, from the end backwards."""
    targets, target, _, stop, c, limits, table, _, _ = line
    n, segment, _, _, _, u, dual, _, _, _, _ = arguments
    problem, place = divmod(index, -(-n // segment))
    first = place * segment
    # c φ is the running sum of u − target. It is ±c at a jump, which keeps errors from piling up.
    value, flow, inverse = limits[table + 2 * (stop - 1)], 0.0, 1.0 / c
    for i in range(stop - 1, first - 1, -1):
        if i < stop - 1:
            kept = smaller(larger(value, limits[table + 2 * i]), limits[table + 2 * i + 1])
            flow = smaller(larger(flow + HUGE * (value - kept), -c), c)
            value = kept
        if i < first + segment:
            u[problem * n + i] = value
            dual[problem * n + i] = smaller(larger(flow * inverse, -1.0), 1.0)
        flow += float64(targets[target + i]) - value
