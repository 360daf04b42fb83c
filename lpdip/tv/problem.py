"""What `denoise_tvp` gives either solver, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lpdip.tv.batches import State
from lpdip_kernels import Array

Report = Callable[[float], object]  # It is told about what fraction of the iterations are done.


class Problem(NamedTuple):
    """Minimise `‖u − images‖² + Σ_k alphas[k] Σ |axis_weights ∇u_k|_p`, over the planes of u."""

    images: Array  # (channels, *shape), on the device, in any real type
    alphas: np.ndarray
    p: float
    axis_weights: np.ndarray
    colour: bool  # whether the planes are opponent colours, or the channels themselves
    start: State | None


class Stopping(NamedTuple):
    """When a solve ends, and whom it tells of its progress."""

    tol: float | None  # on the RMS distance from the minimiser; None for the solver's default
    max_iter: int
    report: Report


class ConvergenceWarning(RuntimeWarning):
    """A solver stopped before it could prove the accuracy asked of it."""


@dataclass(frozen=True, eq=False)
class DenoiseInfo:
    """How `denoise_tvp` came to its result. Pass it back as `start` to go on from there.

    Attributes
    ----------
    alpha, p, tol
        As given, or as chosen. A chosen alpha for opponent colours is (luminance, chrominance).
    distance : float
        A bound on the RMS distance from the minimiser. It is proved unless pixels are missing.
    gap : float
        The duality gap: the objective is at most this far above its minimum.
    iterations : int
        For the slowest channel, and without those that found its start.
    converged : bool
        Whether the run reached its tolerance.
    state : (array, array)
        The result and its dual field, by plane.
    colour : bool
        Whether the planes are opponent colours, or the channels.
    weights : array or None
        As given, or from the noise.
    """

    alpha: Any
    p: float
    tol: float
    distance: float
    gap: float
    iterations: int
    converged: bool
    state: tuple[Array, Array] = field(repr=False)
    colour: bool = False
    weights: Array | None = field(default=None, repr=False)
