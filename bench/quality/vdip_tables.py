"""The VDIP paper's Tables 1 to 5, with our figures beside the published ones.

    python -m bench.quality.vdip_tables DATA --device cuda               # whole sets
    python -m bench.quality.vdip_tables DATA --crop 128 --images 6       # for a CPU
    python -m bench.quality.vdip_tables DATA --brief                     # as the manual has them

Each restoration is saved as it ends, so the command can be stopped and run again. The noise level
is given, results are clipped to [0, 1], and no fit sees the clean image. The paper instead chose
each result by its best PSNR. The method `paper` is `VDIP.paper()`, and `best` is
`Pretrained.best()`.
"""

import argparse
import contextlib
import functools
import hashlib
import itertools
import zlib
from pathlib import Path

import numpy as np

import lpdip
from bench import common
from bench.quality import vdip_published as published
from lpdip import metrics
from lpdip.methods import METHODS, as_method
from lpdip_kernels import open_kernels

RATIOS = {"random1": (1, 1, 1), "random2": (1, 2, 1)}
SETTINGS = {"paper": lpdip.VDIP.paper(), "best": lpdip.Pretrained.best()}
MEASURES = {
    2: ("CPSNR", "PSNR-R", "PSNR-G", "PSNR-B"),
    3: ("SSIM-R", "SSIM-G", "SSIM-B"),
    4: ("FSIMc", "FSIM-R", "FSIM-G", "FSIM-B"),
}


def cpsnr_alone(image, clean):
    return {"CPSNR": metrics.cpsnr(image, clean)}


def all_scores(image, clean):
    found = {"CPSNR": metrics.cpsnr(image, clean), "FSIMc": metrics.fsimc(image, clean)}
    for name, metric in (("PSNR", metrics.psnr), ("SSIM", metrics.ssim), ("FSIM", metrics.fsim)):
        for channel, letter in enumerate("RGB"):
            found[f"{name}-{letter}"] = metric(image[..., channel], clean[..., channel])
    return found


class Experiment:
    def __init__(self, options):
        self.options = options
        self.device = open_kernels(options.device).device
        self.store = common.Store(options.store)
        self.compiled = set()
        self.photographs = functools.cache(
            lambda subset: common.photographs(options.data, subset, options.images, options.crop)
        )

    def each(self, subset, method, array, level, scores=all_scores):
        """Each measure, and the seconds, as an array over a set's images."""
        method = SETTINGS.get(method) or as_method(method)
        results = []
        for name, clean in self.photographs(subset).items():
            digest = hashlib.sha256(clean.tobytes()).hexdigest()[:8]
            key = f"{name} {digest} {array} {level} {method} {self.device} {scores.__name__}"
            work = functools.partial(self.restore, name, clean, method, array, level, scores)
            results.append(self.store.get(key, work))
        return {measure: np.array([each[measure] for each in results]) for measure in results[0]}

    def restore(self, name, clean, method, array, level, scores):
        seed, sigma = zlib.crc32(name.encode()), common.LEVELS[level]
        cfa = lpdip.CFA.random(clean.shape, RATIOS[array], seed) if array in RATIOS else array
        raw = lpdip.mosaic(clean, cfa, sigma, rng=seed + 1)
        run = functools.partial(lpdip.demosaic, raw, cfa, method, sigma, seed + 2, self.device)
        if method not in self.compiled:
            warm_up(run)
            self.compiled.add(method)
        image, seconds = common.timed(functools.partial(run, progress=True))
        return {**scores(image.clip(0, 1), clean), "seconds": seconds}

    def heading(self, number, title, subset):
        photographs, crop = self.photographs(subset), self.options.crop
        source = subset if self.options.data else "scikit-image"
        kind = f"**{crop}×{crop} centre crops**" if crop else "whole images"
        text = f"\n## Table {number}: {title}\n\n{source}, {len(photographs)} {kind}."
        if crop or self.options.images or not self.options.data:
            return (
                f"{text} In brackets, **not comparable**: the paper, on the whole {subset} set.\n"
            )
        return f"{text} In brackets: the paper.\n"


class WarmedUp(Exception):
    pass


def warm_up(run):
    """Take a few steps, so that compilation is not timed."""

    def stop(step):
        if step.step >= 2:
            raise WarmedUp

    with contextlib.suppress(WarmedUp):
        run(callback=stop)


def beside(ours, theirs, measure):
    digits = {"CPSNR": 2, "PSNR-": 2, "secon": 2}.get(measure[:5], 4)
    return f"{np.mean(ours):.{digits}f}" + ("" if theirs is None else f" ({theirs:.{digits}f})")


def gain(differences):
    """Their mean, and its standard error."""
    error = differences.std() / np.sqrt(max(len(differences) - 1, 1))
    return f"{differences.mean():+.2f} ± {error:.2f}"


def counterpart(method):
    """The paper's column for one of our methods."""
    return "vdip" if method == "paper" else method


