"""Winograd's algorithms, which take a 3×3 convolution from nine products a pixel to under two.

Along one axis, a tile of a convolution is `outputs @ ((weights @ w) * (inputs @ x))`. The matrices
evaluate polynomials at a few points and interpolate their product (Lavin and Gray, 2016).
"""

import itertools
from typing import Literal, NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from lpdip_kernels.windows import Stencil, Window

Role = Literal["forward", "input gradient", "weight gradient"]

POINTS = np.array([0.0, 1, -1, 2, -2, 0.5, -0.5])  # and infinity


class Algorithm(NamedTuple):
    """Tile `i` reads from pixel `in_step * i + origin`, and writes from `out_step * i`."""

    inputs: np.ndarray
    weights: np.ndarray
    outputs: np.ndarray
    origin: int
    in_step: int
    out_step: int

    def without_idle_products(self) -> "Algorithm":
        used = self.inputs.any(axis=1) & self.outputs.any(axis=0)
        return Algorithm(self.inputs[used], self.weights[used], self.outputs[:, used], *self[3:])


def correlation(length: int, taps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The matrices for `length` outputs of `taps` weights, in `length + taps - 1` products."""
    if taps == 1:
        return np.eye(length), np.ones((length, 1)), np.eye(length)
    points = POINTS[: length + taps - 2]
    others = [polynomial.polyfromroots(points[points != point]) for point in points]
    inputs = np.vstack([np.pad(others, [(0, 0), (0, 1)]), polynomial.polyfromroots(points)])
    weights, outputs = (
        np.vstack([polynomial.polyvander(points, size - 1), np.eye(size)[-1]])
        for size in (taps, length)
    )
    weights[:-1] /= np.vstack(list(map(polynomial.polyval, points, others)))
    return inputs, weights, outputs.T


def _by_phase(stencil: Stencil, length: int) -> Algorithm:
    """Under a stride, each phase of the input meets each phase of the output in a correlation."""
    in_step, out_step, taps, _ = stencil
    origin = min(tap.offset for tap in taps)
    pixels = np.eye(in_step * (length - 1) + max(tap.offset for tap in taps) - origin + 1)
    weights, results = np.eye(len(taps)), np.eye(out_step * length)
    pieces = []
    for phases in itertools.product(range(in_step), range(out_step)):
        group = sorted(tap for tap in taps if (tap.offset % in_step, tap.phase) == phases)
        before, middle, after = correlation(length, len(group))
        read = pixels[group[0].offset - origin :: in_step][: len(before)]
        written = results[phases[1] :: out_step]
        pieces.append(
            (before @ read, middle @ weights[[t.weight for t in group]], after.T @ written)
        )
    before, middle, after = map(np.vstack, zip(*pieces, strict=True))
    return Algorithm(before, middle, after.T, origin, in_step * length, out_step * length)


def _roles(window: Window, length: int) -> tuple[Algorithm, Algorithm]:
    return _by_phase(window.stencil(), length), _by_phase(window.stencil().adjoint(), length)


def _upsampling(length: int) -> tuple[Algorithm, Algorithm]:
    """Repeated pixels have a factor `1 + z`, which vanishes at -1 and so saves a product."""
    forward, adjoint = _roles(Window(3), length)
    half = length // 2
    repeat, sum_pairs = np.eye(half + 2).repeat(2, axis=0)[1:-1], np.eye(half).repeat(2, axis=1)
    forward = forward._replace(inputs=forward.inputs @ repeat, in_step=half)
    adjoint = adjoint._replace(outputs=sum_pairs @ adjoint.outputs, out_step=half)
    return forward.without_idle_products(), adjoint.without_idle_products()


# Longer tiles need fewer products, but overhang small images and have more weights to transform.
ALGORITHMS: dict[tuple[int, str, Role], list[Algorithm]] = {}
for _window, _choices in {
    (3, "same"): [_roles(Window(3), length) for length in (4, 6)],
    (3, "up"): [_upsampling(length) for length in (4, 6)],
    (3, "down"): [_roles(Window(3, "down"), 3)],
    (4, "transposed"): [_roles(Window(4, "transposed"), 3)],
}.items():
    ALGORITHMS[*_window, "forward"] = [forward for forward, _ in _choices]
    ALGORITHMS[*_window, "input gradient"] = [adjoint for _, adjoint in _choices]
    ALGORITHMS[*_window, "weight gradient"] = [
        forward._replace(weights=forward.weights.T, outputs=forward.outputs.T)
        for forward, _ in _choices
    ]
