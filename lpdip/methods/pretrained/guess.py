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
NO_EVIDENCE = ((ZERO, ZERO, ZERO),) * 3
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
def added_evidence(evidence: Any, reading: Any, w: Any, share: Any) -> Any:
    (red, green, blue), (diagonal, off_diagonal, vector) = w, evidence
    return (
        plus(diagonal, (red * red, green * green, blue * blue), share),
        plus(off_diagonal, (green * blue, blue * red, red * green), share),
        plus(vector, w, share * reading),
    )


@formula
def fitted_colour(evidence: Any, prior: Any, pull: Any) -> Any:
    """The least-squares colour, whose chrominance is pulled towards the `prior`'s.

    This is `sensor.local_colour`'s fit for three bands, in registers and without a branch, so that
    the compiler can make a vector of fits at once.
    """
    (rr, gg, bb), (gb, br, rg), vector = evidence
    explained = dot((rr, rg, br), prior), dot((rg, gg, gb), prior), dot((br, gb, bb), prior)
    total = rr + gg + bb + (gb + br + rg) + (gb + br + rg)
    r, g, b = times(plus(vector, explained, -ONE), select(total < EMPTY, ZERO, ONE))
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
    return plus(prior, ((r - rg * g - br * b) * over_red, g, b), ONE)


@formula
def gather_evidence(
    pixel: int, out: Any, sites: Any, readings: int, height: int, width: int, plane: int
) -> None:
    evidence = NO_EVIDENCE
    for at in range(SITE * readings * pixel, SITE * readings * (pixel + 1), SITE):
        reading, w, _ = normalised(sites, at)
        evidence = added_evidence(evidence, reading, w, sites[at + SHARE])
    row = pixel // width
    spot = spot_of(row, pixel - row * width, height, width)
    _to_planes(out, DIAGONAL, spot, plane, evidence[0])
    _to_planes(out, OFF_DIAGONAL, spot, plane, evidence[1])
    _to_planes(out, VECTOR, spot, plane, evidence[2])


@formula
def fit_window(
    spot: int, red: Any, green: Any, blue: Any, window: Any, wider: Any, plane: int, pull: Any
) -> None:
    """Write a window's colour, from its evidence and the `wider` window's colour."""
    evidence = (
        from_planes(window, DIAGONAL, spot, plane),
        from_planes(window, OFF_DIAGONAL, spot, plane),
        from_planes(window, VECTOR, spot, plane),
    )
    prior = from_planes(wider, 0, spot, plane)
    red[spot], green[spot], blue[spot] = fitted_colour(evidence, prior, pull)
