"""Per-element maths, written once and compiled into both back ends."""

from typing import Any

from numpy import float32

from lpdip_kernels.jit import formula


@formula
def leaky_relu(value: Any, slope: Any) -> Any:
    return value if value > float32(0) else value * slope


@formula
def leaky_relu_derivative(value: Any, slope: Any) -> Any:
    return float32(1) if value > float32(0) else slope
