"""`lpdip.denoise` on volumes and movies.

python -m bench.quality.volumes DATA gain    # over the slices one by one, and a spot in one slice
python -m bench.quality.volumes DATA bm4d    # beside BM4D, in quality and in processor time
python -m bench.quality.volumes DATA movie   # a real two-photon movie; it writes movie.png
"""

import itertools
import time

import numpy as np
from scipy import ndimage

import lpdip
from bench import common
from lpdip.metrics import cpsnr


def noisy(image, sigma):
    return np.random.default_rng(0).normal(image, sigma).astype(np.float32)


def simulated(shape):
    rng = np.random.default_rng(7)
    spots = ndimage.gaussian_filter(rng.random(shape) * (rng.random(shape) < 0.004), (2, 1.2, 1.2))
    bodies = ndimage.gaussian_filter(rng.normal(size=shape), (4, 2, 2)) > 0
    fibres = np.zeros(shape)
    for _ in range(np.prod(shape) // 4000):
        steps = rng.normal(size=3) + np.cumsum(rng.normal(0, 0.1, (200, 3)), axis=0)
        path = rng.random(3) * shape + np.cumsum(steps.T / np.hypot.reduce(steps, 1), axis=1).T / 2
        np.add.at(fibres, tuple((path.astype(int) % shape).T), 1)
    fibres = ndimage.gaussian_filter(fibres, (1.5, 1, 1))
    return {
        "Spots, as a microscope sees them": spots / spots.max(),
        "Bodies with sharp edges": ndimage.gaussian_filter(0.6 * bodies, 0.6),
        "Fibres": fibres / fibres.max(),
    }


def gain(data):
    grey = next(iter(common.photographs(data, "kodak", 1, 192).values())).mean(axis=2)
    volumes = simulated((8, 192, 192))
    for drift in (0, 0.4, 2):
        slices = [ndimage.shift(grey, drift * n, mode="reflect") for n in range(8)]
        volumes[f"A photograph that moves {drift} pixels a slice"] = np.array(slices)
    print(common.table(["Volume", "Gain at σ = 0.03", "At σ = 0.1"], []))
    for name, clean in volumes.items():
        gains = []
        for sigma in (0.03, 0.1):
            stack = noisy(clean, sigma)
            results = (
                lpdip.denoise(stack, sigma=sigma),
                [lpdip.denoise(s, sigma=sigma) for s in stack],
            )
            gains.append(cpsnr(results[0], clean, 1) - cpsnr(np.array(results[1]), clean, 1))
        print(common.line([name, *gains]), flush=True)

    is_spot = np.outer(*[np.arange(192) % 30 // 3 == 5] * 2)
    print("\n" + common.table(["A 3×3 spot's height, in σ", "Kept alone", "In the stack"], []))
    for height in (1.5, 2.5, 4):
        stack = noisy([grey + (n == 3) * 0.04 * height * is_spot for n in range(8)], 0.04)
        results = lpdip.denoise(stack[3], sigma=0.04), lpdip.denoise(stack, sigma=0.04)[3]
        kept = ((result - grey)[is_spot].mean() / (0.04 * height) for result in results)
        print(common.line([str(height), *(f"{share:.0%}" for share in kept)]))


def bm4d(data):
    import bm4d as peer

    def run(method, stack, sigma):
        started = time.process_time()
        return method(stack, sigma), time.process_time() - started

    print(common.table(["32×64×64", "σ", "`denoise`", "BM4D", "BM4D's time over ours"], []))
    for (name, clean), sigma in itertools.product(simulated((32, 64, 64)).items(), (0.05, 0.2)):
        lpdip.denoise(stack := noisy(clean, sigma), sigma=sigma)
        ours, our_time = run(lambda v, s: lpdip.denoise(v, sigma=s), stack, sigma)
        theirs, their_time = run(peer.bm4d, stack, sigma)
        scores = cpsnr(ours, clean, 1), cpsnr(theirs, clean, 1)
        print(common.line([name, sigma, *scores, f"{their_time / our_time:.0f}×"]), flush=True)


def movie(data):
    """Alternate frames are denoised, and each is compared with the mean of the other frames."""
    frames = lpdip.io.imread(data / "volumes" / "two_photon_movie.tif").astype(np.float32)
    given, reference = frames[::2], frames[1::2].mean(axis=0)

    def score(result):
        return cpsnr(result, np.broadcast_to(reference, result.shape), np.ptp(reference))

    widths = itertools.product((0.5, 1, 2, 4, 8), (0.5, 0.7, 1, 1.4, 2))
    filtered = (ndimage.gaussian_filter(given, (along, side, side)) for along, side in widths)
    results = {"As given": given, "The best 3-D Gaussian": max(filtered, key=score)}
    results["`denoise`"] = lpdip.denoise(given)
    print(common.table(["Frames", "dB"], [[name, score(each)] for name, each in results.items()]))
    shown = np.vstack([*(each[len(given) // 2] for each in results.values()), reference])
    lpdip.io.imwrite("movie.png", (shown / np.quantile(reference, 0.998)).clip(0, 1))


if __name__ == "__main__":
    parser = common.parser(__doc__, device=False)
    parser.add_argument("part", choices=["gain", "bm4d", "movie"])
    options = parser.parse_args()
    globals()[options.part](options.data)
