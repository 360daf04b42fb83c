"""From many frames to one image: sum their readings, and restore those as any others are."""

from __future__ import annotations

import dataclasses
import operator
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.methods import DEFAULT_METHOD
from lpdip.methods.protocol import Method
from lpdip.operators import Identity, Mosaic
from lpdip.pipeline.demosaic import checked_gains, require_every_band
from lpdip.pipeline.finish import Strength
from lpdip.pipeline.info import Info
from lpdip.pipeline.job import Job
from lpdip.pipeline.progress import Step
from lpdip.sensor import CFA, Noise, as_cfa
from lpdip.sensor.faults.balance import guessed_gains
from lpdip_kernels import Array

if TYPE_CHECKING:  # Merging needs an extra, so it is imported on use.
    from lpdip.merging.frames import FrameSource
    from lpdip.merging.stack import Stacker, SummedFrames

RESTORING_IN_FRAMES = 20  # For the progress bar: restoring takes as long as summing so many frames.
REFINED_NOISE = 1.04  # Refined values' deviation over the predicted, on training photographs.
MIN_REFERENCE_ONLY = 0.005  # The fraction of a scene that is worth a pass of its own.


def merge(
    frames: Iterable[ArrayLike],
    cfa: CFA | str | ArrayLike | None = None,
    *,
    dark: ArrayLike | Iterable[ArrayLike] | None = None,
    flat: ArrayLike | Iterable[ArrayLike] | None = None,
    bias: ArrayLike | Iterable[ArrayLike] | None = None,
    reference: int | Literal["best"] | None = None,
    method: Method | str = DEFAULT_METHOD,
    sigma: Noise | ArrayLike | None = None,
    strength: float | Sequence[float] = 1.0,
    keep_defects: bool = False,
    correct: bool = True,
    balance: ArrayLike | None = None,
    rng: Any = None,
    device: str = "auto",
    tile: int | None = None,
    callback: Callable[[Step], object] | None = None,
    progress: bool = False,
    executor: Any = None,
    full_output: bool = False,
) -> Array:
    """Align frames of a sky or of a burst, merge their readings, and restore one image.

    Each frame is judged against the others, and weighted by what it adds. One that is clouded,
    soft, of another shape or cannot be aligned is left out, with a warning that names it. Memory
    does not grow with the number of frames. It needs the extra ``lpdip[merge]``.

    Parameters
    ----------
    frames : iterable of array_like
        A list, an iterator, or an array whose first axis counts them. Each is (height, width);
        or, without `cfa`, may be (height, width, channels). NaN and masked readings are missing.
    cfa : CFA or str, optional
        The filter array, if the frames are mosaics.
    dark, flat, bias : array_like or iterable of array_like, optional
        Each is a master, or the raw frames to make one from. The dark, which includes the bias and
        has the lights' exposure, is subtracted from each frame; without one, the bias is. Frames
        are then divided by the flat, over its mean in each colour. The bias is subtracted from raw
        flats, but not from a master flat.
    reference : int or "best", optional
        The frame, from 0, whose grid, exposure and sky level the result has. By default it is the
        first that is fit. "best" reads the frames twice, and picks the sharpest for its noise. For
        that, or a number above 7, an iterator's frames wait in a temporary file.
    sigma : float, array_like or Noise, optional
        The noise of the reference, less the dark. Other frames are weighted by their own.
    strength : float or (float, float)
        As in `demosaic`. At 0 the result is the plain stack, which is linear and unbiased.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Aligns the frames and restores the tiles. The result is the same as without it.
    method, keep_defects, correct, balance, rng, device, tile, callback, progress, full_output
        As in `demosaic`.

    Returns
    -------
    ndarray
        (height, width, bands) from mosaics, and otherwise of a frame's shape; in the units and on
        the device of the reference. It is float64 if that is, and float32 if not.
    info : Info
        With `full_output`. Its `noise` is that of the plain stack, and its `frames` has a named
        tuple for each frame: ``number, name, status, exposure, signal, noise, sharpness, weight,
        x, y, rotation, rejected, reason``.

    Examples
    --------
    >>> scene = np.full((32, 32, 3), (600, 2000, 900))
    >>> frames = (lpdip.mosaic(scene, "RGGB", sigma=20, rng=seed) for seed in range(4))
    >>> merge(frames, "RGGB", strength=0).mean(axis=(0, 1)).round(-1).tolist()
    [600.0, 2000.0, 900.0]
    """
    from lpdip.merging.frames import sources_of
    from lpdip.merging.stack import LOOK_AHEAD, Stacker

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
        correct=correct,
        gains=None if balance is None or array is None else checked_gains(balance, array),
    )
    if isinstance(frames, str | bytes) or not isinstance(frames, Iterable):
        raise TypeError(f"frames must be a list or an iterator of arrays, not {frames!r}")
    if getattr(frames, "ndim", 3) < 3:
        raise ValueError("frames must have an axis that counts them, then rows and columns")
    needs_random_access = reference == "best"
    if not (needs_random_access or reference is None):
        reference = checks.whole_number(reference, 'reference, unless it is "best",', least=0)
        needs_random_access = reference >= LOOK_AHEAD
    sources = sources_of(frames, array, in_any_order=needs_random_access)
    stacker = Stacker((dark, flat, bias), sigma, is_noise_stated=sigma is not None)
    image, info, _ = merged(job, stacker, sources, reference)
    return (image, info) if full_output else image


