"""The data step of plug-and-play deconvolution, under Poisson and Gaussian noise.

`pretrained/deconvolution.py` alternates this with the network, whose last result is the `prior`,
of precision ρ. For the blur k it minimises, over images x that do not go below a floor,

    Σ L(v; y) + ½ Σ ρ (x − prior)²,        where v = k * x.

L is the negative log-likelihood of a reading y whose variance is `gain v + σ²`. Its derivative is
`(v − y) / (gain v + σ²)`, which is Poisson's for photons alone and Gauss's with no gain. A missing
reading has none, and a saturated one has it only while v is below y.

ADMM splits the problem into parts with closed forms: one for each pixel of x, one for each reading
of v, and the projection onto `v = k * x`, which is diagonal in the Fourier domain. Its state is two
images, `p` and `q`, which are x and v plus their scaled dual variables.

References
----------
Almeida and Figueiredo, "Deconvolving images with unknown boundaries using the alternating
direction method of multipliers", 2013.
"""

import math
from typing import Any

import numpy as np
from numpy import float32

from lpdip.methods.protocol import Tile
from lpdip.operators import Mosaic
from lpdip.operators.fourier import Periodic
from lpdip_kernels import Array
from lpdip_kernels.formulas import ONE, ZERO
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import larger, select

RELAXATION = float32(1.8)  # Over-relaxation, which must be below 2, nearly halves the iterations.
BALANCE = 2.5  # The penalty on v, over the geometric mean of that on x and the readings' precision.
MISSING, READ, SATURATED = 0, 1, 2


class Likelihood:
    """Solves for one tile, each time from where it last stopped.

    `noise` is the variance of a typical reading, and `model_error` is added to every reading's.
    """

    def __init__(
        self, tile: Tile, start: Array, floor: Array, noise: float, model_error: Array | float
    ) -> None:
        kernels, operator = tile.kernels, tile.operator
        assert operator.kernel is not None
        self.kernels, self.noise = kernels, noise
        self.periodic = periodic = Periodic(kernels, operator.kernel, tile.shape)
        self.floor, self.x = periodic.planes(floor, "edge"), periodic.planes(start, "edge")
        self.v = periodic.convolved(self.x)
        self.p, self.q, self.penalties = self.x.copy(), self.v.copy(), (1.0, 1.0)

        # Correlated noise counts as stronger white noise.
        inflation = tile.correlation[0] ** 2
        kinds = tile.present if tile.saturated is None else tile.present * (READ + tile.saturated)
        noises = inflation * tile.sigma**2 + model_error, inflation * tile.gain
        self.read = [
            periodic.planes(values.reshape(*tile.shape, -1))
            for values in (kinds.astype(np.uint8), tile.readings, *noises)
        ]
        self.responses = None
        if operator.cfa is not None:
            responses = Mosaic(operator.cfa).responses(kernels, tile.image_shape)
            self.responses = periodic.planes(responses)

    def noise_passed(self, weight: float) -> float:
        """ρ times the variance of x's noise, if ρ is `weight` times the readings' precision."""
        ratio = abs(self.periodic.transfer) ** 2 / np.float32(weight)
        return float((ratio / (1 + ratio) ** 2).mean())

    def __call__(
        self, prior: Array, rho: Array, nu: float, iterations: int, chroma: float = 1.0
    ) -> Array:
        """The image, for the prior's precisions `rho`. `nu` is ADMM's penalty on x.

        A change of colour costs `chroma` times as much as one of grey.
        """
        periodic, kernels, transfer = self.periodic, self.kernels, self.periodic.transfer
        mu = BALANCE * math.sqrt(nu / self.noise)
        # Scaled dual variables are inversely proportional to their penalties: nu on x, and mu on v.
        for state, value, old, new in zip(
            (self.p, self.q), (self.x, self.v), self.penalties, (nu, mu), strict=True
        ):
            state[...] = value + (state - value) * (old / new)
        self.penalties = nu, mu
        pulled = periodic.planes(prior, "edge"), periodic.planes(chroma * rho, "edge"), self.floor
        bands, pixels, tie = len(self.p), self.p[0].size, 1 - 1 / chroma
        correction = transfer.conj() / (abs(transfer) ** 2 + np.float32(nu / mu))
        for _ in range(iterations):
            kernels.each(
                _towards_prior, pixels, self.p, self.x, *pulled, nu, tie, pixels, *[0] * bands
            )()
            if self.responses is None:
                kernels.each(_towards_readings, self.q.size, self.q, self.v, *self.read, mu)()
            else:
                mosaic = self.responses, pixels, bands
                kernels.each(_towards_mosaic, pixels, self.q, self.v, *self.read, *mosaic, mu)()
            self.x = self.v = None  # Their memory serves the transforms.
            # Project (p, q) onto v = k * x. For the transfer function K, at each frequency,
            # x = p + K* (q − K p) / (|K|² + nu / mu).
            x, v = periodic.spectrum(self.p), periodic.spectrum(self.q)
            v -= transfer * x
            v *= correction
            x += v
            self.kernels.xp.multiply(x, transfer, out=v)
            self.x, self.v = periodic.inverse(x), periodic.inverse(v)
        return self.kernels.asarray(periodic.image(self.kernels.xp.maximum(self.x, self.floor)))


