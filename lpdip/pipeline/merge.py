"""From many frames to one image: merge their readings, and restore once."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.methods import DEFAULT_METHOD
from lpdip.methods.protocol import Method
from lpdip.operators import Identity, Mosaic
from lpdip.pipeline.demosaic import checked_gains, require_every_band
from lpdip.pipeline.finish import Strength
from lpdip.pipeline.job import Job
from lpdip.pipeline.progress import Step
from lpdip.sensor import CFA, Noise, as_cfa
from lpdip.sensor.faults.balance import guessed_gains
from lpdip.sensor.sites import red_parity
from lpdip_kernels import Array, open_kernels

if TYPE_CHECKING:  # merging needs an extra, so it is imported on use
    from lpdip.merging.frames import Opening
    from lpdip.merging.sensor import Sensor
    from lpdip.merging.stack import Stack

RESTORING = 20  # about as many frames are merged in the time that restoring takes


def merge(
    frames: Iterable[ArrayLike],
    cfa: CFA | str | ArrayLike | None = None,
    *,
    dark: ArrayLike | None = None,
    flat: ArrayLike | None = None,
    reference: int | None = None,
    method: Method | str = DEFAULT_METHOD,
    sigma: Noise | ArrayLike | None = None,
    strength: float | Sequence[float] = 1.0,
    keep_defects: bool = False,
    balance: ArrayLike | None = None,
    rng: Any = None,
    device: str = "auto",
    tile: int | None = None,
    callback: Callable[[Step], object] | None = None,
    progress: bool = False,
    executor: Any = None,
) -> Array:
    """Align frames of a sky or of a burst, merge their readings, and restore one image.

    A frame that is of another shape or cannot be aligned is left out, with a warning that names
    it. Memory does not grow with the number of frames. It needs the extra ``lpdip[merge]``.

    Parameters
    ----------
    frames : iterable of array_like
        A list, an iterator, or an array whose first axis counts them. Each is (height, width);
        or, without `cfa`, may be (height, width, channels). NaN and masked readings are missing.
    cfa : CFA or str, optional
        The filter array, if the frames are mosaics.
    dark : array_like, optional
        A master dark, which is subtracted from each frame.
    flat : array_like, optional
        A master flat, less its own dark. Frames are divided by it, over its mean in each colour.
    reference : int, optional
        The frame, from 0, whose grid, exposure and sky level the result has. By default the first.
    sigma : float, array_like or Noise, optional
        The noise of the reference, less the dark. Other frames are weighted by their own.
    strength : float or (float, float)
        As in `demosaic`. At 0 the result is the plain stack, which is linear and unbiased.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Aligns the frames and restores the tiles. The result is the same as without it.
    method, keep_defects, balance, rng, device, tile, callback, progress
        As in `demosaic`.

    Returns
    -------
    ndarray
        (height, width, bands) from mosaics, and otherwise of a frame's shape; in the units and on
        the device of the reference. It is float64 if that is, and float32 if not.

    Examples
    --------
    >>> scene = np.full((32, 32, 3), (600, 2000, 900))
    >>> frames = (lpdip.mosaic(scene, "RGGB", sigma=20, rng=seed) for seed in range(4))
    >>> merge(frames, "RGGB", strength=0).mean(axis=(0, 1)).round(-1).tolist()
    [600.0, 2000.0, 900.0]
    """
    from lpdip.merging.frames import open_frames, sources_of
    from lpdip.merging.sensor import Sensor

    array = None if cfa is None else as_cfa(cfa)
    if balance is not None and array is None:
        raise ValueError("balance is for mosaics: give cfa")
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
        gains=None if balance is None or array is None else checked_gains(balance, array),
    )
    if isinstance(frames, str | bytes) or not isinstance(frames, Iterable):
        raise TypeError(f"frames must be a list or an iterator of arrays, not {frames!r}")
    if getattr(frames, "ndim", 3) < 3:
        raise ValueError("frames must have an axis that counts them, then rows and columns")
    index = None if reference is None else checks.whole_number(reference, "reference", least=0)
    count, opening = operator.length_hint(frames), open_frames(sources_of(frames, array), index)
    return merged(job, opening, Sensor(opening.held[0][1], dark, flat, sigma), count)[0]


def merged(
    job: Job, opening: Opening, sensor: Sensor, count: int
) -> tuple[Array, dict[str, float | None]]:
    """The image, and the name and exposure of each frame in it. `count` is 0 if it is unknown."""
    from lpdip.merging.stack import stacked

    first, done = opening.held[0][1], itertools.count(1)
    home, kernels = checks.kernels_beside(first.readings), open_kernels(job.device, first.readings)
    whole = slice(0, sensor.shape[0]), slice(0, sensor.shape[1])
    if sensor.cfa:
        require_every_band(sensor.cfa, (sensor.shape[0], sensor.shape[1]))
    with job.listeners() as listeners:
        fraction = 0.0

        def tell(step: Step) -> None:
            for listener in listeners:
                listener(step)

        def advance() -> None:
            nonlocal fraction
            step = next(done)
            total = max(count, step)
            fraction = max(fraction, step / (total + RESTORING))
            tell(Step(step, total, fraction, whole, lambda: None))

        def part(start: float, end: float) -> Job:
            """The job, reporting this part of what is left once the frames are merged."""

            def report(step: Step) -> None:
                share = (1 - step.fraction) * start + step.fraction * end
                overall = 1 - (1 - fraction) * (1 - share)
                if len(stack.used) == 1:
                    tell(dataclasses.replace(step, fraction=overall))
                else:  # what the method sees is not yet in the caller's colours or units
                    tell(Step(step.step, step.total, overall, whole, lambda: None))

            return dataclasses.replace(job, callback=report, progress=False)

        stack = stacked(opening, sensor, job.keep_defects, kernels, job.executor, advance)
        if len(stack.used) == 1:
            readings = sensor.calibrated(first.readings)
            readings = readings[None] if sensor.cfa else readings.reshape(1, *sensor.shape)
            read_by = Mosaic(sensor.cfa) if sensor.cfa else Identity()
            image = part(0, 1).run(readings, read_by, sensor.noise)[0]
        else:
            gains = job.gains
            if sensor.cfa and gains is None:
                with home:
                    gains = guessed_gains(first.readings, sensor.cfa, sensor.noise, home)
            image = _restored(stack, sensor, gains, job.strength, part)
            image = image.astype(checks.result_type(first.readings), copy=False) * sensor.unit
            tell(Step(1, 1, 1.0, whole, lambda: image))
    with home:
        image = home.asarray(image if sensor.cfa else image.reshape(first.readings.shape))
        if first.opacity is not None:
            image = home.xp.concatenate([image, first.opacity.astype(image.dtype)], axis=2)
    return image, stack.used


def _restored(
    stack: Stack,
    sensor: Sensor,
    gains: np.ndarray | None,
    strength: Strength,
    part: Callable[[float, float], Job],
) -> np.ndarray:
    """(height, width, bands), in working units. `gains` are the bands of a mosaic's grey."""
    from lpdip.merging.faint import finish_sky
    from lpdip.merging.planes import plain_stack

    # Methods do best where black is 0 and grey is grey.
    black, grey = sensor.model()[:, 2], np.ones(sensor.count, np.float32)
    if sensor.cfa and gains is not None and (sensor.cfa.filters >= 0).all():
        grey = np.float32(sensor.cfa.filters @ gains).clip(1e-3)

    # Where the reference is alone, it is a mosaic. The network knows those with red first.
    top, left = red_parity(sensor.cfa) if sensor.cfa else (0, 0)

    def run(job: Job, values: np.ndarray, weights: np.ndarray, across: bool = False) -> np.ndarray:
        least = np.min(weights, where=weights > 0, initial=weights.max())
        axes = (2, 1, 0) if across else (1, 2, 0)
        shading, readings = (
            np.pad(planes, ((0, 0), (top, 0), (left, 0)), "reflect").transpose(axes).copy()
            for planes in (
                np.sqrt(weights.max() / np.maximum(weights, least)),
                np.where(weights > 0, values, np.nan),
            )
        )
        sigma = weights.max() ** -0.5 / grey
        noise = Noise(sigma, shading=shading, correlation=sensor.noise.correlation)
        job = dataclasses.replace(job, strength=Strength(), keep_defects=True, gains=None)
        image = job.run((readings[None] - black) / grey, Identity(), noise)[0]
        return (image * grey + black).transpose(np.argsort(axes))[:, top:, left:].copy()

    evidence = stack.evidence
    plain = plain_stack(evidence)
    if strength == Strength(0, 0):
        return _in_bands(plain, sensor)
    passes = 1 if stack.is_sky else 3
    planes = run(part(0, 1 / passes), plain, evidence.weights)
    if stack.is_sky:
        finish_sky(planes, plain, evidence.weights)
    else:
        # That told how the image varies within its pixels, and each further pass tells it better.
        # One is transposed, so that the method's own errors differ and partly cancel.
        planes = run(part(1 / 3, 2 / 3), *evidence.refined(planes))
        planes = (planes + run(part(2 / 3, 1), *evidence.refined(planes), across=True)) / 2
    image = _in_bands(planes, sensor)
    if strength != Strength():
        strength.give_back(image, _in_bands(plain, sensor) - image)
    return image


def _in_bands(planes: np.ndarray, sensor: Sensor) -> np.ndarray:
    """From (colours, height, width) to the image that fits them best."""
    roots = np.sqrt(sensor.shares)
    filters = sensor.cfa.filters if sensor.cfa else np.eye(sensor.count)
    inverse = np.linalg.pinv(roots[:, None] * filters) * roots
    return np.tensordot(planes, np.float32(inverse), (0, 1))
