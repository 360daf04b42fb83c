"""TV_p denoising of one signal, image or volume."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip.checks import kernels_beside, non_negative_number, real_number, whole_number
from lpdip.tv.checks import checked_image, checked_p
from lpdip.tv.norms import axis_weights
from lpdip.tv.slabs import copy_into
from lpdip.tv.solver import solve
from lpdip.tv.units import Units
from lpdip_kernels import Array, Kernels, export, open_kernels

LEAST_TOL = 2  # in epsilons of the largest value


class ConvergenceWarning(RuntimeWarning):
    """A solver stopped before it could prove the accuracy asked of it."""


@dataclass(frozen=True, eq=False)
class DenoiseInfo:
    """How `denoise_tvp` came to its result. Pass it back as `start` to go on from there."""

    alpha: float
    p: float
    tol: float
    distance: float  # a proved bound on the RMS distance from the exact minimiser
    gap: float  # the duality gap: the objective is at most this far above its minimum
    iterations: int  # on the image's own grid, for the slowest channel
    converged: bool
    state: tuple[Array, Array] = field(repr=False)  # u and its dual field, channels first


def denoise_tvp(
    image: ArrayLike,
    alpha: float | None = None,
    p: float | None = None,
    spacing: ArrayLike | None = None,
    skew: ArrayLike | None = None,
    channel_axis: int | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    device: str = "auto",
    full_output: bool = False,
    start: DenoiseInfo | None = None,
    callback: Callable[[float], object] | None = None,
) -> Any:
    """Denoise by minimising `sum((u - image)**2) + alpha * total_variation(u, p)`.

    A primal-dual iteration runs until the duality gap proves the result to be within `tol` of
    the exact minimiser. A signal in one dimension is solved directly.

    Parameters
    ----------
    image : array_like
        A signal, image or volume, in any number of dimensions. NumPy or CuPy.
    alpha : float, optional
        The strength, in the image's units: larger is smoother. It is twice the `weight` of
        scikit-image's `denoise_tv_chambolle`. By default it is chosen from the image.
    p : float, optional
        The norm of the gradient, from 1 to `numpy.inf`. By default it is 2 if `alpha` is given,
        and chosen from the image if not.
    spacing : float or sequence of float, optional
        The distance between samples along each axis, which divides the differences.
    skew : sequence of float, optional
        Positive weights `a`, one an axis, for the norm `(Σ a_i |x_i|**p) ** (1/p)`.
    channel_axis : int, optional
        An axis of channels, which are denoised separately.
    tol : float, optional
        A bound on the RMS distance from the minimiser, in the image's units. By default, the
        smaller of `alpha / 100` and 1/1000 of the image's range, or what its type can resolve.
    max_iter : int, optional
        The most iterations, 100,000 by default.
    device : str
        "auto", "cpu" or "cuda[:n]".
    full_output : bool
        Also return a `DenoiseInfo`.
    start : DenoiseInfo, optional
        That of an earlier call on an image of this shape, with any `alpha` and `p`.
    callback : callable, optional
        Called now and then with an estimate of the share done, which rises to 1.

    Returns
    -------
    u : array
        In the image's units and on its device. float32 and float64 are kept. Integers of up to
        16 bits give float32, and wider ones float64.
    info : DenoiseInfo
        Only with `full_output`.

    Warns
    -----
    ConvergenceWarning
        If `max_iter`, or the precision of the type, ends the run before `tol` is proved.

    Examples
    --------
    >>> denoise_tvp([0.0, 0.0, 4.0, 4.0], alpha=4)
    array([1., 1., 3., 3.])
    """
    channels = checked_image(image, "image", channel_axis, scan=False)
    p = None if p is None else checked_p(p)
    alpha = None if alpha is None else non_negative_number(alpha, "alpha")
    axis_weights(channels.ndim - 1, 2, spacing, skew)
    if tol is not None and not (tol := real_number(tol, "tol")) > 0:
        raise ValueError(f"tol must be positive, not {tol}")
    if max_iter is not None:
        max_iter = whole_number(max_iter, "max_iter")
    if start is not None and not isinstance(start, DenoiseInfo):
        raise TypeError("start must be the info that full_output=True returns")
    if start is not None and start.state[0].shape != channels.shape:
        found, shape = start.state[0].shape, channels.shape
        raise ValueError(f"start has (channels, *shape) = {found}, but image has {shape}")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function, not {callback!r}")
    report = None if callback is None else _rising(callback)

    wide = channels.dtype.itemsize > (4 if channels.dtype.kind == "f" else 2)
    dtype: Any = np.float64 if wide else np.float32
    with open_kernels(device, like=channels) as kernels:
        is_here = kernels_beside(channels).device == kernels.device
        images = channels if is_here else kernels.asarray(channels, dtype)
        units = Units.of(kernels, images, dtype)
        if not np.isfinite([units.low, units.high]).all():
            checked_image(image, "image", channel_axis)  # says where
        if alpha is None:
            from lpdip.tv.automatic import choose_parameters

            alpha, p = choose_parameters(image, p, spacing, skew, channel_axis, device)
        p = 2.0 if p is None else p
        weights = axis_weights(channels.ndim - 1, p, spacing, skew)
        rounding = 0.0
        if tol is not None:
            aim = tol
        else:
            aim, peak = _default_tol(units, alpha, weights)
            tol = max(aim, LEAST_TOL * float(np.finfo(dtype).eps) * peak)
            if aim < tol and alpha > 0 and not wide:
                # A hot pixel or an offset coarsens float32, but must not blunt the other pixels.
                units = Units.of(kernels, images, np.float64)
                rounding, aim = tol / 4, min(aim, tol / 2)
            aim = max(aim, LEAST_TOL * float(np.finfo(units.dtype).eps) * peak)
        state = None if start is None else _on_device(kernels, start.state)
        options: dict[str, Any] = {"max_iter": max_iter, "units": units, "report": report}
        found = solve(kernels, images, alpha, p, aim, weights=weights, start=state, **options)
        del images
        u = found.u[0] if channel_axis is None else np.moveaxis(found.u, 0, channel_axis)
        if full_output or u.dtype != dtype or not u.flags.c_contiguous:
            u = kernels.xp.empty(u.shape, dtype)
            copy_into(u[None] if channel_axis is None else np.moveaxis(u, channel_axis, 0), found.u)
        result = export(u, channels, kernels)
    if report:
        report(1.0)

    distance = math.hypot(*found.distance) / math.sqrt(len(found.distance)) + rounding
    iterations, converged = int(found.iterations.max()), distance <= tol
    if not converged:
        warnings.warn(
            f"denoise_tvp stopped after {iterations} iterations, within {distance:.3g} RMS of the "
            f"minimiser rather than tol={tol:.3g}. Raise max_iter, or raise tol if it is near the "
            f"precision of {result.dtype}.",
            ConvergenceWarning,
            stacklevel=2,
        )
    if not full_output:
        return result
    gap, state = float(found.gap.sum()), (found.u, found.dual)
    return result, DenoiseInfo(alpha, p, tol, distance, gap, iterations, converged, state)


def _default_tol(units: Units, alpha: float, weights: np.ndarray) -> tuple[float, float]:
    """The default `tol` before its type's floor, and the largest magnitude."""
    low, high = float(units.low.min()), float(units.high.max())
    fine = high / 1000 - low / 1000
    # The gap is a square, so even in float64 it proves only the root of its own rounding error.
    provable = 2e-6 * math.sqrt(alpha) * math.sqrt(weights.sum()) * math.sqrt(fine)
    return min(max(alpha / 100, provable), fine), max(high, -low)


def _rising(callback: Callable[[float], object]) -> Callable[[float], None]:
    most = 0.0

    def report(share: float) -> None:
        nonlocal most
        callback(most := max(most, share))

    return report


def _on_device(kernels: Kernels, state: tuple[Array, Array]) -> tuple[Array, Array]:
    return kernels.asarray(state[0]), kernels.asarray(state[1])
