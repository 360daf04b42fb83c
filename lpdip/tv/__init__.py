"""TV_p denoising, and learning its parameters."""

from lpdip.tv.denoise import ConvergenceWarning, DenoiseInfo, denoise_tvp
from lpdip.tv.fit import Fit
from lpdip.tv.grid import Grid
from lpdip.tv.learn import learn_tvp
from lpdip.tv.norms import total_variation

__all__ = [
    "ConvergenceWarning",
    "DenoiseInfo",
    "Fit",
    "Grid",
    "denoise_tvp",
    "learn_tvp",
    "total_variation",
]
