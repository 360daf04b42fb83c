"""Time `denoise_tvp(tol=0.001)` on the CPU beside scikit-image and prox_tv.

Ours runs until its duality gap proves the result to be within 0.001 RMS of the exact minimiser.
The peers cannot tell, so an oracle gives each the fewest iterations that come as near. They are not
run on the large inputs, which take them minutes. The image is a photograph with noise 0.1.
"""

import argparse
import math
import tracemalloc

import numpy as np
from skimage.data import camera

from bench import common
from bench.peers.tv import chambolle, fewest_iterations, proximal
from lpdip import denoise_tvp

TARGET = 1e-3
LARGE = 1 << 21  # pixels, from which one run is enough

# A shape, alpha and p.
CASES = {
    "p2": ((512, 512), 0.2, 2),
    "p1": ((512, 512), 0.2, 1),
    **{f"p{p}": ((512, 512), 0.2, p) for p in (1.02, 1.5, 3, 40, math.inf)},
    "small": ((64, 64), 0.2, 2),
    "strong": ((128, 128), 2, 2),
    "large": ((4096, 4096), 0.2, 2),
    "volume": ((256, 256, 256), 0.2, 2),
}


def noisy(shape):
    photograph = camera() / 255
    plane = photograph[:: max(1, 512 // shape[-1]), :: max(1, 512 // shape[-1])]
    clean = np.pad(plane, (0, shape[-1] - len(plane)), "symmetric")
    if len(shape) == 3:
        clean = np.stack([np.roll(clean, z // 4, 1) for z in range(shape[0])])
    return (clean + np.random.default_rng(0).normal(0, 0.1, shape)).astype(np.float32)


def seconds(work, pixels):
    first = common.timed(work)[1]
    return first if pixels >= LARGE or first > 2 else common.best_time(work, 7, warm_up=False)


def measure(shape, alpha, p):
    image = noisy(shape)

    def ours(tol=TARGET):
        return denoise_tvp(image, alpha, p, tol=tol, device="cpu")

    denoise_tvp(image[(slice(16),) * image.ndim], alpha, p, device="cpu")  # compiles
    milliseconds = 1000 * seconds(ours, image.size)
    tracemalloc.start()
    ours()
    memory = tracemalloc.get_traced_memory()[1] / image.nbytes
    tracemalloc.stop()
    row = ["×".join(map(str, shape)), f"{alpha:g}", f"{p:g}", milliseconds, memory]
    if p not in (1, 2) or image.size >= LARGE:
        return [*row, None, None, None]
    name, peer = ("prox_tv", proximal) if p == 1 else ("scikit-image", chambolle)
    exact = ours(TARGET / 3)  # truly ten times nearer
    iterations = fewest_iterations(lambda n: peer(image, alpha, p, n), exact, TARGET)
    theirs = 1000 * seconds(lambda: peer(image, alpha, p, iterations), image.size)
    return [*row, name, theirs, theirs / milliseconds]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"some of {', '.join(CASES)} (default: all)")
    rows = [measure(*CASES[name]) for name in parser.parse_args().cases or CASES]
    header = "Shape", "alpha", "p", "ms", "Memory, ×", "Peer", "Peer's ms", "Ratio"
    print(common.table(header, rows, digits=1))
