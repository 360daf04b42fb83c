"""Deconvolution with default settings. Every frame is cut from a larger scene that SciPy blurred.

python -m bench.quality.deconvolution DATA shake     # Levin's camera shakes, on Set12
python -m bench.quality.deconvolution DATA others    # a Gaussian blur, enlarging and filling in
python -m bench.quality.deconvolution DATA bayer     # a blur and a mosaic, at once and in turn
python -m bench.quality.deconvolution DATA cells     # volumes, beside Richardson-Lucy at its best
python -m bench.quality.deconvolution DATA sky       # very bright stars
python -m bench.quality.deconvolution DATA picture   # docs/pictures/deconvolution.jpg
"""

from pathlib import Path

import numpy as np
from scipy import fft, ndimage, signal

import lpdip
from bench import common
from lpdip.operators import Blur, Downsample

CELLS = (32, 64, 64)
OPTICS = {
    "Widefield, oil, NA 1.4": {"na": 1.4, "index": 1.515, "voxel": (0.3, 0.1, 0.1)},
    "Widefield, air, NA 0.8": {"na": 0.8, "index": 1.0, "voxel": (0.5, 0.15, 0.15)},
    "Confocal, water, NA 1.1": {"na": 1.1, "index": 1.333, "voxel": (0.2, 0.07, 0.07)},
}


