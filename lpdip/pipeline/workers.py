"""Running tiles' tasks, here or on an executor."""

import collections
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lpdip.methods.protocol import Observation, Report, Restorer
from lpdip.pipeline.finish import Strength, finish
from lpdip_kernels import Array, Kernels, export, open_kernels

PIXELS_IN_FLIGHT = 2**25  # on an executor; bounds the results that wait for their turn


@dataclass(eq=False)
class Task:
    """One tile's work, small enough to send to another machine."""

    restore: Restorer
    part: Observation
    seed: int
    strength: Strength
    abandoned: bool = False

    def run(self, kernels: Kernels, report: Report) -> Array:
        with kernels:
            tile = self.part.load(kernels)

            def finishing(step: int, total: int, image: Callable[[], Array] | None = None) -> None:
                report(step, total, image and (lambda: finish(image().copy(), tile, self.strength)))

            image = self.restore(tile, kernels, np.random.default_rng(self.seed), finishing)
            if not np.isfinite(float(image.sum())):
                raise RuntimeError("the method diverged: its result is not finite")
            return export(
                finish(kernels.asarray(image), tile, self.strength), self.part.raw, kernels
            )

    def stop_if_abandoned(self, step: int, total: int, image: object = None) -> None:
        if self.abandoned:
            raise RuntimeError("the job that this tile belongs to has ended")


def run_here(
    tasks: Iterator[Task], reports: Iterator[Report], kernels: Kernels
) -> Generator[Array, None, None]:
    for task, report in zip(tasks, reports, strict=True):
        yield _run_to_the_end(task, kernels, report)


def _run_to_the_end(task: Task, kernels: Kernels, report: Report) -> Array:
    """Run `task`, and report its last step if it does not, as when a solver converges early."""
    last = (0, 1)

    def note(step: int, total: int, image: Callable[[], Array] | None = None) -> None:
        nonlocal last
        last = (step, total)
        report(step, total, image)

    result = task.run(kernels, note)
    if last[0] < last[1]:
        report(last[1], last[1], lambda: result)
    return result


def run_on(
    executor: Any, tasks: Iterator[Task], reports: Iterator[Report], device: str
) -> Generator[Array, None, None]:
    """Results in order, so that blended tiles add up to the same bits every time."""
    waiting: collections.deque[tuple[Task, Any]] = collections.deque()
    pixels = 0
    try:
        for report in reports:
            while pixels < PIXELS_IN_FLIGHT and (task := next(tasks, None)):
                waiting.append((task, executor.submit(restore_tile, task, device)))
                pixels += task.part.raw.size
            result = waiting[0][1].result()
            pixels -= waiting.popleft()[0].part.raw.size
            report(1, 1, lambda result=result: result)  # type: ignore[misc]
            yield result
    finally:
        for task, future in waiting:
            task.abandoned = True  # stops those that are running in this process
            future.cancel()


def restore_tile(task: Task, device: str) -> Array:
    """What a worker runs. It opens `device` itself, so "auto" is the worker's own GPU."""
    return task.run(open_kernels(device, like=task.part.raw), task.stop_if_abandoned)
