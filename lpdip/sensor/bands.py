"""Splitting small blocks of readings into the part that scenes fill and the part that they don't.

A model of natural scenes, seen through a block's own filters, orders the directions in the space
of its readings by how much of a scene they catch. The last, *quiet* ones hold little but noise,
whatever the array. The *middle* band says how much texture leaks into them, and the *coarse* band
ranks blocks by flatness. The bands are orthogonal, so choosing flat blocks does not choose
low noise.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lpdip.sensor.blocks import Blocks, beside, on_host
from lpdip_kernels import Array
from lpdip_kernels.host import in_threads

MOST_COLOURS = 8  # an array with more filters gets one noise level
BAND_ENDS = (0.5, 0.75, 0.92)  # of the quiet, middle and coarse bands; the rest is flat colour
REACH = 4.0  # pixels over which a scene stays alike
CHROMA = 0.005  # variance, beside that of luminance
HUES = np.array([(1, 1, 1), (1, 0, -1), (1, -2, 1)]).T / np.sqrt([3, 2, 6])  # luminance first
LEAST_WHITE = 0.55  # much less, and the strongest colour would have no share in the quiet band
LARGEST = 1e12  # beside a typical reading, so that squares of fill values stay finite
LEAST_RESPONSE = 1e-5  # less is rounding: in a tiny block, a colour may have no quiet band
LAYOUTS_AT_A_TIME = 64


@dataclass(frozen=True, eq=False)
class Bands:
    """Statistics of each block. An energy is a sum of squares, in `unit`s."""

    unit: float
    levels: np.ndarray  # (blocks, colours): the mean reading
    quiet: np.ndarray  # (blocks, colours): the quiet band's energy, by the colour where it lands
    middle: np.ndarray  # (blocks,): the energy for each direction of the band
    coarse: np.ndarray  # like `middle`
    # What a unit variance of the colour on the last axis adds to `quiet` and to `middle`.
    quiet_response: np.ndarray  # (blocks, or 1 if they share a layout, colours, colours)
    middle_response: np.ndarray  # (blocks or 1, colours)


def measure(blocks: Blocks) -> Bands:
    (size, count), layouts, filters = blocks.values.shape, blocks.which.shape[1], blocks.filters
    colours = len(filters) if len(filters) <= MOST_COLOURS else 1
    which, present = blocks.which.T[..., None], ~blocks.missing.T[..., None]
    responses = filters.take(which[..., 0], axis=0) * present
    labels = which if colours > 1 else np.zeros_like(which)
    members = (labels == np.arange(colours)) & present & np.take(filters.any(axis=1), which)

    peaks = on_host(np.maximum(blocks.values.max(axis=0), -blocks.values.min(axis=0)))
    unit = float(quantile(peaks[peaks > 0])) if peaks.any() else 1.0
    with np.errstate(over="ignore"):
        values = blocks.values / unit
    if float(peaks.max()) > LARGEST * unit:
        values = values.clip(-LARGEST, LARGEST)
    # From here on, the axes are the layout, the reading, and the blocks that have this layout.
    values, members = values.reshape(size, layouts, -1).swapaxes(0, 1), members.astype(values.dtype)

    def by_block(array: np.ndarray) -> np.ndarray:
        return np.asfortranarray(array.mT.reshape(count, -1), float)  # quicker to sum over colours

    def by_colour(colour: np.ndarray, readings: Array) -> np.ndarray:
        return on_host(beside(values, colour.mT) @ readings)

    levels = by_block(by_colour(members, values) / members.sum(axis=1)[..., None].clip(1))
    seen = responses * _white(levels, filters) / abs(responses).max(initial=1e-300)
    ends = [min(round(end * size), max(size - len(filters[:4]), 0)) for end in BAND_ENDS]
    in_middle, in_coarse = ends[1] - ends[0], ends[2] - ends[1]
    directions = _exact_directions if layouts == 1 else _quick_directions

    def split(start: int) -> tuple[np.ndarray, ...]:
        some = slice(start, start + LAYOUTS_AT_A_TIME)
        own, colour = values[some], members[some]
        loud = directions(seen[some], colour, blocks.shape, size - ends[0]).astype(own.dtype)
        bands = beside(values, loud.mT) @ own
        own -= beside(values, loud) @ bands  # which leaves the quiet band
        projector = np.eye(size, dtype=own.dtype) - loud @ loud.mT.copy()
        for array in (own, bands, loud, projector):
            array *= array
        to_quiet = colour.mT @ projector @ colour
        to_quiet[to_quiet < LEAST_RESPONSE] = 0
        return (
            by_colour(colour, own) * to_quiet.any(axis=2, keepdims=True),
            on_host(bands[:, :in_middle].sum(axis=1)) / max(in_middle, 1),
            on_host(bands[:, in_middle : in_middle + in_coarse].sum(axis=1)) / max(in_coarse, 1),
            to_quiet,
            (colour.mT @ loud[..., :in_middle]).sum(axis=2) / max(in_middle, 1),
        )

    parts = zip(*in_threads(split, range(0, layouts, LAYOUTS_AT_A_TIME), values), strict=True)
    quiet, middle, coarse, to_quiet, to_middle = (np.concatenate(p, dtype=float) for p in parts)
    return Bands(unit, levels, by_block(quiet), middle.ravel(), coarse.ravel(), to_quiet, to_middle)


def quantile(values: np.ndarray, share: float = 0.5) -> Any:
    """`numpy.quantile` along the first axis, without overheads that were a sixth of an estimate."""
    ordered, place = np.sort(values, axis=0), share * (len(values) - 1)
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return below + place % 1 * (above - below)


def _white(levels: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """The colour along which the scene varies most, which is far from grey in raw data."""
    if levels.shape[1] < 3:
        return np.ones(3)
    spread = quantile(abs(levels - quantile(levels)))
    white = np.linalg.lstsq(filters, spread, rcond=None)[0]
    # Rounded, since eigenvectors would magnify the last bits that a change of units alters.
    return (white / white.max()).clip(LEAST_WHITE).round(2) if white.max() > 0 else np.ones(3)


@functools.lru_cache(maxsize=8)
def _likeness(shape: tuple[int, ...]) -> np.ndarray:
    """The correlation of a scene between the places of a block."""
    offsets = np.indices(shape).reshape(len(shape), -1)
    distance = np.linalg.norm(offsets[:, :, None] - offsets[:, None], axis=0) / REACH
    return (1 + distance) * np.exp(-distance)


def _exact_directions(
    seen: np.ndarray, members: np.ndarray, shape: tuple[int, ...], count: int
) -> np.ndarray:
    """(layouts, size, count): the orthonormal columns that catch most of a scene, the best last."""
    luma = seen.sum(axis=2, keepdims=True)
    covariance = (luma * luma.mT + CHROMA * (seen @ seen.mT)) * _likeness(shape)
    # Flat colour and missing readings may be anything, so that no band holds any of them.
    covariance += 1e6 * (seen @ seen.mT + members @ members.mT)
    covariance += 1e6 * np.eye(seen.shape[1]) * ~members.any(axis=2, keepdims=True)
    return np.linalg.eigh(covariance)[1][..., -count:]


@functools.lru_cache(maxsize=8)
def _modes(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The variances and shapes of a scene's patterns in a block, apart from its mean."""
    likeness = _likeness(shape)
    centring = np.eye(len(likeness)) - 1 / len(likeness)
    return np.linalg.eigh(centring @ likeness @ centring)


def _quick_directions(
    seen: np.ndarray, members: np.ndarray, shape: tuple[int, ...], count: int
) -> np.ndarray:
    """Nearly the same, with no eigenvectors for each layout.

    They are the scene's strongest patterns, seen through the filters and made orthogonal in turn.
    """
    variances, patterns = _modes(shape)
    hues = seen @ HUES
    strengths = np.outer((hues**2).mean(axis=(0, 1)) * (3 + CHROMA, CHROMA, CHROMA), variances)
    hue, pattern = np.unravel_index(np.argsort(-strengths, None)[:count], strengths.shape)
    flat = members if members.shape[2] > 1 else np.concatenate([members, seen], axis=2)
    columns = np.concatenate([flat, hues[..., hue] * patterns[:, pattern]], axis=2)[..., :count]
    products = columns.mT @ columns
    # A column that adds nothing, as when a block lacks a colour, then comes out as zeros.
    products += 1e-11 * np.eye(count)
    return (columns @ np.linalg.inv(np.linalg.cholesky(products)).mT)[..., ::-1]
