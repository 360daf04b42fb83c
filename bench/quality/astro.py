"""Two noisy frames of one field: each is restored, and scored against the other's readings.

    python -m bench.quality.astro DATA --crops FILE.png

It reads the first two FITS files in DATA/raw. The result is moved onto the other frame and sampled
through that frame's filters. The other frame's noise is independent, so it adds the same amount
to every method's squared error. Hot pixels and saturated readings of that frame are left out.

Star fluxes are compared with those of bilinear interpolation. The last row compares bilinear's
own fluxes in the two frames, which shows how much such a difference means.
"""

from pathlib import Path

import numpy as np
from colour_demosaicing import demosaicing_CFA_Bayer_bilinear, demosaicing_CFA_Bayer_Menon2007
from scipy import ndimage
from skimage import restoration, transform
from skimage.registration import phase_cross_correlation

import lpdip
from bench import common
from lpdip.methods import DEFAULT_METHOD

APERTURE, SKY_RING = 7, (10, 15)  # radii, in pixels
BORDER, STARS = 48, 100
SATURATED = 60000


def luminance(raw):
    """Stars without the filter array's pattern or hot pixels."""
    return ndimage.gaussian_filter(ndimage.median_filter(ndimage.uniform_filter(raw, 2), 5), 1.5)


def hot_pixels(raw):
    """Readings far above all eight of their neighbours, as no star is."""
    ring = np.ones((3, 3), bool)
    ring[1, 1] = False
    sky = np.median(raw)
    return raw - sky > 4 * np.maximum(ndimage.maximum_filter(raw, footprint=ring) - sky, sky)


def find_stars(raw):
    """The brightest unsaturated peaks with no hot pixel near, as (count, 2)."""
    smooth = luminance(raw)
    peaks = smooth == ndimage.maximum_filter(smooth, 2 * SKY_RING[1])
    peaks &= ~ndimage.maximum_filter((raw > SATURATED) | hot_pixels(raw), 2 * APERTURE + 1)
    places = np.argwhere(peaks[BORDER:-BORDER, BORDER:-BORDER]) + BORDER
    return places[np.argsort(-smooth[tuple(places.T)])[:STARS]]


def around(image, place, radius):
    return image[tuple(slice(centre - radius, centre + radius + 1) for centre in place)]


def centroid(smooth, place):
    patch = around(smooth, place, 5)
    return place - 5 + np.array(ndimage.center_of_mass((patch - np.median(patch)).clip(0)))


def alignment(raw, other):
    """The map from the other frame's (row, column) to this one's, fitted to stars."""
    here, there, stars = luminance(raw), luminance(other), find_stars(raw)
    shift = phase_cross_correlation(here, there, normalization=None)[0].astype(int)
    ours = np.array([centroid(here, star) for star in stars])
    theirs = np.array([centroid(there, star - shift) for star in stars])
    return transform.EuclideanTransform.from_estimate(theirs, ours)


def fluxes(image, stars):
    """Aperture photometry, as (stars, colours)."""
    reach = SKY_RING[1]
    distance = np.hypot(*(np.indices((2 * reach + 1,) * 2) - reach))
    inside, ring = distance <= APERTURE, (distance >= SKY_RING[0]) & (distance <= reach)
    patches = [around(image, star, reach) for star in stars]
    return np.array([(patch[inside] - patch[ring].mean(axis=0)).sum(axis=0) for patch in patches])


def errors(rgb, other, to_here):
    """The RMS error over the frame, and over the part of it away from bright stars."""
    grid = np.indices(other.raw.shape).reshape(2, -1).T
    places = to_here(grid).T.reshape(2, *other.raw.shape)
    moved = np.dstack([ndimage.map_coordinates(rgb[..., c], places, order=3) for c in range(3)])
    squares = (lpdip.mosaic(moved, other.cfa) - other.raw) ** 2
    raw = other.raw.astype(float)
    valid = np.zeros(raw.shape, bool)
    valid[BORDER:-BORDER, BORDER:-BORDER] = True
    valid &= ~hot_pixels(raw) & (raw < SATURATED)
    faint = ndimage.maximum_filter(luminance(raw), 15) < 3 * np.median(raw)
    return np.sqrt(squares[valid].mean()), np.sqrt(squares[valid & faint].mean())


def flux_changes(flux, reference):
    """In percent: the brighter half's worst, the median, the worst colour's, the share over 3."""
    change = 100 * abs(flux.sum(axis=1) / reference.sum(axis=1) - 1)
    brighter = np.argsort(-reference.sum(axis=1))[: STARS // 2]
    by_colour = 100 * abs(np.median(flux / reference, axis=0) - 1).max()
    return [change[brighter].max(), np.median(change), by_colour, 100 * (change > 3).mean()]


def over_frames(rows):
    """The mean of each column, but the larger of the two worst stars."""
    result = np.mean(rows, axis=0)
    result[2] = np.max(rows, axis=0)[2]
    return result


def bilinear(file):
    return demosaicing_CFA_Bayer_bilinear(file.raw.astype(float), str(file.cfa).replace("/", ""))


def restorations(file, methods, device):
    raw, pattern = file.raw.astype(float), str(file.cfa).replace("/", "")
    menon = demosaicing_CFA_Bayer_Menon2007(raw, pattern)
    wavelet = restoration.denoise_wavelet(menon, channel_axis=-1, convert2ycbcr=False)
    return {
        "bilinear": bilinear(file),
        "Menon, then wavelets": wavelet,
        **{m: lpdip.demosaic(file.raw, file.cfa, m, rng=0, device=device) for m in methods},
    }


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--methods", nargs="+", default=[DEFAULT_METHOD, "tvp"])
    parser.add_argument("--crops", type=Path, help="write the centre by each method, stretched")
    options = parser.parse_args()
    if options.data is None:
        parser.error("this benchmark needs a data folder")
    frames = [lpdip.io.read_mosaic(p) for p in sorted((options.data / "raw").glob("*.fits"))[:2]]
    scores, repeats = {}, []
    for file, other in (frames, frames[::-1]):
        raw = file.raw.astype(float)
        stars, to_here = find_stars(raw), alignment(raw, other.raw.astype(float))
        results = restorations(file, options.methods, options.device)
        reference = fluxes(results["bilinear"], stars)
        sky = (luminance(raw) < 1.3 * np.median(raw)) & ~ndimage.maximum_filter(hot_pixels(raw), 5)
        for name, rgb in results.items():
            level = 100 * abs(rgb[sky].mean(0) / results["bilinear"][sky].mean(0) - 1).max()
            row = [
                *errors(rgb, other, to_here),
                *flux_changes(fluxes(rgb, stars), reference),
                level,
            ]
            scores.setdefault(name, []).append(row)
        again = fluxes(bilinear(other), np.rint(to_here.inverse(stars)).astype(int))
        repeats.append([0, 0, *flux_changes(again, reference)])
    rows = [[name, *over_frames(both)] for name, both in scores.items()]
    rows.append(["bilinear, other frame", None, None, *over_frames(repeats)[2:], None])
    header = ["Method", "RMS error", "Away from stars", "Worst flux of the 50 brightest"]
    header += ["Median flux", "Colour bias", "Stars off by over 3%", "Sky level"]
    print(common.table(header, rows, digits=1))
    if options.crops:
        sheet = np.hstack([common.centre_crop(rgb, 420) for rgb in results.values()])
        stretched = np.arcsinh((sheet / np.median(raw) - 0.5).clip(0)) / 3
        lpdip.io.imwrite(options.crops, stretched.clip(0, 1), np.uint8)


if __name__ == "__main__":
    main()
