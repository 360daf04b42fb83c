"""What the optimisers share: a step that is one launch, and state that can be copied."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from lpdip import checks
from lpdip.nn.network import Network
from lpdip_kernels import Array, Kernels, Launch, is_device_array


class Optimiser(ABC):
    """The base of the optimisers.

    A copy or a pickle holds the state and the `network`, and binds a new `launch` to them.
    """

    def __init__(self, network: Network, rate: float, **state: tuple[int, ...]) -> None:
        """`state` gives the shapes of arrays, which start at zero and become attributes."""
        self.network = network
        rate = checks.non_negative_number(rate, "rate")
        with network.kernels as kernels:
            self.rate: Array = kernels.asarray([rate], "float32")
            for name, shape in state.items():
                setattr(self, name, kernels.xp.zeros(shape, "float32"))
            self.launch = self._bind(kernels)

    @abstractmethod
    def _bind(self, kernels: Kernels) -> Launch: ...

    def step(self) -> None:
        """Move the parameters against the gradients of the last backward pass."""
        self.launch()

    def __getstate__(self) -> dict[str, Any]:
        with self.network.kernels as kernels:
            return {
                name: kernels.to_host(value) if is_device_array(value) else value
                for name, value in vars(self).items()
                if name != "launch"
            }

    def __setstate__(self, state: dict[str, Any]) -> None:
        with state["network"].kernels as kernels:
            for name, value in state.items():
                is_array = isinstance(value, np.ndarray)
                setattr(self, name, kernels.asarray(value.copy()) if is_array else value)
            self.launch = self._bind(kernels)
