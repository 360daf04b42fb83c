"""Convolution with a point spread function."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks, smoothing
from lpdip.operators.fourier import bind_correlation
from lpdip.operators.protocol import Operator, Shape
from lpdip_kernels import Array, Chain, Kernels, Launch
from lpdip_kernels.jit import formula

LARGEST_SIDE = 255
MOST_TAPS = 200  # in all separable terms; beyond it Fourier transforms are quicker
ROUNDING = 2e-7  # a separable term this much weaker than the first is float32's rounding


class Blur(Operator):
    """Convolve each channel with `kernel`, as ``scipy.ndimage.convolve(mode="reflect")`` does.

    Parameters
    ----------
    kernel : array_like
        The point spread function, (height, width), of at most 255 pixels a side. It is used as
        given: one that does not add up to 1 changes the brightness.

    Examples
    --------
    >>> Blur([[0.25, 0.5, 0.25]]).forward([[0.0, 0.0, 4.0, 0.0]])
    array([[0., 1., 2., 1.]])
    """

    def __init__(self, kernel: ArrayLike) -> None:
        kernel = checks.on_host(checks.real_array(kernel, "kernel")).astype(float)
        if kernel.ndim != 2 or max(kernel.shape) > LARGEST_SIDE:
            raise ValueError(
                f"kernel must be (height, width), of at most {LARGEST_SIDE} a side, not "
                f"{kernel.shape}; Blur.gaussian makes one from a standard deviation"
            )
        checks.require_finite(kernel, "kernel")
        if not kernel.any():
            raise ValueError("kernel is all zeros, so its readings say nothing of the image")
        self.kernel, self.reach = kernel, max(kernel.shape) // 2
        # Filters correlate with centred taps, so the kernel is made odd, and then flipped.
        self._taps = np.pad(kernel, [(0, 1 - side % 2) for side in kernel.shape])[::-1, ::-1]
        down, weights, across = np.linalg.svd(self._taps)
        rank = np.count_nonzero(weights > ROUNDING * weights[0])
        self._terms = [(down[:, k] * weights[k], across[k]) for k in range(rank)]

    @classmethod
    def gaussian(cls, sigma: float) -> Blur:
        """A Gaussian of this standard deviation in pixels, cut off at four of them."""
        if 8 * checks.positive_number(sigma, "sigma") + 1 > LARGEST_SIDE:
            raise ValueError(f"sigma must be at most {LARGEST_SIDE // 8} pixels, not {sigma}")
        taps = smoothing.gaussian(sigma, truncate=4)
        return cls(np.outer(taps, taps))

    def __repr__(self) -> str:
        return f"Blur(<{self.kernel.shape[0]}×{self.kernel.shape[1]} kernel>)"

    def bind_forward(self, kernels: Kernels, out: Array, image: Array) -> Launch:
        return self._bind(kernels, out, image, adjoint=False)

    def bind_adjoint(self, kernels: Kernels, out: Array, readings: Array) -> Launch:
        return self._bind(kernels, out, readings, adjoint=True)

    def _bind(self, kernels: Kernels, out: Array, values: Array, adjoint: bool) -> Launch:
        if len(self._terms) > 1 and len(self._terms) * sum(self._taps.shape) > MOST_TAPS:
            return bind_correlation(kernels, out, values, self._taps, adjoint)
        spare, launches = kernels.xp.empty_like(out), []
        term = kernels.xp.empty_like(out) if len(self._terms) > 1 else out
        for index, taps in enumerate(self._terms):
            arrays = term if index else out, spare, values
            launches.append(
                smoothing.bind_separable(kernels, *arrays, taps, "symmetric", adjoint=adjoint)
            )
            if index:
                launches.append(kernels.each(_add, out.size, out, term))
        return Chain(launches)

    def normalised(self) -> tuple[Blur, float]:
        factor = float(abs(self.kernel).sum())
        return Blur(self.kernel / factor), factor

    def flat_responses(self, channels: int) -> np.ndarray:
        return self.kernel.sum() * np.eye(channels)

    def norm(self, kernels: Kernels, image_shape: Shape) -> float:
        # Schur's test: the geometric mean of the matrix's largest row sum and column sum.
        sizes = abs(self._taps)
        down, across = map(_landings, image_shape[:2], sizes.shape)
        return float(np.sqrt(sizes.sum() * (down @ sizes @ across.T).max()))


def _landings(length: int, taps: int) -> np.ndarray:
    """(pixels, taps): how often each tap falls on each pixel of a line, reflections included."""
    length = min(length, taps + 1)  # in a longer line, the other pixels are like the middle one
    extended = np.pad(np.arange(length), taps // 2, "symmetric")
    counts = [np.bincount(extended[tap : tap + length], minlength=length) for tap in range(taps)]
    return np.transpose(counts)


@formula
def _add(i: int, out: Any, values: Any) -> None:
    out[i] += values[i]
