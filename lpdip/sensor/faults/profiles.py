"""Row profiles of a raw frame, in which `banding` detects row offsets and `row_offsets` fits them.

The frame is cut into vertical strips, or *segments*. A *profile* is the mean of one colour in one
segment, row by row. A row's offset is in all its profiles alike, which the scene seldom is.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from lpdip import checks
from lpdip.sensor.cfa import CFA
from lpdip.sensor.noise import Noise
from lpdip.sensor.shading import stretch
from lpdip.strips import strips
from lpdip_kernels import Array, Kernels
from lpdip_kernels.jit import formula

SHORTEST_SEGMENT = 16  # Pixels.
MOST_SEGMENTS = 16  # In a row.
STRIP_VALUES = 2**19  # A strip of this many stays in the cache.
NEIGHBOURHOOD = 17  # Rows, over which a level or a roughness is averaged.


class Profiles(NamedTuple):
    """Both are (segments, colours, rows). Where a row has no reading, both are zero."""

    means: np.ndarray
    weights: np.ndarray  # one over the variance that noise gives each mean
    variance: float  # of a typical reading


def row_profiles(raw: Array, cfa: CFA, noise: Noise, kernels: Kernels) -> Profiles:
    """Of a (height, width) frame. Saturated readings are left out, since they carry no offset."""
    height, width = raw.shape
    segments, filters = min(width // SHORTEST_SEGMENT, MOST_SEGMENTS), len(cfa.filters)
    sums, counts = (kernels.xp.zeros((height, segments, filters)) for _ in range(2))
    indices, ceiling = np.arange(filters, dtype=cfa.tile.dtype), np.float64(noise.limits[1])
    for rows in strips(raw.shape, STRIP_VALUES):
        values = kernels.asarray(raw[rows], checks.result_type(raw))
        colours = kernels.asarray(cfa.per_pixel(indices, values.shape, rows.start))
        given = values, colours, ceiling, width, segments, filters
        kernels.each(_sum_segment, len(values) * segments, sums[rows], counts[rows], *given)()
    sums, counts = (kernels.to_host(each).transpose(1, 2, 0).copy() for each in (sums, counts))
    shading = 1.0 if noise.shading is None else stretch(noise.shading, (height, segments))
    # The level is that of many rows, lest a low mean be given more weight than a high one.
    level = running_sum(sums) / running_sum(counts).clip(1)
    variances = noise.variance(level.transpose(2, 0, 1), shading).transpose(1, 2, 0)
    typical = float(np.median(variances[counts > 0])) if counts.any() else 0.0
    return Profiles(sums / counts.clip(1), counts / variances.clip(typical / 16 or np.inf), typical)


def running_sum(values: np.ndarray, rows: int = NEIGHBOURHOOD) -> np.ndarray:
    """Along the last axis, over `rows` around each place."""
    length, first = values.shape[-1], rows // 2 + 1
    totals = np.zeros((*values.shape[:-1], length + rows))
    totals[..., first : first + length] = values
    totals.cumsum(axis=-1, out=totals)
    return totals[..., rows:] - totals[..., :length]


@formula
def _sum_segment(
    index: int,
    sums: Any,
    counts: Any,
    values: Any,
    colours: Any,
    ceiling: Any,
    width: int,
    segments: int,
    filters: int,
) -> None:
    """Add up each colour in one segment of one row. `index` runs over (rows, segments)."""
    for pixel in range(index * width // segments, (index + 1) * width // segments):
        if -math.inf < values[pixel] < ceiling:
            sums[index * filters + colours[pixel]] += values[pixel]
            counts[index * filters + colours[pixel]] += 1
