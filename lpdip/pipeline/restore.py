"""From the readings of any linear instrument to an image."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.methods import DEFAULT_METHOD
from lpdip.methods.protocol import Method
from lpdip.operators import Identity, Operator
from lpdip.operators.own import Own
from lpdip.pipeline.job import Job
from lpdip.pipeline.progress import Step
from lpdip.sensor import Noise, as_mosaic
from lpdip_kernels import Array

RGB, RGBA = 3, 4


def restore(
    readings: ArrayLike,
    operator: Any = None,
    *,
    method: Method | str = DEFAULT_METHOD,
    sigma: Noise | ArrayLike | None = None,
    strength: float | Sequence[float] = 1.0,
    keep_defects: bool = False,
    channel_axis: int | None = None,
    rng: Any = None,
    device: str = "auto",
    tile: int | None = None,
    callback: Callable[[Step], object] | None = None,
    progress: bool = False,
    executor: Any = None,
) -> Array:
    """Find the image that explains some readings: deblur, enlarge or fill in, and denoise.

    Parameters
    ----------
    readings : array_like
        In any units. NaN, infinite and masked ones count as missing.
    operator : optional
        What made the readings: one of `lpdip.operators`, or any object with a linear
        ``forward(image)`` and its ``adjoint(readings)``. By default the readings are the image's
        own pixels.
    method : str or method
        "pretrained", "tvp", "vdip" or "dip"; or a `Pretrained`, `TVp`, `VDIP` or `DIP`.
    sigma : float, array_like or Noise, optional
        The readings' noise: a standard deviation, one for each channel, a map of them, or a
        `Noise`. By default, `estimate_noise` finds it.
    channel_axis : int, optional
        By default a last axis of 3 or 4 is colour, and a fourth channel is opacity, which is
        carried over. Any other leading axes are a stack.
        With your own operator, it is the axis of that operator's image, by default the last.
    strength, keep_defects, rng, device, tile, callback, progress, executor
        As in `demosaic`.

    Returns
    -------
    ndarray
        The image, unclipped, in the units and on the device of `readings`, with its axes in their
        order. It is float64 if they are, and float32 if not.

    Raises
    ------
    ValueError
        Before any long work, if an operator's shapes disagree or its adjoint is wrong.

    Examples
    --------
    >>> step = np.repeat([[0.0, 1.0]], 16, axis=0).repeat(8, axis=1)
    >>> blur = lpdip.operators.Blur.gaussian(1.5)
    >>> blur.forward(step)[8, 6:10].round(1)
    array([0.2, 0.4, 0.6, 0.8])
    >>> abs(restore(blur.forward(step), blur, method="tvp", sigma=0.001))[8, 6:10].round(1)
    array([0., 0., 1., 1.])
    """
    readings = checks.real_array(readings, "readings")
    job = Job.checked(
        method=method,
        rng=rng,
        device=device,
        tile=tile,
        callback=callback,
        progress=progress,
        executor=executor,
        strength=strength,
        keep_defects=keep_defects,
    )
    operator = Identity() if operator is None else operator
    if not isinstance(operator, Operator):
        own = Own.checked(operator, readings, _checked_axis(channel_axis, 3))
        return own.as_given(job.run(readings[None], own, sigma)[0])
    if operator.cfa is not None:
        image = job.run(as_mosaic(readings)[None], operator, sigma)[0]
        return np.moveaxis(image, -1, _checked_axis(channel_axis, 3))
    if readings.ndim < 2 + (channel_axis is not None):
        raise ValueError(f"readings need rows, columns and any channels, not {readings.shape}")
    if channel_axis is None and (readings.ndim == 2 or readings.shape[-1] not in (RGB, RGBA)):
        return _restore_stack(job, readings[..., None], operator, sigma)[..., 0]
    if channel_axis is None and readings.shape[-1] == RGBA:
        colour = _restore_stack(job, readings[..., :RGB], operator, sigma)
        opacity = readings[..., RGB:].repeat(operator.stride, -3).repeat(operator.stride, -2)
        return np.concatenate([colour, opacity.astype(colour.dtype)], axis=-1)
    axis = _checked_axis(channel_axis, readings.ndim)
    images = _restore_stack(job, np.moveaxis(readings, axis, -1), operator, sigma)
    return np.moveaxis(images, -1, axis)


def _restore_stack(job: Job, readings: Array, operator: Operator, sigma: Any) -> Array:
    """`readings` are (..., height, width, channels)."""
    depth = readings.shape[-4] if readings.ndim > 3 else 1
    images = job.run(readings.reshape(-1, *readings.shape[-3:]), operator, sigma, depth)
    return images.reshape(*readings.shape[:-3], *images.shape[1:])


def _checked_axis(channel_axis: int | None, ndim: int) -> int:
    if channel_axis not in (None, *range(-ndim, ndim)):
        raise ValueError(f"channel_axis must be from {-ndim} to {ndim - 1}, not {channel_axis!r}")
    return -1 if channel_axis is None else channel_axis
