"""Draw the manual's pictures, with default settings unless a caption says otherwise.

    python -m bench.pictures [NAME ...]

They replace those in docs/pictures/. The photographs come with scikit-image: the astronaut is
NASA's and in the public domain, and the others are CC0.
"""

import argparse
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

import lpdip
from bench import common
from bench.quality import merge_simulations
from lpdip.operators import Blur, Downsample

FOLDER = Path(__file__).parents[1] / "docs" / "pictures"
SIGMA = common.LEVELS["middle"]
WIDTH, GAP, CAPTION = 860, 6, 26  # of a whole picture, between its panels, and below each row


def photograph(name, top, left, side):
    return getattr(skimage.data, name)()[top : top + side, left : left + side] / np.float32(255)


def noisy(image, sigma):
    return image + sigma * np.random.default_rng(0).standard_normal(image.shape, np.float32)


def bilinear(raw):
    weights = lpdip.CFA("RGGB").weights(raw.shape)
    tent = np.outer([1, 2, 1], [1, 2, 1])
    windows = np.dstack([tent, tent * (tent > 1), tent])
    sums, counts = (
        np.dstack([ndimage.convolve(planes[..., c], windows[..., c]) for c in range(3)])
        for planes in (raw[..., None] * weights, weights)
    )
    return sums / counts


def inside(panels, margin):
    """Restoring sees more than is shown, as it would on a whole frame."""
    return {caption: image[margin:-margin, margin:-margin] for caption, image in panels.items()}


def demosaicing():
    raw = lpdip.mosaic(photograph("astronaut", 0, 100, 256), "RGGB", SIGMA, rng=0)
    panels = {"Bilinear interpolation": bilinear(raw), "lpdip": lpdip.demosaic(raw, "RGGB")}
    yield inside(panels, 24)


def strength():
    raw = lpdip.mosaic(photograph("chelsea", 30, 70, 256), "RGGB", SIGMA, rng=0)
    shares = (0, (0.6, 1), 1)
    yield inside({f"strength={s}": lpdip.demosaic(raw, "RGGB", strength=s) for s in shares}, 58)


def denoising():
    image = noisy(photograph("camera", 40, 130, 256), 25 / 255)
    yield inside({"Noise of 25 in 255": image, "lpdip": lpdip.denoise(image)}, 24)


def deblurring():
    sharp, blur, reduction = photograph("coffee", 20, 150, 280), Blur.gaussian(2), Downsample(3)
    blurred = noisy(blur.forward(sharp), 0.01)
    small = noisy(reduction.forward(sharp[:279, :279]), 0.01)
    holed = np.where(np.random.default_rng(0).random((280, 280, 1)) < 0.7, np.nan, sharp)
    yield {"Blurred": blurred, "A third of the size": small, "70% missing": np.nan_to_num(holed)}
    yield {
        "Deblurred": lpdip.restore(blurred, blur),
        "Enlarged": lpdip.restore(small, reduction),
        "Filled in": lpdip.restore(holed, sigma=0),
    }


def merging():
    scene, rng = photograph("chelsea", 30, 70, 256), np.random.default_rng(0)
    frames, _ = merge_simulations.burst(scene, rng, count=8, sigma=25 / 255)
    panels = {
        "One frame, interpolated": bilinear(frames[0]),
        "One frame, by demosaic": lpdip.demosaic(frames[0], "RGGB"),
        "Eight frames, by merge": lpdip.merge(frames, "RGGB"),
    }
    yield inside(panels, 58)


def tvp():
    y, x = np.indices((104, 104)) - 26
    square, diamond = np.maximum(abs(x), abs(y)) < 15, abs(x - 51) + abs(y) < 21
    image = noisy(0.2 + 0.6 * (square | diamond | (np.hypot(x - 26, y - 51) < 18)), 0.15)
    orders = {"1": 1, "2": 2, "infinity": np.inf}
    smooth = {f"p = {name}": lpdip.denoise_tvp(image, 2.0, p) for name, p in orders.items()}
    yield {"Noisy": image, **smooth}


def vdip():
    raw = lpdip.mosaic(photograph("astronaut", 50, 160, 128), "RGGB", SIGMA, rng=0)
    results = {name: lpdip.demosaic(raw, "RGGB", name, rng=0) for name in ("dip", "vdip")}
    yield {"Bilinear interpolation": bilinear(raw), **results}


def sheet(rows):
    """Rows of square panels, by their captions. Pixels are repeated, and never interpolated."""
    columns, length = len(rows[0]), max(len(image) for image in rows[-1].values())
    side = length * max(WIDTH // columns // length, 1)
    size = columns * (side + GAP) - GAP, len(rows) * (side + CAPTION)
    page, font = Image.new("RGB", size, "white"), ImageFont.load_default(15)
    for row, panels in enumerate(rows):
        for column, (caption, image) in enumerate(panels.items()):
            left, top = column * (side + GAP), row * (side + CAPTION)
            panel = Image.fromarray(np.uint8(np.rint(255 * image.clip(0, 1))))
            page.paste(panel.resize((side, side), Image.Resampling.NEAREST), (left, top))
            ImageDraw.Draw(page).text((left + 2, top + side + 4), caption, "black", font)
    return page


PICTURES = [demosaicing, strength, denoising, deblurring, merging, tvp, vdip]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    pictures = {draw.__name__: draw for draw in PICTURES}
    parser.add_argument("names", nargs="*", default=pictures, help=", ".join(pictures))
    for name in parser.parse_args().names:
        sheet(list(pictures[name]())).save(FOLDER / f"{name}.jpg", quality=85, subsampling=0)


if __name__ == "__main__":
    main()
