"""Total variation in one dimension, solved directly.

Two methods find limits for each value, given the next, and one pass backwards applies them. The
taut string is several times quicker on noisy signals, but reads a smooth one again and again.
Johnson's dynamic programme (2013) then takes over, in linear time.
"""

import math
from typing import Any

import numpy as np
from numpy import float64

from lpdip_kernels.contract import Kernels
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import larger, select, smaller
from lpdip_kernels.tv_contract import TVBatch
from lpdip_kernels.tv_formulas import is_running

HALOS_IN_A_SEGMENT = 16
MOST_READINGS = 10.0  # of a sample by the taut string, on average


def segment_count(batch: TVBatch, segment: int) -> int:
    return len(batch.u) * -(-batch.shape[0] // segment)


def segment_arguments(
    kernels: Kernels, batch: TVBatch, segment: int, slots: int
) -> tuple[Any, ...]:
    """The last arguments of `solve_segment`, with room for `slots` segments at a time."""
    n = batch.shape[0]
    room = min(n, segment + 2 * (segment // HALOS_IN_A_SEGMENT))
    knots = kernels.xp.empty((slots, 2 * room, 3), np.float64)  # few of its pages are ever touched
    limits = kernels.xp.empty((slots, room, 2), np.float64)
    inputs = batch.targets, batch.source, batch.weights, batch.rates
    return n, segment, room, knots, limits, batch.u, batch.dual, *inputs


@formula
def _limit_by_string(line: Any) -> bool:
    """Stretch each plateau while some value keeps the running sum of u − target within ±c.

    It ends where the value on the side that failed was last pinched. False means too slow.
    """
    targets, target, start, stop, c, limits, table = line
    for i in range(start, stop):
        limits[table + 2 * i], limits[table + 2 * i + 1] = -math.inf, math.inf
    first, flow, allowance = start, 0.0, 2.0 * (stop - start)
    while allowance > 0:
        total, length, least, most, least_at, most_at = -flow, 0.0, -math.inf, math.inf, 0.0, 0.0
        low = high = 0.0
        for i in range(first, stop):
            total, length = total + float64(targets[target + i]), length + 1.0
            inverse, slack = 1.0 / length, c if i < stop - 1 else 0.0
            low, high = (total - slack) * inverse, (total + slack) * inverse
            if larger(least, low) > smaller(most, high):
                break
            least_at, least = select(least < low, length, least_at), larger(least, low)
            most_at, most = select(high < most, length, most_at), smaller(most, high)
        else:
            limits[table + 2 * (stop - 1)] = low
            return True
        falls = high < least
        kept = select(falls, least_at, most_at)
        first, allowance = first + int(kept), allowance + MOST_READINGS * kept - length
        limits[table + 2 * first - 1 - falls], flow = (
            select(falls, least, most),
            select(falls, -c, c),
        )
    return False


@formula
def _limit_by_knots(line: Any, knots: Any, left: int) -> None:
    """Clip the derivative of the least cost so far, as a function of the last value, to ±c.

    It is piecewise linear. Its knots form a deque of (position, change of slope, change of
    offset), which grows both ways from `left`, so clipping takes amortised constant time.
    """
    targets, target, start, stop, c, limits, table = line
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
def solve_segment(index: int, slot: int, arguments: Any) -> None:
    n, segment, room, knots, limits, u, dual, targets, source, weights, rates = arguments
    problem, place = divmod(index, -(-n // segment))
    if not is_running(rates, problem):
        return
    first, halo = place * segment, segment // HALOS_IN_A_SEGMENT
    start, stop = max(first - halo, 0), min(first + segment + halo, n)
    c, target, table = float64(weights[problem]), source[problem] * n, 2 * (slot * room - start)

    line = targets, target, start, stop, c, limits, table
    if not _limit_by_string(line):
        _limit_by_knots(line, knots, 3 * room * (2 * slot + 1))

    # c φ is the running sum of u − target. It is ±c at a jump, which keeps errors from piling up.
    value, flow, inverse = limits[table + 2 * (stop - 1)], 0.0, 1.0 / c
    for i in range(stop - 1, first - 1, -1):
        if i < stop - 1:
            kept = smaller(larger(value, limits[table + 2 * i]), limits[table + 2 * i + 1])
            flow = select(kept == value, flow, math.copysign(c, value - kept))
            value = kept
        if i < first + segment:
            u[problem * n + i] = value
            dual[problem * n + i] = smaller(larger(flow * inverse, -1.0), 1.0)
        flow += float64(targets[target + i]) - value
