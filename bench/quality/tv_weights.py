"""Learn the weights and the p of `TVp`.

For each p, Nelder–Mead maximises the mean CPSNR over crops of the photographs in DATA/train, on
Bayer and X-Trans arrays, with no noise and at the three levels of the VDIP paper.
"""

import itertools

import numpy as np
from scipy.optimize import minimize

import lpdip
from bench import common

NOISES = {"none": 0.0, **common.LEVELS}
ARRAYS = ("RGGB", "xtrans")


def cpsnr(method, clean, cfa, sigma, seed, device):
    raw = lpdip.mosaic(clean, cfa, sigma, rng=seed)
    restored = lpdip.demosaic(raw, cfa, method, sigma, device=device)
    return lpdip.metrics.cpsnr(restored.clip(0, 1), clean)


def learn(options):
    crops = common.photographs(options.data, "train", options.count, options.crop).values()
    sensors = itertools.cycle(itertools.product(ARRAYS, NOISES.values()))
    cases = [(crop, *next(sensors)) for crop in crops]
    logs, rows = np.log([0.7, 1.0]), []
    for p in options.p:

        def loss(logs, p=p):
            method = lpdip.TVp(*np.exp(logs), p=p)
            scores = [cpsnr(method, *case, i, options.device) for i, case in enumerate(cases)]
            return -np.mean(scores)

        simplex = logs + np.array([[0, 0], [0.1, 0], [0, 0.1]])
        settings = {"initial_simplex": simplex, "xatol": 0.03, "fatol": 0.005}
        best = minimize(loss, logs, method="Nelder-Mead", options=settings)
        logs = best.x
        rows.append([p, *np.exp(logs), -best.fun])
    print(common.table(["p", "luminance", "chrominance", "CPSNR"], rows))


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--count", type=int, default=64, help="training photographs")
    parser.add_argument("--crop", type=int, default=96, help="the side of a training crop")
    parser.add_argument("-p", type=float, nargs="+", default=[1, 1.5, 2, 3, np.inf])
    learn(parser.parse_args())
