"""Per-element maths, written once and compiled into both back ends."""

import math
from typing import Any

from numpy import float32

from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import (
    by_precision,
    larger,
    nearest_power,
    polynomial,
    select,
    split_exponent,
)

ZERO, HALF, ONE, INFINITY = float32(0), float32(0.5), float32(1), float32(math.inf)

_EXP2_SERIES = [math.log(2) ** n / math.factorial(n) for n in range(14)]
_EXP2_MINIMAX = [1.0, 0.693146978, 0.240222421, 0.0555073374, 0.00967151266, 0.00132647269]
_ATANH_SERIES = [2 / math.log(2) / (2 * n + 1) for n in range(10)]
_exp2_near_zero = polynomial(_EXP2_MINIMAX, _EXP2_SERIES)
_log2_near_one = polynomial(_ATANH_SERIES[:4], _ATANH_SERIES)
_least_exponent = by_precision(-127.0, -1023.0)


@formula
def leaky_relu(value: Any, slope: Any) -> Any:
    return select(value > ZERO, value, value * slope)


@formula
def leaky_relu_derivative(value: Any, slope: Any) -> Any:
    return select(value > ZERO, ONE, slope)


@formula
def sigmoid(value: Any) -> Any:
    return float32(1) / (float32(1) + math.exp(-value))


@formula
def blend(mean: Any, value: Any, share: Any) -> Any:
    """One step of a running mean."""
    return mean + share * (value - mean)


@formula
def adam_update(mean: Any, mean_square: Any, rate: Any, epsilon: Any) -> Any:
    return -rate * mean / (math.sqrt(mean_square) + epsilon)


@formula
def exp2(x: Any) -> Any:
    """2**x, to about two units in the last place. It underflows to zero, and must not overflow."""
    x = larger(x, _least_exponent(x))
    whole, power = nearest_power(x)
    return power * _exp2_near_zero(x - whole)


@formula
def log2(x: Any) -> Any:
    """The logarithm of a finite x >= 0. Zero and subnormals give about the least exponent."""
    whole, mantissa = split_exponent(x)
    odd = (mantissa - ONE) / (mantissa + ONE)
    return whole + odd * _log2_near_one(odd * odd)
