"""The noise estimate's error, beside scikit-image's, and what it costs a restoration.

    python -m bench.quality.noise DATA [--subset mcmaster] [--cfa random] [--method tvp]

The error is the root mean square, over images and colours, of the relative error in the noise's
standard deviation. scikit-image's wavelet estimate is run on each of a Bayer array's four planes.
The loss is the CPSNR with the true noise given, less the CPSNR with it estimated.
"""

from functools import partial

import numpy as np
from skimage.restoration import estimate_sigma

import lpdip
from bench import common
from lpdip.methods import as_method
from lpdip.sensor import as_noise

NOISES = {
    "None": 0.0,
    "σ = 3": 3 / 255,
    **{name.title(): sigma for name, sigma in common.LEVELS.items()},
    "σ = 60": 60 / 255,
    "Read and shot": lpdip.Noise(sigma=0.01, gain=0.005),
}


def wavelet_estimate(raw, cfa):
    planes = [estimate_sigma(raw[row::2, column::2]) for row in (0, 1) for column in (0, 1)]
    return lpdip.Noise([np.mean(np.compress(cfa.tile.ravel() == c, planes)) for c in range(3)])


def relative_error(found, true, clean, cfa):
    signal = clean[::8, ::8].reshape(-1, 3) @ cfa.filters.T
    found, true = (np.sqrt(noise.variance(signal).mean(axis=0)) for noise in (found, true))
    return np.mean((found / true - 1) ** 2) if true.all() else np.nan


def trial(clean, sigma, seed, options):
    """The squared errors of both estimates, and the loss in dB."""
    is_random = options.cfa == "random"
    cfa = lpdip.CFA.random(clean.shape, rng=seed) if is_random else lpdip.CFA(options.cfa)
    raw, true = lpdip.mosaic(clean, cfa, sigma, rng=seed + 1), as_noise(sigma, cfa)
    ours = lpdip.estimate_noise(raw, cfa)
    errors = [relative_error(ours, true, clean, cfa), np.nan]
    if options.cfa == "RGGB":
        errors[1] = relative_error(wavelet_estimate(raw, cfa), true, clean, cfa)
    method = as_method(options.method) if options.method else lpdip.Pretrained(steps=0)
    restore = partial(lpdip.demosaic, raw, cfa, method, rng=0, device=options.device)
    given, estimated = (lpdip.metrics.cpsnr(restore(n).clip(0, 1), clean) for n in (true, ours))
    return *errors, given - estimated


def print_quality(photographs, options):
    rows = []
    for name in options.noises:
        trials = [trial(clean, NOISES[name], i, options) for i, clean in enumerate(photographs)]
        *errors, losses = np.transpose(trials)
        errors = [None if np.isnan(e).any() else f"{np.sqrt(e.mean()):.1%}" for e in errors]
        rows.append([name, *errors, losses.mean(), losses.max()])
    print(common.table(["Noise", "Error", "scikit-image", "Mean loss, dB", "Worst"], rows))


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--subset", default="kodak")
    parser.add_argument("--images", type=int, help="how many, evenly spread (default: all)")
    parser.add_argument("--crop", type=int, help="the side of a centre crop")
    parser.add_argument("--cfa", default="RGGB", help="a name, or random")
    parser.add_argument("--method", help="default: Pretrained(steps=0)")
    parser.add_argument("--noises", nargs="+", choices=NOISES, default=list(NOISES))
    options = parser.parse_args()
    photographs = common.photographs(options.data, options.subset, options.images, options.crop)
    print_quality(photographs.values(), options)


if __name__ == "__main__":
    main()
