"""What `lpdip.denoise`, with no options, does to faint spots under shot noise.

    python -m bench.quality.faint_sources [--weights FILE]

Spots have a Gaussian profile of 1.3 pixels, and lie at random places within the cells of a grid, on
a background of 10 photons. A spot is *found* if one of the image's highest peaks, as many as there
are spots, lies within two pixels of it. Its *flux* is the sum over 5×5 pixels at its true place,
less the true background, as a fraction of the truth's. The last table is of noise alone.
"""

import argparse

import numpy as np
from scipy import ndimage
from skimage.feature import peak_local_max

import lpdip
from bench import common

SIDE, BACKGROUND, WIDTH = 256, 10, 1.3
FIELDS = {"Crowded": (16, 3), "Sparse": (64, 12)}  # The side of a cell, and the number of frames.


def peaks(image, **options):
    return peak_local_max(image, min_distance=3, **options)


def measured(method, photons, cell, frames):
    """The fractions found by us and by a matched filter, and those kept of flux and peak."""
    rng, rows = np.random.default_rng(photons), []
    for _ in range(frames):
        corners = cell * np.indices((SIDE // cell,) * 2).reshape(2, -1).T
        centres = corners + rng.integers(4, cell - 4, corners.shape)
        spots = np.zeros((SIDE, SIDE))
        spots[tuple(centres.T)] = photons
        spots = ndimage.gaussian_filter(spots, WIDTH)
        counts = 1.0 * rng.poisson(BACKGROUND + spots)
        result = lpdip.denoise(counts, method=method) - BACKGROUND
        found = [
            (abs(peaks(image, num_peaks=len(centres))[:, None] - centres).max(2).min(0) <= 2).mean()
            for image in (result, ndimage.gaussian_filter(counts, WIDTH))
        ]
        kept = [
            np.divide(
                *(ndimage.uniform_filter(x, n)[tuple(centres.T)].sum() for x in (result, spots))
            )
            for n in (5, 1)
        ]
        rows.append(found + kept)
    return np.mean(rows, axis=0)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--weights", help="a file from lpdip train (default: the shipped weights)")
    method = lpdip.Pretrained(parser.parse_args().weights)
    columns = ["Found", "Found by a Gaussian filter", "Flux kept", "Peak kept"]
    print(common.table(["Field", "Photons", "Signal to noise", *columns], []))
    for name, (cell, frames) in FIELDS.items():
        for photons in (30, 60, 120, 240, 1000):
            snr = photons / np.sqrt(4 * np.pi * WIDTH**2 * BACKGROUND)
            cells = [f"{value:.0%}" for value in measured(method, photons, cell, frames)]
            print(common.line([name, str(photons), f"{snr:.0f}", *cells]), flush=True)

    counts = 1.0 * np.random.default_rng(0).poisson(BACKGROUND, (1000, 1000))
    images = lpdip.denoise(counts, method=method), ndimage.gaussian_filter(counts, WIDTH)
    print(common.table(["False peaks a megapixel, above", "`denoise`", "A Gaussian filter"], []))
    for height in (1, 2, 3):
        false = [str(len(peaks(image, threshold_abs=BACKGROUND + height))) for image in images]
        print(common.line([f"{height} photons", *false]))


if __name__ == "__main__":
    main()
