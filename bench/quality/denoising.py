"""`lpdip.denoise` with default settings.

python -m bench.quality.denoising DATA white       # white noise, on whole test sets
python -m bench.quality.denoising DATA real        # real cameras and microscopes, with no options
python -m bench.quality.denoising DATA best        # the gain of Pretrained.best()
python -m bench.quality.denoising DATA speed       # beside BM3D
"""

import functools

import numpy as np
from scipy import ndimage

import lpdip
from bench import common
from lpdip.metrics import cpsnr

SIGMA = 25 / 255


def noisy(image, sigma, seed):
    return image + np.random.default_rng(seed).normal(0, sigma, image.shape).astype(np.float32)


def white(data):
    print(common.table(["Set", "σ = 25, given", "Estimated", "σ = 5, given", "σ = 50, given"], []))
    # Other papers score Kodak on its central 500×500.
    for subset, crop in ("set12", None), ("kodak", None), ("kodak", 500), ("mcmaster", None):
        scores = []
        for seed, image in enumerate(common.photographs(data, subset, crop=crop).values()):
            clean = image[..., 0] if subset == "set12" else image
            cases = (SIGMA, SIGMA), (SIGMA, None), (SIGMA / 5, SIGMA / 5), (2 * SIGMA, 2 * SIGMA)
            results = (lpdip.denoise(noisy(clean, s, seed), sigma=told) for s, told in cases)
            scores.append([cpsnr(result.clip(0, 1), clean) for result in results])
        print(
            common.line([subset + ", cropped" * bool(crop), *np.mean(scores, axis=0)]), flush=True
        )


def real(data):
    """The first third of each set guided the noise estimate, so the rest is given apart."""
    print(common.table(["Set", "Frames", "As given", "`denoise_tvp`", "`denoise`"], []))
    for subset in ("photographs", "microscopy"):
        scores = []
        for path in sorted((data / "pairs" / subset / "noisy").iterdir()):
            [reference] = (path.parents[1] / "clean").glob(f"{path.stem}.*")
            frame, clean = lpdip.io.imread(path), lpdip.io.imread(reference)
            axis, white = -1 if frame.ndim == 3 else None, np.iinfo(clean.dtype).max
            results = [frame, lpdip.denoise_tvp(frame, channel_axis=axis), lpdip.denoise(frame)]
            if subset == "microscopy":  # each file was scaled on its own
                fits = (np.polyfit(each.ravel(), clean.ravel(), 1) for each in results)
                results = [np.polyval(fit, each) for fit, each in zip(fits, results, strict=True)]
            scores.append([cpsnr(each.clip(0, white), clean, white) for each in results])
        for name, part in (("all", scores), ("last two thirds", scores[-(-len(scores) // 3) :])):
            print(common.line([subset, name, *np.mean(part, axis=0)]), flush=True)


def best(data):
    """On six pictures of each set, as central crops of 256×256 where they are larger."""
    print(common.table(["Set", "Mean gain", "Least gain"], []))
    sets = {name: common.photographs(data, name, 6, 256).values() for name in ("set12", "kodak")}
    sets["set12"] = [image[..., 0] for image in sets["set12"]]
    sets["drifting stacks"] = [
        np.array([ndimage.shift(image[64:176, 64:176], 0.4 * n, mode="reflect") for n in range(6)])
        for image in sets["set12"][:3]
    ]
    for name, images in sets.items():
        gains = []
        for seed, clean in enumerate(images):
            quick, slow = (
                lpdip.denoise(noisy(clean, SIGMA, seed), method=method, sigma=SIGMA, rng=0)
                for method in (lpdip.Pretrained(), lpdip.Pretrained.best())
            )
            gains.append(cpsnr(slow.clip(0, 1), clean) - cpsnr(quick.clip(0, 1), clean))
        print(common.line([name, np.mean(gains), min(gains)]), flush=True)


def speed(data):
    import bm3d

    colour = noisy(next(iter(common.photographs(data, "kodak", 1, 512).values())), SIGMA, 0)
    print(common.table(["512×512", "`denoise`, s", "BM3D, s", "lpdip's lead"], []))
    for name, image, peer in (
        ("Grey", colour[..., 1], bm3d.bm3d),
        ("Colour", colour, bm3d.bm3d_rgb),
    ):
        ours = common.best_time(functools.partial(lpdip.denoise, image))
        theirs = common.best_time(functools.partial(peer, image, SIGMA), 2, warm_up=False)
        print(common.line([name, ours, theirs, f"{theirs / ours:.0f}×"], 3), flush=True)


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("part", choices=["white", "real", "best", "speed"])
    options = parser.parse_args()
    globals()[options.part](options.data)
