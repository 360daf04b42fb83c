"""An optimiser that trains convolutions in fewer steps than Adam."""

import math

import numpy as np

from lpdip.nn.network import Network
from lpdip_kernels import Array, Chain

# Five rounds of this odd quintic take every singular value above 0.002 to between 0.68 and 1.21.
QUINTIC = (3.4445, -4.7750, 2.0315)
ROUNDS = 5


def orthogonalised(stack: Array, identity: Array) -> Array:
    """Each wide matrix of `stack`, with its singular values brought near 1.

    This is Newton and Schulz's iteration, carried out on the small Gram matrices.
    """
    gram = stack @ stack.transpose(0, 2, 1)
    size = gram.diagonal(axis1=1, axis2=2).sum(axis=1)[:, None, None] + 1e-30
    gram /= size
    linear, cubic = QUINTIC[0] * identity, QUINTIC[1] * identity
    product = identity / size**0.5
    for later in reversed(range(ROUNDS)):
        factor = gram @ (QUINTIC[2] * gram + cubic) + linear
        product = factor @ product
        if later:
            gram = factor @ gram @ factor
    return product @ stack


class Muon:
    """Jordan's Muon: momentum, orthogonalised for each layer's matrix of weights.

    Parameters
    ----------
    network : Network
        All its parameters must be the weights of convolutions.
    rate : float
        About the largest change that a step makes to a layer's gain.
    memory : float
        The momentum's factor.
    decay : float
        Each step also shrinks the weights by the share `rate * decay`.

    Attributes
    ----------
    rate : array of one float32
        On the device, for a schedule to change.
    momentum : array
        The state.

    Examples
    --------
    >>> from lpdip import nn
    >>> network = nn.Network(nn.Conv(1, 8), nn.Head(nn.Conv(8, 1), bias=False), rng=0)
    >>> muon, x = Muon(network), np.ones((1, 4, 4, 1))
    >>> network.backward(network.forward(x) - x)
    >>> muon.step()
    """

    def __init__(
        self, network: Network, rate: float = 0.005, memory: float = 0.9, decay: float = 0.0
    ) -> None:
        from lpdip_kernels.elementwise.muon import descend, stack_momentum

        places, shape = _stacking(network)
        with network.kernels as kernels:
            xp, count = kernels.xp, places.size
            self.rate = kernels.asarray([rate], "float32")
            self.momentum = xp.zeros(count, "float32")
            self._identity = kernels.asarray(np.eye(shape[1]), "float32")
            self._stack, self._update = xp.zeros(shape, "float32"), xp.empty(shape, "float32")
            where, peak = kernels.asarray(places), xp.empty(1, "float32")
            state = self._stack, self.momentum, network.gradients, where, peak, float(memory)
            self._gather = Chain(
                [
                    kernels.reduce(peak, network.gradients, "peak"),
                    kernels.each(stack_momentum, count, *state),
                ]
            )
            self._descend = kernels.each(
                descend, count, network.parameters, self._update, where, self.rate, float(decay)
            )
        self._kernels = network.kernels

    def step(self) -> None:
        """Move the parameters against the gradients of the last backward pass."""
        with self._kernels:
            self._gather()
            self._update[...] = orthogonalised(self._stack, self._identity)
            self._descend()


def _stacking(network: Network) -> tuple[np.ndarray, tuple[int, int, int]]:
    """Each weight's place in one stack of wide matrices, padded with zeros, and its shape.

    A single stack needs a few dozen launches a step, however many layers there are.
    """
    if others := [name for name, member in network.named.items() if len(member.shape) != 4]:
        raise ValueError(f"Muon trains only convolutions, but the network has {others[0]}")
    sizes = [(math.prod(member.shape[:3]), member.shape[3]) for member in network.named.values()]
    shape = len(sizes), max(map(min, sizes)), max(map(max, sizes))
    cells = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    places = [
        (matrix if inputs <= outputs else matrix.T)[:inputs, :outputs].ravel()
        for matrix, (inputs, outputs) in zip(cells, sizes, strict=True)
    ]
    return np.concatenate(places), shape
