"""Hot, cold and dead readings, told from stars by the light that a lens always spills.

A kernel first marks the readings that stand far outside the others of their colour. Those few
are then judged on the host, with their neighbours of every colour.
"""

import enum
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.sensor.cfa import CFA, as_cfa
from lpdip.sensor.estimation.estimate import estimate_noise
from lpdip.sensor.noise import Noise, as_noise
from lpdip.sensor.sampling import as_mosaic
from lpdip.strips import strips
from lpdip_kernels import Array, Kernels
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import larger, smaller

SIGMAS = 6  # noise alone goes this far once in some hundred million readings
CONTRAST, RMS_CONTRAST = 4, 8  # times the neighbours' largest and RMS departure from their levels
LEAST_SPILL = 0.03  # of a point of light, onto each pixel beside it
RADII = range(2, 6)  # of the window, which is the smallest that holds enough of each colour
SAMPLED_SIDE = 28
ENOUGH, FEWEST = 6, 3  # others of its colour around a reading: as a rule, and at the least
MANY_STARS = 10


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
    array, (height, width) = cfa or CFA([[[1]]]), raw.shape[:2]
    channels, (radius, steps, likeliest) = math.prod(raw.shape[2:]), _window(array)
    offsets = steps[0] * (width + 2 * radius) + steps[1]
    shading = 1.0 if noise.shading is None else float(noise.shading.min())
    least = (shading * np.min(noise.sigma)) ** 2, shading * np.min(noise.gain), np.max(noise.offset)
    found, verdicts = [np.empty((3, 0), int)], [np.empty(0, int)]
    for rows in strips(raw.shape):
        # With a rim of neighbouring rows, or else of NaN, no window needs to mind an edge.
        wider = slice(max(rows.start - radius, 0), min(rows.stop + radius, height))
        rim = (radius - rows.start + wider.start, radius - wider.stop + rows.stop), (radius, radius)
        colours = np.pad(array[wider].indices(raw[wider].shape), rim)
        values = kernels.xp.full((*colours.shape, channels), np.nan)
        inside = values[rim[0][0] : len(values) - rim[0][1], radius:-radius]
        inside[...] = raw[wider].reshape(inside.shape)
        marks, first = kernels.xp.zeros(values.shape, np.uint8), int(offsets.max())
        given = (
            values,
            kernels.asarray(colours),
            kernels.asarray(offsets[likeliest]),
            len(likeliest),
        )
        arguments = marks, *given, first, channels, *map(np.float64, least)
        kernels.each(_mark_outliers, colours.size - 2 * first, *arguments)()
        if not len(marked := kernels.to_host(kernels.xp.flatnonzero(marks))):
            continue
        around = values.reshape(-1)[kernels.asarray(marked[:, None] + channels * offsets)]
        windows = kernels.to_host(around), colours.ravel()[marked[:, None] // channels + offsets]
        places = np.subtract(np.unravel_index(marked, values.shape), [[radius], [radius], [0]])
        local = noise.crop(raw.shape, rows, slice(None))
        maps = local.maps(raw[rows], cfa and cfa[rows], channel_axis=-1 if raw.ndim == 3 else None)
        index = tuple(map(kernels.asarray, places[: raw.ndim]))
        at_places = [kernels.to_host(each[index]).astype(float) for each in maps]
        verdicts.append(_judged(*windows, abs(array.filters).sum(axis=1), *at_places))
        found.append(places + np.array([[rows.start], [0], [0]]))
    verdict = np.concatenate(verdicts)
    counts = np.bincount(verdict, minlength=len(Verdict))
    # Where the frame shows that its stars are nearly as sharp as defects, doubt goes their way.
    has_sharp_stars = counts[Verdict.SHARP_STAR] > max(counts[Verdict.LIKELY], MANY_STARS)
    least_verdict = Verdict.CERTAIN if has_sharp_stars else Verdict.LIKELY
    return np.concatenate(found, axis=1)[: raw.ndim, verdict >= least_verdict]


def _window(cfa: CFA) -> tuple[int, np.ndarray, np.ndarray]:
    """Its radius; its (2, pixels) steps, nearest first; and those that may be of the same colour.

    The last are indices of steps, the likeliest first.
    """
    sample = cfa.indices((SAMPLED_SIDE, SAMPLED_SIDE))
    for radius in RADII:
        windows = np.lib.stride_tricks.sliding_window_view(sample, (2 * radius + 1,) * 2)
        is_same = windows == windows[..., radius, radius, None, None]
        if np.quantile(is_same.sum(axis=(2, 3)), 0.1) > ENOUGH:
            break
    steps = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1)
    nearest = np.argsort((steps**2).sum(axis=0), kind="stable")
    steps, chances = steps[:, nearest], is_same.mean(axis=(0, 1)).ravel()[nearest]
    order = np.argsort(-chances, kind="stable")[1:]
    return radius, steps, order[chances[order] > 0]


