"""Where a sensor really clips, which is often below the white that its file states."""

import numpy as np

from lpdip.io.colour import CLIPPED
from lpdip.sensor import CFA

# Levels are fractions of the stated white.
MIN_LEVEL = 0.6  # No sensor is taken to clip below this.
BIN_WIDTH = 0.0025  # In a histogram with these bins, clipped readings form a peak.
PLATEAU = 0.01  # The sites of one colour may saturate at levels this far apart.
MIN_PEAK_COUNT = 12  # A peak of fewer readings may be just hot pixels.
STRIDE = 5  # It is coprime to the side of every pattern, so a sample meets every site of the tile.
SAMPLED_ABOVE = 2**21  # An image of more pixels is sampled at `STRIDE`.


def measure(
    readings: np.ndarray, planes: np.ndarray, white: float, gains: np.ndarray
) -> np.ndarray:
    """The level at which each plane clips, or 1 unless the picture shows it clearly.

    A clipped plane's readings pile up at their highest level. So do those of an evenly lit wall,
    so the other planes must confirm the clipping in one of two ways. Either they still vary next to
    the piled readings, or they read as much as the pile although they are less sensitive.
    """
    stride = STRIDE if readings.size > SAMPLED_ABOVE else 1
    is_bright = readings[:-1:stride, :-1:stride] > MIN_LEVEL * white
    rows, columns = stride * np.array(np.nonzero(is_bright))

    def at(y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The level and the plane of each of these sites."""
        return readings[y, x] / white, planes[y % planes.shape[0], x % planes.shape[1]]

    values, colours = at(rows, columns)
    levels = np.ones(len(gains))
    for plane in range(len(gains)):
        level = _pile_level(values[colours == plane])
        if level is None or level > 1 - BIN_WIDTH:
            continue
        piled = (colours == plane) & (abs(values - level) < PLATEAU)
        # The neighbours of each piled reading: to its right, below it, and diagonally between.
        near, kinds = at(rows[piled] + [[0], [1], [1]], columns[piled] + [[1], [0], [1]])
        others = [near[(kinds == k) & np.isfinite(near)] for k in range(len(gains)) if k != plane]
        if not all(other.size for other in others):
            continue
        pile_width = _interquartile_range(values[piled])
        varying = max(map(_interquartile_range, others)) > 3 * pile_width + BIN_WIDTH / 2
        overtaken = min(map(np.median, others)) > level - PLATEAU
        # The most sensitive plane has the least gain, which must be 10% below the greatest.
        if varying or (overtaken and gains[plane] == gains.min() < gains.max() / 1.1):
            levels[plane] = level
    return levels


def _pile_level(values: np.ndarray) -> float | None:
    """The level of a peak that towers over the levels below it, and has few readings above it."""
    bins = np.rint(values.clip(max=1) / BIN_WIDTH).astype(int)
    counts = np.bincount(bins)
    reach = round(PLATEAU / BIN_WIDTH)  # The bins on either side of a peak that belong to its pile.
    for peak in np.flatnonzero(counts >= MIN_PEAK_COUNT)[::-1]:
        pile = counts[peak - reach : peak + reach + 1]
        beneath = counts[peak - 6 * reach : peak - reach]
        # A few readings may lie above: hot pixels, and the ringing of lossy compression.
        if counts[peak + 2 * reach :].sum() > MIN_PEAK_COUNT + pile.sum() / 20:
            continue
        if counts[peak] == pile.max() > 4 * beneath.max():
            return float(np.median(values[abs(bins - peak) <= 1]))
    return None


def _interquartile_range(values: np.ndarray) -> float:
    return float(np.ptp(np.quantile(values, (0.25, 0.75))))


def whiten_highlights(readings: np.ndarray, cfa: CFA, saturation: float, gains: np.ndarray) -> None:
    """Next to a saturated reading, cap the other readings in place at what white would give.

    This is for sensors with four filters. With three, `Camera.develop` whitens highlights after
    denoising, but by then four filters have been mixed into three channels.
    """
    from scipy import ndimage

    near = ndimage.maximum_filter(readings >= CLIPPED * saturation, 3)
    of_white = (saturation * cfa.filters @ (1 / gains)).astype(np.float32)
    np.minimum(readings, of_white[cfa.indices(readings.shape)], out=readings, where=near)
