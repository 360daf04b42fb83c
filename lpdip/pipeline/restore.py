"""From the readings of any linear instrument to an image."""

import dataclasses
import functools
import math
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
from lpdip.pipeline.frames import Frames, empty_result, is_stored
from lpdip.pipeline.info import Info
from lpdip.pipeline.job import Job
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
    correct: bool = True,
    channel_axis: int | None = None,
    spacing: Sequence[float] | None = None,
    rng: Any = None,
    device: str = "auto",
    tile: int | None = None,
    callback: Callable[[Step], object] | None = None,
    progress: bool = False,
    executor: Any = None,
    balance: ArrayLike | None = None,
    out: Array = None,
    full_output: bool = False,
) -> Array:
    """Find the image that explains some readings: deblur, enlarge or fill in, and denoise.

    Parameters
    ----------
    readings : array_like
        In any units. NaN, infinite and masked ones count as missing. A Zarr, HDF5 or Dask array,
        or a memory map, is read piece by piece.
    operator : optional
        What made the readings: one of `lpdip.operators`, or any object with a linear
        ``forward(image)`` and its ``adjoint(readings)``. By default the readings are the image's
        own pixels.
    method : str or method
        "pretrained", "tvp", "vdip", "dip" or, through a blur, "rl"; or a `Pretrained`, `TVp`,
        `VDIP`, `DIP` or `RichardsonLucy`.
    sigma : float, array_like or Noise, optional
        The readings' noise: a standard deviation, one for each channel, a map of them, or a
        `Noise`. By default, `estimate_noise` finds it.
    channel_axis : int, optional
        By default a last axis of 1, 3 or 4 holds channels, and a fourth is opacity, which is
        carried over. Any other leading axes are a stack.
        With your own operator, it is the axis of that operator's image, by default the last.
    spacing : sequence of float, optional
        The size of a pixel along each spatial axis. Three values make the last axis of a stack a
        volume's depth, as it is by default in a grey stack. Two keep its slices apart.
    strength, keep_defects, correct, rng, device, tile, callback, progress, executor, full_output
        As in `demosaic`.
    balance : sequence of float, optional
        For a sensor's own colours, the multipliers that would white-balance them. They help every
        method, and are not applied to the result.
    out : array, optional
        Floats of the result's shape to write it to, piece by piece: part of a larger array, a
        memory map, or a Zarr or HDF5 array. It must not overlap `readings`.

    Returns
    -------
    ndarray
        The image, unclipped, in the units and on the device of `readings`, with its axes in their
        order. It is float64 if they are, and float32 if not. An xarray keeps its labels.
    info : Info
        With `full_output`.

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
    readings = as_readings(readings, "readings")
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
        correct=correct,
        spacing=None if spacing is None else _checked_spacing(spacing),
    )
    operator = Identity() if operator is None else operator
    if isinstance(operator, Operator):
        image, info = _through_operator(job, readings, operator, sigma, channel_axis, balance, out)
    elif balance is not None:
        raise ValueError("balance does not apply to your own operator")
    else:
        image, info = _through_functions(job, readings, operator, sigma, channel_axis, out)
    if out is None and hasattr(readings, "dims"):
        label = functools.partial(_labelled_like, readings)
        image, info = label(image), info.mapped(label)
    return (image, info) if full_output else image


def as_readings(values: Any, name: str) -> Array:
    """An array of real numbers. One that may not fit in memory stays where it is."""
    if is_stored(values) and math.prod(values.shape) and values.dtype.kind in "buif":
        return values
    return checks.real_array(values, name)


def _through_operator(
    job: Job,
    readings: Array,
    operator: Operator,
    sigma: Any,
    channel_axis: int | None,
    balance: ArrayLike | None,
    out: Array,
) -> tuple[Array, Info]:
    if operator.cfa is not None:
        source = Frames(as_mosaic(readings))
    else:
        source = Frames(readings, _channel_axis(readings.shape, channel_axis, operator.axes))
    stack = source.shape[: -operator.axes - 1]
    *sides, channels = operator.image_shape(source.shape[len(stack) :])
    if not is_stored(out):
        checks.require_pixel_limit(tuple(sides[-2:]), "the result")
    shape, axis = [*stack, *sides], source.channel_axis
    if axis is None and (operator.cfa is not None or channels > 1):
        axis = _checked_axis(channel_axis, len(shape) + 1) % (len(shape) + 1)
    if axis is not None:
        shape.insert(axis, channels)
    target = Frames(_result(out, tuple(shape), readings), axis)
    if channel_axis is None and source.shape[-1] == channels == RGBA:
        _carry_opacity(target, source, operator.stride)
        source, target = (Frames(each.array, axis, slice(RGB)) for each in (source, target))
    if balance is not None:
        job = dataclasses.replace(job, gains=checked_gains(balance, target.shape[-1]))
    return target.array, job.fill(target, source, operator, sigma)


def _through_functions(
    job: Job, readings: Array, functions: Any, sigma: Any, channel_axis: int | None, out: Array
) -> tuple[Array, Info]:
    """Through any object with `forward` and `adjoint`, whose readings may be of any shape."""
    readings = checks.real_array(readings, "readings")
    own = Own.checked(functions, readings, _checked_axis(channel_axis, 3))
    image, info = job.restored(readings, own, sigma)
    image = own.as_given(image)
    if out is not None:
        _result(out, image.shape, readings)[...] = image
    return image if out is None else out, info.mapped(own.as_given)


def _channel_axis(shape: tuple[int, ...], given: int | None, axes: int) -> int | None:
    """The caller's, counted from 0; or else a last axis that is as short as channels are."""
    if len(shape) < axes + (given is not None):
        needed = "slices, rows, columns" if axes == 3 else "rows, columns"
        raise ValueError(f"readings need {needed} and any channels, not {shape}")
    if given is None and (len(shape) == axes or shape[-1] not in (1, RGB, RGBA)):
        return None
    return _checked_axis(given, len(shape)) % len(shape)


