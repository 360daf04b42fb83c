"""Small steps that would otherwise interrupt a graph."""

from typing import Any

from numpy import float32, int32

from lpdip_kernels.contract import Array, Kernels, Launch
from lpdip_kernels.formulas import blend
from lpdip_kernels.jit import formula

PEAK_EXPONENT = 4  # leaves float16 eleven stops above the largest gradient, and 28 below


@formula
def _increment(i: int, counter: Any) -> None:
    counter[i] += 1


@formula
def _divide(i: int, values: Any, divisor: Any) -> None:
    values[i] *= float32(1) / divisor[0]


@formula
def _gradient_factor(_: int, factor: Any, peak: Any) -> None:
    exponent: Any = (float32(peak[0]).view(int32) >> 23) - 127
    wanted = min(max(PEAK_EXPONENT - exponent, -100), 100)
    factor[0] = int32((wanted + 127) << 23).view(float32)


@formula
def _look_up(i: int, out: Any, table: Any, row: Any, length: int) -> None:
    out[i] = table[row[0] * length + i]


@formula
def _follow(i: int, mean: Any, values: Any, share: Any) -> None:
    mean[i] = blend(mean[i], values[i], share[0])


def look_up(kernels: Kernels, out: Array, table: Array, row: Array) -> Launch:
    """`out = table[row[0]]`, for a schedule."""
    return kernels.each(_look_up, out.size, out, table, row, out.size)


def follow(kernels: Kernels, mean: Array, values: Array, share: Array) -> Launch:
    """Move the running `mean` towards `values`, by `share[0]` of the way."""
    return kernels.each(_follow, mean.size, mean, values, share)


def increment(kernels: Kernels, counter: Array) -> Launch:
    return kernels.each(_increment, counter.size, counter)


def divide(kernels: Kernels, values: Array, divisor: Array) -> Launch:
    """`values /= divisor[0]`."""
    return kernels.each(_divide, values.size, values, divisor)


def gradient_factor(kernels: Kernels, factor: Array, peak: Array) -> Launch:
    """The power of two that brings gradients as large as `peak[0]` well into float16's range."""
    return kernels.each(_gradient_factor, 1, factor, peak)