def framed(scene, kernel):
    """The blurred frame of a kernel with odd sides, and the part of the scene that it shows."""
    inside = tuple(
        slice(n // 2, m - n // 2) for n, m in zip(kernel.shape, scene.shape, strict=True)
    )
    return signal.fftconvolve(scene, kernel, "valid"), scene[inside]


def psnr(image, truth, peak=1.0):
    return 10 * np.log10(peak**2 / np.mean(np.square(image - truth)))


def plain_richardson_lucy(counts, kernel):
    """The textbook's estimates, step after step, with the scene beyond the frame unknown too."""
    sides = zip(counts.shape, kernel.shape, strict=True)
    shape = [fft.next_fast_len(m + n - 1, real=True) for m, n in sides]
    transfer, centre = fft.rfftn(np.float32(kernel), shape), np.array(kernel.shape) // 2
    read, seen = (tuple(map(slice, at, at + counts.shape)) for at in (2 * centre, centre))

    def spread(values):
        wide = np.zeros(shape, np.float32)
        wide[read] = values
        return fft.irfftn(fft.rfftn(wide) * transfer.conj(), shape).clip(0)

    weights, image = spread(1).clip(1e-4), np.full(shape, counts.mean(), np.float32)
    while True:
        image *= spread(counts / fft.irfftn(fft.rfftn(image) * transfer, shape)[read].clip(1e-6))
        image /= weights
        yield image[seen]


def by_an_oracle(counts, kernel, truth):
    """Richardson-Lucy's estimate that is nearest to the truth, and its steps."""
    least = np.inf
    for step, image in enumerate(plain_richardson_lucy(counts, kernel), 1):
        if (error := np.square(image - truth).sum()) < least:
            least, best = error, (image.copy(), step)
        elif step > best[1] + 5:
            return best


def cell_scene(shape, rng):
    """Nuclei, membranes, fibres and vesicles. A slice is as thick as two pixels are wide."""
    places, sides = np.indices(shape, np.float32), np.array(shape)
    texture = ndimage.gaussian_filter(rng.normal(size=shape), (1, 2, 2))
    scene, count = np.zeros(shape), int(sides.prod() / 3e4)

    def somewhere():
        return sides * rng.uniform((0.25, 0, 0), (0.75, 1, 1))

    for _ in range(count):
        radii = rng.uniform(6, 14, 3) / (2, 1, 1)
        distance = np.linalg.norm((places.T - somewhere()) / radii, axis=-1).T
        nucleus = (distance < 1) * (0.5 + 0.175 * texture / texture.std()).clip(0)
        membrane = np.exp(-(((distance - 1) / 0.1) ** 2))
        scene += rng.uniform(0.3, 1) * (nucleus if rng.random() < 0.5 else membrane)
    for _ in range(2 * count):
        turns = np.cumsum(rng.normal(0, (0.02, 0.06, 0.06), (200, 3)), axis=0)
        steps = rng.normal(0, (0.2, 1, 1)) + turns
        path = somewhere() + np.cumsum(0.4 * steps / np.linalg.norm(steps, axis=1)[:, None], axis=0)
        np.add.at(scene, tuple((path.astype(int) % shape).T), rng.uniform(1, 3))
    for _ in range(12 * count):
        scene[tuple(somewhere().astype(int))] += rng.uniform(5, 25)
    return ndimage.gaussian_filter(scene, (0.6, 0.8, 0.8)) + 0.02


def nucleus_scene(shape, rng):
    """One bright, mottled body that fills much of the frame."""
    distance = np.linalg.norm(np.indices(shape).T / shape - 0.5, axis=-1).T
    texture = ndimage.gaussian_filter(rng.normal(size=shape), (0.7, 1.4, 1.4))
    body = (distance < 0.27) * (1 + 0.3 * texture / texture.std()).clip(0)
    return ndimage.gaussian_filter(body, 0.7) + 0.02


def cell_stack(optics, photons, seed, shape=CELLS, scene=cell_scene):
    """The counts, with so many `photons` at their brightest; the kernel; and the truth."""
    kernel = Blur.widefield(wavelength=0.52, **OPTICS[optics]).kernel
    kernel = kernel[
        tuple(
            slice(max(n // 2 - r, 0), n // 2 + r + 1)
            for n, r in zip(kernel.shape, (10, 15, 15), strict=True)
        )
    ]
    kernel = kernel**2 if "Confocal" in optics else kernel  # Through a closed pinhole.
    kernel, rng = kernel / kernel.sum(), np.random.default_rng(seed)
    blurred, truth = framed(scene(tuple(np.add(shape, kernel.shape) - 1), rng), kernel)
    factor = photons / blurred.max()
    return np.float32(rng.poisson(factor * blurred)), kernel, factor * truth


class Circular:
    """The blur on which published scores are measured, as a user's own operator."""

    def __init__(self, kernel, shape):
        self.transfer = fft.fft2(kernel, shape)

    def forward(self, image):
        return fft.ifft2(self.transfer * fft.fft2(image)).real

    def adjoint(self, readings):
        return fft.ifft2(self.transfer.conj() * fft.fft2(readings)).real


def shake(data):
    images = [common.photographs(data, "set12")[name][..., 0] for name in ("01", "02", "05")]
    print(common.table(["Kernel, σ of 255", "Cut from a larger scene", "Circular blur"], []))
    for number, sigma in (2, 2.55), (2, 7.65), (4, 2.55), (4, 7.65):
        kernel, scores = np.load(data / "blur" / "levin.npz")[f"kernel{number}"], []
        for seed, image in enumerate(images):
            rng = np.random.default_rng(seed)
            blurred, truth = framed(image, kernel)
            cut = lpdip.restore(rng.normal(blurred, sigma / 255), Blur(kernel))
            circular = Circular(kernel, image.shape)
            noisy = rng.normal(circular.forward(image), sigma / 255)
            whole = lpdip.restore(noisy, circular, sigma=sigma / 255)
            scores.append([psnr(cut.clip(0, 1), truth), psnr(whole.clip(0, 1), image)])
        print(common.line([f"{number}, {sigma}", *np.mean(scores, axis=0)]), flush=True)


def others(data):
    crops, blur = common.photographs(data, "kodak", crop=142).values(), Blur.gaussian(1.6)
    lost = np.where(np.random.default_rng(0).random((128, 128, 1)) < 0.5, np.nan, 0)
    scores = []
    for seed, crop in enumerate(crops):
        (blurred, truth), rng = framed(crop, blur.kernel[..., None]), np.random.default_rng(seed)
        cases = (blurred, blur), (Downsample(2).forward(truth), Downsample(2)), (truth + lost, None)
        for clean, operator in cases:
            noisy = np.float32(clean + rng.normal(0, 0.01, clean.shape))
            results = (lpdip.restore(noisy, operator, method=m) for m in ("tvp", "pretrained"))
            scores.append([psnr(result.clip(0, 1), truth) for result in results])
    names = "Blurred by a Gaussian of 1.6 pixels", "Halved", "Half of the pixels missing"
    means = np.reshape(scores, (-1, 3, 2)).mean(axis=0)
    print(common.table(["Readings", "`tvp`", "The default"], zip(names, *means.T, strict=True)))


def bayer(data):
    crops = common.photographs(data, "kodak", 6, 176).values()
    kernels = {"A Gaussian of 1.2 pixels": Blur.gaussian(1.2).kernel}
    kernels["Levin's second shake"] = np.load(data / "blur" / "levin.npz")["kernel2"]
    print(common.table(["Blur", "σ", "In turn", "In turn, at the best σ of four", "At once"], []))
    for name, kernel in kernels.items():
        for sigma in (0.005, 0.02):
            scores = []
            for seed, crop in enumerate(crops):
                blurred, truth = framed(crop, kernel[..., None])
                raw = lpdip.mosaic(blurred, "RGGB", sigma, rng=seed)
                soft, told = lpdip.demosaic(raw, "RGGB"), [None, *(sigma * 2.0 ** np.arange(-2, 2))]
                results = [lpdip.restore(soft, Blur(kernel), sigma=each) for each in told]
                results.append(lpdip.demosaic(raw, "RGGB", blur=kernel))
                scores.append([psnr(result.clip(0, 1), truth) for result in results])
            in_turn, *by_hand, at_once = np.mean(scores, axis=0)
            print(common.line([name, f"{sigma}", in_turn, max(by_hand), at_once]), flush=True)


def cells(data):
    header = ["Optics", "Photons", "Cells: `rl`", "The default", "A nucleus: `rl`", "The default"]
    print(common.table(header, []))
    for seed, optics in enumerate(OPTICS):
        for photons in (10, 100, 1000):
            gains = []
            for scene in (cell_scene, nucleus_scene):
                counts, kernel, truth = cell_stack(optics, photons, seed, scene=scene)
                best = psnr(by_an_oracle(counts, kernel, truth)[0], truth)
                for method in ("rl", "pretrained"):
                    result = lpdip.restore(counts, Blur(kernel), method=method)
                    gains.append(f"{psnr(result, truth) - best:+.1f}")
            print(common.line([optics, photons, *gains]), flush=True)


def sky(data):
    """Stars of up to two million photons on a sky of 500, whose noise is 23."""
    rng, level = np.random.default_rng(0), 500
    kernel = (1 + np.square(np.mgrid[-10:11, -10:11] / 4).sum(axis=0)) ** -3.0
    kernel, scene = kernel / kernel.sum(), np.zeros((276, 276))
    places = np.mgrid[42:240:48, 42:240:48].reshape(2, -1) + rng.integers(-6, 7, (2, 25))
    scene[tuple(places)] = fluxes = rng.permutation(np.geomspace(2e3, 2e6, 25))
    blurred, truth = framed(level + ndimage.gaussian_filter(scene, 0.8), kernel)
    counts, bright = rng.poisson(blurred) + rng.normal(0, 5, blurred.shape), fluxes > 5e4
    results = {
        "The readings": counts,
        "Richardson-Lucy, by an oracle": by_an_oracle(counts, kernel, truth)[0],
    }
    results["`rl`"] = lpdip.restore(counts, Blur(kernel), method="rl")
    results["The default"] = lpdip.restore(counts, Blur(kernel))
    print(common.table(["", "PSNR", "Lowest, less the sky", "Peak, %", "Worst flux error, %"], []))
    for name, image in results.items():
        at = tuple(places[:, bright] - 10)
        found = 21**2 * ndimage.uniform_filter(image - level, 21)[at] / fluxes[bright]
        peak = np.mean((image - level)[at] / (truth - level)[at])
        row = psnr(image, truth, truth.max()), image.min() - level, 100 * peak
        print(common.line([name, *row, 100 * abs(found - 1).max()], 1))


def picture(data):
    from PIL import Image, ImageDraw

    counts, kernel, truth = cell_stack("Widefield, oil, NA 1.4", 200, 7, (32, 112, 112))
    volumes = {"The stack": counts, "rl": lpdip.restore(counts, Blur(kernel), method="rl")}
    volumes |= {"The default": lpdip.restore(counts, Blur(kernel)), "The truth": truth}
    sheet, white = Image.new("L", (4 * 342, 554), 255), np.quantile(truth, 0.998)
    for column, (name, volume) in enumerate(volumes.items()):
        top = counts.max() if volume is counts else white
        for row, view, height in (20, volume[16], 336), (362, volume[:, 56], 192):
            grey = Image.fromarray(np.uint8(255 * (view / top).clip(0, 1) ** 0.7))
            sheet.paste(grey.resize((336, height), Image.Resampling.NEAREST), (342 * column, row))
        ImageDraw.Draw(sheet).text((342 * column + 2, 1), name, 0, font_size=15)
    sheet.save(Path(__file__).parents[2] / "docs" / "pictures" / "deconvolution.jpg", quality=88)


if __name__ == "__main__":
    parser = common.parser(__doc__, device=False)
    parser.add_argument("part", choices=["shake", "others", "bayer", "cells", "sky", "picture"])
    options = parser.parse_args()
    globals()[options.part](options.data)
