"""Separable filters, on either device."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from lpdip_kernels import Array, Chain, Kernels, Launch
from lpdip_kernels.jit import formula

# What lies beyond an edge, as `numpy.pad` names it. With None, the edges are left undefined.
Edges = Literal["constant", "symmetric", "edge"] | None

FALLBACK_WEIGHT = np.float32(1e-4)  # The weight of a wider window's mean in a narrower one's.
RUN = 16  # Near an edge, one call filters this many neighbouring values.
TAPS_A_PASS = 16  # The compiler unrolls up to this many taps, which lets it vectorise over pixels.


def gaussian(deviation: float, truncate: float = 3.0) -> np.ndarray:
    """Taps that add up to 1, out to `truncate` deviations."""
    radius = math.ceil(truncate * deviation)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / deviation) ** 2)
    return taps / taps.sum()


def smoothed(
    kernels: Kernels,
    values: Array,
    taps: Sequence[float] | np.ndarray,
    edges: Edges = "constant",
    first_axis: int = 0,
) -> Array:
    """Floats of (height, width, ...), filtered by `taps` down and across, as a new array.

    The rows are along `first_axis`, which is 1 for the slices of a volume.
    """
    values = kernels.asarray(values)
    out, spare = kernels.xp.empty_like(values), kernels.xp.empty_like(values)
    bind_separable(kernels, out, spare, values, (taps, taps), edges, first_axis=first_axis)()
    return out


def local_mean(
    kernels: Kernels, values: Array, weights: Array, windows: Sequence[float], first_axis: int = 0
) -> Array:
    """The weighted mean of `values` around each pixel. They must be finite, even in a gap.

    This is normalised convolution (Knutsson and Westin, 1993). `windows` are the deviations of
    Gaussians in pixels, widest first. Where a window holds no weight, the mean from the previous
    window is used, and for the first window, the mean of the whole image. `weights` should be about
    1, and 0 in a gap.
    """
    weighted, space = values * weights, tuple(range(first_axis + 2))
    mean = weighted.sum(axis=space) / (weights.sum(axis=space) + np.float32(1e-30))
    for window in windows:
        total, weight = (
            smoothed(kernels, each, gaussian(window), "symmetric", first_axis)
            for each in (weighted, weights)
        )
        mean = (total + FALLBACK_WEIGHT * mean) / (weight + FALLBACK_WEIGHT)
    return mean


def bind_separable(
    kernels: Kernels,
    out: Array,
    spare: Array,
    values: Array,
    taps: Sequence[Sequence[float] | np.ndarray],
    edges: Edges,
    *,
    spacing: int = 1,
    adjoint: bool = False,
    first_axis: int = 0,
) -> Launch:
    """Correlate `values` with `taps[0]` down and `taps[1]` across, or apply that map's adjoint.

    The three arrays are (height, width, ...), all float32 or all float64. `out` may be `values`,
    and `spare` holds the result between the two passes. Each list of taps is of odd length and
    centred, and its taps lie `spacing` pixels apart.
    """
    launches = []
    for axis, result, source in ((first_axis + 1, spare, values), (first_axis, out, spare)):
        line = np.asarray(taps[axis - first_axis], values.dtype)
        inner = math.prod(values.shape[axis + 1 :])
        oriented = line[::-1] if adjoint else line
        launches += _interior(kernels, result, source, oriented, step=spacing * inner)
        if edges and len(line) > 1:
            rows = _edge_rows(values.shape[axis], tuple(line), line.dtype, spacing, edges, adjoint)
            runs = -(-inner // RUN)
            count = math.prod(values.shape[:axis]) * runs
            sides = len(rows.places), values.shape[axis], inner, runs
            tables = map(kernels.asarray, rows)
            launches.append(kernels.each(_near_edges, count, result, source, *tables, *sides))
    return Chain(launches)


def _interior(
    kernels: Kernels, out: Array, values: Array, taps: np.ndarray, step: int
) -> list[Launch]:
    """Filter the array as one long line, with taps `step` values apart.

    The result is right except near the edges, which `_near_edges` then overwrites.
    """
    margin = len(taps) // 2 * step
    if (count := values.size - 2 * margin) <= 0:
        return []
    out, values, launches = out.reshape(-1)[margin:], values.reshape(-1), []
    for first in range(0, len(taps), TAPS_A_PASS):
        group = taps[first : first + TAPS_A_PASS]
        shifted = values[first * step :]
        launches.append(kernels.each(_add_taps, count, out, shifted, step, first, *group))
    return launches


@formula
def _add_taps(i: int, out: Any, values: Any, step: int, taps_before: int, *taps: Any) -> None:
    total = taps[0] * values[i]
    for k in range(1, len(taps)):
        total += taps[k] * values[i + k * step]
    out[i] = out[i] + total if taps_before else total


class _EdgeRows(NamedTuple):
    """The rows of a 1-D filter's matrix that an edge affects.

    Each row is zero outside one stretch of columns, and only that stretch is stored.
    """

    places: np.ndarray  # The index of each row.
    firsts: np.ndarray  # The column at which each stretch starts.
    starts: np.ndarray  # Where each stretch starts in `weights`, and then where the last one ends.
    weights: np.ndarray


@functools.lru_cache(maxsize=64)
def _edge_rows(
    length: int, taps: tuple[float, ...], dtype: np.dtype, spacing: int, edges: str, adjoint: bool
) -> _EdgeRows:
    radius = len(taps) // 2 * spacing
    distance = np.minimum(np.arange(length), np.arange(length)[::-1])
    places, near = np.flatnonzero(distance < radius), np.flatnonzero(distance < 2 * radius)
    # The index of the pixel that each padded position repeats, or -1 where the padding is zero.
    extended = np.pad(np.arange(1, length + 1), radius, edges) - 1  # type: ignore[call-overload]
    rows, columns, weights = np.broadcast_arrays(
        near[:, None], extended[near[:, None] + spacing * np.arange(len(taps))], np.array(taps)
    )
    inside = columns >= 0
    if adjoint:
        rows, columns = columns, rows
    kept = inside & (distance[rows] < radius)
    firsts, ends = (places - radius).clip(0), (places + radius + 1).clip(max=length)
    starts, which = np.cumsum([0, *(ends - firsts)]), np.searchsorted(places, rows[kept])
    # Taps that the padding folds onto the same pixel are added together.
    sums = np.bincount(starts[which] + columns[kept] - firsts[which], weights[kept], starts[-1])
    return _EdgeRows(places, firsts, starts, sums.astype(dtype))


@formula
def _near_edges(
    i: int,
    out: Any,
    values: Any,
    places: Any,
    firsts: Any,
    starts: Any,
    weights: Any,
    place_count: int,
    length: int,
    inner: int,
    runs: int,
) -> None:
    """The arrays are (outer, length, inner), and `i` counts (outer, runs of the inner axis)."""
    outer = i // runs
    skipped = (i - outer * runs) * RUN
    origin, run = outer * length * inner + skipped, min(RUN, inner - skipped)
    for row in range(place_count):
        target, source = origin + places[row] * inner, origin + (firsts[row] - starts[row]) * inner
        if run < RUN:
            for j in range(run):
                total = np.float32(0) * weights[0]
                for k in range(starts[row], starts[row + 1]):
                    total += weights[k] * values[source + k * inner + j]
                out[target + j] = total
        else:  # A whole run does the same sums side by side, in vector registers.
            for j in range(RUN):
                out[target + j] = 0
            for k in range(starts[row], starts[row + 1]):
                for j in range(RUN):
                    out[target + j] += weights[k] * values[source + k * inner + j]
