"""Adam, an optimiser that suits any network."""

import numpy as np

from lpdip import checks
from lpdip.nn.network import Network
from lpdip.nn.optimiser import Optimiser
from lpdip_kernels import Array, Kernels, Launch


class Adam(Optimiser):
    """Kingma and Ba's Adam on all of a network's parameters, in one kernel.

    Parameters
    ----------
    network : Network
    rate : float
        The learning rate, α in the paper.
    betas : (float, float)
        The decay rates of the running means of the gradient and of its square.
    epsilon : float
        Added to the denominator of each step.
    clip : float, optional
        Limit each parameter's gradient to this many times its running root mean square. One freak
        gradient otherwise makes the parameters jump, and then shrinks their steps for
        `1 / (1 - betas[1])` iterations or more.

    Attributes
    ----------
    rate : array of one float32
        On the device, so that a schedule can change it between replays: `adam.rate[0] = 1e-3`.
    moments, totals : array
        The state: the running means of gradients and their squares, and the total weight of the
        terms in each mean, by which its bias is corrected.
    launch : Launch
        The step as a bound kernel, for a graph.

    References
    ----------
    D. P. Kingma and J. Ba, "Adam: a method for stochastic optimization", ICLR 2015.

    Examples
    --------
    >>> from lpdip import nn
    >>> network = nn.UNet(inputs=1, outputs=1, width=8, skip=4, levels=1, rng=0)
    >>> adam, x = Adam(network, rate=0.001), np.ones((1, 4, 4, 1))
    >>> network.backward(network.forward(x) - x)
    >>> adam.step()
    """

    moments: Array
    totals: Array

    def __init__(
        self,
        network: Network,
        rate: float = 0.01,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
        *,
        clip: float | None = None,
    ) -> None:
        if np.shape(betas) != (2,) or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"betas must be two numbers, at least 0 and below 1, not {betas}")
        self._betas = betas
        self._epsilon = checks.positive_number(epsilon, "epsilon")  # Zero would allow 0 / 0.
        self._clip = np.inf if clip is None else checks.positive_number(clip, "clip")
        super().__init__(network, rate, moments=(2, network.parameters.size), totals=(2,))

    def _bind(self, kernels: Kernels) -> Launch:
        from lpdip_kernels.elementwise.adam import adam

        state = self.network.parameters, self.moments, self.totals
        settings = self._betas, self._epsilon, self._clip
        return adam(kernels, *state, self.network.gradients, self.rate, *settings)
