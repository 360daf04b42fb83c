"""The plain deep image prior of Ulyanov, Vedaldi and Lempitsky: the VDIP paper's baseline."""

import sys
from dataclasses import dataclass

import numpy as np

from lpdip.methods.protocol import Layout, Observation, Report, Restorer
from lpdip.methods.vdip import VDIP
from lpdip_kernels import Kernels


@dataclass(frozen=True)
class DIP:
    """A U-Net fitted to the readings themselves, with no jitter, penalty or mean.

    It ends by learning the noise too, and is here for comparison. `width`, `skip` and `steps` are
    as in `VDIP`, with the same defaults.

    Examples
    --------
    >>> import lpdip
    >>> lpdip.demosaic(np.ones((8, 8)), "RGGB", DIP(width=8, steps=2), rng=0).shape
    (8, 8, 3)
    """

    width: int | None = VDIP.width
    skip: int = VDIP.skip
    steps: int | None = VDIP.steps

    def __post_init__(self) -> None:
        self._as_endless_warmup()

    def layout(self, mosaic: Observation) -> Layout:
        return self._as_endless_warmup().layout(mosaic)

    def prepare(
        self, mosaic: Observation, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Restorer:
        return self._as_endless_warmup().prepare(mosaic, kernels, rng, report)

    def _as_endless_warmup(self) -> VDIP:
        return VDIP.paper(width=self.width, skip=self.skip, steps=self.steps, warmup=sys.maxsize)
