"""Splitting small blocks of readings into the part that scenes fill and the part that they don't.

A model of natural scenes, seen through a block's own filters, orders the directions in the space
of its readings by how much of a scene they catch. The last, *quiet* ones hold little but noise,
whatever the array. The *middle* band says how much texture leaks into them, and the *coarse* band
ranks blocks by flatness. The bands are orthogonal, so choosing flat blocks does not choose
low noise.
"""

import math
from dataclasses import dataclass

import numpy as np

from lpdip.sensor.cfa import CFA
from lpdip_kernels import Array, Kernels

BLOCK_READINGS = 64
MOST_BLOCKS = 8192
MOST_IRREGULAR_BLOCKS = 1024  # each has its own filters, and so its own eigenvectors
LONGEST_PERIOD = 16
MOST_COLOURS = 8  # an array with more filters gets one noise level
BAND_ENDS = (0.5, 0.75, 0.92)  # of the quiet, middle and coarse bands; the rest is flat colour
REACH = 4.0  # pixels over which a scene stays alike
CHROMA = 0.005  # variance, beside that of luminance
LEAST_WHITE = 0.55  # much less, and the strongest colour would have no share in the quiet band
LARGEST = 1e12  # beside a typical reading, so that squares of fill values stay finite

# Shares of a block's readings, and then of all blocks.
MOST_MISSING, MOST_CLIPPED, MOST_TIES = 0.4, 0.05, 0.6
LEAST_WHOLE, LEAST_USABLE, MOST_PAINTED = 0.25, 0.03, 0.4


@dataclass(frozen=True, eq=False)
class Blocks:
    """Statistics of each block, on the host. An energy is a sum of squares, in `unit`s."""

    unit: float
    levels: np.ndarray  # (blocks, colours): the mean reading
    quiet: np.ndarray  # (blocks, colours): the quiet band's energy, by the colour where it lands
    middle: np.ndarray  # (blocks,): the energy for each direction of the band
    coarse: np.ndarray  # like `middle`
    # What a unit variance of the colour on the last axis adds to `quiet` and to `middle`.
    quiet_response: np.ndarray  # (blocks, colours, colours)
    middle_response: np.ndarray  # (blocks, colours)


def measure(image: Array, cfa: CFA | None, kernels: Kernels) -> Blocks | None:
    """The statistics of a bounded sample of blocks, or None if no block has enough readings.

    Without `cfa`, `image` has one channel and any number of axes.
    """
    tile = np.zeros((1,) * image.ndim, np.uint8) if cfa is None else cfa.shortest().tile
    filters = np.ones((1, 3)) if cfa is None else cfa.filters
    shape = _block_shape(image.shape)
    offsets = np.indices(shape).reshape(image.ndim, -1)
    xp = kernels.xp

    regular = max(tile.shape) <= LONGEST_PERIOD
    if regular:
        corners = _corners(image.shape, shape, tile.shape, MOST_BLOCKS)
        values = _gather(image, corners, shape, kernels)
        whole = xp.isfinite(values).all(axis=1)
        regular = float(whole.mean()) > LEAST_WHOLE
    if regular:
        values = values[whole]
        which = tile[tuple(offsets % np.c_[list(tile.shape)])][None]
        missing = np.zeros(which.shape, bool)
    else:
        corners = _corners(image.shape, shape, (1,) * image.ndim, MOST_IRREGULAR_BLOCKS)
        values = _gather(image, corners, shape, kernels)
        missing = ~kernels.to_host(xp.isfinite(values))
        enough = missing.mean(axis=1) <= MOST_MISSING
        places = corners[:, enough, None] + offsets[:, None]
        which = tile[tuple(places % np.reshape(tile.shape, (-1, 1, 1)))]
        values = xp.where(xp.isfinite(values), values, 0)[kernels.asarray(enough)]
        missing = missing[enough]
    if not len(values):
        return None

    usable = _usable(values, which, kernels)
    values = values[kernels.asarray(usable)]
    if not regular:
        which, missing = which[usable], missing[usable]
    return _statistics(values, which, missing, filters, offsets, kernels)


def _block_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """As near a cube as the image allows."""
    sides, left = [1] * len(shape), float(BLOCK_READINGS)
    for done, axis in enumerate(np.argsort(shape)):
        sides[axis] = min(shape[axis], round(left ** (1 / (len(shape) - done))))
        left /= sides[axis]
    return tuple(sides)