def arrays_table(experiment, method):
    rows = []
    for level in experiment.options.levels:
        found = [experiment.each("kodak", method, array, level) for array in published.ARRAYS]
        for measure, figures in published.BY_ARRAY[level].items():
            pairs = zip(found, figures, strict=True)
            rows.append([level, measure, *(beside(m[measure], f, measure) for m, f in pairs)])
        gains = [gain(each["CPSNR"] - found[0]["CPSNR"]) for each in found[1:]]
        rows.append([level, "CPSNR over RGGB", None, *gains])
    print(experiment.heading(1, f"filter arrays, by `{method}` (the paper's by VDIP)", "kodak"))
    print(common.table(["Noise", "Measure", *published.ARRAYS], rows), flush=True)


def methods_table(experiment, number, subset):
    methods, rows = experiment.options.methods, []
    yardstick = [] if "vdip" in methods else ["The paper's VDIP, whole set"]
    for level in experiment.options.levels:
        found = {method: experiment.each(subset, method, "random2", level) for method in methods}
        for measure in MEASURES[number]:
            figures = published.BY_METHOD[subset, level][measure]
            theirs = dict(zip(published.METHODS, figures, strict=True))
            cells = [
                beside(found[m][measure], theirs.get(counterpart(m)), measure) for m in methods
            ]
            cells += [beside(theirs["vdip"], None, measure)] * len(yardstick)
            rows.append([level, measure, *cells])
    print(experiment.heading(number, f"{MEASURES[number][1][:4]} on Random2", subset))
    print(common.table(["Noise", "Measure", *methods, *yardstick], rows), flush=True)


def brief_arrays_table(experiment):
    """Bayer's CPSNR, and each other array's gain over it."""
    rows, errors = [], []
    for method, level in itertools.product(
        experiment.options.array_methods, experiment.options.levels
    ):
        bayer, *others = (
            experiment.each("kodak", method, array, level, cpsnr_alone)["CPSNR"]
            for array in published.ARRAYS
        )
        gains, spreads = zip(*(gain(other - bayer).split(" ± ") for other in others), strict=True)
        rows.append([f"`{method}`", level, bayer.mean(), *gains])
        errors += spreads
    print(common.table(["Method", "Noise", *published.ARRAYS], rows))
    print(f"\nThe standard error of a gain is at most {max(errors)} dB.\n", flush=True)


def brief_methods_table(experiment, subsets):
    """Tables 2 to 4 as one: CPSNR / SSIM, averaged over the channels / FSIMc."""
    methods, rows = experiment.options.methods, []
    for subset, level in itertools.product(subsets, experiment.options.levels):
        rows.append([subset, level])
        for method in methods:
            found = experiment.each(subset, method, "random2", level)
            ssim = np.mean([found[measure] for measure in MEASURES[3]])
            rows[-1].append(
                f"{found['CPSNR'].mean():.2f} / {ssim:.3f} / {found['FSIMc'].mean():.3f}"
            )
    print(common.table(["Set", "Noise", *(f"`{method}`" for method in methods)], rows), flush=True)


def times_table(experiment):
    methods, levels = experiment.options.methods, experiment.options.levels
    cells = []
    for method in methods:
        ours = [experiment.each("kodak", method, "random2", v)["seconds"] for v in levels]
        cells.append(beside(ours, published.SECONDS.get(counterpart(method)), "seconds"))
    title = f"seconds an image on {experiment.device} (the paper's on an RTX 2080 Ti)"
    print(experiment.heading(5, title, "kodak"))
    print(common.table(methods, [cells]))


def parse() -> argparse.Namespace:
    parser, names = common.parser(__doc__), [*METHODS, *SETTINGS]
    add = parser.add_argument
    add("--tables", nargs="+", type=int, choices=range(1, 6), default=range(1, 6))
    add("--crop", type=int, help="the side of a centre crop (default: whole images)")
    add("--images", type=int, help="how many of each set, evenly spread (default: all)")
    add("--levels", nargs="+", choices=common.LEVELS, default=list(common.LEVELS))
    add("--methods", nargs="+", choices=names, default=list(METHODS))
    add("--array-methods", nargs="+", choices=names, default=["vdip"], help="for Table 1")
    add("--brief", action="store_true", help="print Tables 1 to 4 as two short ones")
    add(
        "--store", type=Path, default=Path("results/vdip_tables.json"), help="delete it to redo all"
    )
    return parser.parse_args()


def main():
    options = parse()
    experiment = Experiment(options)
    subsets = ("kodak", "mcmaster") if options.data else ("kodak",)
    if options.brief:
        if 1 in options.tables:
            brief_arrays_table(experiment)
        if MEASURES.keys() & options.tables:
            brief_methods_table(experiment, subsets)
        return
    for number in options.tables:
        if number == 1:
            for method in options.array_methods:
                arrays_table(experiment, method)
        elif number == 5:
            times_table(experiment)
        else:
            for subset in subsets:
                methods_table(experiment, number, subset)


if __name__ == "__main__":
    main()