def merged(
    job: Job, stacker: Stacker, sources: Iterable[FrameSource], reference: int | str | None
) -> tuple[Array, Info, SummedFrames]:
    """The image, what there is to tell about it, and the sums that it came from."""
    count, whole = operator.length_hint(sources) * (1 + (reference == "best")), (slice(None),) * 2
    with job.listeners() as listeners:
        done, summed = 0, 0.0

        def tell(step: Step) -> None:
            for listener in listeners:
                listener(step)

        def advance() -> None:
            """Report one more frame as summed."""
            nonlocal done, summed
            done += 1
            summed = done / (max(count, done) + RESTORING_IN_FRAMES)
            tell(Step(done, max(count, done), summed, whole, lambda: None))

        def stage(number: int, stages: int) -> Job:
            """The job, reporting as one of the equal stages that follow the summing."""

            def report(step: Step) -> None:
                fraction = 1 - (1 - summed) * (1 - (number + step.fraction) / stages)
                # What the method sees of a stack is not yet the caller's image.
                tell(Step(step.step, step.total, fraction, step.region, lambda: None))

            return dataclasses.replace(job, callback=report, progress=False, gains=gains)

        options = {name: getattr(job, name) for name in ("keep_defects", "correct", "device")}
        stacker = dataclasses.replace(stacker, **options, executor=job.executor, advance=advance)
        stack = stacker.stacked(sources, reference)
        first, sensor, gains = stack.reference, stack.sensor, job.gains
        notes = [f"{each.name} is left out: {each.reason}" for each in stack.records if each.reason]
        for note in (notes := sensor.calibration.notes + notes):
            warnings.warn(note, stacklevel=3)
        if sensor.cfa:
            require_every_band(sensor.cfa, sensor.shape[:2])
            if gains is None and first.balance is not None:
                gains = checked_gains(first.balance, sensor.cfa)
        image, info = (
            _of_sums(stack, stage) if stack.used > 1 else _of_reference(stack, stage(0, 1))
        )
        tell(Step(1, 1, 1.0, whole, lambda: image))

    def delivered(values: Array, opacity_factor: int) -> Array:
        """In the shape and on the device of the reference, with any opacity that it has."""
        with checks.kernels_beside(first.readings) as home:
            values = home.asarray(values if sensor.cfa else values.reshape(first.readings.shape))
            if first.opacity is None:
                return values
            return home.xp.dstack([values, opacity_factor * first.opacity.astype(values.dtype)])

    info = info.mapped(lambda error: delivered(error, 0))
    info.notes, info.frames = [f"{note}." for note in notes] + info.notes, stack.records
    return delivered(image, 1), info, stack


def _of_reference(stack: SummedFrames, job: Job) -> tuple[Array, Info]:
    """What `demosaic` or `denoise` gives of the calibrated reference."""
    sensor, readings = stack.sensor, stack.sensor.calibration.applied(stack.reference)
    if sensor.cfa:
        return job.restored(readings, Mosaic(sensor.cfa), sensor.noise)
    return job.restored(readings.reshape(sensor.shape), Identity(), sensor.noise)


