"""Checks of the arguments that the TV_p functions share."""

import numbers
from typing import Any

import numpy as np

from lpdip.checks import non_negative_number, real_array, real_number, require_finite
from lpdip_kernels import Array


def checked_image(
    image: Any, name: str, channel_axis: int | None = None, scan: bool = True
) -> Array:
    """`image`, real, finite and not empty, as a view (channels, *shape) in its own type.

    Without `scan`, the caller is to see that it is finite.
    """
    array = real_array(image, name)
    if array.ndim <= (channel_axis is not None):
        besides = "" if channel_axis is None else " besides channel_axis"
        raise ValueError(f"{name} needs at least one axis{besides}, but has shape {array.shape}")
    if scan:
        require_finite(array, name)
    if channel_axis is None:
        return array[None]
    if isinstance(channel_axis, bool) or not isinstance(channel_axis, numbers.Integral):
        raise TypeError(f"channel_axis must be a whole number, not {channel_axis!r}")
    if not -array.ndim <= channel_axis < array.ndim:
        raise ValueError(f"channel_axis={channel_axis} is not an axis of shape {array.shape}")
    return np.moveaxis(array, channel_axis, 0)


def checked_p(p: Any) -> float:
    if not (number := real_number(p, "p")) >= 1:
        raise ValueError(f"p must be at least 1, and may be inf; got {p}")
    return number


def checked_alphas(alpha: Any, count: int, colour: bool) -> np.ndarray:
    """One alpha for each of `count` planes, which are channels or else opponent colours."""
    values = [non_negative_number(x, "alpha") for x in (alpha if np.ndim(alpha) else [alpha])]
    if np.ndim(alpha) == 0 or (colour and len(values) == 2):
        values = values[:1] + values[-1:] * (count - 1)
    if len(values) != count:
        pair = ", a pair (luminance, chrominance)," if colour else ""
        raise ValueError(f"alpha must be one number{pair} or one for each of {count} channels")
    return np.array(values)


def checked_weights(weights: Any, channels: Array, channel_axis: int | None) -> Array:
    """A view that broadcasts to (channels, *shape)."""
    array, (count, *shape) = real_array(weights, "weights"), channels.shape
    require_finite(array, "weights")
    if (least := float(array.min())) < 0:
        raise ValueError(f"weights must not be negative, but hold {least:g}")
    if channel_axis is not None and array.ndim == channels.ndim:
        moved = np.moveaxis(array, channel_axis, 0)
    else:
        moved = array[None]
    if moved.shape not in ((1, *shape), (count, *shape)):
        raise ValueError(
            f"weights must have the image's shape, with or without its channels, but have "
            f"{array.shape} for pixels of {tuple(shape)}"
        )
    return moved


def checked_spacing(spacing: Any, ndim: int) -> np.ndarray:
    if spacing is None:
        return np.ones(ndim)
    return _positive_per_axis(
        [spacing] * ndim if np.ndim(spacing) == 0 else spacing, "spacing", ndim
    )


def checked_skew(skew: Any, ndim: int) -> np.ndarray:
    return np.ones(ndim) if skew is None else _positive_per_axis(skew, "skew", ndim)


def _positive_per_axis(values: Any, name: str, ndim: int) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must hold real numbers, not {values!r}")
    if array.shape != (ndim,):
        raise ValueError(f"{name} needs one value for each of the {ndim} axes; got {values!r}")
    if not (np.isfinite(array) & (array > 0)).all():
        raise ValueError(f"{name} must be positive and finite; got {values!r}")
    return array.astype(float)
