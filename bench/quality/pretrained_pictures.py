"""Pictures to judge the pre-trained method by.

    python -m bench.quality.pretrained_pictures -o docs/pictures/before-after.png   # the README's
    python -m bench.quality.pretrained_pictures DATA -o hard.png              # the hard cases

Each row of the hard cases shows the truth, the result without noise, the result at the middle
level, and that of `Pretrained.best()`.
"""

import numpy as np
import skimage.data
from PIL import Image
from scipy import ndimage

import lpdip
from bench import common

SIGMA = common.LEVELS["middle"]
SIDE = 160
# The folder, the image's place in it, and the crop's top and left.
HARD = [("kodak", 18, 450, 300), ("kodak", 18, 340, 20), ("mcmaster", 0, 200, 200)]


def bilinear(raw):
    weights = lpdip.CFA("RGGB").weights(raw.shape)
    tent = np.outer([1, 2, 1], [1, 2, 1])
    windows = np.dstack([tent, tent * (tent > 1), tent])
    sums, counts = (
        np.dstack([ndimage.convolve(planes[..., c], windows[..., c]) for c in range(3)])
        for planes in (raw[..., None] * weights, weights)
    )
    return sums / counts


def before_and_after(device):
    raw = lpdip.mosaic(skimage.data.astronaut() / 255, "RGGB", SIGMA, rng=0)
    restored = lpdip.demosaic(raw, "RGGB", lpdip.Pretrained.best(), rng=0, device=device)
    return np.hstack([rgb[10:210, 125:325] for rgb in (bilinear(raw), restored)])


def hard_cases(data, device):
    radius = np.hypot(*np.indices((SIDE, SIDE)))
    zone_plate = 0.5 + 0.4 * np.cos(np.pi * radius**2 / (2 * SIDE))
    scenes = [(np.dstack([zone_plate] * 3), 0, 0)]
    for subset, place, top, left in HARD:
        scenes.append((list(common.photographs(data, subset).values())[place], top, left))
    rows = []
    for truth, top, left in scenes:
        row = [truth]
        for sigma, steps in ((0, None), (SIGMA, 0), (SIGMA, None)):
            raw = lpdip.mosaic(truth, "RGGB", sigma, rng=0)
            row.append(lpdip.demosaic(raw, "RGGB", lpdip.Pretrained(steps=steps), sigma, 0, device))
        rows.append(np.hstack([rgb[top : top + SIDE, left : left + SIDE] for rgb in row]))
    return np.vstack(rows)


def main():
    parser = common.parser(__doc__)
    parser.add_argument("-o", "--output", required=True)
    options = parser.parse_args()
    data, device = options.data, options.device
    picture = hard_cases(data, device) if data else before_and_after(device)
    doubled = picture.repeat(2, axis=0).repeat(2, axis=1)
    Image.fromarray(np.uint8(np.rint(255 * doubled.clip(0, 1)))).save(options.output, optimize=True)


if __name__ == "__main__":
    main()
