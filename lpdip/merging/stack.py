"""The one pass over the frames."""

import collections
import contextlib
import functools
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from lpdip.merging.evidence import Evidence, Placed, Sums
from lpdip.merging.frames import Opening, Source, Unusable, leave_out
from lpdip.merging.placing import Reference, View, judged
from lpdip.merging.rejection import Template
from lpdip.merging.sensor import Sensor
from lpdip_kernels import Kernels
from lpdip_kernels.host import thread_count

LEAST_SIDE = 4
MOST_THREADS = 8  # each holds a frame and its guides
ON_A_CLUSTER = 16  # frames at a time


class Stack(NamedTuple):
    evidence: Evidence  # in working units
    is_sky: bool
    used: dict[str, float | None]  # the frames' names, and their exposures


def stacked(
    opening: Opening,
    sensor: Sensor,
    keep_defects: bool,
    kernels: Kernels,
    executor: Any,
    advance: Callable[[], None],
) -> Stack:
    """`advance` is called for each frame. This empties `opening`, to free its frames."""
    if min(sensor.shape[:2]) < LEAST_SIDE:
        raise ValueError(f"frames of {sensor.kind} are too small to merge")
    threads = min(thread_count(), MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool, kernels:
        held = _working(opening, sensor, keep_defects)
        views = list(pool.map(functools.partial(View, sensor), (values for _, values, _ in held)))
        reference = Reference(sensor, views[0], views[1:])
        placed = [(held[0], reference.own(views[0]))]
        advance()
        futures = [pool.submit(reference.placed, view) for view in views[1:]]
        for each, future in zip(held[1:], futures, strict=True):
            try:
                placed.append((each, future.result()))
            except Unusable as error:
                leave_out(each[0], error)
            advance()

        has_median = reference.is_sky and len(placed) > 2
        aligned = [guide for _, (_, guide) in placed[: None if has_median else 1]]
        template = Template(aligned, reference.variances, sensor.shares, reference.texture)
        sums, used = Sums(sensor, template, kernels), {}
        for index, ((name, _, exposure), (frame, guide)) in enumerate(placed):
            sums.add(judged(frame, guide, template) if index or has_median else frame)
            used[name] = exposure
        del held, views, futures, placed, aligned

        work = functools.partial(_prepared, reference, template)
        window = threads + 1 if executor is None else ON_A_CLUSTER
        with contextlib.closing(_in_order(executor or pool, work, opening.rest, window)) as results:
            for name, result in results:
                try:
                    frame, used[name] = result()
                except (ValueError, OSError) as error:
                    leave_out(name, error)
                else:
                    sums.add(frame)
                advance()
        return Stack(sums.evidence(), reference.is_sky, used)


def _working(
    opening: Opening, sensor: Sensor, keep_defects: bool
) -> list[tuple[str, np.ndarray, float | None]]:
    """The held frames, without the defects that they show together. The sensor learns those."""
    held: list[tuple[str, np.ndarray, float | None]] = []
    while opening.held:
        name, frame = opening.held.pop(0)
        try:
            held.append((name, sensor.working(frame), frame.exposure))
        except Unusable as error:
            if not held:
                raise ValueError(f"{name} cannot be the reference: {error}") from None
            leave_out(name, error)
    if not keep_defects:
        mean = sum(values for _, values, _ in held) / np.float32(len(held))
        sensor.defects = sensor.defects_in(mean, len(held))  # type: ignore[arg-type]
        held[0][1].ravel()[sensor.defects_in(held[0][1])] = np.nan
        for _, values, _ in held:
            values.ravel()[sensor.defects] = np.nan
    return held


def _prepared(
    reference: Reference, template: Template, source: Source
) -> tuple[Placed, float | None]:
    frame = source.load()
    view = View(reference.sensor, reference.sensor.working(frame))
    return judged(*reference.placed(view), template), frame.exposure


def _in_order(
    executor: Any, work: Callable[[Source], Any], sources: Iterable[Source], window: int
) -> Generator[tuple[str, Callable[[], Any]], None, None]:
    """Each source's name, and a call that gives its result. The order keeps the sums' bits."""
    waiting: collections.deque[tuple[str, Any]] = collections.deque()
    if hasattr(executor, "scatter"):  # Dask then sends the reference to each worker once
        [work] = executor.scatter([work], hash=False)
    try:
        for source in sources:
            waiting.append((source.name, executor.submit(_merge_frame, work, source)))
            if len(waiting) == window:
                yield waiting[0][0], waiting.popleft()[1].result
        while waiting:
            yield waiting[0][0], waiting.popleft()[1].result
    finally:
        for _, future in waiting:
            future.cancel()


def _merge_frame(work: Callable[[Source], Any], source: Source) -> Any:
    """A cluster shows tasks under this name."""
    return work(source)
