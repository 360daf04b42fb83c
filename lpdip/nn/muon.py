"""An optimiser that trains convolutions in fewer steps than Adam."""

import math

from lpdip import checks
from lpdip.nn.network import Network
from lpdip.nn.optimiser import Optimiser
from lpdip_kernels import Array, Chain, Kernels, Launch


class Muon(Optimiser):
    """Jordan's Muon: momentum, orthogonalised for each layer's matrix of weights.

    Parameters
    ----------
    network : Network
        All its parameters must be the weights of convolutions.
    rate : float
        About the largest change that a step makes to a layer's gain.
    memory : float
        The fraction of the momentum that each step keeps, often called β.
    decay : float
        Weight decay: each step also shrinks the weights by the fraction `rate * decay`.

    Attributes
    ----------
    rate : array of one float32
        On the device, for a schedule to change.
    momentum : array
        The optimiser's state: a decaying sum of past gradients.
    launch : Launch
        The step, for a graph.

    References
    ----------
    K. Jordan and others, "Muon: an optimizer for hidden layers in neural networks", 2024.

    Examples
    --------
    >>> import numpy as np
    >>> from lpdip import nn
    >>> network = nn.Network(nn.Conv(1, 8), nn.Head(nn.Conv(8, 1), bias=False), rng=0)
    >>> muon, x = Muon(network), np.ones((1, 4, 4, 1))
    >>> network.backward(network.forward(x) - x)
    >>> muon.step()
    """

    momentum: Array

    def __init__(
        self, network: Network, rate: float = 0.005, memory: float = 0.9, decay: float = 0.0
    ) -> None:
        if others := [name for name, member in network.named.items() if len(member.shape) != 4]:
            raise ValueError(f"Muon trains only convolutions, but the network has {others[0]}")
        if not 0 <= memory < 1:
            raise ValueError(f"memory must be at least 0 and below 1, not {memory}")
        self._memory, self._decay = float(memory), checks.non_negative_number(decay, "decay")
        super().__init__(network, rate, momentum=(network.parameters.size,))

    def _bind(self, kernels: Kernels) -> Launch:
        from lpdip_kernels.elementwise.muon import descend, look_ahead

        network = self.network
        # A convolution's weights are a matrix of (taps × inputs, outputs).
        shapes = [(math.prod(each.shape[:3]), each.shape[3]) for each in network.named.values()]
        weights, gradients = network.parameters, network.gradients
        count = weights.size
        ahead, update, peak = (kernels.xp.empty(size, "float32") for size in (count, count, 1))
        # Nesterov's momentum gives the direction `ahead`, which is orthogonalised into `update`.
        launches = [
            kernels.reduce(peak, gradients, "peak"),
            kernels.each(look_ahead, count, ahead, self.momentum, gradients, peak, self._memory),
            kernels.orthogonalise(update, ahead, shapes),
            kernels.each(descend, count, weights, update, self.rate, self._decay),
        ]
        return Chain(launches)
