"""Finding hot, cold and dead pixels. A star differs from them by spilling light on its neighbours.

`find_defects` is the public call, and the pipeline calls `defect_places`. There are two stages:

1. On the device, `_outliers` marks the readings that lie far outside the range of their neighbours
   of the same colour: first against a few of those, and then the survivors against all.
2. On the host, `_judged` compares each with its neighbours of every colour. Its *excess* is its
   difference from the median of its colour, and its *spill* is the share of that excess which the
   four pixels beside it show.
"""

import enum
import functools
import math
from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.sensor.cfa import CFA, ONE_FILTER, as_cfa
from lpdip.sensor.estimation.estimate import estimate_noise
from lpdip.sensor.noise import Noise, as_noise
from lpdip.sensor.sampling import as_mosaic
from lpdip.sensor.shading import shading_at
from lpdip.strips import strips
from lpdip_kernels import Array, Kernels
from lpdip_kernels.formulas import HALF, INFINITY, ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import larger, like, select, smaller

SIGMAS = 6  # Noise alone goes this far once in some hundred million readings.
CONTRAST = 4  # A defect's excess is this many times its neighbours' largest departure,
RMS_CONTRAST = 8  # and this many times their RMS departure from their colours' levels.
LEAST_SPILL = 0.03  # The fraction of a point of light that a lens puts on each pixel beside it.
RADII = range(2, 6)  # Of the window, which is the smallest that holds enough of each colour.
SAMPLED_SIDE = 28  # Pixels of the filter array from which the window is chosen.
ENOUGH = 6  # Other readings of its colour around a reading.
MANY_STARS = 10  # More sharp stars than this show that the optics can make them.
SCREENED = 8  # Neighbours that every reading is compared with. Few are left to meet the rest.
STRIP_VALUES = 2**19  # A strip of this many stays in the cache.


class Verdict(enum.IntEnum):
    SCENE = 0
    SHARP_STAR = 1
    LIKELY = 2  # a defect
    CERTAIN = 3


def find_defects(
    raw: ArrayLike, cfa: CFA | str | ArrayLike | None = None, sigma: Noise | ArrayLike | None = None
) -> Array:
    """A mask of the hot, cold and dead readings, single or in pairs.

    A defect stands six deviations of the noise from the readings of its colour around it, well
    beyond the scene's texture, and leaves the pixels beside it unmoved. Stars do not.

    Parameters
    ----------
    raw : array_like
        A mosaic; or, without `cfa`, an image of (height, width) or (height, width, channels).
    cfa : CFA or str, optional
    sigma : float, array_like or Noise, optional
        The noise, as in `demosaic`. By default it is estimated.

    Examples
    --------
    >>> raw = lpdip.mosaic(np.full((32, 32, 3), 500.0), "RGGB", sigma=10, rng=0)
    >>> raw[5, 7], raw[20, 20] = 4000, 0
    >>> np.argwhere(find_defects(raw, "RGGB")).tolist()
    [[5, 7], [20, 20]]
    """
    readings = checks.real_array(raw, "raw") if cfa is None else as_mosaic(raw)
    if readings.ndim not in (2, 3):
        raise ValueError(f"raw must have rows, columns and any channels, not {readings.shape}")
    array, axis = None if cfa is None else as_cfa(cfa), -1 if readings.ndim == 3 else None
    given = estimate_noise(readings, array, channel_axis=axis) if sigma is None else sigma
    noise = as_noise(given, array or math.prod(readings.shape[2:]))
    with checks.kernels_beside(readings) as kernels:
        mask = kernels.xp.zeros(readings.shape, bool)
        mask[tuple(map(kernels.asarray, defect_places(readings, array, noise, kernels)))] = True
    return mask


def defect_places(raw: Array, cfa: CFA | None, noise: Noise, kernels: Kernels) -> np.ndarray:
    """The defects' indices along each axis of `raw`, as (axes, count) on the host."""
    array, found, verdicts = cfa or ONE_FILTER, [], []
    for rows in strips(raw.shape, STRIP_VALUES):
        if outliers := _outliers(raw, rows, array, noise, kernels):
            places, around, colours = outliers
            local = _noise_at(noise, raw.shape, places, places[2] if cfa is None else colours[:, 0])
            verdicts.append(_judged(around, colours, abs(array.filters).sum(axis=1), *local))
            found.append(places)
    if not found:
        return np.empty((raw.ndim, 0), int)
    verdict = np.concatenate(verdicts)
    counts = np.bincount(verdict, minlength=len(Verdict))
    # Where the frame shows that its stars are nearly as sharp as defects, doubt goes their way.
    has_sharp_stars = counts[Verdict.SHARP_STAR] > max(counts[Verdict.LIKELY], MANY_STARS)
    least_verdict = Verdict.CERTAIN if has_sharp_stars else Verdict.LIKELY
    return np.concatenate(found, axis=1)[: raw.ndim, verdict >= least_verdict]


