"""`VDIP()` beside a `DIP` that is not stopped early, and their CPSNR against steps.

The images are the 256×256 centres of Kodak 1, 5, 15, 19 and 23, through the paper's Random2 array
at its middle noise level. The plot answers to the paper's Figure 9.
"""

from pathlib import Path

import numpy as np

import lpdip
from bench import common
from lpdip.metrics import cpsnr

NAMES = [f"kodim{number:02}" for number in (1, 5, 15, 19, 23)]
SIGMA = common.LEVELS["middle"]
POINTS = 40
METHODS = {"VDIP": lpdip.VDIP(), "DIP": lpdip.DIP(steps=1200)}  # as many steps as VDIP takes


def fit(method, clean, device):
    cfa = lpdip.CFA.random(clean.shape[:2], (1, 2, 1), rng=0)
    raw, curve = lpdip.mosaic(clean, cfa, SIGMA, rng=0), []

    def watch(step):
        if step.step % max(step.total // POINTS, 1) == 0:
            curve.append((step.step, cpsnr(step.image().clip(0, 1), clean)))

    image, seconds = common.timed(
        lambda: lpdip.demosaic(raw, cfa, method, SIGMA, rng=0, device=device, callback=watch)
    )
    return {"cpsnr": cpsnr(image.clip(0, 1), clean), "seconds": seconds, "curve": curve}


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5, 3.2), layout="constrained")
    axes = figure.subplots()
    for label, fits in results.items():
        axes.plot(*np.mean([each["curve"] for each in fits], axis=0).T, label=label)
    axes.set(xlabel="step", ylabel="mean CPSNR, dB", ylim=(22, None))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--images", nargs="+", default=NAMES)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--store", type=Path, default=Path("results/vdip_quality.json"))
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    crops = common.photographs(options.data, "kodak", crop=256)
    names = options.images if options.data else list(crops)
    store, results = common.Store(options.store), {}
    for label in options.methods:
        method = METHODS[label]
        results[label] = [
            store.get(
                f"{method} {name} {options.device}",
                lambda name=name, method=method: fit(method, crops[name], options.device),
            )
            for name in names
        ]
    rows = []
    for label, fits in results.items():
        scores = [each["cpsnr"] for each in fits]
        rows.append([label, *scores, np.mean(scores), np.median([f["seconds"] for f in fits])])
    print(common.table(["CPSNR, dB", *names, "mean", "seconds a crop"], rows))
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
