"""From a noisy mosaic to a colour image, by any method."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.methods import DEFAULT_METHOD
from lpdip.methods.protocol import Method
from lpdip.operators import Blur, BlurredMosaic, Mosaic
from lpdip.pipeline.job import Job
from lpdip.pipeline.progress import Step
from lpdip.sensor import CFA, Noise, as_cfa, as_mosaic
from lpdip_kernels import Array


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
    *,
    blur: Blur | ArrayLike | None = None,
    strength: float | Sequence[float] = 1.0,
    keep_defects: bool = False,
    correct: bool = True,
    balance: ArrayLike | None = None,
    full_output: bool = False,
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
    blur : array_like or Blur, optional
        The point spread function of the optics, (height, width), to undo in the same solve.
    strength : float or (float, float)
        The share of the noise to remove, or that in luminance and that in chrominance. Less
        leaves even grain. At 0 the result explains every reading, and its local means are unbiased.
        Above 1, the noise is taken to be so many times as strong, which smooths more.
    keep_defects : bool
        Leave hot, cold and dead readings in the result, instead of filling them in.
    correct : bool
        With False, no defects, bands, clipped readings or fluxes are corrected.
    balance : sequence of float, optional
        The multipliers that would white-balance the result, one for each band. They help every
        method, and are not applied to the result. By default a sensor's green cast is guessed.
    full_output : bool
        Return an `Info` too, with the standard errors, the noise and notes.

    Returns
    -------
    ndarray
        (height, width, bands), unclipped, in the units and on the device of `raw`. It is float64 if
        `raw` is, and float32 if not.
    info : Info
        With `full_output`.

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
        gains=None if balance is None else checked_gains(balance, cfa),
    )
    require_every_band(cfa, readings.shape)
    operator = Mosaic(cfa) if blur is None else BlurredMosaic(blur, cfa)
    image, info = job.restored(readings, operator, sigma)
    return (image, info) if full_output else image


def checked_gains(balance: ArrayLike, cfa: CFA | int) -> np.ndarray:
    """`cfa` is a mosaic's filter array, or the number of a plain image's channels."""
    bands = cfa if isinstance(cfa, int) else cfa.bands
    factors = checks.on_host(checks.real_array(balance, "balance")).astype(float)
    if factors.shape != (bands,) or not np.all((factors > 0) & (factors < np.inf)):
        raise ValueError(f"balance must be {bands} positive numbers, not {balance!r}")
    return factors.min() / factors


def require_every_band(cfa: CFA, shape: tuple[int, int]) -> None:
    seen = np.zeros(len(cfa.filters), bool)
    seen[cfa.tile[: shape[0], : shape[1]]] = True
    if np.linalg.matrix_rank(cfa.filters[seen]) == cfa.bands:
        return
    needed = f"{'three' if cfa.bands == 3 else cfa.bands} independent filters"
    if np.linalg.matrix_rank(cfa.filters) < cfa.bands:
        raise ValueError(f"cfa {cfa} cannot tell colours apart: it needs {needed}")
    pixels = f"{shape[0]}×{shape[1]} pixels"
    raise ValueError(f"raw is too small for the array {cfa}: {pixels} do not see {needed}")
