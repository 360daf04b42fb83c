"""The first guess: the one colour that best explains the evidence around each pixel.

A pixel's evidence is `Σ s w wᵀ` and `Σ s w y`, over its readings `y` with responses `w` and shares
`s`. Blurring sums it under three windows of growing size, and each narrower window's colour leans
on the wider one's chrominance. Trained weights depend on every constant here.

Arrays that are blurred are *canvases*: planes that hold the images of a batch with `GUARD` rows
and columns of zeros between them, so that a blur need not know where an image ends. A `spot` is
a place on a canvas, and `plane` is the number of spots.
"""

from typing import Any

from numpy import float32

from lpdip.sensor.sites import SHARE, SITE, normalised
from lpdip.sensor.triples import dot, plus, times
from lpdip_kernels.formulas import ONE, ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import select

TAPS = tuple(count / 64 for count in (1, 6, 15, 20, 15, 6, 1))
SPACINGS = (1, 2, 4)  # of the taps; each window blurs the one before
PULLS = (0.004, 0.002, 1e-5)  # of each window's chrominance, towards the next one's or grey
GUARD = 3 * sum(SPACINGS) + 1

# The planes of the evidence, in threes: the matrix's diagonal, its GB, BR and RG, and the vector.
EVIDENCE = 9
DIAGONAL, OFF_DIAGONAL, VECTOR = 0, 3, 6
EMPTY = float32(1e-9)  # a window with less weight than this holds no reading
THIRD = float32(1 / 3)


@formula
def spot_of(row: int, column: int, height: int, width: int) -> int:
    """`row` is counted over the whole batch."""
    return (row + (row // height + 1) * GUARD) * (width + GUARD) + column


@formula
def from_planes(canvas: Any, first: int, spot: int, plane: int) -> Any:
    at = first * plane + spot
    return canvas[at], canvas[at + plane], canvas[at + 2 * plane]


@formula
def _to_planes(canvas: Any, first: int, spot: int, plane: int, values: Any) -> None:
    at = first * plane + spot
    canvas[at], canvas[at + plane], canvas[at + 2 * plane] = values


@formula
def gather_evidence(
    pixel: int, evidence: Any, sites: Any, readings: int, height: int, width: int, plane: int
) -> None:
    diagonal = off_diagonal = vector = (ZERO, ZERO, ZERO)
    for at in range(SITE * readings * pixel, SITE * readings * (pixel + 1), SITE):
        reading, w, _ = normalised(sites, at)
        (red, green, blue), share = w, sites[at + SHARE]
        diagonal = plus(diagonal, (red * red, green * green, blue * blue), share)
        off_diagonal = plus(off_diagonal, (green * blue, blue * red, red * green), share)
        vector = plus(vector, w, share * reading)
    row = pixel // width
    spot = spot_of(row, pixel - row * width, height, width)
    _to_planes(evidence, DIAGONAL, spot, plane, diagonal)
    _to_planes(evidence, OFF_DIAGONAL, spot, plane, off_diagonal)
    _to_planes(evidence, VECTOR, spot, plane, vector)


@formula
def fit_colour(
    spot: int, red: Any, green: Any, blue: Any, evidence: Any, wider: Any, plane: int, pull: Any
) -> None:
    """Move the `wider` window's colour to the least-squares fit of this one's `evidence`.

    The result's planes are apart so that the compiler can fit a vector of spots at once.
    """
    prior = from_planes(wider, 0, spot, plane)
    rr, gg, bb = from_planes(evidence, DIAGONAL, spot, plane)
    gb, br, rg = from_planes(evidence, OFF_DIAGONAL, spot, plane)
    explained = dot((rr, rg, br), prior), dot((rg, gg, gb), prior), dot((br, gb, bb), prior)
    total = rr + gg + bb + (gb + br + rg) + (gb + br + rg)
    r, g, b = times(
        plus(from_planes(evidence, VECTOR, spot, plane), explained, -ONE),
        select(total < EMPTY, ZERO, ONE),
    )
    # The pull is `pull * total * (I - 11ᵀ / 3)`, which leaves grey free.
    share = THIRD * pull * total
    own = select(total < EMPTY, ONE, share + share)
    rr, gg, bb, gb, br, rg = rr + own, gg + own, bb + own, gb - share, br - share, rg - share
    # Gaussian elimination, which needs no pivoting since the matrix is positive definite.
    over_red = ONE / rr
    to_green, to_blue = rg * over_red, br * over_red
    gg, gb, bb = gg - to_green * rg, gb - to_green * br, bb - to_blue * br
    g, b, over_green = g - to_green * r, b - to_blue * r, ONE / gg
    b = (b - gb * over_green * g) / (bb - gb * over_green * gb)
    g = (g - gb * b) * over_green
    red[spot] = prior[0] + (r - rg * g - br * b) * over_red
    green[spot], blue[spot] = prior[1] + g, prior[2] + b
