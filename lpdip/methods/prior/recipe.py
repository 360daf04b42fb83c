"""The settings of one deep image prior fit: `VDIP` or `DIP` writes a `Recipe` for `fit`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from lpdip.methods.prior.loss import Loss
from lpdip.methods.prior.penalty import TotalVariation
from lpdip.methods.prior.statistics import TileStats
from lpdip.methods.prior.target import MovingTarget
from lpdip.methods.prior.units import OutputScale
from lpdip.nn.unet import Upsampling


class Architecture(NamedTuple):
    """The settings of an `nn.UNet`."""

    inputs: int
    width: int
    skip: int
    levels: int
    upsample: Upsampling = "nearest"

    def usable_levels(self, height: int, width: int) -> int:
        """Without skips all goes through the deepest level, which then needs 4×4 pixels.

        Normalising one pixel leaves nothing of it. A thin image needs two rows or columns there.
        """
        side = min(math.sqrt(height * width) / 4, height / 2, width / 2)
        room = max(int(math.log2(side)), 1)
        return self.levels if self.skip else min(self.levels, room)


@dataclass(frozen=True)
class Recipe:
    """Everything that tells one deep image prior from another, settled for one tile.

    Attributes
    ----------
    architecture, steps, rate
        The network, and Adam's steps and rate.
    units : callable
        `units.linear` or `units.sigmoid`.
    loss, penalties
        Their sum is minimised.
    target : MovingTarget, optional
        Without one, the target is the readings and the code is fixed.
    average : float
        The fraction of the steps so far that a running mean of the results remembers. With 0, the
        image is the last result for the code without jitter.
    stop : float
        Once the loss is below this fraction of a flat colour's, stop fitting the readings
        themselves. That ends the warm-up, or without a `target` the fit.
    """

    architecture: Architecture
    steps: int
    rate: float
    units: Callable[[TileStats], OutputScale]
    loss: Loss
    penalties: tuple[TotalVariation, ...] = ()
    target: MovingTarget | None = None
    average: float = 0.0
    stop: float = 0.0
