"""Linear maps from an image to the readings that an instrument makes of it."""

from lpdip.operators.blur import Blur, BlurredMosaic
from lpdip.operators.downsample import Downsample
from lpdip.operators.identity import Identity
from lpdip.operators.mosaic import Mosaic
from lpdip.operators.protocol import Operator

__all__ = ["Blur", "BlurredMosaic", "Downsample", "Identity", "Mosaic", "Operator"]
