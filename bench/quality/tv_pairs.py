"""Score `denoise_tvp` with no options, as `lpdip denoise` calls it, on noisy and clean pairs.

DATA/pairs has a folder for each set, with noisy/ and clean/ in it. Each microscope frame is scaled
on its own, so a gain and an offset are fitted from every image to its reference before scoring.
"""

import numpy as np

import lpdip
from bench import common


def psnr(image, clean, fit):
    if fit:
        image = np.polyval(np.polyfit(image.ravel(), clean.ravel(), 1), image)
    return lpdip.metrics.cpsnr(image.astype(float), clean.astype(float), np.iinfo(clean.dtype).max)


def scores(path, device):
    noisy = lpdip.io.imread(path)
    clean = lpdip.io.imread(path.parents[1] / "clean" / path.name)
    axis = -1 if noisy.ndim == 3 else None
    denoised = lpdip.denoise_tvp(noisy, channel_axis=axis, device=device)
    return [psnr(image, clean, fit=axis is None) for image in (noisy, denoised)]


if __name__ == "__main__":
    options, rows = common.parser(__doc__).parse_args(), []
    for folder in (options.data / "pairs" / name for name in ("microscopy", "photographs")):
        found = np.array([scores(path, options.device) for path in sorted(folder.glob("noisy/*"))])
        rows.append([folder.name, len(found), *found.mean(axis=0), np.diff(found).min()])
    print(common.table(["Set", "Images", "As given", "Denoised", "Least gain"], rows))
