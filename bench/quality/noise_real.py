"""The noise estimated from one real frame, over what other frames of the same scene show.

    python -m bench.quality.noise_real DATA

A mosaic is compared with the next frame, aligned tile by tile in whole periods of the array. A
frame of `pairs/` is compared with the mean of many. Each ratio is of standard deviations, in the
darkest quarter and in the brightest tenth of the frame, leaving out clipped regions. Only the
tenth of each part with the least fine detail counts, since elsewhere a misalignment by a fraction
of a pixel adds to the differences. The detail is that of the mean, which is independent of them.
The first third of each set of pairs helped to design the estimate, and is left out.
"""

import numpy as np
from scipy import ndimage
from skimage.registration import phase_cross_correlation

import lpdip
from bench import common

TILE = 96  # in periods of the array
PARTS = {"Darkest quarter": (0, 0.25), "Brightest tenth": (0.9, 1)}
FLATTEST = 0.1
MOSAICS = {
    "M94": ("frames/m94/*.fits", "GRBG"),
    "M27": ("raw/als_M27*.fits", "RGGB"),
    "Phone": ("frames/phone/*.tif", "GRBG"),
}


def planes(mosaic):
    return np.dstack([mosaic[y::2, x::2] for y, x in np.ndindex(2, 2)])


def aligned(moving, fixed):
    """`moving`, shifted onto `fixed` as a whole and then in tiles."""

    def shift(first, second):
        pair = (ndimage.gaussian_laplace(np.sqrt(p.mean(axis=2)), 1.5) for p in (first, second))
        return phase_cross_correlation(*pair, normalization=None)[0].astype(int)

    moving, result = np.roll(moving, shift(fixed, moving), (0, 1)), np.empty_like(fixed)
    for y, x in np.ndindex(*(-(-length // TILE) for length in fixed.shape[:2])):
        tile = np.s_[y * TILE : (y + 1) * TILE, x * TILE : (x + 1) * TILE]
        result[tile] = np.roll(moving, shift(fixed[tile], moving[tile]).clip(-4, 4), (0, 1))[tile]
    return result


def ratios(readings, mean, signal, errors, maps):
    """For each part, the estimated standard deviation over that of `errors`."""
    sigma, gain, offset = maps
    variance = sigma**2 + gain * (signal - offset).clip(0)
    level = signal.mean(axis=2)
    detail = np.square(mean - ndimage.gaussian_filter(mean, 1.5, axes=(0, 1))).mean(axis=2)
    detail = ndimage.uniform_filter(detail, 5)
    at_limit = (readings == readings.min()) | (readings == readings.max())
    unclipped = ndimage.uniform_filter(at_limit.mean(axis=2), 9) < 0.05
    found = []
    for shares in PARTS.values():
        least, most = np.quantile(level[unclipped], shares)
        part = unclipped & (least <= level) & (level <= most)
        part &= detail <= np.quantile(detail[part], FLATTEST)
        squares = errors[part] ** 2
        usual = squares < 50 * np.quantile(squares, 0.68, axis=0)  # not hot pixels or lost stars
        found.append(np.sqrt(variance[part][usual].mean() / squares[usual].mean()))
    return found


def of_mosaics(first, second, cfa):
    first, second = (lpdip.io.imread(path).astype(float) for path in (first, second))
    maps = map(planes, lpdip.estimate_noise(first, cfa).maps(first, lpdip.CFA(cfa)))
    first, second = planes(first), aligned(planes(second), planes(first))
    mean = (first + second) / 2
    signal = ndimage.gaussian_filter(mean, 1.5, axes=(0, 1))
    return ratios(first, mean, signal, (first - second) / np.sqrt(2), maps)


def of_pair(path):
    paths = path, path.parent.with_name("clean") / path.name
    noisy, clean = (np.atleast_3d(lpdip.io.imread(each)).astype(float) for each in paths)
    if noisy.shape[2] == 1:  # each of the microscope's files is scaled on its own
        clean = np.polyval(np.polyfit(clean.ravel(), noisy.ravel(), 1), clean)
    maps = lpdip.estimate_noise(noisy, channel_axis=2).maps(noisy, channel_axis=2)
    return ratios(noisy, clean, clean, noisy - clean, maps)


def row(name, found):
    cells = [f"{np.median(r):.2f} ({r.min():.2f} to {r.max():.2f})" for r in np.transpose(found)]
    return name, len(found), *cells, int((abs(np.array(found) - 1) <= 0.1).all(axis=1).sum())


def main():
    data, rows = common.parser(__doc__).parse_args().data, []
    for name, (pattern, cfa) in MOSAICS.items():
        paths = sorted(data.glob(pattern))
        pairs = list(zip(paths[::2], paths[1::2], strict=False))[:: 1 + len(paths) // 10]
        rows.append(row(name, [of_mosaics(*pair, cfa) for pair in pairs]))
    for name, folder in (("Microscope", "microscopy"), ("JPEGs", "photographs")):
        paths = sorted(data.glob(f"pairs/{folder}/noisy/*"))
        rows.append(row(name, [of_pair(path) for path in paths[round(len(paths) / 3) :]]))
    print(common.table(["Frames", "Count", *PARTS, "Within 10% in both"], rows))


if __name__ == "__main__":
    main()
