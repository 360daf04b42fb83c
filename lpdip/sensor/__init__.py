"""Filter arrays, sampling and its adjoint, the noise model and its estimate."""

from lpdip.sensor.cfa import CFA, as_cfa
from lpdip.sensor.noise import Noise, as_noise
from lpdip.sensor.sampling import mosaic, sample, scatter

__all__ = ["CFA", "Noise", "as_cfa", "as_noise", "mosaic", "sample", "scatter"]
