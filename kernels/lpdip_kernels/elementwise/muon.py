"""The per-weight parts of Muon. `places` says where each weight lies in a stack of matrices."""

import math
from typing import Any

from numpy import float32

from lpdip_kernels.jit import formula


@formula
def stack_momentum(
    index: Any, stack: Any, momentum: Any, gradients: Any, places: Any, peak: Any, memory: Any
) -> None:
    """Nesterov momentum. A gradient that overflowed, whose `peak` is not finite, is ignored."""
    gradient = gradients[index] if peak[0] < float32(math.inf) else float32(0)
    momentum[index] = memory * momentum[index] + gradient
    stack[places[index]] = gradient + memory * momentum[index]


@formula
def descend(index: Any, weights: Any, stack: Any, places: Any, rate: Any, decay: Any) -> None:
    weights[index] -= rate[0] * (stack[places[index]] + decay * weights[index])
