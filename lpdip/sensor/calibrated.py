"""A filter array that brings with it what a file knows of its sensor."""

import dataclasses
from typing import Any

import numpy as np

from lpdip.sensor.cfa import CFA
from lpdip.sensor.estimation.estimate import estimate_noise
from lpdip.sensor.noise import Noise, as_noise


class Calibrated(CFA):
    """To any function it is a plain `CFA`, and so is a slice of it.

    `lpdip.demosaic` takes from it what its own arguments leave open, whoever passes it on.
    """

    def __init__(
        self, cfa: CFA, readings: np.ndarray, noise: Noise | None, balance: np.ndarray | None
    ) -> None:
        super().__init__(cfa)
        self.readings, self.noise, self.balance = readings, noise, balance

    def noise_of(self, readings: Any, sigma: Any) -> Any:
        """A `sigma=` argument, with the file's shading, ceiling and profile where they apply."""
        # They are not true of readings that were scaled or cropped on the way.
        if self.noise is None or readings is not self.readings:
            return sigma
        if sigma is None:
            return estimate_noise(readings, CFA(self), known=self.noise)
        if isinstance(sigma, Noise) or np.ndim(sigma) > 1:
            return sigma
        return dataclasses.replace(self.noise, sigma=as_noise(sigma, self).sigma, gain=0)
