"""Pictures to judge the pre-trained method by.

    python -m bench.quality.pretrained_pictures DATA -o hard.png

Each row shows the truth; its Bayer mosaic restored without noise and at the middle level; and the
colour image with noise of 25 in 255, before and after `denoise`. The first row is a zone plate.
"""

import numpy as np
from PIL import Image

import lpdip
from bench import common

SIGMA = common.LEVELS["middle"]
SIDE = 160
# The folder, the image's place in it, and the crop's top and left.
HARD = [("kodak", 18, 450, 300), ("kodak", 18, 340, 20), ("mcmaster", 0, 200, 200)]


def hard_cases(data, device):
    radius = np.hypot(*np.indices((SIDE, SIDE)))
    zone_plate = 0.5 + 0.4 * np.cos(np.pi * radius**2 / (2 * SIDE))
    scenes = [(np.dstack([zone_plate] * 3), 0, 0)]
    for subset, place, top, left in HARD if data else ():
        scenes.append((list(common.photographs(data, subset).values())[place], top, left))
    rows = []
    for truth, top, left in scenes:
        row = [truth]
        for sigma in (0, SIGMA):
            raw = lpdip.mosaic(truth, "RGGB", sigma, rng=0)
            row.append(lpdip.demosaic(raw, "RGGB", sigma=sigma, device=device))
        noisy = np.random.default_rng(0).normal(truth, 25 / 255)
        row += [noisy, lpdip.denoise(noisy, sigma=25 / 255, device=device)]
        rows.append(np.hstack([rgb[top : top + SIDE, left : left + SIDE] for rgb in row]))
    return np.vstack(rows)


def main():
    parser = common.parser(__doc__)
    parser.add_argument("-o", "--output", required=True)
    options = parser.parse_args()
    picture = hard_cases(options.data, options.device)
    doubled = picture.repeat(2, axis=0).repeat(2, axis=1)
    Image.fromarray(np.uint8(np.rint(255 * doubled.clip(0, 1)))).save(options.output, optimize=True)


if __name__ == "__main__":
    main()