def _carry_opacity(target: Frames, source: Frames, stride: int) -> None:
    read, written = (dataclasses.replace(f, channels=slice(RGB, RGBA)) for f in (source, target))
    with checks.kernels_beside(source.array):
        for index in np.ndindex(source.shape[:-3]):
            written.write(index, read.read(index).repeat(stride, 0).repeat(stride, 1))


def _labelled_like(readings: Any, image: Array) -> Any:
    """An xarray with the labels of `readings`, but for the coordinates of resampled axes."""
    if image.ndim != readings.ndim:
        return image
    sizes = dict(zip(readings.dims, image.shape, strict=True))
    coords = {n: c for n, c in readings.coords.items() if c.sizes.items() <= sizes.items()}
    return type(readings)(image, coords, readings.dims, readings.name, readings.attrs)


def _result(out: Array, shape: tuple[int, ...], readings: Array) -> Array:
    """The caller's `out`, checked; or else a new array."""
    if out is None:
        return empty_result(shape, readings)
    is_array = hasattr(out, "dtype") and hasattr(out, "__setitem__")
    if is_device_array(out) != is_device_array(readings) or not is_array:
        raise TypeError("out must be an array on the device of the input")
    if tuple(out.shape) != shape or out.dtype not in (np.float32, np.float64):
        raise ValueError(f"out must be floats of shape {shape}, not {out.dtype} of {out.shape}")
    has_memory = hasattr(out, "strides") and hasattr(readings, "strides")
    if out is readings or (has_memory and np.may_share_memory(out, readings)):
        raise ValueError("out must not overlap the input")
    return out


def _checked_spacing(spacing: Sequence[float]) -> tuple[float, ...]:
    if np.shape(spacing) not in ((2,), (3,)):
        raise ValueError(f"spacing must be two or three numbers, not {spacing!r}")
    return tuple(checks.positive_number(size, "spacing") for size in spacing)


def _checked_axis(channel_axis: int | None, ndim: int) -> int:
    if channel_axis not in (None, *range(-ndim, ndim)):
        raise ValueError(f"channel_axis must be from {-ndim} to {ndim - 1}, not {channel_axis!r}")
    return -1 if channel_axis is None else channel_axis
