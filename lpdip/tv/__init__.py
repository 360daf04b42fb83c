"""TV_p denoising, and learning its parameters.

`denoise_tvp` chooses between two solvers. `rof` is the fused one, for a plain squared error.
`general` takes weights, a mosaic or any operator. `learning` searches for alpha and p.
"""

from lpdip.tv.denoise import denoise_tvp
from lpdip.tv.learning.fit import Fit
from lpdip.tv.learning.grid import Grid
from lpdip.tv.learning.learn import learn_tvp
from lpdip.tv.norms import total_variation
from lpdip.tv.problem import ConvergenceWarning, DenoiseInfo

__all__ = [
    "ConvergenceWarning",
    "DenoiseInfo",
    "Fit",
    "Grid",
    "denoise_tvp",
    "learn_tvp",
    "total_variation",
]
