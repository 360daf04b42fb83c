"""`lpdip demo`: mosaic an image, restore it, and write a sheet that compares the results."""

import itertools
import os
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from lpdip import metrics
from lpdip.cli import paths, scene
from lpdip.cli.mosaic import read_colour
from lpdip.cli.options import ArrayChoice, check_units, method_of
from lpdip.io import depth, imwrite
from lpdip.io.formats import check_shape
from lpdip.pipeline.demosaic import demosaic
from lpdip.sensor import CFA, mosaic

SCENE_SIDE = 256
SMALLEST_SIDE, LARGEST_SIDE = 16, 768  # A larger photograph is cropped to its centre.
NOISE = 0.06  # The default standard deviation, as a fraction of white.
PANEL_WIDTH, CAPTION_HEIGHT = 512, 28  # In pixels. A narrower image is enlarged.


def run(options: Namespace) -> None:
    output = options.output or _free_name()
    paths.check_target(output, [options.photo] if options.photo else [], options.overwrite)
    check_shape(output, (1, 1), 3)
    array, method = ArrayChoice.parse(options.cfa), method_of(options)
    clean, white = _photograph(options.photo) if options.photo else (scene.draw(SCENE_SIDE), 255)
    check_units("--sigma", options.sigma, white)
    sigma = NOISE if options.sigma is None else options.sigma / white

    cfa, rng = array.over(clean.shape), np.random.default_rng(options.seed)
    raw = mosaic(clean, cfa, sigma, rng)
    height, width = raw.shape
    print(f"{width}x{height} pixels through {options.cfa}, noise {sigma * white:.3g} of {white:g}")
    print("Restoring. The first run also compiles the kernels.", flush=True)
    started = time.perf_counter()
    restored = demosaic(raw, cfa, method, sigma, rng, options.device, progress=True)
    seconds = time.perf_counter() - started

    panels = {"original": clean, "noisy mosaic": raw[..., None] * cfa.weights(raw.shape)}
    results = {"interpolated": interpolate(raw, cfa), type(method).__name__: restored}
    for name, image in results.items():
        image = image.clip(0, 1)
        cpsnr, ssim = metrics.cpsnr(image, clean), metrics.ssim(image, clean)
        print(f"  {name:13} CPSNR {cpsnr:5.2f} dB   SSIM {ssim:.3f}")
        panels[f"{name}: {cpsnr:.1f} dB"] = image
    imwrite(output, _sheet(panels))
    print(f"Restored in {seconds:.1f} s. The comparison is in {output}")


def interpolate(raw: np.ndarray, cfa: CFA) -> np.ndarray:
    """The colour that best explains the readings nearby. It is bilinear for a Bayer array."""
    weights = cfa.weights(raw.shape).astype(float)
    # Each pixel's term of the normal equations: w wᵀ beside w y, for its filter w and reading y.
    products = np.concatenate([weights, raw[..., None]], axis=-1)[..., None, :] * weights[..., None]
    # A pixel's own reading far outweighs its neighbours'. Those far outweigh a wide window, which
    # settles any colour that no neighbour sees.
    near = np.outer([0.02, 1, 0.02], [0.02, 1, 0.02])[..., None, None]
    sums = ndimage.correlate(products, near, mode="mirror")
    sums += 1e-6 * ndimage.gaussian_filter(products, 2, radius=4, axes=(0, 1), mode="mirror")
    return np.linalg.solve(sums[..., :3] + 1e-12 * np.eye(3), sums[..., 3:])[..., 0]


def _free_name() -> Path:
    names = (f"lpdip-demo-{n}.png" if n > 1 else "lpdip-demo.png" for n in itertools.count(1))
    return Path(next(name for name in names if not os.path.lexists(name)))


def _photograph(path: Path) -> tuple[np.ndarray, float]:
    """The centre of the photograph, scaled from 0 to 1, and the file's white."""
    picture = read_colour(path)
    if min(picture.size) < SMALLEST_SIDE:
        raise ValueError(f"{path} is too small: the demo needs {SMALLEST_SIDE} pixels a side")
    top, left = (max(0, length - LARGEST_SIDE) // 2 for length in picture.size)
    centre = picture.pixels[top : top + LARGEST_SIDE, left : left + LARGEST_SIDE]
    white = depth.full_scale(picture) or float(centre.max())
    return (centre / white).astype(np.float32), white


def _sheet(panels: dict[str, np.ndarray]) -> np.ndarray:
    """Four captioned images, two by two."""
    cells = []
    for caption, image in panels.items():
        zoom = max(1, PANEL_WIDTH // max(image.shape[:2]))
        pixels = np.rint(255 * image.clip(0, 1)).astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1)
        margins = ((CAPTION_HEIGHT, 4), (4, 4), (0, 0))
        cell = Image.fromarray(np.pad(pixels, margins, constant_values=255))
        ImageDraw.Draw(cell).text((6, 5), caption, "black", ImageFont.load_default(16))
        cells.append(np.asarray(cell))
    return np.vstack([np.hstack(cells[:2]), np.hstack(cells[2:])])