def _outliers(
    raw: Array, rows: slice, cfa: CFA, noise: Noise, kernels: Kernels
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The (3, count) places of the outliers in some rows, and their windows' values and colours."""
    (height, width), channels = raw.shape[:2], math.prod(raw.shape[2:])
    corner = cfa.per_pixel(np.arange(len(cfa.filters)), (SAMPLED_SIDE, SAMPLED_SIDE))
    radius, steps, likeliest = _window(corner.tobytes())
    # With a rim of neighbouring rows, or else of NaN, no window needs to mind an edge.
    top, shape = rows.start - radius, (rows.stop - rows.start + 2 * radius, width + 2 * radius)
    values = kernels.xp.full((*shape, channels), np.nan, checks.result_type(raw))
    read = raw[max(top, 0) : min(rows.stop + radius, height)]
    values[max(-top, 0) :][: len(read), radius:-radius] = read.reshape(len(read), width, channels)
    indices = np.arange(len(cfa.filters), dtype=cfa.tile.dtype)
    colours = cfa.per_pixel(indices, (shape[0], shape[1] * channels), top, -radius)

    offsets = (steps[0] * shape[1] + steps[1]) * channels
    first, others = int(offsets.max()), offsets[likeliest]
    marks = kernels.xp.empty(values.size - 2 * first, np.uint8)
    least_noise = kernels.asarray(np.array(_least_noise(noise), values.dtype))
    given = values, kernels.asarray(colours), least_noise
    kernels.each(_screen, marks.size, marks, *given, first, *others[:SCREENED].tolist())()
    if not len(suspects := first + kernels.xp.flatnonzero(marks.view(bool))):
        return None
    marks, others = marks[: len(suspects)], kernels.asarray(others)
    kernels.each(_confirm, marks.size, marks, *given, suspects, others, len(others))()
    if not len(marked := kernels.to_host(suspects[marks.view(bool)])):
        return None
    windows = marked[:, None] + offsets
    around = kernels.to_host(values.reshape(-1)[kernels.asarray(windows)]).astype(float)
    places = np.add(np.unravel_index(marked, values.shape), [[top], [-radius], [0]])
    return places, around, colours.take(windows)


def _least_noise(noise: Noise) -> tuple[float, float, float, float]:
    """A factor that keeps squares in range; the least read variance and gain; and the offset."""
    shading = 1.0 if noise.shading is None else float(noise.shading.min())
    sigma, gain = shading * np.min(noise.sigma), shading * np.min(noise.gain)
    factor = 1 / max(sigma, gain, 1e-37)
    return factor, (factor * sigma) ** 2, factor * gain, np.max(noise.offset)


def _noise_at(
    noise: Noise, shape: tuple[int, ...], places: np.ndarray, colours: np.ndarray
) -> list[np.ndarray]:
    """The sigma, gain and offset of some readings."""
    shading: Any = 1.0
    if noise.shading is not None:
        maps = shading_at(noise.shading, places[:2].T / np.subtract(shape[:2], 1).clip(1))
        shading = maps[np.arange(len(maps)), colours % maps.shape[1]]
    sigma, gain, offset = (
        np.ravel(values).take(colours, mode="wrap")
        for values in (noise.sigma, noise.gain, noise.offset)
    )
    return [shading * sigma, shading * gain, offset]


@functools.lru_cache(maxsize=16)
def _window(corner: bytes) -> tuple[int, np.ndarray, np.ndarray]:
    """Its radius; its (2, pixels) steps, nearest first; and those that may be of the same colour.

    The last are indices of steps, the likeliest first. `corner` is a sample of the array's indices.
    """
    sample = np.frombuffer(corner, int).reshape(SAMPLED_SIDE, SAMPLED_SIDE)
    for radius in RADII:
        windows = np.lib.stride_tricks.sliding_window_view(sample, (2 * radius + 1,) * 2)
        is_same = windows == windows[..., radius, radius, None, None]
        if np.quantile(is_same.sum(axis=(2, 3)), 0.1) > ENOUGH:
            break
    steps = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1)
    nearest = np.argsort((steps**2).sum(axis=0), kind="stable")
    steps, chances = steps[:, nearest], is_same.mean(axis=(0, 1)).ravel()[nearest]
    order = np.argsort(-chances, kind="stable")[1:]
    return radius, steps, order[: max(np.count_nonzero(chances) - 1, SCREENED)]


@formula
def _is_beyond_noise(excess: Any, level: Any, read_variance: Any, gain: Any) -> Any:
    """Whether `excess² > SIGMAS² (read_variance + gain (level⁺ + excess⁺ / 3))`.

    That is Bernstein's bound, which allows for the long upper tail of a few photons. The positive
    part x⁺ is written `(x + |x|) / 2`, to serve both kernels and arrays.
    """
    signal = (level + abs(level)) * HALF + (excess + abs(excess)) * float32(1 / 6)
    return excess * excess > float32(SIGMAS**2) * (read_variance + gain * signal)


