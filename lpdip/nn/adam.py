"""The optimiser for any network."""

import numpy as np

from lpdip import checks
from lpdip.nn.network import Network


class Adam:
    """Kingma and Ba's Adam on all of a network's parameters, in one kernel.

    Attributes
    ----------
    rate : array of one float32
        On the device, so that a schedule can change it between replays: `adam.rate[0] = 1e-3`.
    moments, totals : array
        The state: the running means of gradients and their squares, and the weight of each.
    launch : Launch
        The step as a bound kernel, for a graph.

    Examples
    --------
    >>> from lpdip import nn
    >>> network = nn.UNet(inputs=1, outputs=1, width=8, skip=4, levels=1, rng=0)
    >>> adam, x = Adam(network, rate=0.001), np.ones((1, 4, 4, 1))
    >>> network.backward(network.forward(x) - x)
    >>> adam.step()
    """

    def __init__(
        self,
        network: Network,
        rate: float = 0.01,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
    ) -> None:
        from lpdip_kernels.elementwise.adam import adam

        rate = checks.non_negative_number(rate, "rate")
        if np.shape(betas) != (2,) or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"betas must be two numbers, at least 0 and below 1, not {betas}")
        epsilon = checks.positive_number(epsilon, "epsilon")  # or a zero gradient would give NaN
        with network.kernels as kernels:
            self.rate = kernels.asarray([rate], "float32")
            self.moments = kernels.xp.zeros((2, network.parameters.size), "float32")
            self.totals = kernels.xp.zeros(2, "float32")
            state = network.parameters, self.moments, self.totals
            self.launch = adam(kernels, *state, network.gradients, self.rate, betas, epsilon)

    def step(self) -> None:
        """Move the parameters against the gradients of the last backward pass."""
        self.launch()
