"""Reading, writing and scoring an image of 5 megapixels, each beside its fastest peer.

    python -m bench.speed.files [TEXT]   # the cases whose names hold this text

Readers end with the same array, RGB and in the machine's byte order. Writers use the same settings
where they have them, and flush the file to the disk, as lpdip does before it moves one into place.
WebP is lossless in both, but lpdip asks for less effort, and its file is a few percent larger.
Codecs have one thread, except TIFF's. The operating system has cached the files that are read.
"""

import argparse
import contextlib
import functools
import os
import tempfile
import warnings

import numpy as np

import lpdip
from bench import common
from bench.peers import metrics
from bench.speed.race import Case, noisy, photograph, race

SHAPE = 1951, 2565


def pixels(dtype, shape):
    """A photograph with a little noise, so that its mirrored copies do not compress to nothing."""
    image = noisy(photograph(shape), 0.01).clip(0, 1)
    return (image * np.iinfo(dtype).max if dtype[0] == "u" else image).astype(dtype)


def saved(suffix, dtype, shape, **options):
    import tifffile

    path = f"{shape[0]}{suffix}"
    (tifffile.imwrite if options else lpdip.io.imwrite)(path, pixels(dtype, shape), **options)
    return (path,)


def opencv_read(path):
    import cv2

    return lambda: cv2.imread(path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)


def pillow_read(path):
    from PIL import Image

    return lambda: np.asarray(Image.open(path))


def tifffile_read(path):
    import tifffile

    return lambda: tifffile.imread(path)


def astropy_read(path):
    from astropy.io import fits

    return lambda: np.moveaxis(fits.getdata(path), 0, -1).astype(np.float32, order="C")


def reading(name, suffix, dtype, peers, **options):
    return Case(
        f"imread, {name}",
        functools.partial(saved, suffix, dtype, **options),
        lambda path: functools.partial(lpdip.io.imread, path),
        peers,
    )


def flushed(write):
    """A contender, from `write(path, image)`."""

    def call(path, image):
        write(path, image)
        with open(path, "r+b") as file:
            os.fsync(file.fileno())

    return lambda *arguments: functools.partial(call, *arguments)


def opencv_write(path, image):
    import cv2

    full_chroma = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    settings = full_chroma if path.endswith(".jpg") else []  # its quality is 95, like ours
    cv2.imwrite(path, cv2.cvtColor(image, cv2.COLOR_RGB2BGR), settings)


def tifffile_write(path, image):
    import tifffile

    tifffile.imwrite(path, image)


def astropy_write(path, image):
    from astropy.io import fits

    fits.writeto(path, np.ascontiguousarray(np.moveaxis(image, -1, 0)), overwrite=True)


def writing(name, suffix, dtype, peer, write):
    return Case(
        f"imwrite, {name}",
        lambda shape: (f"out{suffix}", pixels(dtype, shape)),
        lambda path, image: functools.partial(lpdip.io.imwrite, path, image),
        {peer: flushed(write)},
    )


def camera_file(shape):
    from tests.reference.cameras import write_dng

    return (str(write_dng(f"{shape[0]}.dng", photograph(shape) ** 2.2, noise=8)),)


def rawpy_read(path):
    import rawpy

    def read():
        with rawpy.imread(path) as raw:
            return raw.raw_image_visible - np.float32(raw.black_level_per_channel[0])

    return read


def fits_frame(shape):
    from astropy.io import fits

    path = f"frame{shape[0]}.fits"
    fits.writeto(path, pixels("u2", shape)[..., 1], fits.Header({"BAYERPAT": "GRBG"}))
    return (path,)


def astropy_frame(path):
    from astropy.io import fits

    return lambda: fits.getdata(path, header=True)


def our_mosaic(path):
    return functools.partial(lpdip.io.read_mosaic, path)


def our_development(path):
    file = lpdip.io.read_mosaic(path)
    rgb = file.raw[..., None].repeat(3, axis=2)
    return lambda: file.write("out.tif", rgb)


def rawpy_development(path):
    """LibRaw cannot be handed a demosaiced image, so this includes its quickest interpolation."""
    import rawpy

    raw = rawpy.imread(path)
    settings = {"use_camera_wb": True, "no_auto_bright": True, "gamma": (2.4, 12.92)}
    settings |= {"output_bps": 16, "demosaic_algorithm": rawpy.DemosaicAlgorithm.LINEAR}
    return lambda: flushed(tifffile_write)("out.tif", raw.postprocess(**settings))()


OPENCV = {"OpenCV": opencv_read}
BOTH = OPENCV | {"Pillow": pillow_read}
CASES = [
    reading("8-bit PNG", ".png", "u1", BOTH),
    reading("16-bit PNG", ".png", "u2", OPENCV),
    reading("JPEG", ".jpg", "u1", BOTH),
    reading("WebP", ".webp", "u1", OPENCV),
    reading("float TIFF", ".tif", "f4", {"tifffile": tifffile_read}),
    reading("LZW TIFF", ".tif", "u2", OPENCV | {"tifffile": tifffile_read}, compression="lzw"),
    reading("16-bit PPM", ".ppm", "u2", OPENCV),
    reading("NPY", ".npy", "f4", {"NumPy": lambda path: functools.partial(np.load, path)}),
    reading("FITS", ".fits", "f4", {"astropy": astropy_read}),
    writing("16-bit PNG", ".png", "u2", "OpenCV", opencv_write),
    writing("JPEG", ".jpg", "u1", "OpenCV", opencv_write),
    writing("WebP", ".webp", "u1", "OpenCV", opencv_write),
    writing("16-bit TIFF", ".tif", "u2", "tifffile", tifffile_write),
    writing("16-bit PPM", ".ppm", "u2", "OpenCV", opencv_write),
    writing("NPY", ".npy", "f4", "NumPy", np.save),
    writing("FITS", ".fits", "f4", "astropy", astropy_write),
    Case("read_mosaic, DNG", camera_file, our_mosaic, {"rawpy": rawpy_read}),
    Case("read_mosaic, FITS", fits_frame, our_mosaic, {"astropy": astropy_frame}),
    Case(
        "develop and write a camera's", camera_file, our_development, {"rawpy": rawpy_development}
    ),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="")
    text = parser.parse_args().text
    warnings.filterwarnings("ignore", "rawpy .* 'fork'")  # safe, as this process uses no OpenMP
    print(common.table(["Call", "lpdip, ms", "Fastest peer", "Its ms", "lpdip's lead"], []))
    for case in (case for case in CASES + metrics.CASES if text in case.name):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            inputs, contenders = case.inputs(SHAPE), {"ours": case.ours} | case.peers
            times = race({name: functools.partial(c, *inputs) for name, c in contenders.items()})
        ours = 1e3 * times.pop("ours").seconds
        theirs, name = min((1e3 * time.seconds, name) for name, time in times.items())
        print(common.line([case.name, ours, name, theirs, f"{theirs / ours:.2g}×"], 1), flush=True)


if __name__ == "__main__":
    main()
