"""What `VDIP.paper()` gains, with no clean image to stop by, on plain DIP at its best step.

The images are the centres of six Kodak photographs, through Random2. The paper's warm-up is plain
DIP with the same network, so one fit gives both figures. `DIP()` has fewer skip channels, and is
shown at its best step too. The paper's gain on whole images is 1.69, 2.17 and 2.56 dB at its three
noise levels.
"""

import contextlib
import functools
import zlib
from pathlib import Path

import numpy as np

import lpdip
from bench import common
from lpdip.metrics import cpsnr

PATIENCE = 60  # steps after DIP's best so far, beyond which it is only learning the noise


class PastItsBest(Exception):
    pass


def compare(name, clean, options):
    seed, sigma = zlib.crc32(name.encode()), common.LEVELS[options.level]
    cfa = lpdip.CFA.random(clean.shape, (1, 2, 1), seed)
    raw = lpdip.mosaic(clean, cfa, sigma, rng=seed + 1)
    curve = []

    def is_rising():
        return not curve or len(curve) - np.argmax(curve) < max(PATIENCE, len(curve) // 2)

    def watch(step):
        if is_rising():
            curve.append(cpsnr(step.image().clip(0, 1), clean))

    def watch_and_stop(step):
        watch(step)
        if not is_rising():
            raise PastItsBest

    run = functools.partial(lpdip.demosaic, raw, cfa, sigma=sigma, rng=seed, device=options.device)
    image = run(lpdip.VDIP.paper(width=options.width, skip=options.width), callback=watch)
    same_network, curve = max(curve), []
    with contextlib.suppress(PastItsBest):
        run(lpdip.DIP(steps=3000), callback=watch_and_stop)
    return [cpsnr(image.clip(0, 1), clean), same_network, max(curve)]


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--crop", type=int, default=128)
    parser.add_argument("--images", type=int, default=6)
    parser.add_argument("--level", choices=common.LEVELS, default="middle")
    parser.add_argument("--width", type=int, default=128, help="and as many skip channels")
    parser.add_argument("--store", type=Path, default=Path("results/vdip_paper.json"))
    options = parser.parse_args()
    store, scores = common.Store(options.store), {}
    for name, clean in common.photographs(
        options.data, "kodak", options.images, options.crop
    ).items():
        key = f"{name} {options.crop} {options.level} {options.width} {options.device}"
        scores[name] = store.get(key, functools.partial(compare, name, clean, options))
    scores["mean"] = np.mean(list(scores.values()), axis=0)
    rows = [[name, ours, a, ours - a, b, ours - b] for name, (ours, a, b) in scores.items()]
    header = ["CPSNR, dB", "`VDIP.paper()`", "Its best plain step", "Gain", "`DIP()`'s", "Gain"]
    print(common.table(header, rows))


if __name__ == "__main__":
    main()
