"""Camera raw files beside LibRaw: the difference in colour, and crops to look at.

    python -m bench.quality.camera DATA --crops FOLDER

It reads the camera files in DATA/raw. The difference is between averages of 32×32 blocks of the
two sRGB images, as a percentage of full scale. "In gamut" leaves out a block's channel where LibRaw
clips over a tenth of the pixels at zero, which lifts their average. "LibRaw denoised" is LibRaw's
best setting against its own plain one. The DNG columns develop our linear DNG in LibRaw.
LibRaw applies no gain maps, so files that have them are left out.
"""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np
import rawpy

import lpdip
from bench import common
from lpdip.io.formats import CAMERA_SUFFIXES
from lpdip.methods import DEFAULT_METHOD

BLOCK, CROP, ZOOM = 32, 160, 3
BEST = {
    "demosaic_algorithm": rawpy.DemosaicAlgorithm.DHT,
    "fbdd_noise_reduction": rawpy.FBDDNoiseReductionMode.Full,
    "median_filter_passes": 2,  # not noise_thr, which crashes LibRaw 0.22
}


def libraw(path, **options):
    """Its development, cut to the camera's crop."""
    with rawpy.imread(str(path)) as raw:
        sizes = raw.sizes
        # Without the camera's balance LibRaw would balance automatically; lpdip takes daylight.
        usable = min(raw.camera_whitebalance[:3]) > 0
        developed = raw.postprocess(
            use_camera_wb=usable,
            no_auto_bright=True,
            adjust_maximum_thr=0,
            gamma=(2.4, 12.92),
            output_bps=16,
            user_flip=0,
            **options,
        )
    if sizes.crop_width:
        top, left = (
            sizes.crop_top_margin - sizes.top_margin,
            sizes.crop_left_margin - sizes.left_margin,
        )
        developed = developed[top : top + sizes.crop_height, left : left + sizes.crop_width]
    return developed / np.float32(65535)


def blocks(image, side=BLOCK):
    rows, columns = image.shape[0] // side, image.shape[1] // side
    return image[: rows * side, : columns * side].reshape(rows, side, columns, side, 3)


def difference(image, reference):
    return 100 * abs(blocks(image).mean(axis=(1, 3)) - blocks(reference).mean(axis=(1, 3)))


def crops(images):
    """A row for each image: its most detailed, its brightest and a dark part, lifted."""
    first = blocks(images[0], CROP)
    detail = abs(np.diff(first, axis=3)).mean(axis=(1, 3, 4))
    level = first.mean(axis=(1, 3, 4))
    dark = -abs(level - np.quantile(level, 0.15))
    columns = []
    for score in (detail, first.min(axis=4).max(axis=(1, 3)) + level, dark):
        row, column = np.unravel_index(score.argmax(), score.shape)
        parts = [blocks(image, CROP)[row, :, column] for image in images]
        columns.append(np.vstack(parts) / np.quantile(parts[0], 0.995))
    return np.hstack(columns).clip(0, 1).repeat(ZOOM, 0).repeat(ZOOM, 1)


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--method", default=DEFAULT_METHOD)
    parser.add_argument("--crops", type=Path, help="rows: LibRaw plain, LibRaw's best, lpdip")
    options = parser.parse_args()
    if options.data is None:
        parser.error("this benchmark needs a data folder")
    rows = []
    for path in sorted((options.data / "raw").iterdir()):
        if path.suffix.lower() not in CAMERA_SUFFIXES:
            continue
        file = lpdip.io.read_mosaic(path)
        if file.noise.shading is not None:
            continue
        file = dataclasses.replace(file, metadata=file.metadata.but(orientation=1))
        rgb = file.restore(lpdip.demosaic, method=options.method, rng=0, device=options.device)
        with tempfile.TemporaryDirectory() as folder:
            file.write(f"{folder}/out.tif", rgb)
            file.write(f"{folder}/out.dng", rgb)
            ours = lpdip.io.imread(f"{folder}/out.tif") / np.float32(65535)
            through_dng = libraw(f"{folder}/out.dng")
        plain, best = libraw(path), libraw(path, **BEST)
        direct, dng, own = (difference(image, plain) for image in (ours, through_dng, best))
        in_gamut = blocks(plain == 0).mean(axis=(1, 3)) <= 0.1
        worst = direct.max(), direct[in_gamut].max(), own.max()
        rows.append([path.name, direct.mean(), *worst, dng.mean(), dng.max()])
        if options.crops:
            sheet = crops([plain, best, ours])
            lpdip.io.imwrite(options.crops / f"{path.stem}.png", sheet, np.uint8)
    header = ["File", "Mean", "Worst", "Worst in gamut", "LibRaw denoised, worst"]
    print(common.table([*header, "DNG, mean", "DNG, worst"], rows))


if __name__ == "__main__":
    main()
