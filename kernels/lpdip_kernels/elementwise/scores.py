"""The sums behind PSNR and SSIM.

The images `x` and `y` hold any real type. The arithmetic is in that of the first array.
"""

from typing import Any

from numpy import int32

from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import like

WINDOW = 11
CENTRE = WINDOW // 2
LUMINANCE_FLOOR, CONTRAST_FLOOR = 0.01**2, 0.03**2


@formula
def add_squares(piece: Any, sums: Any, x: Any, y: Any, size: Any, length: Any, lanes: Any) -> None:
    """Add a piece's squared differences to its row of `sums`, by their place modulo `lanes`."""
    for first in range(piece * length, min((piece + 1) * length, size), lanes):
        for lane in range(min(lanes, size - first)):
            own = sums[piece * lanes + lane]
            difference = like(own, x[first + lane]) - like(own, y[first + lane])
            sums[piece * lanes + lane] = own + difference * difference


@formula
def sum_byte_squares(piece: Any, sums: Any, x: Any, y: Any, size: Any, length: Any) -> None:
    """A piece's squared differences as one integer, which is faster. `length` is at most 2**15."""
    total = int32(0)
    for i in range(piece * length, min((piece + 1) * length, size)):
        difference = int32(x[i]) - int32(y[i])
        total = int32(total + difference * difference)
    sums[piece] = total


@formula
def column_moments(
    i: Any, out: Any, x: Any, y: Any, taps: Any, first: Any, step: Any, plane: Any, unit: Any
) -> None:
    """Down a window: the mean and variance of x + y, and the mean and mean square of x - y.

    The window starts at `first[0] + i`, its rows are `step` apart, and the four results `plane`.
    """
    top, zero = first[0] + i, like(unit, 0)
    # Left in, the level would round the variance away.
    level = like(unit, x[top + CENTRE * step]) + like(unit, y[top + CENTRE * step])
    total, total_square, gap, gap_square = zero, zero, zero, zero
    for tap in range(WINDOW):
        a, b = like(unit, x[top + tap * step]), like(unit, y[top + tap * step])
        s, d = a + b - level, a - b
        total, total_square = total + taps[tap] * s, total_square + taps[tap] * s * s
        gap, gap_square = gap + taps[tap] * d, gap_square + taps[tap] * d * d
    out[i] = (total + level) * unit
    out[i + plane] = (total_square - total * total) * unit * unit
    out[i + 2 * plane] = gap * unit
    out[i + 3 * plane] = gap_square * unit * unit


@formula
def add_similarity(i: Any, sums: Any, moments: Any, taps: Any, step: Any, plane: Any) -> None:
    """Add the SSIM of the window whose `column_moments` start at `i` and are `step` apart."""
    level = moments[i + CENTRE * step]
    zero = like(level, 0)
    total, total_square, gap, gap_square = zero, zero, zero, zero
    for tap in range(WINDOW):
        place = i + tap * step
        s = moments[place] - level
        total += taps[tap] * s
        total_square += taps[tap] * (s * s + moments[place + plane])
        gap += taps[tap] * moments[place + 2 * plane]
        gap_square += taps[tap] * moments[place + 3 * plane]
    # With s = x + y and d = x - y, 2xy / (x² + y²) is (s² - d²) / (s² + d²).
    light = (total + level) * (total + level) + like(level, 2 * LUMINANCE_FLOOR)
    contrast = total_square - total * total + like(level, 2 * CONTRAST_FLOOR)
    shift = gap * gap
    spread = gap_square - shift
    sums[i] += (light - shift) * (contrast - spread) / ((light + shift) * (contrast + spread))
