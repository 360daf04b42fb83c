"""The plain deep image prior of Ulyanov, Vedaldi and Lempitsky: the VDIP paper's baseline."""

from dataclasses import dataclass

from lpdip import checks
from lpdip.methods.prior import units
from lpdip.methods.prior.loss import Loss
from lpdip.methods.prior.preset import Preset, default_steps, default_width
from lpdip.methods.prior.recipe import Architecture, Recipe
from lpdip.methods.prior.statistics import TileStats
from lpdip.operators import Operator

RATE = 0.01  # Adam's.


@dataclass(frozen=True)
class DIP(Preset):
    """A U-Net fitted to the readings themselves, with no jitter, penalty or mean.

    All that keeps it from learning the noise is stopping early.

    Parameters
    ----------
    width, skip : int, optional
        Of the `nn.UNet`. By default the width follows the image's size, and there are 8 skip
        channels for a mosaic and none for other readings.
    steps : int, optional
        By default it stops once the misfit is no more than the noise explains.

    References
    ----------
    Ulyanov, Vedaldi and Lempitsky, "Deep image prior", CVPR (2018).

    Examples
    --------
    >>> import lpdip
    >>> lpdip.demosaic(np.ones((8, 8)), "RGGB", DIP(width=8, steps=2), rng=0).shape
    (8, 8, 3)
    """

    width: int | None = None
    skip: int | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        for name, least in {"width": 1, "skip": 0, "steps": 1}.items():
            if getattr(self, name) is not None:
                checks.whole_number(getattr(self, name), name, least)

    def architecture(self, pixels: int, operator: Operator) -> Architecture:
        # The top skip connection carries the code's grain to whatever the readings do not see. A
        # mosaic needs it all the same, for its detail.
        is_mosaic = operator.pointwise and operator.cfa is not None
        skip = (8 if is_mosaic else 0) if self.skip is None else self.skip
        return Architecture(32, self.width or default_width(pixels), skip, levels=5)

    def recipe(self, statistics: TileStats) -> Recipe:
        return Recipe(
            self.architecture(statistics.pixels, statistics.tile.operator),
            self.steps or default_steps(statistics),
            RATE,
            units.sigmoid,
            Loss(),
            stop=0 if self.steps else statistics.noise_fraction,
        )
