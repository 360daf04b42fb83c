"""The one stage that corrects a method's result, where the readings show it to be wrong.

`pipeline/finish.py` calls `repair` with each restored tile and the readings that it came from.
`shadows` and `residual` undo a trained network's gross errors, and `stars` restores stars' fluxes.
"""

import numpy as np

from lpdip.observation import Tile
from lpdip.pipeline.repairs.residual import return_excess
from lpdip.pipeline.repairs.shadows import protect_shadows
from lpdip.pipeline.repairs.stars import conserve_flux
from lpdip_kernels import Array


def repair(image: Array, tile: Tile, is_learned: bool) -> None:
    """Correct the contiguous `image` in place, if the tile is a mosaic or a plain image.

    Every method dims stars. Only one that `is_learned` fails on scenes unlike its training data.
    Readings through a blur or a mixing of colours are no direct check on a pixel.
    """
    if tile.responses is not None:
        if is_learned and image.shape[-1] == 3:
            protect_shadows(image, tile)
        conserve_flux(image, tile)
    elif tile.evidence is not None and tile.readings.shape == image.shape:
        # Each reading must see its own channel alone.
        others = tile.kernels.asarray(1 - np.eye(image.shape[-1]), np.float32)
        if not abs(tile.evidence.responses * others).max():
            tile = tile.plain()
            if is_learned:
                return_excess(image, tile)
            conserve_flux(image, tile)
