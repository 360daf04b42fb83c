"""The pre-trained method's time and peak memory, on a 768×512 mosaic."""

import resource
from functools import partial

import numpy as np

import lpdip
from bench import common


def main():
    options = common.parser(__doc__).parse_args()
    image = next(iter(common.photographs(options.data, "kodak", count=1).values()))
    sigma, (height, width) = common.LEVELS["middle"], (512, 768)
    part = lpdip.mosaic(image, "RGGB", sigma, rng=0)
    raw = part[np.ix_(np.arange(height) % part.shape[0], np.arange(width) % part.shape[1])]
    restore = partial(lpdip.demosaic, cfa="RGGB", sigma=sigma, rng=0, device=options.device)
    restore(part[:64, :64], method=lpdip.Pretrained(steps=1))  # compiles the kernels
    rows = []
    methods = [("default", lpdip.Pretrained()), ("best", lpdip.Pretrained.best())]
    for name, method in methods:
        seconds = common.best_time(partial(restore, raw, method=method), 2, False)
        rows.append([name, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20])
    print(common.table([f"{width}×{height}", "Seconds", "Peak GiB so far"], rows))


if __name__ == "__main__":
    main()
