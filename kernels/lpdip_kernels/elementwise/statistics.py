"""Batch normalisation's running statistics."""

import math
from typing import Any

from numpy import float32

from lpdip_kernels.contract import VARIANCE_FLOOR, Array, Kernels, Launch, Norm
from lpdip_kernels.formulas import blend
from lpdip_kernels.jit import formula

EPSILON = float32(VARIANCE_FLOOR)


@formula
def _track(
    c: int, mean: Any, variance: Any, batch_mean: Any, inverse_std: Any, bessel: Any, momentum: Any
) -> None:
    std = float32(1) / inverse_std[c]
    mean[c] = blend(mean[c], batch_mean[c], momentum)
    variance[c] = blend(variance[c], bessel * max(std * std - EPSILON, float32(0)), momentum)


@formula
def _recall(
    c: int,
    mean: Any,
    inverse_std: Any,
    scale: Any,
    shift: Any,
    gain: Any,
    bias: Any,
    running_mean: Any,
    running_variance: Any,
) -> None:
    mean[c] = running_mean[c]
    inverse_std[c] = float32(1) / math.sqrt(running_variance[c] + EPSILON)
    scale[c] = gain[c] * inverse_std[c]
    shift[c] = bias[c] - mean[c] * scale[c]


def track(
    kernels: Kernels, mean: Array, variance: Array, norm: Norm, pixels: int, momentum: float
) -> Launch:
    """Move a running `mean` and unbiased `variance` towards those of a batch of so many pixels."""
    batch = norm.mean, norm.inverse_std, pixels / max(pixels - 1, 1)
    return kernels.each(_track, mean.size, mean, variance, *batch, momentum)


def recall(kernels: Kernels, norm: Norm, mean: Array, variance: Array) -> Launch:
    """Fill in `norm` from running statistics."""
    outputs = norm.mean, norm.inverse_std, norm.scale, norm.shift
    return kernels.each(_recall, mean.size, *outputs, norm.gain, norm.bias, mean, variance)
