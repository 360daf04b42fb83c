"""The terms of a measured log shading: functions of place, of brightness and of local energy.

Each is linear in its coefficients, whose prior is standard normal.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lpdip.sensor.estimation.blocks import SIDE, gather, quantiles, safe_log
from lpdip.sensor.estimation.cells import Cells
from lpdip.sensor.shading import shading_at
from lpdip_kernels import Array

BUMPS = 4  # Gaussian bumps along each side of the frame.
GRID = 17  # Samples along each side of a smooth map.
KNOTS = np.linspace(0, 1, 8) ** 2  # Of a tone curve, which bends most in the shadows.
TONE_SPOT = 4  # Pixels along a side of the squares whose means give the brightness.
MOST_TONE_SPOTS = 768  # Along a side of the frame.
MOST_BLOCKS = 192  # Along a side of the frame, in a map of local energy.
# The priors' standard deviations, in natural logarithms of the shading.
RADIAL_PRIOR = 0.5  # Of the falloff to a corner.
BUMP_PRIOR = 0.25  # Of each bump, and of the rise from each knot to the next.


class Term(NamedTuple):
    columns: np.ndarray  # (cells, coefficients): its basis functions in each cell
    render: Callable[[np.ndarray], np.ndarray]  # from coefficients to a map over the frame


def by_place(cells: Cells) -> Term:
    """Vignetting and uneven light: two powers of the radius, and smooth bumps."""

    def functions(places: np.ndarray) -> np.ndarray:
        radius = 2 * np.square(places - 0.5).sum(axis=1, keepdims=True)
        down, across = np.exp(-np.square(places.T[..., None] * (BUMPS - 1) - np.arange(BUMPS)) / 2)
        bumps = (down[:, :, None] * across[:, None]).reshape(len(places), -1)
        return np.hstack([RADIAL_PRIOR * radius, RADIAL_PRIOR * radius**2, BUMP_PRIOR * bumps])

    def render(coefficients: np.ndarray) -> np.ndarray:
        """The map may go only a little beyond its range in the cells."""
        seen = columns @ coefficients
        logs = functions(np.indices((GRID, GRID)).reshape(2, -1).T / (GRID - 1)) @ coefficients
        margin = np.ptp(seen) / 2
        logs = logs.clip(seen.min() - margin, seen.max() + margin) - seen.mean()
        return logs.reshape(GRID, GRID)

    columns = functions(cells.elements.places[:, :2])
    # The network hedges against there being no shading, so its cells show only this much of one.
    probability = (1 + np.tanh(cells.judged.odds.place / 2)) / 2
    return Term(probability * (columns - columns.mean(axis=0)), render)


def by_tone(cells: Cells, brightness: np.ndarray) -> Term:
    """A tone curve's slope: a piecewise linear function of a map of `brightness`."""
    levels = _in_cells(cells, brightness)
    knots = levels.min() + KNOTS * (np.ptp(levels) or 1)
    ramps = ((levels[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
    return Term(
        BUMP_PRIOR * ramps,
        lambda rises: np.interp(brightness, knots, BUMP_PRIOR * np.append(0, rises).cumsum()),
    )


def by_energy(cells: Cells, image: Array) -> Term:
    """Abrupt changes, as at the rim of a stack: a power of the local energy of fine detail.

    A median over neighbouring blocks ignores stars and keeps edges. Where the energy is a
    texture's, the cells' noise does not follow it, and the fitted power is near zero.
    """
    blocks = _spots(image, SIDE, MOST_BLOCKS) / cells.unit
    details = abs(np.diff(np.diff(blocks, axis=2), axis=3)).reshape(*blocks.shape[:2], -1)
    # The largest quarter are left out, as a spot or an edge would make them.
    typical = np.sort(details)[..., : 3 * details.shape[2] // 4].mean(axis=2)
    padded = np.pad(safe_log(np.nan_to_num(typical)), 1, "edge")
    around = np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).reshape(*typical.shape, -1)
    logs = quantiles(around, 0.5)[..., 0]
    # Blank parts say nothing, and what is far beyond every cell is a texture.
    least, most = quantiles(_in_cells(cells, logs), 0.1, 1)
    logs = logs.clip(least, most + np.log(2))
    return Term(_in_cells(cells, logs)[:, None], lambda power: power * logs)


def brightness_map(image: Array) -> np.ndarray:
    """Local means of a 2-D image. Gaps get the median."""
    means = _spots(image, TONE_SPOT, MOST_TONE_SPOTS).mean(axis=(2, 3), dtype=float)
    is_read = np.isfinite(means)
    return np.where(is_read, means, np.median(means[is_read]) if is_read.any() else 0)


def _spots(image: Array, side: int, most: int) -> np.ndarray:
    """(rows, columns, side, side): squares on an even grid that reaches the image's edges."""
    counts = [min(length // side, most) for length in image.shape]
    starts = (np.linspace(0, n - side, k).round() for n, k in zip(image.shape, counts, strict=True))
    corners = np.array(np.meshgrid(*starts, indexing="ij"), int).reshape(2, -1)
    return gather(image, corners, (side, side)).reshape(*counts, side, side)


def _in_cells(cells: Cells, values: np.ndarray) -> np.ndarray:
    return cells.mean(shading_at(values[..., None], cells.centres.T)[:, 0])
