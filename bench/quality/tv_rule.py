"""Set the weights that `TVp` chooses beside the best ones, for each operator and noise.

The best weight is found with the clean images, one for the whole set, by a search over octaves and
a parabola. The rule in lpdip/methods/tvp/weights.py was fitted to that column on DATA/train.
"""

import functools
import itertools

import numpy as np

import lpdip
from bench import common
from lpdip.methods.tvp.weights import CHROMINANCE_RATIO, ROUNDING_NOISE
from lpdip.operators import Blur, Downsample, Identity

OPERATORS = {
    "denoising": Identity(),
    "half missing": Identity(),
    "Gaussian of 1.6": Blur.gaussian(1.6),
    "line of 9": Blur(np.full((1, 9), 1 / 9)),
    "enlarging by 2": Downsample(2),
}
FLAT = 0.05  # a crop that varies less gains without limit from smoothing, and is left out
OCTAVES = range(-7, 3)


def row(name, sigma, crops, device):
    rng, operator = np.random.default_rng(0), OPERATORS[name]
    readings = [operator.forward(crop) for crop in crops]
    for values in readings:
        values += rng.normal(0, sigma, values.shape)
        if name == "half missing":
            values[rng.random(values.shape[:2]) < 0.5] = np.nan

    def score(method, sigma):
        options = {"method": method, "sigma": sigma, "device": device}
        images = (lpdip.restore(y, operator, **options).clip(0, 1) for y in readings)
        return np.mean(list(map(lpdip.metrics.cpsnr, images, crops)))

    @functools.cache
    def stated(octave):
        method = lpdip.TVp(2.0**octave, CHROMINANCE_RATIO * 2.0**octave)
        return score(method, max(sigma, ROUNDING_NOISE))

    best = -1 if sigma else -4
    while (step := max((best - 1, best, best + 1), key=stated)) != best and step in OCTAVES:
        best = step
    bend, slope, _ = np.polyfit([-1, 0, 1], [stated(best + k) for k in (-1, 0, 1)], 2)
    best = max(best, best + np.clip(-slope / (2 * bend), -1, 1), key=stated)
    return [name, f"{sigma:g}", 2.0**best, stated(best), score("tvp", sigma)]


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--subset", default="train", help="a folder of DATA")
    parser.add_argument("--count", type=int, default=8, help="photographs")
    parser.add_argument("--crop", type=int, default=96, help="the side of a crop")
    parser.add_argument("--sigma", type=float, nargs="+", default=[0, 0.01, 0.06])
    parser.add_argument("--grey", action="store_true")
    options = parser.parse_args()
    crops = common.photographs(options.data, options.subset, options.count, options.crop).values()
    crops = [x.mean(axis=2) if options.grey else x for x in crops if x.mean(axis=2).std() > FLAT]
    cases = itertools.product(OPERATORS, options.sigma)
    rows = [row(*case, crops, options.device) for case in cases if case != ("denoising", 0)]
    print(common.table(["Problem", "σ", "Best weight", "Its PSNR", "The default's PSNR"], rows))