def _corners(
    image: tuple[int, ...], block: tuple[int, ...], period: tuple[int, ...], most: int
) -> np.ndarray:
    """(axes, blocks): where blocks start, always at the same phase of the array."""
    strides = [unit * max(side // unit, 1) for side, unit in zip(block, period, strict=True)]
    grid = [(n - side) // step + 1 for n, side, step in zip(image, block, strides, strict=True)]
    count = math.prod(grid)
    picks = np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))
    return np.array(np.unravel_index(picks, grid)) * np.c_[strides]


def _gather(image: Array, corners: np.ndarray, shape: tuple[int, ...], kernels: Kernels) -> Array:
    offsets = np.indices(shape, sparse=True)
    places = tuple(
        kernels.asarray(start.reshape(-1, *[1] * len(shape)) + offset)
        for start, offset in zip(corners, offsets, strict=True)
    )
    return kernels.asarray(image[places], float).reshape(corners.shape[1], -1)


def _usable(values: Array, which: np.ndarray, kernels: Kernels) -> np.ndarray:
    """Leaves out the blocks that hide the noise: clipped, blank, or painted on a photograph."""
    count, size = values.shape
    extremes = kernels.to_host(((values == values.min()) | (values == values.max())).sum(axis=1))
    usable = (extremes <= MOST_CLIPPED * size) & kernels.to_host((values != 0).any(axis=1))
    if usable.mean() < LEAST_USABLE:
        return np.ones(count, bool)
    by_colour = kernels.asarray(np.argsort(which, axis=1, kind="stable"))
    ordered = kernels.xp.take_along_axis(values, by_colour, axis=1)
    painted = kernels.to_host((ordered[:, 1:] == ordered[:, :-1]).sum(axis=1)) > MOST_TIES * size
    # Where most blocks are painted, the image is a drawing and they show its lack of noise.
    return usable if painted[usable].mean() > MOST_PAINTED else usable & ~painted


def _statistics(
    values: Array,
    which: np.ndarray,
    missing: np.ndarray,
    filters: np.ndarray,
    offsets: np.ndarray,
    kernels: Kernels,
) -> Blocks:
    """`which` and `missing` have one row for each block, or one for all."""
    count, size = values.shape
    colours = len(filters) if len(filters) <= MOST_COLOURS else 1
    responses = filters[which] * ~missing[..., None]
    labels = which if colours > 1 else np.zeros_like(which)
    members = (labels[..., None] == np.arange(colours)) & responses.any(axis=2, keepdims=True)
    members = members.astype(float)  # (layouts, size, colours)

    def times(rows: Array, matrices: np.ndarray) -> Array:
        layouts, inputs, outputs = matrices.shape
        stacked = rows.reshape(layouts, count // layouts, inputs)
        return (stacked @ kernels.asarray(matrices)).reshape(count, outputs)

    peaks = kernels.to_host(abs(values).max(axis=1))
    unit = float(np.median(peaks[peaks > 0])) if peaks.any() else 1.0
    values = values.clip(-LARGEST * unit, LARGEST * unit) / unit
    levels = kernels.to_host(times(values, members / members.sum(axis=1, keepdims=True).clip(1)))
    basis = _directions(responses, members, _white(levels, filters), offsets)
    quiet_end, middle_end, coarse_end = (
        min(round(end * size), max(size - len(filters[:4]), 0)) for end in BAND_ENDS
    )
    quiet, middle = basis[..., :quiet_end], basis[..., quiet_end:middle_end]
    projector = quiet @ quiet.mT
    bands = times(values, basis[..., :coarse_end])
    residual = times(bands[:, :quiet_end], quiet.mT)
    energy = bands * bands
    in_middle, in_coarse = max(middle_end - quiet_end, 1), max(coarse_end - middle_end, 1)
    to_middle = np.einsum("lpd,lpc->lc", middle**2, members) / in_middle
    return Blocks(
        unit,
        levels,
        kernels.to_host(times(residual * residual, members)),
        kernels.to_host(energy[:, quiet_end:middle_end].sum(axis=1)) / in_middle,
        kernels.to_host(energy[:, middle_end:].sum(axis=1)) / in_coarse,
        np.broadcast_to(members.mT @ projector**2 @ members, (count, colours, colours)),
        np.broadcast_to(to_middle, (count, colours)),
    )


def _white(levels: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """The colour along which the scene varies most, which is far from grey in raw data."""
    if levels.shape[1] < 3:
        return np.ones(3)
    spread = np.median(abs(levels - np.median(levels, axis=0)), axis=0)
    white = np.linalg.lstsq(filters, spread, rcond=None)[0]
    # Rounded, since eigenvectors would magnify the last bits that a change of units alters.
    return (white / white.max()).clip(LEAST_WHITE).round(2) if white.max() > 0 else np.ones(3)


def _directions(
    responses: np.ndarray, members: np.ndarray, white: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """(layouts, size, size): orthonormal columns, from the least of a scene to the most."""
    distance = np.linalg.norm(offsets[:, :, None] - offsets[:, None], axis=0) / REACH
    alike = (1 + distance) * np.exp(-distance)
    seen = responses * white / abs(responses).max(initial=1e-300)
    luma = seen.sum(axis=2, keepdims=True)
    covariance = (luma * luma.mT + CHROMA * (seen @ seen.mT)) * alike
    # Flat colour and missing readings may be anything, so that no band holds any of them.
    covariance += 1e6 * (seen @ seen.mT + members @ members.mT)
    covariance += 1e6 * np.eye(len(alike)) * ~members.any(axis=2, keepdims=True)
    return np.linalg.eigh(covariance)[1]
