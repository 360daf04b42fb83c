"""The main loop of a merge: from frames that are read one by one, to their weighted sums.

`Stacker.stacked` is the entry, for `lpdip.merge` and the command. It works in two stages:

1. The first `LOOK_AHEAD` frames are read together. Each in turn is tried as the reference until one
   is good (`ReferenceTrial`). They also set the standard of quality, and what counts as an outlier.
2. Every other frame is calibrated, registered, graded and masked by a worker (`FramePreparer`), and
   added to the sums in order.

A frame that cannot be used is left out, and its `FrameRecord` says why.
"""

import contextlib
import dataclasses
import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lpdip.executors import in_order
from lpdip.merging.calibration import Calibration
from lpdip.merging.frames import FrameRecord, FrameSource, InputFrame
from lpdip.merging.quality import Standard
from lpdip.merging.registration import AlignedGuide, Reference, Registered, WorkingFrame
from lpdip.merging.rejection import Template
from lpdip.merging.sensor import Sensor
from lpdip.merging.sums import Accumulator, Sums
from lpdip_kernels import open_kernels
from lpdip_kernels.host import thread_count

LOOK_AHEAD = 8  # The frames that are in memory together, to tell what is typical of them all.
MAX_THREADS = 8  # Each holds a frame and its guides.
FRAMES_ON_A_CLUSTER = 16  # The most that are with its workers at a time.

Loaded = tuple[FrameRecord, InputFrame]
Prepared = tuple[FrameRecord, Any, Any]  # If it is used, with the frame and where it is accepted.


class SummedFrames(NamedTuple):
    """The sums of all the frames that were used, in the working units of `sensor`."""

    sums: Sums
    sensor: Sensor
    is_sky: bool  # Whether the frames show a star field.
    is_blank: bool  # Whether they show nothing to align by.
    reference: InputFrame
    records: list[FrameRecord]
    used: int  # The number of frames in the sums.


@dataclass(eq=False)
class Stacker:
    """The settings of a merge, up to the sums.

    `masters` are the dark, flat and bias, as `Calibration` takes them, and `sigma` is as `Sensor`
    takes it. `check` is shown a typical frame before any work. `advance` is called for each frame.
    """

    masters: tuple[Any, Any, Any]
    sigma: Any
    is_noise_stated: bool
    check: Callable[[InputFrame], None] = lambda frame: None
    keep_defects: bool = False
    correct: bool = True
    device: str = "cpu"
    executor: Any = None
    advance: Callable[[], None] = lambda: None
    calibration: Any = None  # Made from the masters once the size of the frames is known.

    def stacked(self, sources: Iterable[FrameSource], reference: int | str | None) -> SummedFrames:
        """Sum the frames. `reference` is a frame's number, "best", or None for the first good one.

        `sources` must be a sequence if `reference` is "best", or lies beyond the look-ahead.
        """
        if not isinstance(sources, Sequence):
            return self._one_pass(sources, reference)

        def in_order_of(key: Callable[[int], Any], reference: Any = None) -> SummedFrames:
            order = sorted(range(len(sources)), key=key)
            return self._one_pass((sources[n] for n in order), reference)

        if reference == "best":  # The frames that set the standard come from all through the night.
            stride = math.ceil(len(sources) / LOOK_AHEAD)
            records = in_order_of(lambda n: n % stride).records
            fit = (each for each in records if not each.reason)
            reference = max(fit, key=lambda each: each.sharpness**2 / each.noise).number
        stack = in_order_of(lambda n: n != reference, reference)
        # A night may begin with more cloud, or more of another field, than the look-ahead holds.
        # So if most frames did not align, start again from those, and keep the better stack.
        unaligned = {
            each.number for each in stack.records if each.status == "unfit" and np.isnan(each.x)
        }
        if reference is None and len(unaligned) > (1 if stack.is_blank else len(sources) / 2):
            again = in_order_of(lambda n: n not in unaligned)
            if not again.is_blank and again.used > (1 if stack.is_blank else stack.used):
                return again
        return stack

    def _one_pass(self, sources: Iterable[FrameSource], reference: Any) -> SummedFrames:
        """The first frames set the standard. The rest are judged by workers, and added in order."""
        threads, rest, records = min(thread_count(), MAX_THREADS), iter(sources), list[Any]()
        with ThreadPoolExecutor(threads) as pool:
            trial = self._choose_reference(rest, reference, records, pool)
            frame, preparer = trial.frame, trial.preparer(self.is_noise_stated)
            first = [preparer.prepared(record, *pair) for record, pair in trial.registered]
            del trial  # Each of its frames is freed once it is added.
            window = threads + 1 if self.executor is None else FRAMES_ON_A_CLUSTER
            waits = in_order(self.executor or pool, _merge_frame, rest, window, preparer)
            results = (first.pop(0) for _ in range(len(first))), (wait() for _, wait in waits)
            with open_kernels(self.device, frame.readings) as kernels, contextlib.closing(waits):
                accumulator = Accumulator(preparer.template, kernels)
                for record, registered, accepted in itertools.chain(*results):
                    if not record.reason:
                        weight = record.weight / preparer.standard.variance
                        accumulator.add(registered, accepted, weight)
                    records.append(record)
                    self.advance()
                sums = accumulator.finished()
        if preparer.reference.is_sky and not self.is_noise_stated:
            sums.measure_noise()
        chosen, used = preparer.reference, sum(not each.reason for each in records)
        return SummedFrames(
            sums, chosen.sensor, chosen.is_sky, chosen.is_blank, frame, sorted(records), used
        )

    def _choose_reference(
        self,
        sources: Iterator[FrameSource],
        reference: Any,
        failures: list[FrameRecord],
        pool: Executor,
    ) -> "ReferenceTrial":
        """Read the first frames, and take the stated reference, the first good one, or the best.

        The records of the frames that it cannot use are added to `failures`.
        """
        loaded, best, refusals = list[Loaded](), None, list[FrameRecord]()
        while len(loaded) < LOOK_AHEAD and (source := next(sources, None)):
            with _recorded(source.record, failures):
                frame = source.load()
                loaded.append((source.record._replace(exposure=frame.exposure), frame))
        candidates = [each for each in loaded if reference in (None, each[0].number)]
        # Only a frame of the commonest size and colours can be the reference.
        kinds = [str(frame) for _, frame in candidates]
        candidates = [each for each in candidates if str(each[1]) == statistics.mode(kinds)]
        if candidates and self.calibration is None:
            self.check(candidates[0][1])
            self.calibration = Calibration([frame for _, frame in candidates], *self.masters)
        for candidate in candidates:
            with _recorded(candidate[0], refusals):
                others = [each for each in loaded if each is not candidate]
                trial = ReferenceTrial(self, [candidate, *others], pool)
                best = max(best or trial, trial, key=lambda each: each.merit)
            if best and best.merit[0]:
                break
        if best is not None:
            failures += best.failures
            return best
        for each in refusals + [each for each in failures if reference in (None, each.number)]:
            raise ValueError(f"{each.name} cannot be the reference: {each.reason}")
        if reference is None:
            raise ValueError("there is no frame to merge")
        raise ValueError(f"reference is {reference}, but there are fewer frames: they count from 0")


