"""`denoise`, with no options, on a real developed picture and a real scanned one.

    python -m bench.quality.noise_developed DATA

The phone's text has no truth, so it is scored against NAFNet's result. The scanner's central
256×256 is scored against a brighter exposure, after a gain and an offset are fitted.
"""

import numpy as np
from scipy import ndimage

import lpdip
from bench import common
from lpdip.metrics import cpsnr


def fitted_score(image, truth):
    return cpsnr(np.polyval(np.polyfit(image.ravel(), truth.ravel(), 1), image), truth, 255)


def main():
    data = common.parser(__doc__, device=False).parse_args().data
    text, peer = (
        lpdip.io.imread(data / f"developed/phone_text{end}.png") for end in ("", "_by_nafnet")
    )
    scores = [cpsnr(image.clip(0, 255), peer, 255) for image in (text, lpdip.denoise(text))]
    paths = (data / f"pairs/scanned/mitochondria_{kind}.png" for kind in ("noisy", "clean"))
    noisy, truth = (common.centre_crop(lpdip.io.imread(p), 256)[..., 0] * 1.0 for p in paths)
    blurs = (ndimage.gaussian_filter(noisy, sigma) for sigma in np.arange(1, 4.1, 0.25))
    scanned = [fitted_score(image, truth) for image in (noisy, lpdip.denoise(noisy))]
    rows = [
        ["The phone's text", *scores, None],
        ["Mitochondria", *scanned, max(fitted_score(image, truth) for image in blurs)],
    ]
    print(common.table(["Picture", "As given", "`denoise`", "The best Gaussian filter"], rows))


if __name__ == "__main__":
    main()
