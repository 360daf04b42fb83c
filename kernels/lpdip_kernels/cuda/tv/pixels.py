"""Where a GPU thread's pixels are, and what it reads there.

An image is a flat array. A thread takes a few pixels, one below another along the first axis, and
a warp takes neighbouring columns of them. The threads at a column's ends move indices outside the
image to its last pixel, where every component of φ is zero.

Every kernel takes `strides` last, and its length is the number of dimensions.
"""

from typing import Any, NamedTuple

from numpy import int64, uint64

from lpdip_kernels.formulas import ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import like, put, repeated


class ProblemArrays(NamedTuple):
    """The arrays of a batch, and where one problem starts in them."""

    targets: Any
    target: int
    u: Any
    image: int
    dual: Any
    n: int  # pixels
    c: Any


@formula
def _divide(a: int, b: int) -> Any:
    quotient = int64(uint64(a) // uint64(b))  # unsigned, to skip Python's rules for signs
    return quotient, a - quotient * b


@formula
def locate(index: int, threads: int, rows: int, stride: int) -> Any:
    """A thread's problem, its place among that problem's `threads`, its column and first pixel."""
    problem, place = _divide(index, threads)
    band, column = _divide(place, stride)
    return problem, place, column, band * rows * stride + column


@formula
def interior_at(flags: Any, column: int, strides: Any) -> Any:
    """For each axis, 0 if the column lies at its far edge, and otherwise 1."""
    values = repeated(like(flags[0], 1), strides)
    for k in range(1, len(strides)):
        values = put(values, k, flags[k * strides[0] + column])
    return values


@formula
def read_dual(i: int, problem: ProblemArrays, strides: Any, last: Any) -> Any:
    """φ and `div(c φ)`. Unless `last` is None, it replaces indices before the image."""
    vector, divergence = problem.c, like(problem.c[0], ZERO)
    for k in range(len(strides)):
        component, before = problem.image * len(strides) + k * problem.n, i - strides[k]
        if last is not None:
            before = before if before >= 0 else last
        vector = put(vector, k, problem.dual[component + i])
        divergence += problem.c[k] * (vector[k] - problem.dual[component + before])
    return vector, divergence


@formula
def read_pixel(i: int, problem: ProblemArrays, strides: Any, last: Any) -> Any:
    """u, the dual image v, and φ. Unless `last` is None, it replaces indices outside the image."""
    if last is not None:
        i = min(i, last)
    vector, divergence = read_dual(i, problem, strides, last)
    return problem.u[problem.image + i], problem.targets[problem.target + i] + divergence, vector


@formula
def slopes_at(i: int, problem: ProblemArrays, interior: Any, strides: Any) -> Any:
    """`c ∇u`."""
    slopes, here = problem.c, problem.u[problem.image + i]
    for k in range(len(strides)):
        neighbour = i + strides[k] if i + strides[k] < problem.n else i
        difference = problem.u[problem.image + neighbour] - here
        slopes = put(slopes, k, problem.c[k] * interior[k] * difference)
    return slopes
