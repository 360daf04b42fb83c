"""What turns the TV_p denoiser's iteration into a demosaicer's: a start, a data step and an end.

A colour is a luminance and two chrominances, each in a plane of its own. The *local colour* is the
one that best explains the readings in a window about a pixel.
"""

import functools
from typing import Any

import numpy as np
from numpy import float32

from lpdip_kernels.contract import Array, Kernels, Launch
from lpdip_kernels.formulas import HALF, ONE, ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import put
from lpdip_kernels.tv_contract import TVBatch

RIDGE = float32(1e-3)  # leaves alone a colour that a window hardly sees
TINY = float32(1e-12)
PAIRS = (0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2)  # the upper triangle of a matrix


@formula
def _read(planes: Any, i: int, n: int) -> Any:
    return planes[i], planes[n + i], planes[2 * n + i]


@formula
def _write(planes: Any, i: int, n: int, colour: Any) -> None:
    planes[i], planes[n + i], planes[2 * n + i] = colour


@formula
def _dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@formula
def _plus(a: Any, factor: Any, b: Any) -> Any:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@formula
def _mix(i: int, out: Any, values: Any, matrix: Any, out_step: int, step: int, n: int) -> None:
    """A step is 1 for colours in planes, and 3 for channels last."""
    colour = _read(values, step * i, n if step == 1 else 1)
    for k in range(3):
        out[out_step * i + k * (n if out_step == 1 else 1)] = _dot(_read(matrix, 3 * k, 1), colour)


@formula
def _blur(i: int, out: Any, values: Any, places: Any, length: Any, step: int, *taps: Any) -> None:
    total = ZERO
    for k in range(len(taps)):
        offset = k - len(taps) // 2
        if ZERO <= places[i] + float32(offset) < length:
            total += taps[k] * values[i + offset * step]
    out[i] = total


@formula
def _multiply(i: int, out: Any, first: Any, second: Any) -> None:
    out[i] = first[i] * second[i]


@formula
def _predict(i: int, out: Any, u: Any, responses: Any, n: int) -> None:
    out[i] = _dot(_read(responses, i, n), _read(u, i, n))


@formula
def _change(first: Any, rest: Any, sums: Any, colour: Any) -> Any:
    """From `colour` to the local one, given the triangle of Σ a aᵀ in two parts, and Σ a y."""
    (a, b, c), (d, e, f) = first, rest
    x, y = sums[0] - _dot(first, colour), sums[1] - _dot((b, d, e), colour)
    z = sums[2] - _dot((c, e, f), colour)
    over_a = ONE / (a + RIDGE)
    e, y = e - b * over_a * c, y - b * over_a * x
    over_d = ONE / (d + RIDGE - b * over_a * b)
    z = (z - c * over_a * x - e * over_d * y) / (f + RIDGE - c * over_a * c - e * over_d * e)
    y = (y - e * z) * over_d
    return (x - b * y - c * z) * over_a, y, z


@formula
def _guess(
    i: int, u: Any, sums: Any, moments: Any, responses: Any, readings: Any, own: Any, n: int
) -> None:
    a, first, total = _read(responses, i, n), _read(moments, i, n), _read(sums, i, n)
    grey = total[0] / (first[0] + TINY), ZERO, ZERO
    rest = _plus(_read(moments, 3 * n + i, n), -own, (a[1] * a[1], a[1] * a[2], a[2] * a[2]))
    change = _change(_plus(first, -own * a[0], a), rest, _plus(total, -own * readings[i], a), grey)
    _write(u, i, n, _plus(grey, ONE, change))


@formula
def _recolour(i: int, out: Any, u: Any, sums: Any, moments: Any, responses: Any, n: int) -> None:
    a = _read(responses, i, n)
    mean = _plus((ZERO, ZERO, ZERO), ONE / moments[6 * n + i], _read(sums, 3 * n + i, n))
    change = _change(_read(moments, i, n), _read(moments, 3 * n + i, n), _read(sums, i, n), mean)
    change = put(change, 0, change[0] - _dot(a, change) / (a[0] + TINY))
    _write(out, i, n, _plus(_read(u, i, n), ONE, change))


@formula
def _flow(dual: Any, at: int, n: int, width: int, is_below_top: bool) -> Any:
    # Before a row's first pixel lies a far edge, where φ is zero.
    above = dual[at - width] if is_below_top else ZERO
    return dual[at] - above + dual[n + at] - dual[n + at - 1]


