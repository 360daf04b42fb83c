"""How often the truth lies within 1.96 of `info.error`, in each picture's quiet and busy halves.

python -m bench.quality.errors DATA
"""

import functools
import time

import numpy as np
from scipy import ndimage

import lpdip
from bench import common
from lpdip.operators import Blur

SIDE, MARGIN = 160, 16


def coverages(result, error, clean, reference_error=0):
    grey = np.atleast_3d(clean).mean(axis=2)
    busyness = ndimage.gaussian_filter((grey - ndimage.gaussian_filter(grey, 2)) ** 2, 3)
    is_busy = busyness > np.median(busyness)
    is_covered = abs(result - clean) < 1.96 * np.hypot(error, reference_error)
    return 100 * is_covered[~is_busy].mean(), 100 * is_covered[is_busy].mean()


def simulated(scene, rng, levin):
    """Each kind of job's truth, and its call. The noise is estimated."""
    inside = np.s_[MARGIN:-MARGIN, MARGIN:-MARGIN]
    colour, grey = scene[inside], scene[inside].mean(axis=2)
    grain = ndimage.gaussian_filter(rng.normal(size=colour.shape), (0.7, 0.7, 0))
    jobs = {}
    for level in (10, 25):
        sigma = level / 255
        raw = lpdip.mosaic(colour, "RGGB", sigma, rng=rng)
        jobs[f"Grey, σ = {level}"] = grey, lpdip.denoise, rng.normal(grey, sigma)
        jobs[f"Colour, σ = {level}"] = colour, lpdip.denoise, rng.normal(colour, sigma)
        jobs[f"Mosaic, σ = {level}"] = colour, lpdip.demosaic, raw, "RGGB"
    jobs["Coloured noise, σ = 13"] = colour, lpdip.denoise, colour + 0.05 * grain / grain.std()
    for name, blur in (("a Gaussian of 1.5", Blur.gaussian(1.5)), ("camera shake", Blur(levin))):
        blurred = ndimage.convolve(scene.mean(axis=2), blur.kernel)[inside]
        jobs[f"Deblurring {name}, σ = 2.55"] = grey, lpdip.restore, rng.normal(blurred, 0.01), blur
    return {name: (clean, functools.partial(*call)) for name, (clean, *call) in jobs.items()}


def measured(call, method):
    started = time.process_time()
    result, info = call(method=method, rng=0, full_output=True)
    middle = time.process_time()
    return result, info.error, (time.process_time() - started) / (middle - started)


def microscope(data, method):
    """A gain and an offset are fitted, since each file was scaled on its own."""
    for path in sorted((data / "pairs" / "microscopy" / "noisy").iterdir()):
        [reference] = (path.parents[1] / "clean").glob(f"{path.stem}.*")
        frame, clean = (
            common.centre_crop(lpdip.io.imread(p), 256) * 1.0 for p in (path, reference)
        )
        result, error, ratio = measured(functools.partial(lpdip.denoise, frame), method)
        clean = np.polyval(np.polyfit(clean.ravel(), frame.ravel(), 1), clean)
        yield *coverages(result, error, clean, (frame - clean).std() / 400**0.5), ratio


def main(data, method, count):
    levin, rows = next(iter(np.load(data / "blur" / "levin.npz").values())), {}
    for seed, scene in enumerate(
        common.photographs(data, "mcmaster", count, SIDE + 2 * MARGIN).values()
    ):
        for name, (clean, call) in simulated(scene, np.random.default_rng(seed), levin).items():
            result, error, ratio = measured(call, method)
            rows.setdefault(name, []).append((*coverages(result, error, clean), ratio))
    rows["Real microscope frames"] = list(microscope(data, method))
    print(common.table(["Job", "Quiet half, %", "Busy half, %", "Time with errors"], []))
    for name, values in rows.items():
        *halves, ratios = np.transpose(values)
        cells = (f"{half.mean():.0f} ({half.min():.0f} to {half.max():.0f})" for half in halves)
        print(common.line([name, *cells, f"{np.median(ratios):.1f}×"]))


if __name__ == "__main__":
    parser = common.parser(__doc__, device=False)
    parser.add_argument("--method", default="pretrained")
    parser.add_argument("--count", type=int, default=8, help="of McMaster's images")
    options = parser.parse_args()
    main(options.data, options.method, options.count)
