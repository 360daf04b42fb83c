"""Time `denoise_tvp` on the CPU beside scikit-image and prox_tv, to equal accuracy.

Each solver gets the fewest iterations that bring it within 0.001 RMS of the exact minimiser, and
is then timed. "Proved" is `tol=0.001`, which runs on until the duality gap shows as much. On large
inputs the iterations are counted on a central tile, and the peer's time is scaled up from its first
12. The image is scikit-image's camera, with noise 0.1.
"""

import argparse
import math
import tracemalloc
import warnings

import common
import numpy as np
from skimage.data import camera
from timings.tv_peers import chambolle, fewest_iterations, proximal

from lpdip import denoise_tvp
from lpdip.tv import ConvergenceWarning

TARGET = 1e-3
PEER_ITERATIONS = 12
LARGE = 1 << 21  # pixels, from which one run is enough

# A shape, the tile on which iterations are counted, alpha and p.
CASES = {
    "p2": ((512, 512), None, 0.2, 2),
    "p1": ((512, 512), None, 0.2, 1),
    **{f"p{p}": ((512, 512), None, 0.2, p) for p in (1.02, 1.5, 3, 40, math.inf)},
    "small": ((64, 64), None, 0.2, 2),
    "strong": ((128, 128), None, 2, 2),
    "large": ((4096, 4096), (512, 512), 0.2, 2),
    "volume": ((256, 256, 256), (24, 128, 128), 0.2, 2),
}


def noisy(shape):
    photograph = camera() / 255
    plane = photograph[:: max(1, 512 // shape[-1]), :: max(1, 512 // shape[-1])]
    clean = np.pad(plane, (0, shape[-1] - len(plane)), "symmetric")
    if len(shape) == 3:
        clean = np.stack([np.roll(clean, z // 4, 1) for z in range(shape[0])])
    return (clean + np.random.default_rng(0).normal(0, 0.1, shape)).astype(np.float32)


def ours(image, alpha, p, iterations):
    return denoise_tvp(image, alpha, p, tol=TARGET, max_iter=iterations, device="cpu")


def seconds(work, pixels):
    first = common.timed(work)[1]
    return first if pixels >= LARGE or first > 2 else common.best_time(work, 7, warm_up=False)


def measure(shape, tile, alpha, p):
    image = noisy(shape)
    sides = zip(shape, tile or shape, strict=True)
    sample = image[tuple(slice((whole - part) // 2, (whole + part) // 2) for whole, part in sides)]
    exact = denoise_tvp(sample, alpha, p, tol=TARGET / 3, device="cpu")  # truly ten times nearer

    def time_of(solver):
        iterations = fewest_iterations(lambda n: solver(sample, alpha, p, n), exact, TARGET)
        timed = min(iterations, PEER_ITERATIONS) if tile and solver is not ours else iterations
        return (
            1000 * iterations / timed * seconds(lambda: solver(image, alpha, p, timed), image.size)
        )

    equal, proved = time_of(ours), 1000 * seconds(lambda: ours(image, alpha, p, None), image.size)
    tracemalloc.start()
    ours(image, alpha, p, 8)
    memory = tracemalloc.get_traced_memory()[1] / image.nbytes
    tracemalloc.stop()
    row = ["×".join(map(str, shape)), f"{alpha:g}", f"{p:g}", equal, proved, memory]
    if p not in (1, 2):
        return [*row, None, None, None]
    name, peer = ("prox_tv", proximal) if p == 1 else ("scikit-image", chambolle)
    theirs = time_of(peer)
    return [*row, name, theirs, theirs / equal]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"some of {', '.join(CASES)} (default: all)")
    warnings.simplefilter("ignore", ConvergenceWarning)
    rows = [measure(*CASES[name]) for name in parser.parse_args().cases or CASES]
    header = "Shape", "alpha", "p", "ms", "Proved, ms", "Memory, ×", "Peer", "Peer's ms", "Ratio"
    print(common.table(header, rows, digits=1))