class ReferenceTrial:
    """The first few frames, registered to the first of them, and how good a reference that is.

    Attributes
    ----------
    registered : list of (FrameRecord, (Registered, AlignedGuide))
    failures : list of FrameRecord
        Those of the frames that could not be registered.
    merit : tuple
        Greater for a better reference. It starts with whether this one is fit. The rest rank those
        that are not: by showing something that others show too, and then by how many align.
    """

    def __init__(self, stacker: Stacker, loaded: list[Loaded], pool: Executor) -> None:
        self.frame, self.failures = loaded[0][1], list[FrameRecord]()
        sensor = Sensor(self.frame, stacker.calibration, stacker.sigma, stacker.correct)
        working, found = [(loaded[0][0], sensor.working(self.frame))], []
        for record, frame in loaded[1:]:
            with _recorded(record, self.failures):
                working.append((record, sensor.working(frame)))
        if stacker.correct and not stacker.keep_defects:
            sensor.learn_defects([values for _, (values, _) in working])
        frames = list(pool.map(lambda each: WorkingFrame(sensor, *each[1]), working))
        self.reference = Reference(sensor, frames[0], frames[1:])
        futures = [pool.submit(self.reference.registered, frame) for frame in frames]
        for (record, _), future in zip(working, futures, strict=True):
            with _recorded(record, self.failures):
                found.append((record, future.result()))
        self.standard = Standard(self.reference, [pair for _, pair in found])
        self.registered = [(self.standard.judged(record, *pair), pair) for record, pair in found]

        record, pair = self.registered[0]
        self.registered[0] = record._replace(status="reference", reason=""), pair
        # Blank frames agree with each other, but not with one that shows something.
        has_detail, count = not self.reference.is_blank, len(found)
        is_usual = 2 * count > len(frames) if has_detail else count == len(frames)
        is_fit = is_usual and self.standard.suits_as_reference(record)
        self.merit = is_fit, has_detail and count > 1, count, has_detail, not record.reason

    def preparer(self, is_noise_stated: bool) -> "FramePreparer":
        """For the other frames. It raises the sensor's noise, if the differences show more."""
        pairs = [pair for record, pair in self.registered if not record.reason]
        template, sensor = Template(self.reference, pairs), self.reference.sensor
        if not is_noise_stated and (hidden := template.hidden_variance(pairs)):
            sigma = np.hypot(sensor.noise.sigma, hidden**0.5 * sensor.unit)
            sensor.noise = dataclasses.replace(sensor.noise, sigma=sigma)
            template = Template(self.reference, pairs)
        return FramePreparer(self.reference, self.standard, template)


@dataclass(frozen=True, eq=False)
class FramePreparer:
    """Does all that is done to a frame before it is added. It can be sent to any worker."""

    reference: Reference
    standard: Standard
    template: Template

    def __call__(self, source: FrameSource) -> Prepared:
        record, sensor = source.record, self.reference.sensor
        try:
            frame = source.load()
            record = record._replace(exposure=frame.exposure)
            pair = self.reference.registered(WorkingFrame(sensor, *sensor.working(frame)))
        except (ValueError, OSError) as error:
            return record.left_out(error), None, None
        return self.prepared(self.standard.judged(record, *pair), *pair)

    def prepared(self, record: FrameRecord, frame: Registered, aligned: AlignedGuide) -> Prepared:
        """A graded frame, with the mask of where it agrees with the template."""
        if record.reason:
            return record, None, None
        accepted = np.ones_like(aligned.is_bound)
        if record.status != "reference" or self.template.is_median:
            accepted = self.template.accepted(frame, aligned)
        rejected = np.mean(~(accepted | np.isnan(aligned.guide).all(axis=0)))
        return record._replace(rejected=float(rejected)), frame, accepted


@contextlib.contextmanager
def _recorded(record: FrameRecord, failures: list[FrameRecord]) -> Iterator[None]:
    """An error within this block leaves the frame out."""
    try:
        yield
    except (ValueError, OSError) as error:
        failures.append(record.left_out(error))


def _merge_frame(work: Callable[[FrameSource], Any], source: FrameSource) -> Any:
    """A cluster shows tasks under this name."""
    return work(source)
