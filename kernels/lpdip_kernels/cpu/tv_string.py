"""The limits of `tv_lines` from the taut string, which is far quicker on a noisy line.

A plateau grows while some value keeps the running sum of u − target within ±c. It then ends where
the side that failed was last pinched. That *knot* gets the value as its one finite limit.

No branch predictor can follow this, so SIMD lanes first pull a string each through parts of the
line, from a wrong start. Strings that share a knot are alike from there on, so the true string
need only be followed until it meets a lane's.
"""

import math
from typing import Any

from numpy import float64

from lpdip_kernels.cpu.tv_lanes import gather, load, scatter, width
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import anywhere, larger, like, select, smaller

# How often a sample may be read, on average. A smooth line would be read again and again.
LANE_READINGS, READINGS = 4, 10


@formula
def _stretched(plateau: Any, sample: Any, step: Any, c: Any) -> Any:
    """The plateau with one more sample, and whether no value is left for it."""
    total, length, least, most, least_at, most_at = plateau
    total, length = total + sample, length + step
    inverse = 1.0 / length
    low, high = (total - c) * inverse, (total + c) * inverse
    least_at, most_at = select(least < low, length, least_at), select(high < most, length, most_at)
    least, most = larger(least, low), smaller(most, high)
    return (total, length, least, most, least_at, most_at), least > most


@formula
def _knot(plateau: Any, c: Any) -> Any:
    """Of a broken plateau: its length, its value, 1 if the line rises or else 0, and the flow."""
    _, length, least, most, least_at, most_at = plateau
    falls, zero = least_at < length, like(length, 0.0)
    rises = select(falls, zero, 1.0)
    return (
        select(falls, least_at, most_at),
        select(falls, least, most),
        rises,
        (rises + rises - 1.0) * c,
    )


@formula
def _pull_in_lanes(samples: Any, limits: Any, c: float, span: int, spare: Any) -> None:
    for lane in range(width(spare)):
        spare[lane] = lane * span
    first = load(spare, 0, None)
    end, zero = first + float64(span), like(first, 0.0)
    plateau = zero, zero, zero - math.inf, zero + math.inf, zero, zero
    for _ in range(LANE_READINGS * span):
        place = first + plateau[1]
        if not anywhere(place < end):
            break
        step = select(place < end, 1.0 + zero, zero)
        plateau, broke = _stretched(plateau, step * gather(samples, place), step, c)
        kept, value, rises, flow = _knot(plateau, c)
        first += select(broke, kept, zero)
        # A plateau that goes on rewrites the absent limit of its first sample.
        at = first + first + select(broke, rises - 2.0, zero)
        scatter(limits, at, select(broke, value, -math.inf))
        plateau = (
            select(broke, zero - flow, plateau[0]),
            select(broke, zero, plateau[1]),
            select(broke, zero - math.inf, plateau[2]),
            select(broke, zero + math.inf, plateau[3]),
            plateau[4],
            plateau[5],
        )


@formula
def _clear(limits: Any, start: int, stop: int) -> None:
    for i in range(start, stop):
        limits[2 * i], limits[2 * i + 1] = -math.inf, math.inf


@formula
def limit_by_string(line: Any) -> bool:
    """False if it gave up."""
    targets, target, start, stop, c, all_limits, table, knots, left = line
    samples, limits, n = targets + (target + start), all_limits + (table + 2 * start), stop - start
    span = (n - 1) // width(knots)
    _clear(limits, 0, n)
    if span:
        _pull_in_lanes(samples, limits, c, span, knots + left)

    first, flow, allowance = 0, 0.0, 2.0 * n
    while allowance > 0:
        plateau = -flow, 0.0, -math.inf, math.inf, 0.0, 0.0
        for i in range(first, n):
            plateau, broke = _stretched(plateau, float64(samples[i]), 1.0, c if i < n - 1 else 0.0)
            if broke:
                break
        else:
            _clear(limits, first, n)
            limits[2 * (n - 1)] = plateau[2]
            return True
        kept, value, rises, flow = _knot(plateau, c)
        knot = first + int(kept) - 1
        is_met = math.isfinite(limits[2 * knot + int(rises)])
        _clear(limits, first, knot + 1)
        limits[2 * knot + int(rises)] = value
        if is_met:  # go on from that lane's last knot
            knot = (knot // span + 1) * span - 1
            while limits[2 * knot + 1] == math.inf and limits[2 * knot] == -math.inf:
                knot -= 1
            flow = c if limits[2 * knot] == -math.inf else -c
        first, allowance = knot + 1, allowance + READINGS * kept - plateau[1]
    return False
