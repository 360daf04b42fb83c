"""Figures. Importing this module needs matplotlib."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lpdip_kernels.files import open_output, writing

try:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError("plots need matplotlib: install lpdip[plot]") from error

if TYPE_CHECKING:
    from lpdip.tv.learning.fit import Fit

P_TICKS = {"1": 1, "1.25": 0.8, "1.5": 2 / 3, "2": 0.5, "3": 1 / 3, "6": 1 / 6, "∞": 0}
CONTOURS = 14


def plot_fit(fit: Fit, path: str | os.PathLike | None = None, ax: Axes | None = None) -> Figure:
    """The error over (alpha, p), or along alpha if one p was tried. See `Fit.plot`."""
    if ax is None:
        ax = _new_figure(in_window=path is None).add_subplot()
    figure: Any = ax.figure
    trials = fit.trials[np.argsort(fit.trials[:, 2], kind="stable")]
    if (trials[:, 0] > 0).any():
        trials = trials[trials[:, 0] > 0]
        ax.set_xscale("log")
    _, best_of_each = np.unique(trials[:, :2], axis=0, return_index=True)
    alpha, p, error = trials[best_of_each].T
    label = "RMS error" if fit.sigma is None else "estimated RMS error"
    if len(set(p)) > 1 and len(set(alpha)) > 1 and len(p) > 3:
        _draw_surface(ax, alpha, 1 / p, error, label)
        height = 1 / fit.p
    else:
        ax.plot(alpha, error, ".-", label="tried")
        ax.set_ylabel(label)
        height = fit.error
    title = f"α = {fit.alpha:.4g}, p = {fit.p:.4g}: error {fit.error:.4g}"
    if fit.lower_bound is not None:
        title += f", none below {fit.lower_bound:.4g}"
    if fit.alpha:
        ax.plot(fit.alpha, height, "*", ms=15, color="crimson", clip_on=False, label="best")
    ax.set(xlabel="α", title=title)
    ax.legend(loc="upper right")
    if path is not None:
        path = Path(path if Path(path).suffix else f"{os.fspath(path)}.png")
        with writing(path) as draft, open_output(draft) as file:
            figure.savefig(file, format=path.suffix[1:], dpi=150)
    return figure


def _new_figure(in_window: bool) -> Figure:
    if not in_window:
        return Figure(layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained")


def _draw_surface(
    ax: Any, alpha: np.ndarray, inverse_p: np.ndarray, error: np.ndarray, label: str
) -> None:
    """Contours that crowd towards the least error, since the valley is very flat."""
    from matplotlib import colors, tri

    mesh = tri.Triangulation(np.log(alpha), inverse_p)
    mesh = tri.Triangulation(alpha, inverse_p, mesh.triangles)
    span = np.ptp(error) or 1e-3 * error.min() or 1.0
    levels = error.min() + span * np.append(0, np.geomspace(1e-3, 1.0001, CONTOURS))
    filled = ax.tricontourf(mesh, error, levels, norm=colors.BoundaryNorm(levels, 256))
    ax.figure.colorbar(filled, ax=ax, label=label, format="%.4g")
    ax.plot(alpha, inverse_p, ".", ms=4, color="white", mec="black", mew=0.3, label="tried")
    ax.set_yticks(list(P_TICKS.values()), list(P_TICKS))
    ax.set(ylabel="p", ylim=(1.02, -0.02))