@formula
def _refit(
    i: int,
    targets: Any,
    u: Any,
    dual: Any,
    weights: Any,
    responses: Any,
    readings: Any,
    sigma: Any,
    step: Any,
    n: int,
    width: int,
) -> None:
    a, colour, inner = _read(responses, i, n), _read(u, i, n), i >= width
    flow = (
        weights[0] * _flow(dual, i, n, width, inner),
        weights[2] * _flow(dual, 2 * n + i, n, width, inner),
        weights[4] * _flow(dual, 4 * n + i, n, width, inner),
    )
    missing = readings[i] - _dot(a, _plus(colour, HALF, flow))
    share = HALF * (_dot(a, a) + sigma[i] / step[0] + TINY)
    _write(targets, i, n, _plus(colour, missing / share, a))


class MosaicKernels:
    """For a batch of three planes that one reading a pixel ties together.

    `responses` is (height, width, 3), to red, green and blue. The rows of the orthonormal `basis`
    are the planes' colours, grey first. `window` holds the taps of a separable blur.
    """

    def __init__(
        self,
        kernels: Kernels,
        batch: TVBatch,
        readings: Array,
        responses: Array,
        basis: np.ndarray,
        window: list[float],
    ) -> None:
        self.kernels, self.batch, self.readings = kernels, batch, readings
        self.basis, self.window, self.n = basis, window, readings.size
        self.places = kernels.xp.indices(batch.shape, np.float32)
        empty = functools.partial(kernels.xp.empty, dtype=np.float32)
        self.responses, self.moments, self.sums, self.scratch = (
            empty((planes, *batch.shape)) for planes in (3, 7, 6, 2)
        )
        self._run(_mix, self.responses, responses, kernels.asarray(basis, np.float32), 1, 3, self.n)
        for moment, (j, k) in zip(self.moments, PAIRS, strict=False):
            self._blur_product(moment, self.responses[j], self.responses[k])
        self.scratch[0] = 1
        self._blur(self.moments[6], self.scratch[0])

    def start(self) -> Array:
        """Set `batch.u` to the local colour, and return the readings that it predicts.

        Each pixel's own reading is left out. A noise level that followed it would give low
        readings more weight than high ones, and darken the image.
        """
        self._sum_readings(self.readings)
        own = self.window[len(self.window) // 2] ** 2
        given = self.sums, self.moments, self.responses, self.readings, own
        self._run(_guess, self.batch.u, *given, self.n)
        return self._predicted(self.kernels.xp.empty_like(self.readings))

    def refit(self, sigma: Array, step: Array, u: Array, dual: Array) -> Launch:
        """With `sigma` and `step` given, the `refit` of `TVKernels.iterate`.

        For a response `a` and a reading `y`, the targets become `u − a k (⟨a, z⟩ − y)`, where
        `z = u + div(c φ) / 2` and `k = 2 / (‖a‖² + sigma / step[0])`. A plane's weight c is the
        same on both axes.
        """
        batch, given = self.batch, (self.responses, self.readings, sigma, step)
        arguments = batch.targets, u, dual, batch.weights, *given, self.n, batch.shape[1]
        return self.kernels.each(_refit, self.n, *arguments)

    def recoloured(self) -> Array:
        """`batch.u`, with its local mean moved to the local colour of the readings it predicts.

        On a slope, total variation does not charge for a faint lattice in the luminance. The
        minimiser hides some chrominance in one, which would turn stars grey. This trades the
        lattice back, so no predicted reading changes. The result is in `batch.targets`.
        """
        batch = self.batch
        self._sum_readings(self._predicted(self.sums[3]))
        for total, plane in zip(self.sums[3:], batch.u, strict=True):
            self._blur(total, plane)
        given = batch.u, self.sums, self.moments, self.responses
        self._run(_recolour, batch.targets, *given, self.n)
        return batch.targets

    def rgb(self, planes: Array) -> Array:
        """(height, width, 3)."""
        out = self.kernels.xp.empty((*self.batch.shape, 3), np.float32)
        self._run(_mix, out, planes, self.kernels.asarray(self.basis.T, np.float32), 3, 1, self.n)
        return out

    def _predicted(self, out: Array) -> Array:
        self._run(_predict, out, self.batch.u, self.responses, self.n)
        return out

    def _sum_readings(self, readings: Array) -> None:
        for total, response in zip(self.sums, self.responses, strict=False):
            self._blur_product(total, response, readings)

    def _blur_product(self, out: Array, first: Array, second: Array) -> None:
        self._run(_multiply, self.scratch[0], first, second)
        self._blur(out, self.scratch[0])

    def _blur(self, out: Array, values: Array) -> None:
        """With zeros beyond the edges."""
        (height, width), (rows, columns), down = self.batch.shape, self.places, self.scratch[1]
        self._run(_blur, down, values, rows, float(height), width, *self.window)
        self._run(_blur, out, down, columns, float(width), 1, *self.window)

    def _run(self, body: Any, *arguments: Any) -> None:
        self.kernels.each(body, self.n, *arguments)()
