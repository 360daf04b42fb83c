"""Splitting small blocks of readings into the part that scenes fill and the part that they don't.

A model of natural scenes, seen through a block's own filters, orders the directions in the space
of its readings by how much of a scene they catch. The last, *quiet* ones hold little but noise,
whatever the array. The *middle* band says how much texture leaks into them, and the *coarse* band
ranks blocks by flatness. The bands are orthogonal, so choosing flat blocks does not choose
low noise.
"""

import functools
from dataclasses import dataclass

import numpy as np

from lpdip.checks import array_module, on_host
from lpdip.sensor.estimation.blocks import SIDE, Blocks, beside
from lpdip.sensor.opponent import opponent_basis
from lpdip_kernels import Array

MOST_COLOURS = 8  # an array with more filters gets one noise level
BAND_ENDS = (0.5, 0.72, 0.97)  # of the three bands, among the directions that flat colour leaves
REACH = 4.0  # pixels over which a scene stays alike
CHROMA, LINES = 0.005, 0.005  # variances, beside that of luminance
LEAST_WHITE = 0.55  # much less, and the strongest colour would have no share in the quiet band
LARGEST = 1e6  # beside a typical reading, so that fourth powers of fill values stay finite
LEAST_RESPONSE = 1e-5  # less is rounding: in a tiny block, a colour may have no quiet band


@dataclass(frozen=True, eq=False)
class Bands:
    """Statistics of each block. An energy is a sum of squares."""

    levels: np.ndarray  # (blocks, colours): the mean reading
    quiet: np.ndarray  # (blocks, colours): the quiet band's energy, by the colour where it lands
    mixing: np.ndarray  # (blocks, colours, colours): what a unit variance of each adds to `quiet`
    spectrum: np.ndarray  # (blocks, 3): each band's energy for a direction, the quiet one first
    kurtosis: np.ndarray  # (blocks,): of the quiet band


def normalised(values: Array) -> tuple[Array, float]:
    """(..., readings, blocks) over the peak of a typical block, and that peak."""
    with array_module(values) as xp, np.errstate(over="ignore"):
        peaks = on_host(xp.fmax(abs(values), 0).max(axis=-2))
        unit = float(np.median(peaks[peaks > 0])) if peaks.any() else 1.0
        return (values / unit).clip(-LARGEST, LARGEST), unit


def measure(blocks: Blocks, values: Array) -> Bands:
    """The bands of one plane's `values`, (readings, blocks), laid out as `blocks` says."""
    (size, count), layouts, filters = values.shape, blocks.which.shape[1], blocks.filters
    colours = len(filters) if len(filters) <= MOST_COLOURS else 1
    which, present = blocks.which.T[..., None], ~blocks.missing.T[..., None]
    responses = filters.take(which[..., 0], axis=0) * present
    labels = which if colours > 1 else np.zeros_like(which)
    members = (labels == np.arange(colours)) & present & np.take(filters.any(axis=1), which)

    # From here on, the axes are the layout, the reading, and the blocks that have this layout.
    values, read = values.reshape(size, layouts, -1).swapaxes(0, 1), members.sum(axis=2) > 0
    with array_module(values) as xp:
        values = xp.where(beside(values, read[..., None]) & ~xp.isnan(values), values, 0)
    members = members.astype(values.dtype)

    means = beside(values, members.mT / members.sum(axis=1)[..., None].clip(1)) @ values
    values -= beside(values, members) @ means  # so that a flat block leaves exactly nothing
    levels = on_host(means).astype(float).mT.reshape(count, colours)
    seen = responses * _white(levels, filters) / abs(responses).max(initial=1e-300)
    is_whole = layouts == 1 and read.all()
    readings = round(members.sum() / layouts)
    free = max(readings - max(colours, min(filters.shape)), 0)
    ends = [int(end * free + 0.5) for end in BAND_ENDS]
    directions = _exact_directions if is_whole else _quick_directions
    loud = directions(seen, members, blocks.shape, max(readings - ends[0], 1)).astype(values.dtype)

    louder = beside(values, loud.mT) @ values
    squares = values  # in place, what the loud directions leave
    squares -= beside(values, loud) @ louder
    squares *= squares
    projector = loud @ loud.mT.copy()
    projector -= np.eye(size, dtype=loud.dtype)
    mixing = members.mT @ np.square(projector, out=projector) @ members
    mixing = np.where(mixing < LEAST_RESPONSE, 0.0, mixing).astype(float)
    quiet = on_host(beside(values, members.mT) @ squares).astype(float).mT
    quiet = (quiet * (mixing.sum(axis=2) > 0)[:, None]).reshape(count, colours)
    mixing = np.broadcast_to(mixing, (count, colours, colours))

    total = quiet.sum(axis=1)
    spectrum = [total / mixing[:layouts].sum(axis=(1, 2)).clip(LEAST_RESPONSE)]
    for band in (louder[:, : ends[1] - ends[0]], louder[:, ends[1] - ends[0] : ends[2] - ends[0]]):
        # A tiny block has no room for all three bands.
        spectrum.append(on_host((band**2).mean(axis=1)).ravel() if band.size else spectrum[-1])
    fourth = on_host((squares * squares).sum(axis=1)).ravel()
    kurtosis = readings * fourth / (total**2).clip(1e-300)
    return Bands(levels, quiet, mixing, np.column_stack(spectrum), kurtosis)


