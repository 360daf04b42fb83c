"""`lpdip score`: compare an image with a reference."""

from argparse import Namespace
from typing import Any

import numpy as np

from lpdip import checks, metrics
from lpdip.cli import console
from lpdip.cli.options import in_units_of
from lpdip.io import depth, read_picture

SMALLEST_SIDE = 11  # A smaller image cannot hold the window of SSIM.


def run(options: Namespace) -> None:
    image, reference = (
        read_picture(path).upright().opaque().squeezed()
        for path in (options.image, options.reference)
    )
    if image.pixels.shape != reference.pixels.shape:
        raise ValueError(
            f"{options.image} has the shape {image.pixels.shape}, "
            f"but {options.reference} has {reference.pixels.shape}"
        )
    checks.require_finite(image.pixels, str(options.image))
    checks.require_finite(reference.pixels, str(options.reference))
    data_range = options.data_range or depth.full_scale(reference)
    if data_range is None:
        raise ValueError(f"the values of {options.reference} exceed 16 bits: give --data-range")
    pair = (in_units_of(image, reference), reference.pixels, data_range)

    scores: dict[str, Any] = {"cpsnr": float(metrics.cpsnr(*pair))}
    if len(reference.size) == 2:
        scores["psnr"] = np.asarray(metrics.psnr(*pair)).tolist()
        if min(reference.size) >= SMALLEST_SIDE and reference.channels in (1, 3):
            scores.update(ssim=float(metrics.ssim(*pair)), fsim=float(metrics.fsim(*pair)))
            if reference.channels == 3:
                scores["fsimc"] = float(metrics.fsimc(*pair))
    console.print_values(scores | {"data_range": data_range}, options.json)
