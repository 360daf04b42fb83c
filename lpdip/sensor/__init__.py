"""Filter arrays, sampling, the noise model and its estimate."""

from lpdip.sensor.cfa import CFA, as_cfa
from lpdip.sensor.clipping import unclip
from lpdip.sensor.estimation.estimate import estimate_noise, estimate_sigma
from lpdip.sensor.faults.defects import find_defects
from lpdip.sensor.noise import Noise, as_noise
from lpdip.sensor.sampling import as_mosaic, mosaic, sample

__all__ = [
    "CFA",
    "Noise",
    "as_cfa",
    "as_mosaic",
    "as_noise",
    "estimate_noise",
    "estimate_sigma",
    "find_defects",
    "mosaic",
    "sample",
    "unclip",
]
