"""The first guess at each pixel's colour, which the network then corrects. `passes` runs it.

The guess is the one colour that best explains the readings in a window around the pixel.
For readings `y` with spectral responses `w` and relative weights `s`, the colour `c` minimises

    Σ window · s (y - wᵀc)²  +  λ T ‖chrominance(c - prior)‖²,     T = Σ window · s (wᵀ1)²

This is normalised convolution. The sums `Σ s w wᵀ` and `Σ s w y`, a pixel's *moments*, are blurred
by three windows of growing size. The widest window's prior is grey, and each narrower one's prior
is the wider one's colour. So any filter array works, and a missing reading needs no special case.
Trained weights depend on every constant here.

Arrays that are blurred are stored as *planes*. A plane holds all the images of a batch, with
`GUARD` rows and columns of zeros between them, so that a blur need not know where an image ends.
A `place` is an index into a plane, and `plane_size` is the number of places.

References
----------
Knutsson and Westin, "Normalized and differential convolution", CVPR 1993.
"""

from typing import Any

from numpy import float32

from lpdip.sensor.sites import SITE, WEIGHT, normalised
from lpdip.sensor.triples import dot, plus, times
from lpdip_kernels.formulas import ONE, ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import select

TAPS = tuple(count / 64 for count in (1, 6, 15, 20, 15, 6, 1))
# Each window blurs the one before by taps this many pixels apart, so they are 7, 19 and 43 wide.
SPACINGS = (1, 2, 4)
REGULARISATIONS = (0.004, 0.002, 1e-5)  # These are λ, from the narrowest window to the widest.
GUARD = 3 * sum(SPACINGS) + 1  # The widest window's radius, and one more for a neighbour.

# The moments take three planes each for the matrix's diagonal, its GB, BR and RG, and the vector.
MOMENTS = 9
DIAGONAL, OFF_DIAGONAL, VECTOR = 0, 3, 6
NO_MOMENTS = ((ZERO, ZERO, ZERO),) * 3
EMPTY = float32(1e-9)  # A window with less weight than this holds no reading.
THIRD = float32(1 / 3)


@formula
def place_in_plane(row: int, column: int, height: int, width: int) -> int:
    """`row` is counted over the whole batch."""
    return (row + (row // height + 1) * GUARD) * (width + GUARD) + column


@formula
def from_planes(planes: Any, first: int, place: int, plane_size: int) -> Any:
    """The values at `place` in three planes, from the `first` on."""
    at = first * plane_size + place
    return planes[at], planes[at + plane_size], planes[at + 2 * plane_size]


@formula
def _to_planes(planes: Any, first: int, place: int, plane_size: int, values: Any) -> None:
    at = first * plane_size + place
    planes[at], planes[at + plane_size], planes[at + 2 * plane_size] = values


@formula
def with_reading(moments: Any, reading: Any, response: Any, weight: Any) -> Any:
    """`moments`, with those of one more reading."""
    (red, green, blue), (diagonal, off_diagonal, vector) = response, moments
    return (
        plus(diagonal, (red * red, green * green, blue * blue), weight),
        plus(off_diagonal, (green * blue, blue * red, red * green), weight),
        plus(vector, response, weight * reading),
    )


@formula
def fitted_colour(moments: Any, prior: Any, regularisation: Any) -> Any:
    """Solve the module's least-squares problem. An empty window gives the `prior`.

    This is `sensor.local_colour`'s fit for three bands, in registers and without a branch, so that
    the compiler can make a vector of fits at once.
    """
    (rr, gg, bb), (gb, br, rg), vector = moments
    explained = dot((rr, rg, br), prior), dot((rg, gg, gb), prior), dot((br, gb, bb), prior)
    total = rr + gg + bb + (gb + br + rg) + (gb + br + rg)
    r, g, b = times(plus(vector, explained, -ONE), select(total < EMPTY, ZERO, ONE))
    # The penalty's matrix is `λ T (I - 11ᵀ / 3)`, which leaves grey free.
    coupling = THIRD * regularisation * total
    ridge = select(total < EMPTY, ONE, coupling + coupling)
    rr, gg, bb = rr + ridge, gg + ridge, bb + ridge
    gb, br, rg = gb - coupling, br - coupling, rg - coupling
    # Gaussian elimination, which needs no pivoting since the matrix is positive definite.
    over_red = ONE / rr
    to_green, to_blue = rg * over_red, br * over_red
    gg, gb, bb = gg - to_green * rg, gb - to_green * br, bb - to_blue * br
    g, b, over_green = g - to_green * r, b - to_blue * r, ONE / gg
    b = (b - gb * over_green * g) / (bb - gb * over_green * gb)
    g = (g - gb * b) * over_green
    return plus(prior, ((r - rg * g - br * b) * over_red, g, b), ONE)


@formula
def gather_moments(
    pixel: int, planes: Any, sites: Any, records: int, height: int, width: int, plane_size: int
) -> None:
    """Write the moments of a pixel's `records` readings to `planes`."""
    moments = NO_MOMENTS
    for at in range(SITE * records * pixel, SITE * records * (pixel + 1), SITE):
        reading, response, _ = normalised(sites, at)
        moments = with_reading(moments, reading, response, sites[at + WEIGHT])
    row = pixel // width
    place = place_in_plane(row, pixel - row * width, height, width)
    _to_planes(planes, DIAGONAL, place, plane_size, moments[0])
    _to_planes(planes, OFF_DIAGONAL, place, plane_size, moments[1])
    _to_planes(planes, VECTOR, place, plane_size, moments[2])


@formula
def fit_window(
    place: int,
    red: Any,
    green: Any,
    blue: Any,
    window: Any,
    prior: Any,
    plane_size: int,
    regularisation: Any,
) -> None:
    """Write the colour that the blurred moments in `window` give. `prior` is three planes."""
    moments = (
        from_planes(window, DIAGONAL, place, plane_size),
        from_planes(window, OFF_DIAGONAL, place, plane_size),
        from_planes(window, VECTOR, place, plane_size),
    )
    colour = fitted_colour(moments, from_planes(prior, 0, place, plane_size), regularisation)
    red[place], green[place], blue[place] = colour
