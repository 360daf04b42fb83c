"""The pass over the frames: choose a reference among the first few, and add up all that are fit."""

import collections
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lpdip.executors import in_order
from lpdip.merging.calibration import Calibration
from lpdip.merging.frames import Frame, FrameRecord, Source
from lpdip.merging.quality import Standard
from lpdip.merging.registration import AlignedGuide, Reference, Registered, WorkingFrame
from lpdip.merging.rejection import Template
from lpdip.merging.sensor import Sensor
from lpdip.merging.sums import Accumulator, Sums
from lpdip_kernels import open_kernels
from lpdip_kernels.host import thread_count

LOOK_AHEAD = 8  # The frames that are in memory together, to tell what is typical of them all.
MIN_SIDE = 4  # In pixels.
MAX_THREADS = 8  # Each holds a frame and its guides.
FRAMES_ON_A_CLUSTER = 16  # At a time.

Loaded = tuple[FrameRecord, Frame]
Prepared = tuple[FrameRecord, Registered | None, np.ndarray | None]  # The last is what is accepted.


class Stack(NamedTuple):
    """The sums of all the frames that were used, in the working units of `sensor`."""

    sums: Sums
    sensor: Sensor
    is_sky: bool
    reference: Frame
    records: list[FrameRecord]


@dataclass(eq=False)
class Stacker:
    """The settings of a merge, up to the sums.

    `masters` are the dark, flat and bias, as `Calibration` takes them, and `sigma` is as `Sensor`
    takes it. `check` is shown a typical frame before any work. `advance` is called for each frame.
    """

    masters: tuple[Any, Any, Any]
    sigma: Any
    is_noise_stated: bool
    check: Callable[[Frame], None] = lambda frame: None
    keep_defects: bool = False
    correct: bool = True
    device: str = "cpu"
    executor: Any = None
    advance: Callable[[], None] = lambda: None
    calibration: Any = None  # Made from the masters once the size of the frames is known.

    def stacked(self, sources: Iterable[Source], reference: int | str | None) -> Stack:
        """`sources` must be a sequence if `reference` is "best", or lies beyond the look-ahead."""
        if isinstance(sources, Sequence) and reference is not None:
            known, numbers = sources, range(len(sources))
            if isinstance(reference, str):
                # The frames that set the standard are taken from all through the night.
                order = sorted(numbers, key=lambda n: n % -(-len(known) // LOOK_AHEAD))
                records = self.stacked((known[n] for n in order), None).records
                fit = (each for each in records if not each.reason)
                reference = max(fit, key=lambda each: each.sharpness**2 / each.noise).number
            sources = (known[n] for n in sorted(numbers, key=lambda n: n != reference))
        threads, rest = min(thread_count(), MAX_THREADS), iter(sources)
        loaded, records = self._look_ahead(rest, reference)
        kernels = open_kernels(self.device, loaded[0][1].readings)
        with ThreadPoolExecutor(threads) as pool, kernels:
            opening = self._opening(loaded, reference, pool)
            del loaded
            judge, frame, is_sky = self._judge(opening), opening.frame, opening.reference.is_sky
            accumulator = Accumulator(judge.template, kernels)
            records += opening.failures
            first = [judge.prepared(record, *pair) for record, pair in opening.registered]
            del opening
            window = threads + 1 if self.executor is None else FRAMES_ON_A_CLUSTER
            with contextlib.closing(
                in_order(self.executor or pool, _merge_frame, rest, window, judge)
            ) as waits:
                later = (wait() for _, wait in waits)
                for record, registered, accepted in itertools.chain(_emptied(first), later):
                    if registered is not None and accepted is not None:
                        accumulator.add(
                            registered, accepted, record.weight / judge.standard.variance
                        )
                    records.append(record)
                    self.advance()
            sums = accumulator.finished()
        if is_sky and not self.is_noise_stated:
            sums.measure_noise()
        return Stack(sums, judge.template.sensor, is_sky, frame, sorted(records))

    def _look_ahead(
        self, sources: Iterator[Source], reference: int | str | None
    ) -> tuple[list[Loaded], list[FrameRecord]]:
        """The first frames that can be read and are of the usual kind, and the others' records."""
        loaded, failures = list[Loaded](), list[FrameRecord]()
        for record, load in sources:
            with _recorded(record, failures):
                frame = load()
                loaded.append((record._replace(exposure=frame.exposure), frame))
            if len(loaded) == LOOK_AHEAD:
                break
        kinds = collections.Counter(
            str(frame) for _, frame in _candidates(loaded, failures, reference)
        )
        usual = kinds.most_common(1)[0][0]
        lights = [frame for _, frame in loaded if str(frame) == usual]
        if min(lights[0].readings.shape[:2]) < MIN_SIDE:
            raise ValueError(f"frames of {usual} are too small to merge")
        self.check(lights[0])
        self.calibration = self.calibration or Calibration(lights, *self.masters)
        usable = []
        for record, frame in loaded:
            with _recorded(record, failures):
                frame.require_like(usual)
                self.calibration.less_pedestal(frame)  # It raises if the dark does not suit.
                usable.append((record, frame))
        _candidates(usable, failures, reference)
        return usable, failures

    def _opening(self, loaded: list[Loaded], reference: Any, pool: Executor) -> "Opening":
        """With the chosen reference, or the first that is fit, or else the least unfit."""
        best: Any = None
        for candidate in _candidates(loaded, [], reference):
            others = [each for each in loaded if each is not candidate]
            opening = Opening(self, [candidate, *others], pool)
            if best is None or opening.merit > best.merit:
                best = opening
            if opening.merit[0]:
                break
        return best

    def _judge(self, opening: "Opening") -> "Judge":
        pairs = [pair for record, pair in opening.registered if not record.reason]
        template, sensor = Template(opening.reference, pairs), opening.reference.sensor
        if not self.is_noise_stated and (hidden := template.hidden_variance(pairs)):
            sigma = np.hypot(sensor.noise.sigma, hidden**0.5 * sensor.unit)
            sensor.noise = dataclasses.replace(sensor.noise, sigma=sigma)
            template = Template(opening.reference, pairs)
        return Judge(opening.reference, opening.standard, template)


class Opening:
    """The first few frames, registered to the first of them, and how good a reference that is.

    Attributes
    ----------
    registered : list of (FrameRecord, (Registered, AlignedGuide))
    failures : list of FrameRecord
        Those of the frames that could not be registered.
    merit : tuple
        Greater for a better reference. It starts with whether this one is fit.
    """

    def __init__(self, stacker: Stacker, loaded: list[Loaded], pool: Executor) -> None:
        self.frame, self.failures = loaded[0][1], list[FrameRecord]()
        sensor = Sensor(self.frame, stacker.calibration, stacker.sigma, stacker.correct)
        working = [sensor.working(frame) for _, frame in loaded]
        if stacker.correct and not stacker.keep_defects:
            _hide_defects(sensor, [values for values, _ in working])
        frames = list(pool.map(lambda arrays: WorkingFrame(sensor, *arrays), working))
        self.reference = Reference(sensor, frames[0], frames[1:])
        found = []
        futures = [pool.submit(self.reference.registered, frame) for frame in frames]
        for (record, _), future in zip(loaded, futures, strict=True):
            with _recorded(record, self.failures):
                found.append((record, future.result()))
        self.standard = Standard(self.reference, [pair for _, pair in found])
        self.registered = [(self.standard.judged(record, *pair), pair) for record, pair in found]

        record, pair = self.registered[0]
        self.registered[0] = record._replace(status="reference", reason=""), pair
        # Blank frames agree with each other, but not with one that shows something.
        has_detail, count = not self.reference.is_blank, len(found)
        is_usual = 2 * count > len(loaded) if has_detail else count == len(loaded)
        is_fit = is_usual and self.standard.suits_as_reference(record)
        self.merit = is_fit, has_detail and count > 1, count, has_detail, not record.reason


@dataclass(frozen=True, eq=False)
class Judge:
    """Does all that is done to a frame before it is added. It can be sent to any worker."""

    reference: Reference
    standard: Standard
    template: Template

    def __call__(self, source: Source) -> Prepared:
        record, sensor = source.record, self.reference.sensor
        try:
            frame = source.load()
            record = record._replace(exposure=frame.exposure)
            pair = self.reference.registered(WorkingFrame(sensor, *sensor.working(frame)))
        except (ValueError, OSError) as error:
            return record.left_out(error), None, None
        return self.prepared(self.standard.judged(record, *pair), *pair)

    def prepared(self, record: FrameRecord, frame: Registered, aligned: AlignedGuide) -> Prepared:
        if record.reason:
            return record, None, None
        accepted = np.ones_like(aligned.is_bound)
        if record.status != "reference" or self.template.is_median:
            accepted = self.template.accepted(frame, aligned)
        return record._replace(rejected=float(1 - accepted.mean())), frame, accepted


@contextlib.contextmanager
def _recorded(record: FrameRecord, failures: list[FrameRecord]) -> Iterator[None]:
    """An error within this block leaves the frame out."""
    try:
        yield
    except (ValueError, OSError) as error:
        failures.append(record.left_out(error))


def _candidates(loaded: list[Loaded], failures: list[FrameRecord], reference: Any) -> list[Loaded]:
    """The frames that may be the reference. If there are none, it raises with the cause."""
    if found := [each for each in loaded if reference in (None, each[0].number)]:
        return found
    if failure := next((each for each in failures if reference in (None, each.number)), None):
        what = "there is no frame to merge" if reference is None else "the reference is of no use"
        raise ValueError(f"{what}: {failure.name} is left out: {failure.reason}")
    if reference is None:
        raise ValueError("there is no frame to merge")
    raise ValueError(f"reference is {reference}, but there are fewer frames: they count from 0")


def _hide_defects(sensor: Sensor, frames: list[np.ndarray]) -> None:
    """Mark as missing the defects that some working frames share. The sensor learns them."""
    total, count = sum(frames[1:], frames[0]), len(frames)
    if count > 2:  # Without each pixel's extremes, no one frame's stars or faults pass for defects.
        total -= functools.reduce(np.maximum, frames) + functools.reduce(np.minimum, frames)
        count -= 2
    sensor.defects = sensor.defects_in(total / np.float32(count), count)
    for values in frames:
        values.ravel()[sensor.defects] = np.nan


def _emptied(items: list[Prepared]) -> Iterator[Prepared]:
    """So that each frame is freed once it is added."""
    while items:
        yield items.pop(0)


def _merge_frame(work: Callable[[Source], Any], source: Source) -> Any:
    """A cluster shows tasks under this name."""
    return work(source)
