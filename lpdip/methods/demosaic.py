"""From a noisy mosaic to a colour image, by any method."""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.methods import job
from lpdip.methods.progress import Step, progress_bar
from lpdip.methods.protocol import Method, Mosaic
from lpdip.sensor import CFA, Noise, as_cfa, as_mosaic, as_noise, estimate_noise
from lpdip_kernels import Array, open_kernels

# The module, the class and the settings that each name stands for.
METHODS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "pretrained": ("pretrained", "Pretrained", {}),
    "vdip": ("vdip", "VDIP", {}),
    "vdip+bm3d": ("vdip", "VDIP", {"bm3d": True}),
    "dip": ("dip", "DIP", {}),
    "tvp": ("tvp", "TVp", {}),
}
DEFAULT_METHOD = "pretrained"


def demosaic(
    raw: ArrayLike,
    cfa: CFA | str | ArrayLike,
    method: Method | str = DEFAULT_METHOD,
    sigma: Noise | ArrayLike | None = None,
    rng: Any = None,
    device: str = "auto",
    tile: int | None = None,
    callback: Callable[[Step], object] | None = None,
    progress: bool = False,
    executor: Any = None,
) -> Array:
    """Restore a colour image from a noisy mosaic: demosaic and denoise at once.

    Parameters
    ----------
    raw : array_like
        The readings, (height, width), in any units with black at zero. Do not clip negative
        ones. NaN, infinite and masked readings count as missing, and are filled in.
    cfa : CFA or str
        The filter array, as seen from ``raw[0, 0]``.
    method : str or method
        "pretrained", "vdip", "vdip+bm3d", "dip" or "tvp"; or a `Pretrained`, `VDIP`, `DIP` or
        `TVp` with your own settings.
    sigma : float, (float, float, float) or Noise, optional
        The noise, in the units of `raw` and as in `mosaic`. By default, `estimate_noise` finds it.
    rng : int or numpy.random.Generator, optional
        The same seed gives the same bits on the same machine and device.
    device : str
        "auto", "cpu" or "cuda[:n]".
    tile : int, optional
        The longest side of a tile, without its margins. By default it is the method's choice,
        or less if memory is short.
    callback : callable, optional
        Called with a `Step` after each step, or after each tile on an executor. An exception
        from it stops the job.
    progress : bool
        Show a bar with the time remaining, if stderr is a terminal.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Restores the tiles. The result is the same as without it.

    Returns
    -------
    ndarray
        (height, width, 3), unclipped, in the units and on the device of `raw`. It is float64 if
        `raw` is, and float32 if not.

    Raises
    ------
    MemoryError
        Before any long work, if the result or one tile cannot fit. It is a `ValueError` too.

    Examples
    --------
    >>> from lpdip import mosaic
    >>> raw = mosaic(np.full((32, 32, 3), (600, 2000, 900)), "RGGB", sigma=20, rng=0)
    >>> demosaic(raw, "RGGB", method="tvp").mean(axis=(0, 1)).round(-2).tolist()
    [600.0, 2000.0, 900.0]
    """
    readings, cfa = as_mosaic(raw), as_cfa(cfa)
    noise = None if sigma is None else as_noise(sigma, cfa)
    rng = checks.generator(rng)
    tile = None if tile is None else checks.whole_number(tile, "tile", least=8)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of one argument, not {callback!r}")
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor must be an Executor or a Dask Client, not {executor!r}")
    _require_three_colours(cfa, readings.shape)
    method = as_method(method)
    open_kernels(device, like=readings)  # a missing device is refused before the noise is estimated
    home = checks.kernels_beside(readings)
    checks.require_memory(job.result_bytes(readings), home.free_bytes(), "the result", home.device)

    noise = as_noise(estimate_noise(readings, cfa), cfa) if noise is None else noise
    mosaic = Mosaic.scaled(readings, cfa, noise)
    with contextlib.ExitStack() as stack:
        listeners = [] if callback is None else [callback]
        if progress:
            listeners.append(stack.enter_context(progress_bar(type(method).__name__)))
        return job.run(method, mosaic, rng, device, tile, listeners, executor)


def as_method(method: Method | str) -> Method:
    """The method that a name stands for."""
    if isinstance(method, str):
        if (name := method.strip().lower()) not in METHODS:
            raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
        module, kind, settings = METHODS[name]
        return getattr(importlib.import_module(f"lpdip.methods.{module}"), kind)(**settings)
    if isinstance(method, type) or not isinstance(method, Method):
        raise TypeError(f"method must be a name, or settings such as lpdip.VDIP(), not {method!r}")
    return method


def _require_three_colours(cfa: CFA, shape: tuple[int, int]) -> None:
    if np.linalg.matrix_rank(cfa.filters) < 3:
        raise ValueError(f"cfa {cfa} cannot tell colours apart: it needs three independent filters")
    seen = np.zeros(len(cfa.filters), bool)
    seen[cfa.tile[: shape[0], : shape[1]]] = True
    if np.linalg.matrix_rank(cfa.filters[seen]) < 3:
        raise ValueError(
            f"raw is too small for the array {cfa}: {shape[0]}×{shape[1]} pixels do not see "
            "three independent filters"
        )
