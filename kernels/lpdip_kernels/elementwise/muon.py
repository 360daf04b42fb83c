"""The per-weight parts of Muon."""

import math
from typing import Any

from numpy import float32

from lpdip_kernels.jit import formula


@formula
def look_ahead(
    index: Any, ahead: Any, momentum: Any, gradients: Any, peak: Any, memory: Any
) -> None:
    """Nesterov momentum. A gradient that overflowed, whose `peak` is not finite, is ignored."""
    gradient = gradients[index] if peak[0] < float32(math.inf) else float32(0)
    momentum[index] = memory * momentum[index] + gradient
    ahead[index] = gradient + memory * momentum[index]


@formula
def descend(index: Any, weights: Any, update: Any, rate: Any, decay: Any) -> None:
    weights[index] -= rate[0] * (update[index] + decay * weights[index])
