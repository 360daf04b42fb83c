"""Score the method tvp beside `denoise_tvp`, with no options but the noise, on plain images.

The stacks are made from the same photographs: a slow pan across each, and all of them in a row.
`denoise_tvp` takes either for a volume of cubes. Times are the processor's, for one image.
"""

import time

import numpy as np
from scipy import ndimage

import lpdip
from bench import common

SLICES = 12
PAN = 0.4  # pixels a slice
PHOTONS = 50  # at white


def problems(photographs):
    """The name, clean images, noise and fraction of missing pixels of each row."""
    greys = [image.mean(axis=2) for image in photographs]
    side = len(greys[0]) // 2
    pans = [
        np.array([ndimage.shift(grey, PAN * z, mode="mirror")[:side, :side] for z in range(SLICES)])
        for grey in greys[::2]
    ]
    yield "Grey, σ = 0.02", greys, lpdip.Noise(0.02), 0
    yield "Grey, σ = 0.1", greys, lpdip.Noise(0.1), 0
    yield "Colour, σ = 0.02", photographs, lpdip.Noise(0.02), 0
    yield "Colour, σ = 0.1", photographs, lpdip.Noise(0.1), 0
    yield "Grey, shot noise", greys, lpdip.Noise(0, 1 / PHOTONS), 0
    yield "Colour, shot noise", photographs, lpdip.Noise(0, 1 / PHOTONS), 0
    yield "Colour, σ = 0.05, half missing", photographs, lpdip.Noise(0.05), 0.5
    yield "Colour, exact, half missing", photographs, lpdip.Noise(0), 0.5
    yield "A pan, σ = 0.1", pans, lpdip.Noise(0.1), 0
    yield "A pan, shot noise", pans, lpdip.Noise(0, 1 / PHOTONS), 0
    yield "Unrelated slices, σ = 0.1", [np.array(greys)], lpdip.Noise(0.1), 0


def row(name, images, noise, missing, device):
    rng, found = np.random.default_rng(0), []
    for clean in images:
        if np.any(noise.gain):
            noisy = np.float32(rng.poisson(PHOTONS * clean.clip(0)) / PHOTONS)
        else:
            noisy = np.float32(rng.normal(clean, noise.sigma))
        noisy[rng.random(clean.shape[:2]) < missing] = np.nan
        options = {"sigma": noise, "device": device}
        options["channel_axis"] = -1 if clean.shape[-1] == 3 else None
        for call, method in (lpdip.denoise, {"method": "tvp"}), (lpdip.denoise_tvp, {}):
            start = time.process_time()
            result = call(noisy, **method, **options)
            found += [1000 * (time.process_time() - start), lpdip.metrics.cpsnr(result, clean)]
    found = np.reshape(found, (-1, 4))
    return [
        name,
        *found[:, 1::2].mean(axis=0),
        *np.median(found[:, ::2], axis=0).round().astype(int),
    ]


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--subset", default="kodak", help="a folder of DATA")
    parser.add_argument("--count", type=int, default=6, help="photographs")
    parser.add_argument("--crop", type=int, default=192, help="the side of a crop")
    options = parser.parse_args()
    crops = common.photographs(options.data, options.subset, options.count, options.crop)
    rows = [row(*problem, options.device) for problem in problems(list(crops.values()))]
    print(
        common.table(["Problem", "tvp, dB", "denoise_tvp, dB", "tvp, ms", "denoise_tvp, ms"], rows)
    )