def _of_sums(stack: SummedFrames, stage: Callable[[int, int], Job]) -> tuple[np.ndarray, Info]:
    """The stack's image. Each of its colours is restored as a channel, and they are then mixed.

    `stage(n, count)` gives the job for the nth of `count` passes. *Planes* are (colours, height,
    width) in the sensor's working units, as the sums are. The job gets the caller's units.
    """
    from lpdip.merging import sky

    sums, sensor, readings, job = stack.sums, stack.sensor, stack.reference.readings, stage(0, 1)
    plain, black, gains, mixing = sums.plain(), sensor.noise.offset, job.gains, np.eye(sensor.count)
    if (cfa := sensor.cfa) is not None:
        roots = np.sqrt(sensor.densities)  # The bands are a weighted least-squares fit.
        mixing = np.linalg.pinv(roots[:, None] * cfa.filters) * roots
        with checks.kernels_beside(readings) as home:
            gains = guessed_gains(readings, cfa, sensor.noise, home) if gains is None else gains
        # The balance is of bands, and the job needs that of the filters.
        has_grey = gains is not None and cfa.filters.min() >= 0
        gains = (cfa.filters @ gains).clip(1e-3) if has_grey else None
    mixing = mixing.T.astype(checks.result_type(readings))

    def in_units(planes: np.ndarray, zero: float = sensor.zero) -> np.ndarray:
        """From working planes to (height, width, colours) in the caller's units."""
        return np.moveaxis(planes, 0, 2).astype(mixing.dtype, order="C") * sensor.unit + zero

    def noise_of(precision: np.ndarray) -> Noise:
        """A variance for each reading: the least deviation, times a map."""
        most = float(precision.max()) or 1.0
        least = np.min(precision, where=precision > 0, initial=most)
        shading = np.moveaxis(np.sqrt(most / np.maximum(precision, least)), 0, 2)
        levels = {"sigma": sensor.unit / most**0.5, "gain": 0, "offset": black}
        return dataclasses.replace(sensor.noise, **levels, shading=shading, limits=Noise().limits)

    def restored(job: Job, values: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, Info]:
        """One pass, from planes to planes. The defects were removed from the frames."""
        job = dataclasses.replace(job, keep_defects=True, gains=gains)
        with checks.kernels_beside(readings) as home:  # The job then runs on the frames' GPU.
            values = home.asarray(in_units(np.where(precision > 0, values, np.nan)))
        image, info = job.restored(values, Identity(), noise_of(precision))
        planes = (np.moveaxis(checks.on_host(image), 2, 0) - sensor.zero) / sensor.unit
        return np.ascontiguousarray(planes, np.float32), info.mapped(checks.on_host)

    reference_only = np.zeros(1)  # From 0 to 1, where no other frame of a scene was accepted.
    if job.strength == Strength(0, 0):
        planes, info = plain, Info(noise_of(sums.precision), [], lambda: in_units(sums.error(), 0))
    elif stack.is_sky:
        # The network leaves the least mottle in a sky that it takes for black.
        black = np.median(in_units(plain[:, ::5, ::5]), axis=(0, 1))
        highlights = sky.highlights(plain, sums.precision)
        planes, info = restored(job, plain - highlights, sky.trusted(sums.precision))
        planes += highlights
        if job.correct:
            planes = planes if any(job.strength.kept) else sky.without_pits(planes)
            planes += sky.lost_light(planes, plain, sums.precision)
        info = info.mapped(lambda error: error / sky.NOISE_MARGIN)
        # The highlights keep the plain stack's noise.
        info = info.mapped(lambda e: np.hypot(e, in_units(sums.error() * (highlights > 0), 0)))
    else:
        # A first result tells how the scene varies within its pixels, which sharpens the readings.
        guessing = dataclasses.replace(stage(0, 4), strength=Strength(), correct=False)
        values, precision = sums.refined(restored(guessing, plain, sums.precision)[0])
        planes, info = restored(stage(1, 4), values, precision := precision / REFINED_NOISE**2)
        # Transposed, the method's own errors differ, and partly cancel.
        across = restored(stage(2, 4), values.swapaxes(1, 2), precision.swapaxes(1, 2))[0]
        planes = (planes + across.swapaxes(1, 2)) / 2
        reference_only = sums.reference_only()[..., None]
    image, info = in_units(planes) @ mixing, info.mapped(lambda e: np.sqrt(e**2 @ mixing**2))
    if cfa is None or reference_only.mean() < MIN_REFERENCE_ONLY:
        return image, info
    # There the readings are just a mosaic, which methods restore better as one.
    single, single_info = _of_reference(stack, stage(3, 4))

    def blended(stacked: np.ndarray, single: Array) -> np.ndarray:
        return stacked + reference_only * (checks.on_host(single) - stacked)

    return blended(image, single), info.mapped(lambda error: blended(error, single_info.error))
