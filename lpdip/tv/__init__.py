"""TV_p denoising, and learning its parameters.

TV_p(u) is total variation with the ℓp norm of the gradient: `Σ over pixels |∇u|_p`. Denoising an
image f minimises `‖u − f‖² + alpha TV_p(u)`.

`denoise_tvp` chooses between two solvers. `rof` is the fast one, for that plain squared error.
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
