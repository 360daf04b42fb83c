"""What learning returns."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Fit:
    """Learned parameters for `denoise_tvp`, in the images' own units.

    Attributes
    ----------
    alpha, p : float
        `p` may be infinite, and `alpha` is 0 if no smoothing helps.
    skew : tuple of float or None
        The norm's weights, as given or as learned.
    error : float
        The RMS distance of the denoised images from the clean ones, or without them its estimate.
    lower_bound : float or None
        With `epsilon` or the paper's grid: no parameters give an error below this.
    solves : int
        How many times the training set was denoised, with its nudged copies if it has any.
    sigma : float or None
        Without clean images: the RMS noise level that was given or estimated.
    level : int or None
        With the paper's grid: its l.
    trials : numpy.ndarray
        One row of alpha, p and error for each point tried, in order.
    """

    alpha: float
    p: float
    skew: tuple[float, ...] | None
    error: float
    lower_bound: float | None
    solves: int
    sigma: float | None
    level: int | None
    trials: np.ndarray = field(repr=False, compare=False)

    def plot(self, path: str | os.PathLike | None = None, ax: Axes | None = None) -> Figure:
        """Draw the error over (alpha, p), with the points tried. It needs the `plot` extra.

        Parameters
        ----------
        path : path, optional
            A file to save the figure in. No window is then needed or opened.
        ax : matplotlib.axes.Axes, optional
            Where to draw, instead of a new figure.

        Examples
        --------
        >>> from lpdip import learn_tvp
        >>> learn_tvp([-10, 2, 98, 110], [0, 20, 80, 100]).plot().axes[0].get_ylabel()
        'RMS error'
        """
        from lpdip.plots import plot_fit

        return plot_fit(self, path, ax)