@formula
def _is_outlier(
    at: int, values: Any, colours: Any, noise: Any, offsets: Any, count: int, by_default: bool
) -> Any:
    """Whether a reading is far from those of its colour at `offsets`, if there are enough of them.

    If there are fewer than three, the answer is `by_default`. `noise` is from `_least_noise`.
    More readings can only widen their range. With no branch, a loop over readings vectorises.
    """
    centre, factor, read_variance, gain, offset = values[at], noise[0], noise[1], noise[2], noise[3]
    endless, zero = like(centre, INFINITY), like(centre, ZERO)
    highest = high = -endless  # `high` and `low` leave one reading out, which may be a defect
    lowest = low = endless
    for k in range(count):
        value = values[at + offsets[k]]
        counts = (colours[at + offsets[k]] == colours[at]) & (abs(value) < endless)
        up, down = select(counts, value, -endless), select(counts, value, endless)
        highest, high = larger(highest, up), larger(high, smaller(highest, up))
        lowest, low = smaller(lowest, down), smaller(low, larger(lowest, down))
    excess = larger(centre - high, zero) + smaller(centre - low, zero)
    # This excess is from the range's end, and so less than `_judged`'s. The 1.5 allows for that.
    scaled, level = float32(1.5) * factor * excess, factor * (low - offset)
    is_significant = _is_beyond_noise(scaled, level, read_variance, gain)
    is_far = (abs(excess) > float32(CONTRAST / 2) * (high - low)) & is_significant
    has_three = high >= low
    return (abs(centre) < endless) & ((has_three & is_far) | (by_default & (not has_three)))


@formula
def _screen(
    i: int, marks: Any, values: Any, colours: Any, noise: Any, first: int, *offsets: int
) -> None:
    marks[i] = _is_outlier(first + i, values, colours, noise, offsets, len(offsets), True)


@formula
def _confirm(
    i: int, marks: Any, values: Any, colours: Any, noise: Any, places: Any, offsets: Any, count: int
) -> None:
    marks[i] = _is_outlier(places[i], values, colours, noise, offsets, count, False)


def _judged(
    around: np.ndarray,
    colours: np.ndarray,
    grey: np.ndarray,
    sigma: np.ndarray,
    gain: np.ndarray,
    offset: np.ndarray,
) -> np.ndarray:
    """A `Verdict` on the first reading of each row of `around`, by its neighbours, nearest first.

    `grey` is each colour's reading of a grey scene, and the noise is that of the first readings.
    """
    around[~np.isfinite(around)] = np.nan
    levels = np.zeros_like(around)  # The median of the neighbours that have each reading's colour.
    for colour in np.unique(colours):
        same = colours == colour
        ordered = np.sort(np.where(same[:, 1:], around[:, 1:], np.nan), axis=1)
        count = np.isfinite(ordered).sum(axis=1, keepdims=True)
        middle = np.take_along_axis(ordered, np.hstack([count - 1, count]) // 2, axis=1)
        np.copyto(levels, middle.mean(axis=1, keepdims=True), where=same)
    excess, level = around[:, 0] - levels[:, 0], levels[:, 0] - offset
    # How far each neighbour is from its colour's level, as a fraction of the excess.
    with np.errstate(divide="ignore", invalid="ignore"):
        per_excess = (grey[colours[:, 0]] / excess)[:, None]
        departures = ((around - levels) / grey[colours] * per_excess)[:, 1:]
        noise = np.sqrt(sigma**2 + gain * level.clip(0)) / abs(excess)
    # One neighbour may be a defect too, and then counts neither as texture nor as spill.
    each, counts = np.arange(len(departures)), np.isfinite(departures)
    departures[~counts] = 0
    largest = abs(departures).argmax(axis=1)
    is_pair = abs(departures[each, largest]) > (SIGMAS - 1) * noise
    pairs = each[is_pair], largest[is_pair]
    departures[pairs], counts[pairs] = 0, False
    is_alone = CONTRAST * (abs(departures).max(axis=1) - 2 * noise) < 1
    is_alone &= RMS_CONTRAST**2 * (departures**2).sum(axis=1) < counts.sum(axis=1)
    is_alone &= _is_beyond_noise(excess, level, sigma**2, gain)
    # The mean departure of the four nearest, beyond the least that a star would give.
    spill = departures[:, :4].sum(axis=1) / counts[:, :4].sum(axis=1).clip(1) - LEAST_SPILL
    is_bright = excess > 0
    # The spill is uncertain by about half of `noise`. No star is at stake in a dark reading.
    verdicts = np.where(spill < noise.clip(max=LEAST_SPILL), Verdict.LIKELY, Verdict.SHARP_STAR)
    verdicts[~is_bright | (spill < -noise)] = Verdict.CERTAIN
    verdicts[~is_alone | (~is_bright & (spill > 2 * noise))] = Verdict.SCENE
    return verdicts
