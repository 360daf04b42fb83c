"""Refusing a file from its header, before its pixels are decoded."""

import math

from lpdip import checks
from lpdip.io.files import Refused


def check_claim(shape: tuple[int, ...], bytes_per_pixel: int) -> None:
    """Check the size that a header claims. `shape` leaves out the channels."""
    pixels, size = math.prod(map(int, shape)), "×".join(map(str, shape))
    if pixels <= 0:
        raise Refused(f"has no pixels: its size is {size}")
    if pixels > checks.MAX_PIXELS:
        raise Refused(f"claims {size} pixels; the limit is {checks.MAX_PIXELS:,}")
    checks.require_memory(pixels * bytes_per_pixel, f"reading {size} pixels")
