"""The pre-trained method's time and peak memory, on a 768×512 mosaic or on one of a given size.

python bench/pretrained_speed.py
python bench/pretrained_speed.py --shape 4000 6000 --repeats 1 --default-only
"""

import resource
from functools import partial

import common
import numpy as np

import lpdip


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--shape", nargs=2, type=int, default=(512, 768))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--default-only", action="store_true")
    options = parser.parse_args()
    image = next(iter(common.photographs(options.data, "kodak", count=1).values()))
    sigma, (height, width) = common.LEVELS["middle"], options.shape
    part = lpdip.mosaic(image, "RGGB", sigma, rng=0)
    raw = part[np.ix_(np.arange(height) % part.shape[0], np.arange(width) % part.shape[1])]
    restore = partial(lpdip.demosaic, cfa="RGGB", sigma=sigma, rng=0, device=options.device)
    restore(part[:64, :64], method=lpdip.Pretrained(steps=1))  # compiles the kernels
    rows = []
    methods = [("steps=0", lpdip.Pretrained(steps=0)), ("default", lpdip.Pretrained())]
    for name, method in methods[options.default_only :]:
        seconds = common.best_time(partial(restore, raw, method=method), options.repeats, False)
        rows.append([name, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20])
    print(common.table([f"{width}×{height}", "Seconds", "Peak GiB so far"], rows))


if __name__ == "__main__":
    main()
