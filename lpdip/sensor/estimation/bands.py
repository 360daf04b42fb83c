"""Splitting small blocks of readings into frequency bands, for any filter array and any gaps.

A Fourier basis does not suit a mosaic, or a block with missing readings. So the basis is the
principal components (Karhunen-Loève transform) of a Gaussian model of natural scenes, seen through
the block's own filters. In order of rising scene variance, the components form three bands:

- The *quiet* band holds little but noise.
- The *middle* band shows how much texture has leaked into the quiet one.
- The *coarse* band ranks blocks by flatness. It is orthogonal to the quiet band, so choosing flat
  blocks does not choose low white noise.

The *finest* band is of the highest spatial frequencies, whatever the filters. White noise fills it
too, and a film's grain does not.
"""

import functools
from dataclasses import dataclass

import numpy as np

from lpdip.sensor.estimation.blocks import SIDE, Blocks, Shape, product, quantiles
from lpdip.sensor.opponent import opponent_basis

MOST_COLOURS = 8  # An array with more filters gets one noise level.
BAND_ENDS = (0.5, 0.72, 0.97)  # Where the three bands end, as fractions of the components.
FINEST = 0.16  # The fraction of a block's components that are in the finest band.
CORRELATION_LENGTH = 4.0  # Pixels, in the model of scenes.
CHROMA = 0.005  # That model's variance of chrominance, relative to that of luminance.
LINES = 0.005  # Its variance of the offsets of whole rows and columns, likewise.
LEAST_WHITE = 0.55  # With a stronger cast, the brightest colour would vanish from the quiet band.
LEAST_RESPONSE = 1e-5  # Less is rounding error: in a tiny block, a colour may have no quiet band.


@dataclass(frozen=True, eq=False)
class Bands:
    """Statistics of each block. An energy is a sum of squares."""

    levels: np.ndarray  # (colours, blocks): the mean reading
    quiet: np.ndarray  # (colours, blocks): the quiet band's energy, by the colour where it lands
    mixing: np.ndarray  # (colours, colours, layouts): what a unit variance of each adds to `quiet`
    spectrum: np.ndarray  # (4, blocks): energy for a direction: quiet, middle, coarse and finest
    skewness: np.ndarray  # (2, blocks): of the quiet band, and of all but flat colour
    kurtosis: np.ndarray  # likewise
    contrast: np.ndarray  # (colours,): how strongly the scene varies in each


@dataclass(frozen=True, eq=False)
class BandBasis:
    """The matrices that split blocks. The first axis is the layout of filters and gaps."""

    loud: np.ndarray  # (layouts, directions, readings): all but the quiet ones, the quietest first
    directions: np.ndarray  # (layouts, readings, directions): those, and then the finest
    bands: np.ndarray  # (layouts, 3, directions): from their squares to the spectrum
    mixing: np.ndarray  # (layouts, colours, colours)


def measure(blocks: Blocks, values: np.ndarray) -> Bands:
    """The bands of one plane's `values`, (blocks, readings), which it overwrites."""
    (count, size), layouts, filters = values.shape, len(blocks.which), blocks.filters
    members = _members(blocks.which, blocks.missing, filters).astype(values.dtype)
    # From here on, the axes are the layout, the blocks that have this layout, and the reading.
    values, read = values.reshape(layouts, -1, size), members.sum(axis=2)[:, None] > 0
    is_whole = layouts == 1 and read.all()
    if not is_whole or np.isnan(values.max()):
        values = np.where(read & ~np.isnan(values), values, 0)

    def by_block(statistics: np.ndarray) -> np.ndarray:
        """From (layouts, blocks, statistics) to (statistics, blocks)."""
        return statistics.reshape(count, -1).T.astype(float, order="C")

    means = product(values, members / np.maximum(members.sum(axis=1, keepdims=True), 1))
    spare = product(means, members.mT.copy())  # used again below, to spare fresh memory
    values -= spare  # so that a flat block leaves exactly nothing
    levels = by_block(means)
    seen = filters * _white(levels, filters) / (abs(filters).max() or 1)
    contrast = abs(seen).sum(axis=1) if len(levels) > 1 else np.ones(1)
    if is_whole:
        key = tuple(map(tuple, seen)), tuple(blocks.which[0].tolist()), blocks.shape, values.dtype
        basis = _shared_basis(*key)
    else:
        seen = seen.take(blocks.which, axis=0) * ~blocks.missing[..., None]
        basis = _basis(seen, members, blocks.shape, is_exact=False)

    parts, squares = product(values, basis.directions), np.square(values, out=spare)
    of_all = [np.vecdot(squares, values), np.vecdot(squares, squares), np.vecdot(values, values)]
    values -= product(parts[..., : basis.loud.shape[1]], basis.loud)
    squares = np.square(values, out=spare)
    sums = [np.vecdot(squares, values), np.vecdot(squares, squares), *of_all]
    quiet = by_block(product(squares, members) * (basis.mixing.sum(axis=2) > 0)[:, None])
    total = quiet.sum(axis=0)
    spectrum = np.empty((4, count))
    spectrum[0] = total / np.maximum(basis.mixing.sum(axis=(1, 2)), LEAST_RESPONSE)
    spectrum[1:] = by_block(product(np.square(parts, out=parts), basis.bands.mT))
    for band in 1 + np.flatnonzero(~basis.bands.any(axis=(0, 2))):  # a tiny block has no room
        spectrum[band] = spectrum[band - 1]

    moments, readings = np.array(sums, float).reshape(5, count), members.sum(dtype=float) / layouts
    variances = np.array([total, moments[4]]) / readings + 1e-100
    skewness = moments[:4:2] / (readings * variances * np.sqrt(variances))
    kurtosis = moments[1::2] / (readings * variances**2)
    mixing = basis.mixing.transpose(1, 2, 0)
    return Bands(levels, quiet, mixing, spectrum, skewness, kurtosis, contrast)