def _white(levels: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """The colour along which the scene varies most, which is far from grey in raw data."""
    if levels.shape[1] < max(filters.shape[1], 2):
        return np.ones(1)
    spread = np.median(abs(levels - np.median(levels, axis=0)), axis=0)
    white = np.linalg.lstsq(filters, spread, rcond=None)[0]
    # Rounded, since eigenvectors would magnify the last bits that a change of units alters.
    return (white / white.max()).clip(LEAST_WHITE).round(2) if white.max() > 0 else np.ones(1)


@functools.lru_cache(maxsize=8)
def _likeness(shape: tuple[int, ...]) -> np.ndarray:
    """The correlation of a scene between the places of a block."""
    offsets = np.indices(shape).reshape(len(shape), -1)
    distance = np.linalg.norm(offsets[:, :, None] - offsets[:, None], axis=0) / REACH
    # Offsets of whole rows and columns count as the scene's, so that no quiet band holds them.
    in_line = (offsets[:, :, None] == offsets[:, None])[np.equal(shape, SIDE)].sum(axis=0)
    return (1 + distance) * np.exp(-distance) + LINES * in_line * (shape.count(SIDE) == 2)


def _exact_directions(
    seen: np.ndarray, members: np.ndarray, shape: tuple[int, ...], count: int
) -> np.ndarray:
    """(layouts, size, count): the orthonormal columns that catch most of a scene, the best last."""
    luma = seen.sum(axis=2, keepdims=True)
    covariance = (luma * luma.mT + CHROMA * (seen @ seen.mT)) * _likeness(shape)
    # Flat colour may be anything, so that no band holds any of it.
    covariance += 1e6 * (seen @ seen.mT + members @ members.mT)
    return _eigenvectors(covariance.tobytes(), seen.shape[1])[..., -count:]


@functools.lru_cache(maxsize=8)  # every plane and scale of a plain image asks for the same ones
def _eigenvectors(covariance: bytes, size: int) -> np.ndarray:
    return np.linalg.eigh(np.frombuffer(covariance).reshape(1, size, size))[1]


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
    hues = seen @ opponent_basis(seen.shape[2]).T
    of_scene = CHROMA + seen.shape[2] * (np.arange(seen.shape[2]) == 0)
    strengths = np.outer((hues**2).mean(axis=(0, 1)) * of_scene, variances)
    hue, pattern = np.unravel_index(np.argsort(-strengths, None)[:count], strengths.shape)
    flat = members if members.shape[2] > 1 else np.concatenate([members, seen], axis=2)
    columns = np.concatenate([flat, hues[..., hue] * patterns[:, pattern]], axis=2)[..., :count]
    products = columns.mT @ columns
    # A column that adds nothing, as when a block lacks a colour, then comes out as zeros.
    products += 1e-11 * np.eye(count)
    return (columns @ np.linalg.inv(np.linalg.cholesky(products)).mT)[..., ::-1]
