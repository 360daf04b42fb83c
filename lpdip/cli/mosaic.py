"""`lpdip mosaic`."""

from argparse import Namespace
from pathlib import Path

from lpdip.cli import paths
from lpdip.cli.options import DEPTHS, ArrayChoice, check_units, names_file, noise_of
from lpdip.io import Picture, depth, read_picture, write_picture
from lpdip.io.images import check_shape, format_to_write
from lpdip.sensor import mosaic


def run(options: Namespace) -> None:
    array, dtype = ArrayChoice.parse(options.cfa), DEPTHS[options.depth]
    inputs = [options.input, *([Path(options.cfa)] if names_file(options.cfa) else [])]
    paths.check_target(options.output, inputs, options.overwrite)
    if format_to_write(options.output, dtype).name in ("JPEG", "WebP"):
        raise ValueError(f"{options.output} is no format for a mosaic: use NPY, TIFF or PNG")
    picture = read_colour(options.input)
    check_shape(options.output, picture.size, 1)
    check_units("--sigma", options.sigma, picture.white)

    cfa = array.over(picture.size)
    noise = noise_of(options.sigma, options.gain, cfa)
    raw = mosaic(picture.pixels, cfa, sigma=noise or 0.0, rng=options.seed)
    # Noise and mixed filters give values that the input's own type cannot hold.
    exact = noise is None and (cfa.filters.max(axis=1) == 1).all() and cfa.filters.sum(1).max() == 1
    white = depth.full_scale(picture)
    if white and white > 1:
        white = min(white * max(cfa.filters.sum(axis=1).max(), 1), 65535)
    stored_as = picture.pixels.dtype if exact else None
    write_picture(options.output, Picture(raw, white=white, stored_as=stored_as), dtype)
    print(options.output)


def read_colour(path: Path) -> Picture:
    """One upright RGB image, without its alpha."""
    picture = read_picture(path).upright().opaque()
    if picture.channels != 3 or len(picture.size) != 2:
        raise ValueError(f"{path} is not one colour image: its shape is {picture.pixels.shape}")
    return picture