def _members(which: np.ndarray, missing: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """(layouts, readings, colours): whether a reading is there, and of each colour."""
    colours = np.eye(len(filters), dtype=bool) if len(filters) <= MOST_COLOURS else True
    return (colours & filters.any(axis=1, keepdims=True)).take(which, axis=0) & ~missing[..., None]


def _white(levels: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """The colour along which the scene varies most, which is far from grey in raw data."""
    if len(levels) < max(filters.shape[1], 2):
        return np.ones(1)
    variation = quantiles(abs(levels - quantiles(levels, 0.5)), 0.5)[:, 0]
    white = np.linalg.lstsq(filters, variation)[0]
    if not white.max() > 0:
        return np.ones(1)
    # Rounded, since eigenvectors would magnify the last bits that a change of units alters.
    return np.maximum(np.rint(20 * white / white.max()) / 20, LEAST_WHITE)


@functools.lru_cache(maxsize=64)
def _shared_basis(seen: tuple, which: tuple[int, ...], shape: Shape, dtype: np.dtype) -> BandBasis:
    """That of blocks which are all laid out alike, and lack nothing."""
    filters, layout = np.array(seen), np.array([which])
    members = _members(layout, np.zeros(layout.shape, bool), filters).astype(dtype)
    return _basis(filters[layout], members, shape, is_exact=True)


def _basis(seen: np.ndarray, members: np.ndarray, shape: Shape, is_exact: bool) -> BandBasis:
    """`seen` is each reading's response to the scene's colours: (layouts, readings, bands)."""
    layouts, size, colours = members.shape
    readings = round(members.sum(dtype=float) / layouts)
    free = max(readings - max(colours, seen.shape[2] if colours == 1 else 0), 0)
    ends = [int(end * free + 0.5) for end in BAND_ENDS]
    find = _exact_directions if is_exact else _quick_directions
    loud = find(seen, members, shape, max(readings - ends[0], 1)).astype(members.dtype)
    projector = loud @ loud.mT.copy()
    projector -= np.eye(size, dtype=loud.dtype)
    mixing = members.mT @ np.square(projector, out=projector) @ members
    mixing = np.where(mixing < LEAST_RESPONSE, 0.0, mixing).astype(float)

    # The first mode is the mean. Taking out flat colour leaves less noise in the others.
    finest = _modes(shape)[1][:, 1 : 1 + round(FINEST * size)].astype(loud.dtype)
    taken = np.square(members.mT @ finest).sum(axis=2) / np.maximum(members.sum(axis=1), 1)
    left = (members.sum(axis=2) @ np.square(finest)).sum(axis=1) - taken.sum(axis=1)
    directions = np.dstack([loud, np.broadcast_to(finest, (layouts, *finest.shape))])
    bands = np.zeros((layouts, 3, directions.shape[2]), loud.dtype)
    for band in range(2):
        start, end = ends[band] - ends[0], min(ends[band + 1] - ends[0], loud.shape[2])
        bands[:, band, start:end] = 1 / max(end - start, 1)
    bands[:, 2, loud.shape[2] :] = ((left > 0.1) / np.maximum(left, 0.1))[:, None]
    return BandBasis(loud.mT.copy(), directions, bands, mixing)


@functools.lru_cache(maxsize=8)
def _scene_correlation(shape: Shape) -> np.ndarray:
    """The correlation of a scene between the places of a block."""
    offsets = np.indices(shape).reshape(len(shape), -1)
    distance = np.linalg.norm(offsets[:, :, None] - offsets[:, None], axis=0) / CORRELATION_LENGTH
    # Offsets of whole rows and columns count as the scene's, so that no quiet band holds them.
    in_line = (offsets[:, :, None] == offsets[:, None])[np.equal(shape, SIDE)].sum(axis=0)
    return (1 + distance) * np.exp(-distance) + LINES * in_line * (shape.count(SIDE) == 2)


def _exact_directions(
    seen: np.ndarray, members: np.ndarray, shape: Shape, count: int
) -> np.ndarray:
    """(layouts, size, count): the orthonormal columns that catch most of a scene, the best last."""
    luma = seen.sum(axis=2, keepdims=True)
    covariance = (luma * luma.mT + CHROMA * (seen @ seen.mT)) * _scene_correlation(shape)
    # Flat colour may be anything, so that no band holds any of it.
    covariance += 1e6 * (seen @ seen.mT + members @ members.mT)
    return np.linalg.eigh(covariance)[1][..., -count:]


@functools.lru_cache(maxsize=8)
def _modes(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The variances and shapes of a scene's patterns in a block, apart from its mean."""
    correlation = _scene_correlation(shape)
    centring = np.eye(len(correlation)) - 1 / len(correlation)
    return np.linalg.eigh(centring @ correlation @ centring)


def _quick_directions(
    seen: np.ndarray, members: np.ndarray, shape: Shape, count: int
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
