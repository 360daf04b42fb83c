"""From the readings of any linear instrument to an image."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.methods import DEFAULT_METHOD
from lpdip.methods.protocol import Method
from lpdip.operators import Identity, Operator
from lpdip.operators.own import Own
from lpdip.pipeline.demosaic import checked_gains
from lpdip.pipeline.job import Job, empty_result
from lpdip.pipeline.progress import Step
from lpdip.sensor import Noise, as_mosaic
from lpdip_kernels import Array, is_device_array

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
    balance: ArrayLike | None = None,
    out: Array = None,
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
    balance : sequence of float, optional
        For a sensor's own colours, the multipliers that would white-balance them. They help every
        method, and are not applied to the result.
    out : ndarray, optional
        Floats of the result's shape to write it to, such as a part of a larger array or a memory
        map. It must not overlap `readings`.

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
        if balance is not None:
            raise ValueError("balance does not apply to your own operator")
        own = Own.checked(operator, readings, _checked_axis(channel_axis, 3))
        image = own.as_given(job.run(readings[None], own, sigma)[0])
        if out is not None:
            _result(out, image.shape, readings)[...] = image
        return image if out is None else out
    axis: int | None  # of the result's channels
    if operator.cfa is not None:
        source, axis = as_mosaic(readings), _checked_axis(channel_axis, 3) % 3
        stack, (*sides, channels) = (), operator.image_shape(source.shape)
    else:
        if readings.ndim < 2 + (channel_axis is not None):
            raise ValueError(f"readings need rows, columns and any channels, not {readings.shape}")
        is_grey = channel_axis is None and (
            readings.ndim == 2 or readings.shape[-1] not in (RGB, RGBA)
        )
        axis = None if is_grey else _checked_axis(channel_axis, readings.ndim) % readings.ndim
        source = _channels_last(readings, axis)
        stack, (*sides, channels) = source.shape[:-3], operator.image_shape(source.shape[-3:])
    shape = [*stack, *sides]
    checks.require_pixel_limit(tuple(sides), "the result")
    if axis is not None:
        shape.insert(axis, channels)
    out = _result(out, tuple(shape), readings)
    images = _channels_last(out, axis)
    if operator.cfa is None and channel_axis is None and channels == RGBA:
        for down, across in np.ndindex(operator.stride, operator.stride):
            images[..., down :: operator.stride, across :: operator.stride, RGB] = source[..., RGB]
        source, images = source[..., :RGB], images[..., :RGB]
    if balance is not None:
        job = dataclasses.replace(job, gains=checked_gains(balance, images.shape[-1]))
    job.run(source if stack else source[None], operator, sigma, images if stack else images[None])
    return out


def _channels_last(array: Array, axis: int | None) -> Array:
    return array[..., None] if axis is None else np.moveaxis(array, axis, -1)


def _result(out: Array, shape: tuple[int, ...], readings: Array) -> Array:
    """The caller's `out`, checked; or else a new array."""
    if out is None:
        return empty_result(shape, readings)
    if is_device_array(out) != is_device_array(readings) or not hasattr(out, "dtype"):
        raise TypeError("out must be an array on the device of the input")
    if out.shape != shape or out.dtype not in (np.float32, np.float64):
        raise ValueError(f"out must be floats of shape {shape}, not {out.dtype} of {out.shape}")
    if np.may_share_memory(out, readings):
        raise ValueError("out must not overlap the input")
    return out


def _checked_axis(channel_axis: int | None, ndim: int) -> int:
    if channel_axis not in (None, *range(-ndim, ndim)):
        raise ValueError(f"channel_axis must be from {-ndim} to {ndim - 1}, not {channel_axis!r}")
    return -1 if channel_axis is None else channel_axis
