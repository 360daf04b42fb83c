"""Denoising a plain image or a stack, by any method."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from lpdip.methods import DEFAULT_METHOD
from lpdip.methods.protocol import Method
from lpdip.pipeline.progress import Step
from lpdip.pipeline.restore import as_readings, restore
from lpdip.sensor import Noise
from lpdip_kernels import Array


def denoise(
    image: ArrayLike,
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
    """Remove the noise from a grey image, a colour image or a stack, and fill in missing pixels.

    It is `restore` with no operator, and has the same options.

    Parameters
    ----------
    image : array_like
        In any units. Unless `channel_axis` says otherwise, a last axis of 1, 3 or 4 holds
        channels, the fourth being opacity. Other leading axes are a stack. The last of those is a
        grey volume's depth, along which slices help each other as far as they are alike.

    Returns
    -------
    ndarray
        Of the shape, in the units and on the device of `image`: float64 if it is, or else float32.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(100, 10, (64, 64))
    >>> bool(denoise(noisy).std() < 2)
    True
    """
    return restore(
        as_readings(image, "image"),
        method=method,
        sigma=sigma,
        strength=strength,
        keep_defects=keep_defects,
        correct=correct,
        spacing=spacing,
        channel_axis=channel_axis,
        rng=rng,
        device=device,
        tile=tile,
        callback=callback,
        progress=progress,
        executor=executor,
        balance=balance,
        out=out,
        full_output=full_output,
    )