@formula
def _towards_prior(
    i: int, p: Any, x: Any, prior: Any, rho: Any, floor: Any, nu: Any, tie: Any, n: int, *bands: int
) -> None:
    """Update `p` at pixel `i` of `n`, by the proximal map of the prior and the floor at `2 x − p`.

    The change from the prior costs `rho`, but its mean over the bands only `1 − tie` of that. That
    mean, times `tie`, is solved for first, as `shared`.
    """
    free, held = ZERO, ZERO
    for band in range(len(bands)):
        k = band * n + i
        free += nu * (x[k] + x[k] - p[k] - prior[k]) / (nu + rho[k])
        held += rho[k] / (nu + rho[k])
    shared = tie * free / (float32(len(bands)) - tie * held)
    for band in range(len(bands)):
        k = band * n + i
        best = (nu * (x[k] + x[k] - p[k]) + rho[k] * (prior[k] + shared)) / (nu + rho[k])
        p[k] += RELAXATION * (larger(best, floor[k]) - x[k])


@formula
def _likelihood_step(v: Any, kind: Any, y: Any, variance: Any, gain: Any, mu: Any) -> Any:
    """A reading's proximal step d, with `(v + d − y) / (gain (v + d) + variance) + mu d = 0`.

    That is the quadratic `a d² + b d = y − v`, whose root is taken in the form that does not
    cancel.
    """
    # Below black there is read noise alone.
    is_dark = v + (y - v) / (ONE + mu * variance) < ZERO
    gain = select(is_dark, ZERO, gain)
    a, b = mu * gain, ONE + mu * (gain * v + variance)
    root = math.sqrt(larger(b * b + float32(4) * a * (y - v), ZERO))
    d = select(b > ZERO, float32(2) * (y - v) / (b + root), (root - b) / (a + a))
    return select(kind == MISSING, ZERO, select(kind == SATURATED, larger(d, ZERO), d))


@formula
def _towards_readings(
    i: int, q: Any, v: Any, kinds: Any, y: Any, variance: Any, gain: Any, mu: Any
) -> None:
    """Update `q` at one reading, by the proximal map of L at `2 v − q`."""
    reflected = v[i] + v[i] - q[i]
    best = reflected + _likelihood_step(reflected, kinds[i], y[i], variance[i], gain[i], mu)
    q[i] += RELAXATION * (best - v[i])


@formula
def _towards_mosaic(
    i: int,
    q: Any,
    v: Any,
    kinds: Any,
    y: Any,
    variance: Any,
    gain: Any,
    responses: Any,
    pixels: int,
    bands: int,
    mu: Any,
) -> None:
    """The same for a mosaic, where a pixel's colour moves only along its filter's response."""
    seen, squares = ZERO, float32(1e-12)
    for k in range(i, bands * pixels, pixels):
        seen += responses[k] * (v[k] + v[k] - q[k])
        squares += responses[k] * responses[k]
    step = _likelihood_step(seen, kinds[i], y[i], variance[i], gain[i], mu / squares) / squares
    for k in range(i, bands * pixels, pixels):
        q[k] += RELAXATION * (v[k] - q[k] + step * responses[k])
