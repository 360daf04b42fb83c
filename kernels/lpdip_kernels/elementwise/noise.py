"""Random numbers that depend only on a seed, a step and an index, so are alike on every device."""

import math
from typing import Any

from numpy import float32, int32, uint32

from lpdip_kernels.contract import Array, Kernels, Launch
from lpdip_kernels.formulas import log2
from lpdip_kernels.jit import formula

TWICE_LOG_2 = float32(2 * math.log(2))


@formula
def _scramble(bits: Any) -> Any:
    """A bijection of 32 bits in which each bit flips half of the others (Wellons's constants)."""
    bits = uint32(uint32(bits ^ (bits >> uint32(16))) * uint32(0x7FEB352D))
    bits = uint32(uint32(bits ^ (bits >> uint32(15))) * uint32(0x846CA68B))
    return uint32(bits ^ (bits >> uint32(16)))


@formula
def random_bits(seed: Any, step: Any, index: Any) -> Any:
    """32 bits for three integers. Only the index's work is not shared between elements."""
    inner = _scramble(uint32(_scramble(uint32(seed)) + uint32(step)))
    outer = _scramble(uint32(inner ^ _scramble(uint32(uint32(seed >> 32) + uint32(0x9E3779B9)))))
    low = _scramble(uint32(uint32(index) + inner))
    return _scramble(uint32(low + outer + uint32(index >> 32)))


@formula
def _unit(bits: Any) -> Any:
    return (float32(int32(bits >> uint32(9))) + float32(0.5)) * float32(2.0**-23)


@formula
def uniform(seed: Any, step: Any, index: Any) -> Any:
    """A float32 strictly between 0 and 1."""
    return _unit(random_bits(seed, step, index))


@formula
def normal(seed: Any, step: Any, index: Any) -> Any:
    """A standard normal float32, by Box and Muller's method. It is not independent of `uniform`
    at the same three integers."""
    bits = random_bits(seed, step, index)
    radius = math.sqrt(abs(TWICE_LOG_2 * log2(_unit(bits))))
    angle = (_unit(_scramble(uint32(bits + uint32(0x9E3779B9)))) - float32(0.5)) * float32(math.pi)
    # The sine's series, since a call of the library's would stop the loop from vectorising.
    square = angle * angle
    series = float32(1 / 362880) - square * float32(1 / 39916800)
    series = float32(1 / 120) + square * (square * series - float32(1 / 5040))
    return radius * angle * (float32(1) + square * (square * series - float32(1 / 6)))


@formula
def _add_noise(i: int, out: Any, base: Any, std: Any, seed: int, step: Any) -> None:
    out[i] = base[i] + std[0] * normal(seed, step[0], i)


def add_noise(
    kernels: Kernels, out: Array, base: Array, std: Array, seed: int, step: Array
) -> Launch:
    """`out = base + std[0] * noise`, with Gaussian noise that is new for each `step[0]` (int64)."""
    return kernels.each(_add_noise, out.size, out, base, std, int(seed), step)
