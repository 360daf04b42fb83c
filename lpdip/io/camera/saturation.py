"""Where a sensor really clips, which is often below the white that its file states."""

import numpy as np

from lpdip.io.colour import CLIPPED
from lpdip.sensor import CFA

# Levels are fractions of the stated white.
LOWEST = 0.6
STEP = 0.0025  # of the histogram in which a plateau is a peak
PLATEAU = 0.01  # how far apart the sites of one colour may saturate
FEWEST = 12  # readings in a peak; fewer may be hot pixels
STRIDE = 5  # prime to the side of every pattern, so that a sample meets every site
SAMPLED_ABOVE = 2**21  # pixels


def measure(
    readings: np.ndarray, planes: np.ndarray, white: float, gains: np.ndarray
) -> np.ndarray:
    """The level at which each plane clips, or 1 unless the picture shows it clearly.

    A clipped plane's readings pile up at their highest level. So do those of an evenly lit wall,
    so the other planes must bear it out: beside the pile they still vary, or they read as much
    although they are less sensitive.
    """
    stride = STRIDE if readings.size > SAMPLED_ABOVE else 1
    rows, columns = stride * np.array(np.nonzero(readings[:-1:stride, :-1:stride] > LOWEST * white))

    def at(y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return readings[y, x] / white, planes[y % planes.shape[0], x % planes.shape[1]]

    values, colours = at(rows, columns)
    levels = np.ones(len(gains))
    for plane in range(len(gains)):
        level = _pile(values[colours == plane])
        if level is None or level > 1 - STEP:
            continue
        piled = (colours == plane) & (abs(values - level) < PLATEAU)
        near, kinds = at(rows[piled] + [[0], [1], [1]], columns[piled] + [[1], [0], [1]])
        others = [near[(kinds == k) & np.isfinite(near)] for k in range(len(gains)) if k != plane]
        if not all(other.size for other in others):
            continue
        varying = max(map(_spread, others)) > 3 * _spread(values[piled]) + STEP / 2
        overtaken = min(map(np.median, others)) > level - PLATEAU
        if varying or (overtaken and gains[plane] == gains.min() < gains.max() / 1.1):
            levels[plane] = level
    return levels


def _pile(values: np.ndarray) -> float | None:
    """The level of a peak that towers over what lies beneath it, and has little above it."""
    bins = np.rint(values.clip(max=1) / STEP).astype(int)
    counts, reach = np.bincount(bins), round(PLATEAU / STEP)
    for peak in np.flatnonzero(counts >= FEWEST)[::-1]:
        pile, beneath = (
            counts[peak - reach : peak + reach + 1],
            counts[peak - 6 * reach : peak - reach],
        )
        # Hot pixels, and the ringing of lossy compression, lie above.
        if counts[peak + 2 * reach :].sum() > FEWEST + pile.sum() / 20:
            continue
        if counts[peak] == pile.max() > 4 * beneath.max():
            return float(np.median(values[abs(bins - peak) <= 1]))
    return None


def _spread(values: np.ndarray) -> float:
    return float(np.ptp(np.quantile(values, (0.25, 0.75))))


def whiten_highlights(readings: np.ndarray, cfa: CFA, saturation: float, gains: np.ndarray) -> None:
    """Beside a saturated reading, cap the others at what white gives.

    Three filters are capped after denoising. Four cannot be, since by then they are mixed.
    """
    from scipy import ndimage

    near = ndimage.maximum_filter(readings >= CLIPPED * saturation, 3)
    of_white = (saturation * cfa.filters @ (1 / gains)).astype(np.float32)
    np.minimum(readings, of_white[cfa.indices(readings.shape)], out=readings, where=near)
