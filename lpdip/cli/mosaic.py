"""`lpdip mosaic`: simulate what a sensor with a filter array would read of an image."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from lpdip.cli import paths
from lpdip.cli.options import DEPTHS, ArrayChoice, check_units, names_file, noise_of
from lpdip.io import Picture, depth, read_picture, write_picture
from lpdip.io.formats import check_shape, format_to_write
from lpdip.sensor import mosaic


def run(options: Namespace) -> None:
    array = ArrayChoice.parse(options.cfa)
    dtype = DEPTHS[options.depth]
    inputs = [options.input, *([Path(options.cfa)] if names_file(options.cfa) else [])]
    paths.check_target(options.output, inputs, options.overwrite)
    found = format_to_write(options.output, dtype)
    if found.name in ("JPEG", "WebP"):
        raise ValueError(f"{options.output} is no format for a mosaic: use NPY, TIFF or PNG")
    picture = read_colour(options.input, array.cfa.bands if array.cfa else 3)
    check_shape(options.output, picture.size, 1)
    check_units("--sigma", options.sigma, picture.white)

    cfa = array.over(picture.size)
    noise = noise_of(options.sigma, options.gain, cfa)
    raw = mosaic(picture.pixels, cfa, sigma=noise or 0.0, rng=options.seed)
    # A clear filter passes several bands, and so reads this many times white of a white scene.
    headroom = float(cfa.filters.sum(axis=1).max())
    # Noise and mixed filters give values that the input's own type cannot hold.
    is_exact = noise is None and headroom == 1 and (cfa.filters.max(axis=1) == 1).all()
    stored_as = picture.pixels.dtype if is_exact else None
    result = Picture(raw, white=depth.full_scale(picture), stored_as=stored_as)
    stored_type = dtype or (found.types[0] if found.types else "float32")
    if headroom > 1.001 and stored_type.startswith("uint"):
        result, dtype = _with_headroom(result, headroom, dtype), None
    write_picture(options.output, result, dtype)
    print(options.output)


def _with_headroom(readings: Picture, headroom: float, dtype: str | None) -> Picture:
    """`readings` as 16-bit integers that may exceed their white, by up to `headroom` times.

    The values keep their units, and the file records the true white.
    """
    white = readings.white or 65535
    if white == 1 or dtype == "uint8" or readings.pixels.max() > 1.02 * 65535:
        raise ValueError(
            f"this array reads white as {headroom:g} times white, which does not fit "
            f"{8 if dtype == 'uint8' else 16} bits: write floats, to a TIFF or NPY file"
        )
    return depth.fit(readings.but(white=65535), None, "uint16").but(white=white)


def read_colour(path: Path, bands: int = 3) -> Picture:
    """One upright image of (height, width, `bands`). Alpha is kept only to make up the bands."""
    picture = read_picture(path).upright().squeezed()
    pixels = (picture if picture.channels == bands else picture.opaque()).pixels
    if picture.axes in ("QYX", "IYX", "EYX") and pixels.shape[2] != bands:
        pixels = np.moveaxis(pixels, 0, -1)  # Each band is a page, or a plane of a cube.
    if np.atleast_3d(pixels).shape[2:] != (bands,):
        wanted = "colour image" if bands == 3 else f"image with the array's {bands} bands"
        raise ValueError(f"{path} is not one {wanted}: its shape is {picture.pixels.shape}")
    return picture.but(pixels=np.atleast_3d(pixels), has_channels=True, has_alpha=False)