@formula
def _is_beyond_noise(excess: Any, level: Any, read_variance: Any, gain: Any) -> Any:
    """Bernstein's bound, which allows for the long upper tail of a few photons."""
    signal = (level + abs(level)) / 2 + (excess + abs(excess)) / 6
    return excess * excess > SIGMAS**2 * (read_variance + gain * signal)


@formula
def _mark_outliers(
    index: int,
    marks: Any,
    values: Any,
    colours: Any,
    offsets: Any,
    count: int,
    first: int,
    channels: int,
    read_variance: Any,
    gain: Any,
    offset: Any,
) -> None:
    """Mark each reading that may be a defect, by how far it is from the others of its colour."""
    pixel = first + index
    for channel in range(channels):
        own, seen, is_outlier = values[pixel * channels + channel], 0, False
        highest = high = -math.inf  # `high` and `low` leave one reading out, which may be a defect
        lowest = low = math.inf
        for k in range(count):
            other = pixel + offsets[k]
            value = values[other * channels + channel]
            if colours[other] == colours[pixel] and abs(value) < math.inf:
                seen += 1
                highest, high = larger(highest, value), larger(high, smaller(highest, value))
                lowest, low = smaller(lowest, value), smaller(low, larger(lowest, value))
                # More readings can only widen the range, so most pixels leave at the first test.
                if seen >= FEWEST:
                    excess = larger(own - high, 0.0) + smaller(own - low, 0.0)
                    is_outlier = (abs(excess) > CONTRAST / 2 * (high - low)) & _is_beyond_noise(
                        1.5 * excess, low - offset, read_variance, gain
                    )
                    if not is_outlier:
                        break
        marks[pixel * channels + channel] = is_outlier & (abs(own) < math.inf)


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
    levels = np.zeros_like(around)
    for colour in np.unique(colours):
        same = colours == colour
        ordered = np.sort(np.where(same[:, 1:], around[:, 1:], np.nan), axis=1)
        count = np.isfinite(ordered).sum(axis=1, keepdims=True)
        middle = np.take_along_axis(ordered, np.hstack([count - 1, count]) // 2, axis=1)
        np.copyto(levels, middle.mean(axis=1, keepdims=True), where=same)
    excess, level = around[:, 0] - levels[:, 0], levels[:, 0] - offset
    # How far each neighbour is from its own colour's level, as a share of the excess.
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = ((around - levels) / grey[colours] * (grey[colours[:, 0]] / excess)[:, None])[
            :, 1:
        ]
        noise = np.sqrt(sigma**2 + gain * level.clip(0)) / abs(excess)
    # One neighbour may be a defect too, and then counts neither as texture nor as spill.
    shares, each = np.ma.masked_invalid(shares), np.arange(len(shares))
    largest = abs(shares).argmax(axis=1)
    is_pair = abs(shares[each, largest]).filled(0) > (SIGMAS - 1) * noise
    shares[each[is_pair], largest[is_pair]] = np.ma.masked
    is_alone = CONTRAST * (abs(shares).max(axis=1) - 2 * noise) < 1
    is_alone &= RMS_CONTRAST**2 * (shares**2).mean(axis=1) < 1
    is_alone = is_alone.filled(False) & _is_beyond_noise(excess, level, sigma**2, gain)
    spill, is_bright = shares[:, :4].mean(axis=1).filled(0) - LEAST_SPILL, excess > 0
    # The spill is uncertain by about half of `noise`. No star is at stake in a dark reading.
    rules = {
        Verdict.SCENE: ~is_alone | (~is_bright & (spill > 2 * noise)),
        Verdict.CERTAIN: ~is_bright | (spill < -noise),
        Verdict.LIKELY: spill < noise.clip(max=LEAST_SPILL),
    }
    return np.select(list(rules.values()), list(rules), Verdict.SHARP_STAR)
