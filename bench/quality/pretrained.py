"""The pre-trained method's CPSNR on whole images, case by case.

    python -m bench.quality.pretrained DATA                       # Kodak and McMaster, every case
    python -m bench.quality.pretrained DATA --sets kodak --cases bayer-middle lukac-middle

Each image is restored four ways: the default's one pass; every view with no fit; `best()`; and
the first with the noise estimated. "Least gain" is the fit's on its worst image, against the
same views with no fit; the last column compares it with one view.
"""

import numpy as np

import lpdip
from bench import common

NOISE = {**common.LEVELS, "10": 10 / 255, "none": 0.0}
CASES = [
    *(f"bayer-{level}" for level in NOISE),
    *(f"random2-{level}" for level in common.LEVELS),
    *(f"{name}-middle" for name in ("xtrans", "quad", "lukac", "hirakawa-a", "hirakawa-b")),
]
WAYS = {
    "default": {"steps": 0},
    "8 views": {"steps": 0, "views": 8},
    "best": {"steps": None},
    "estimated": {"steps": 0},
}


def score(image, seed, case, way, weights, device):
    name, level = case.rsplit("-", 1)
    cfa = lpdip.CFA.random(image.shape, rng=seed) if name == "random2" else name
    cfa = "RGGB" if name == "bayer" else cfa
    raw = lpdip.mosaic(image, cfa, NOISE[level], rng=1000 + seed)
    sigma = None if way == "estimated" else NOISE[level]
    method = lpdip.Pretrained(weights, **WAYS[way])
    rgb = lpdip.demosaic(raw, cfa, method, sigma=sigma, rng=0, device=device)
    return float(lpdip.metrics.cpsnr(rgb.clip(0, 1), image))


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--sets", nargs="+", default=["kodak", "mcmaster"])
    parser.add_argument("--cases", nargs="+", default=CASES)
    parser.add_argument("--ways", nargs="+", default=list(WAYS), choices=list(WAYS))
    parser.add_argument("--weights", help="a file from lpdip train (default: the shipped weights)")
    parser.add_argument("--count", type=int, help="use only this many images of each set")
    options = parser.parse_args()
    print(common.table(["Set", "Case", *options.ways, "Least gain", "Least over the default"], []))
    for subset in options.sets:
        images = common.photographs(options.data, subset, options.count).values()
        for case in options.cases:
            settings = options.weights, options.device
            scores = {
                way: [score(image, seed, case, way, *settings) for seed, image in enumerate(images)]
                for way in options.ways
            }
            least = [
                np.subtract(scores["best"], scores[way]).min()
                if {"best", way} <= set(scores)
                else None
                for way in ("8 views", "default")
            ]
            row = [subset, case, *map(np.mean, scores.values()), *least]
            print(common.line(row), flush=True)


if __name__ == "__main__":
    main()
